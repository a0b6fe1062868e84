package capfile

import (
	"math"

	"github.com/rocecap/rocecap/packet"
)

// loss is what a section says about the frames that one interface lost.
type loss struct {
	// placed sums the drop counts that frames carried, and framesWithCount counts those frames.
	placed, framesWithCount uint64
	// total is from the last statistics block, and framesAtTotal is how many frames preceded that.
	total         packet.Count
	framesAtTotal uint64
	rocecap       bool
}

// sum does not wrap, so that a huge loss cannot pass for none.
func sum(a, b uint64) uint64 { return a + min(b, math.MaxUint64-a) }

func plus(a, b packet.Count) packet.Count {
	if !a.Known || !b.Known {
		return packet.Count{}
	}
	return packet.Exactly(sum(a.N, b.N))
}

// countOf takes all ones as unknown, which is what Wireshark's programs mean by it.
func countOf(n uint64) packet.Count {
	if n == math.MaxUint64 {
		return packet.Count{}
	}
	return packet.Exactly(n)
}

// setStatistics sums the two counts. Other programs write only one, which is then the
// whole loss. If rocecap leaves one out, it did not know it, and the loss is unknown.
func (l *link) setStatistics(missed, dropped packet.Count) {
	l.loss.total, l.loss.framesAtTotal = plus(missed, dropped), l.frames
	if !l.loss.rocecap && missed.Known != dropped.Known {
		l.loss.total = packet.Exactly(missed.N + dropped.N)
	}
}

// lost returns the loss at the end of the section.
func (l *link) lost() packet.Count {
	switch {
	case l.loss.total.Known && l.loss.framesAtTotal == l.frames:
		return packet.Exactly(max(l.loss.total.N, l.loss.placed))
	case !l.loss.rocecap && l.frames > 0 && l.loss.framesWithCount == l.frames:
		return packet.Exactly(max(l.loss.total.N, l.loss.placed))
	}
	return packet.Count{}
}
