package peer

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
)

// measureClocks finds the clock offset and the round trip. Of two frames that go
// opposite ways, the one that left the local end is later at the remote end
// by the offset plus the delay, and the other by the offset less the delay.
func (s *comparer) measureClocks(c *Comparison) {
	var twoWay, oneWay readings
	trips := spill.NewArray[int64](s.store, 0)
	defer trips.Free()
	// previous has each route's last frame, until one that goes the other way has used it.
	previous := slices.Repeat([]match{{here: nowhere}}, len(s.routes))
	for r, m := range s.matches(local) {
		here := m.offset()
		if twoWay.count == 0 {
			oneWay.add(here)
		}
		if back := &previous[r.back.id]; back.here != nowhere {
			there := back.offset()
			// The closer the two frames, the less the clocks drifted in between.
			apart := distance(m.here.time, back.here.time) + distance(here, there)
			r.byTiming += float64(cmp.Compare(here, there)) / float64(apart+int64(100*time.Microsecond))
			twoWay.add(there + (here-there)/2)
			trips.Append(distance(here, there))
			back.here = nowhere
		}
		previous[r.id] = m
	}
	offset := &oneWay
	if twoWay.count > 0 {
		offset, s.roundTrip = &twoWay, median(trips)
	}
	begin, end := offset.atEnds()
	c.ClockOffset, c.ClockChange, c.RoundTrip = time.Duration(begin), time.Duration(end-begin), time.Duration(s.roundTrip)
}

// endReadings is how many readings of the offset count at each end of the overlap.
const endReadings = 9

// readings keeps the first and the last of a series.
type readings struct {
	first, last [endReadings]int64
	count       int
}

func (r *readings) add(value int64) {
	if r.count < endReadings {
		r.first[r.count] = value
	}
	r.last[r.count%endReadings] = value
	r.count++
}

// atEnds returns the medians of the first and of the last few.
func (r *readings) atEnds() (begin, end int64) {
	n := min(endReadings, (r.count+1)/2)
	first, last := slices.Clone(r.first[:n]), make([]int64, n)
	for k := range last {
		last[k] = r.last[(r.count-1-k)%endReadings]
	}
	slices.Sort(first)
	slices.Sort(last)
	return first[n/2], last[n/2]
}

// median returns the middle one of values that are not negative. It finds a byte of that in each pass, which is faster than sorting.
func median(values *spill.Array[int64]) int64 {
	var all, found uint64
	for _, v := range values.All() {
		all |= uint64(v)
	}
	rank := values.Len() / 2
	for shift := (bits.Len64(all) - 1) &^ 7; shift >= 0; shift -= 8 {
		var counts [256]int64
		for _, v := range values.All() {
			if uint64(v)>>shift>>8 == found {
				counts[uint8(v>>shift)]++
			}
		}
		digit := uint64(0)
		for ; rank >= counts[digit]; digit++ {
			rank -= counts[digit]
		}
		found = found<<8 | digit
	}
	return int64(found)
}
