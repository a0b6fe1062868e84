package rcsim

import (
	"math/rand/v2"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// tap is the capture at one side.
type tap struct {
	side     Side
	random   *rand.Rand
	captured func(Side, *packet.Frame)
	// view, unless it is nil, collects the facts.
	view *View
	// blind is how many more frames it will miss, and missed how many it has since the last that it kept.
	blind  int
	missed uint32
	frame  packet.Frame
	parsed roce.Packet
}

// see returns the frame's number in the view, or 0 if the capture misses it.
func (t *tap) see(c *connection, from Side, f frame) uint64 {
	c.truth.LastFrame = c.now
	if c.Sample > 1 && t.random.IntN(c.Sample) > 0 {
		return 0
	}
	if c.now < c.CaptureFrom || c.CaptureUntil > 0 && c.now > c.CaptureUntil || t.misses(c) {
		if t.view != nil {
			t.view.Lacks = append(t.view.Lacks, c.factOf(from, f))
		}
		return 0
	}
	if t.view != nil {
		t.view.Facts = append(t.view.Facts, c.factOf(from, f))
	}
	if t.captured != nil {
		t.record(c, from, f)
	}
	t.missed = 0
	c.truth.Captured[t.side]++
	return c.truth.Captured[t.side]
}

func (t *tap) misses(c *connection) bool {
	if t.blind == 0 && t.random.Float64() < c.CaptureLoss[t.side] {
		t.blind = 1 + t.random.IntN(c.CaptureBurst)
	}
	if t.blind == 0 {
		return false
	}
	t.blind--
	t.missed++
	c.truth.Missed[t.side]++
	return true
}

func (t *tap) record(c *connection, from Side, f frame) {
	data := c.encode(t.frame.Data[:0], from, f)
	t.frame = packet.Frame{
		Data: data, Length: uint32(len(data)), Time: c.clock(t.side, c.now).UnixNano(), Filters: 1, Direction: packet.DirectionIn,
	}
	if from == t.side {
		t.frame.Direction = packet.DirectionOut
	}
	if c.Mirror {
		t.frame.Direction = packet.DirectionUnknown
	}
	if c.Marked {
		t.frame.Dropped = t.missed
	}
	if p := &t.parsed; c.Headers && f.cm == nil && p.ParseLink(c.link(), data) {
		t.frame.Data = data[:p.HeaderEnd()]
	}
	t.captured(t.side, &t.frame)
}
