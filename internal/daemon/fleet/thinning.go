package fleet

import (
	"maps"
	"math"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/reading"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// blockBytes is what pcapng adds to a frame.
	blockBytes = 44
	// Distances from the fault are counted in steps of a 16th of a doubling.
	stepsPerDoubling = 16
	steps            = 64 * stepsPerDoubling
	// A flow that failed went silent, so its last frames tell the story however busy the others were.
	lastOfFlow = 128
	mostFlows  = 1 << 16
)

type flow struct {
	src, dst roce.GID
	qpn      uint32
}

// census is where a capture's bytes lie, in time and by flow.
type census struct {
	fault, first, last int64
	bytesAt            [steps]int64
	frames, bytes      int64
	flows              map[flow]int64
}

func newCensus(fault int64) *census {
	return &census{fault: fault, first: math.MaxInt64, last: math.MinInt64, flows: map[flow]int64{}}
}

func stepOf(distance int64) int {
	return int(math.Log2(math.Abs(float64(distance))+1) * stepsPerDoubling)
}

func (c *census) add(r *capread.Record, p *roce.Packet) {
	size := int64(blockBytes + headerLength(r, p))
	c.bytesAt[stepOf(r.Time-c.fault)] += size
	c.first, c.last, c.frames, c.bytes = min(c.first, r.Time), max(c.last, r.Time), c.frames+1, c.bytes+size
	if f := (flow{p.Src, p.Dst, p.QPN}); len(c.flows) < mostFlows || c.flows[f] > 0 {
		c.flows[f]++
	}
}

// thinning keeps every frame within reach of the fault, and the last few of each flow.
type thinning struct {
	*census
	reach, tail int64
	// left is how many of each flow's frames a pass has still to see.
	left map[flow]int64
}

// thin gives up to half of the room to the flows' last frames, and the rest to the time around the fault.
func (c *census) thin(room int64) *thinning {
	t := &thinning{census: c, tail: lastOfFlow}
	tails := func() (bytes int64) {
		for _, frames := range c.flows {
			bytes += min(frames, t.tail) * c.bytes / c.frames
		}
		return bytes
	}
	for t.tail > 0 && tails() > room/2 {
		t.tail /= 2
	}
	room -= tails()
	t.reach = -1
	for step, bytes := range c.bytesAt[:62*stepsPerDoubling] {
		if room -= bytes; room < 0 {
			break
		}
		t.reach = int64(math.Exp2(float64(step+1)/stepsPerDoubling)) - 2
	}
	return t
}

func (t *thinning) pass() reading.Thinning {
	return &thinning{census: t.census, reach: t.reach, tail: t.tail, left: maps.Clone(t.flows)}
}

func (t *thinning) Keep(r *capread.Record, p *roce.Packet) bool {
	f := flow{p.Src, p.Dst, p.QPN}
	left := t.left[f]
	if left > 0 {
		t.left[f]--
	}
	return left > 0 && left <= t.tail || r.Time >= t.fault-t.reach && r.Time <= t.fault+t.reach
}

func (t *thinning) Gaps() (gaps []packet.Gap) {
	const reason = "max_upload kept only each flow's last frames"
	if t.first < t.fault-t.reach {
		gaps = append(gaps, packet.Gap{From: t.first, To: t.fault - t.reach, Reason: reason})
	}
	if t.last > t.fault+t.reach {
		gaps = append(gaps, packet.Gap{From: t.fault + t.reach, To: t.last, Reason: reason})
	}
	return gaps
}
