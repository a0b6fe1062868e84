package fleet

import (
	"fmt"
	"maps"
	"math"

	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// blockBytes is what pcapng adds to a frame.
	blockBytes = 44
	// Distances from the fault are counted in steps of a 16th of a doubling.
	stepsPerDoubling = 16
	steps            = 64 * stepsPerDoubling
	// lastOfFlow frames of each flow are kept wherever they are, since a failed flow may have stopped long before the fault.
	lastOfFlow = 128
	// maxFlows is how many flows have their last frames kept.
	maxFlows = 1 << 18
)

// frameCounts says how a capture's bytes are spread over time, and its frames over flows.
type frameCounts struct {
	fault, first, last int64
	bytesAt            [steps]int64
	frames, bytes      int64
	// flows is indexed by the hash of the key, which takes a fifth of the room. A collision only merges two flows.
	flows map[uint64]int64
	// uncounted is how many frames belong to flows past maxFlows.
	uncounted int64
}

func newFrameCounts(fault int64) *frameCounts {
	return &frameCounts{fault: fault, first: math.MaxInt64, last: math.MinInt64, flows: map[uint64]int64{}}
}

func stepOf(distance int64) int {
	return int(math.Log2(math.Abs(float64(distance))+1) * stepsPerDoubling)
}

// add counts a frame by its length without payload or secrets.
func (c *frameCounts) add(r *capfile.Record, p *roce.Packet) {
	size := int64(blockBytes + p.RedactedLen())
	c.bytesAt[stepOf(r.Time-c.fault)] += size
	c.first, c.last, c.frames, c.bytes = min(c.first, r.Time), max(c.last, r.Time), c.frames+1, c.bytes+size
	if f := new(flow.KeyOf(p)).Hash(); len(c.flows) < maxFlows || c.flows[f] > 0 {
		c.flows[f]++
	} else {
		c.uncounted++
	}
}

// thinning keeps every frame within reach of the fault, and the last few of each flow.
type thinning struct {
	*frameCounts
	reach, tail int64
	// left is how many of each flow's frames a pass has still to see.
	left map[uint64]int64
}

// thin gives up to half of the room to the flows' last frames, and the rest to the time around the fault.
func (c *frameCounts) thin(room int64) *thinning {
	t := &thinning{frameCounts: c, tail: lastOfFlow}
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

func (t *thinning) pass() excerpt.Thinning {
	return &thinning{frameCounts: t.frameCounts, reach: t.reach, tail: t.tail, left: maps.Clone(t.flows)}
}

func (t *thinning) Keep(r *capfile.Record, p *roce.Packet) bool {
	f := new(flow.KeyOf(p)).Hash()
	left := t.left[f]
	if left > 0 {
		t.left[f]--
	}
	return left > 0 && left <= t.tail || r.Time >= t.fault-t.reach && r.Time <= t.fault+t.reach
}

func (t *thinning) Gaps() (gaps []packet.Gap) {
	reason := "max_upload kept only each flow's last frames"
	if t.tail == 0 {
		reason = "max_upload kept only the frames around the fault"
	} else if t.uncounted > 0 {
		reason = fmt.Sprintf("max_upload kept only the last frames of the first %d flows, and none of later flows", maxFlows)
	}
	if t.first < t.fault-t.reach {
		gaps = append(gaps, packet.Gap{From: t.first, To: t.fault - t.reach, Reason: reason})
	}
	if t.last > t.fault+t.reach {
		gaps = append(gaps, packet.Gap{From: t.fault + t.reach, To: t.last, Reason: reason})
	}
	return gaps
}
