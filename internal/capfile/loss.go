package capread

import (
	"math"

	"github.com/rocecap/rocecap/packet"
)

// loss is what a section says about the frames that one interface lost.
type loss struct {
	// placed sums the drop counts that framesThatSay frames carried.
	placed, framesThatSay uint64
	// total is from the last statistics, which came after framesThen frames.
	total      packet.Count
	framesThen uint64
	rocecap    bool
}

// sum does not wrap, so that a huge loss cannot pass for none.
func sum(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

func plus(a, b packet.Count) packet.Count {
	if !a.Known || !b.Known {
		return packet.Count{}
	}
	return packet.Exactly(sum(a.N, b.N))
}

// countOf knows that Wireshark's programs write all ones for a count that they lack.
func countOf(n uint64) packet.Count {
	if n == math.MaxUint64 {
		return packet.Count{}
	}
	return packet.Exactly(n)
}

// setStatistics takes either count as the whole loss, as other programs write
// only one. rocecap leaves one out when it cannot know it.
func (l *link) setStatistics(missed, dropped packet.Count) {
	l.loss.total, l.loss.framesThen = plus(missed, dropped), l.frames
	if !l.loss.rocecap && missed.Known != dropped.Known {
		l.loss.total = packet.Exactly(missed.N + dropped.N)
	}
}

// lost returns the loss at the end of the section.
func (l *link) lost() packet.Count {
	switch {
	case l.loss.total.Known && l.loss.framesThen == l.frames:
		return packet.Exactly(max(l.loss.total.N, l.loss.placed))
	case !l.loss.rocecap && l.frames > 0 && l.loss.framesThatSay == l.frames:
		return packet.Exactly(max(l.loss.total.N, l.loss.placed))
	}
	return packet.Count{}
}
