package flow

import (
	"math"
	"math/bits"

	"github.com/rocecap/rocecap/roce"
)

// learnMTU takes the size of a frame that must carry a whole path MTU.
func (t *Tracker) learnMTU(f *Flow, fr *Frame) {
	f.mtu, f.flags = roce.MTU(bits.Len32(fr.Size/minMTU)), f.flags|segments
	if peer := t.Peer(f); peer != nil && peer.mtu == 0 {
		peer.mtu = f.mtu
	}
}

// ownMTU returns the size at which a flow cuts messages, if more than the other end's frames show it, or else 0.
func (f *Flow) ownMTU() int {
	if !f.is(segments) && f.paired != ByCM {
		return 0
	}
	return f.MTU()
}

// checkSegment looks at a READ response to a flow.
func (t *Tracker) checkSegment(f *Flow, psn int32, ans *Frame) {
	own, size := f.ownMTU(), int(ans.Size)
	if own == 0 && f.mtu != 0 {
		own = t.detailOf(f).strideMTU(f.mtu, math.MaxUint8)
	}
	if own == 0 || size == own || ans.corrupt || !ans.fillsMTU() && (size < own || size > maxMTU) {
		return
	}
	// Soft-RoCE takes such a response, and sends its next READ again when a NAK asks for that.
	if o, e := t.earnOddities(f), t.Episode(f); o.segment.Frame == 0 {
		o.segment, o.segmentPSN = *ans, psn
	} else if e != nil && e.Refused.Frame > o.segment.Frame && e.Resent > 0 {
		o.survived = true
	}
}

// stoppedBySegment reports whether a flow sent nothing after a response of the wrong size, but what was on its way.
func (t *Tracker) stoppedBySegment(f *Flow) bool {
	odd := t.detailOf(f).oddity()
	return odd.segment.Frame != 0 && !odd.survived && t.lastRequest(f).Time-odd.segment.Time <= burstTime
}

// segments returns the mismatch of a flow whose two ends cut messages at different sizes, or else the zero Mismatch.
func (t *Tracker) segments(f *Flow) Mismatch {
	peer := t.Peer(f)
	if peer == nil || f.is(guessed) {
		return Mismatch{}
	}
	m, odd := Mismatch{Kind: SegmentSize, Own: f.ownMTU(), Peer: peer.ownMTU()}, &t.detailOf(f).oddity().segment
	if m.Own == 0 && peer.is(segments) {
		m.Own = t.detailOf(f).strideMTU(peer.mtu, 2)
	}
	// A frame that ends a message shows only that the MTU is no less.
	if size := int(f.largestSize); m.Peer != 0 && size > max(m.Own, m.Peer) && size <= maxMTU {
		m.Own = size
	}
	if size := max(int(peer.largestSize), int(odd.Size)); m.Own != 0 && size > max(m.Own, m.Peer) && size <= maxMTU {
		m.Peer = size
	}
	if m.Own == 0 || m.Peer == 0 || m.Own == m.Peer {
		return Mismatch{}
	}
	if odd.Frame != 0 {
		m.Frames = Frames{odd.Frame}
	}
	return m
}

// survivedMismatch explains a NAK by a READ that took fewer PSNs than the requester had counted. Soft-RoCE gets over that each time.
func (t *Tracker) survivedMismatch(f *Flow, e *Episode) Mismatch {
	peer := t.Peer(f)
	if e.NAKs == 0 || peer == nil || !peer.is(segments) || t.lastLoss >= e.Start.Frame {
		return Mismatch{}
	}
	if own := t.detailOf(f).strideMTU(peer.mtu, 3); own != 0 {
		return Mismatch{Kind: SegmentSize, Own: own, Peer: peer.MTU(), Survived: e.Answered}
	}
	return Mismatch{}
}

// strides follows how many PSNs a flow leaves for its READs, which shows the MTU of an end that only reads.
type strides struct {
	// psn and read are those of the last request, and its length if that was a READ.
	psn  int32
	read uint32
	// unfit counts, by MTU, the latest strides that it does not explain. One MTU at least explains them all.
	unfit [roce.MTU4096 + 1]uint8
}

func (s *strides) add(psn int32, request *Step) {
	if s.read != 0 && psn > s.psn && request.Fresh {
		explained := false
		for mtu := roce.MTU256; mtu <= roce.MTU4096; mtu++ {
			if framesFor(s.read, mtu.Bytes()) != psn-s.psn && s.unfit[mtu] < math.MaxUint8 {
				s.unfit[mtu]++
			}
			explained = explained || s.unfit[mtu] == 0
		}
		if !explained {
			clear(s.unfit[:])
		}
	}
	if s.psn, s.read = psn, 0; isRead(request.Opcode) && request.Length != UnknownLength {
		s.read = request.Length
	}
}

// strideMTU returns the MTU by which a flow counts the PSNs of its READs, if the peer's does not fit them, or else 0.
// A frame that is missing makes one stride longer, so it takes several to show a smaller MTU. The detail may be nil.
func (d *detail) strideMTU(peer roce.MTU, several uint8) int {
	if d == nil || d.strides.unfit[peer] == 0 {
		return 0
	}
	mtu := roce.MTU256
	for d.strides.unfit[mtu] != 0 {
		mtu++
	}
	if mtu < peer && d.strides.unfit[peer] < several {
		return 0
	}
	return mtu.Bytes()
}
