package rcsim

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// rnrNAK asks for a pause of 0.64 ms.
const rnrNAK = roce.SyndromeRNR | 12

type responder struct {
	*connection
	side Side
	peer *requester

	first, expected int
	// acknowledged is the PSN that Soft-RoCE gives a duplicate's ACK.
	acknowledged int
	// earliest and latest are the messages that it has accepted, and so can answer again. Before any, earliest is -1.
	earliest, latest int
	// amid is set between the frames of a message.
	amid      bool
	completed uint32
	// refusing lasts from a NAK until the expected PSN comes. Later PSNs get no answer meanwhile.
	refusing  bool
	busyUntil time.Duration
	// held are the requests that came after a gap, where it may keep them.
	held map[int]frame
}

func (r *responder) receive(f frame) {
	switch {
	case f.psn < r.expected:
		r.answerDuplicate(f)
	case f.psn > r.expected:
		if r.AdaptiveRouting || r.SelectiveRepeat {
			r.hold(f)
		}
		if !r.refusing && !r.AdaptiveRouting {
			r.refuse(roce.NAKSequence)
		}
	case f.continues != r.amid || !f.fits(r.mtu(r.side)):
		r.refuse(roce.NAKInvalidRequest)
	case f.takesReceive() && r.chance(r.NotReady) || !f.takesReceive() && f.opcode.Family() != roce.FamilySend && r.chance(r.Paging):
		r.truth.NotReady = append(r.truth.NotReady, r.place(r.peer.side, f.psn))
		r.refuse(rnrNAK)
	default:
		r.accept(f)
		r.answer(r.acceptHeld(f))
		if len(r.held) > 0 && !r.AdaptiveRouting {
			r.refuse(roce.NAKSequence)
		}
	}
}

func (r *responder) answerDuplicate(f frame) {
	switch {
	case f.fetches():
		if r.earliest >= 0 && r.earliest <= f.message && f.message <= r.latest {
			r.answer(f)
		}
	case r.SoftRoCE:
		r.send(frame{opcode: roce.OpAck, psn: r.acknowledged}, roce.SyndromeACK)
	default:
		f.ackRequest = f.ackRequest || r.Talkative
		r.answer(f)
	}
}

func (r *responder) hold(f frame) {
	if r.held == nil {
		r.held = map[int]frame{}
	}
	r.held[f.psn] = f
}

// acceptHeld accepts the requests that waited for f, and returns the last, which has yet to be answered. One ACK does for all.
func (r *responder) acceptHeld(f frame) frame {
	for {
		next, ok := r.held[r.expected]
		if !ok {
			return f
		}
		delete(r.held, r.expected)
		if f.fetches() {
			r.answer(f)
		} else {
			next.ackRequest = next.ackRequest || f.ackRequest
		}
		f = next
		r.accept(f)
	}
}

func (r *responder) refuse(why roce.Syndrome) {
	r.refusing = why.IsNAK() || !r.Talkative
	r.send(frame{opcode: roce.OpAck, psn: r.expected}, why)
}

func (r *responder) accept(f frame) {
	r.refusing = false
	r.busyUntil = max(r.busyUntil, r.now) + r.Service
	if r.earliest < 0 {
		r.earliest = f.message
	}
	if r.latest, r.amid = f.message, f.more; f.opcode == roce.OpReadRequest {
		r.expected += framesFor(f.length, r.mtu(r.side))
	} else {
		r.expected, r.acknowledged = r.expected+1, f.psn
	}
	if !f.more {
		r.completed++
	}
}

// answer serves new requests and duplicates alike: a duplicate's ACK names the latest PSN, not its own.
func (r *responder) answer(f frame) {
	switch {
	case f.opcode == roce.OpReadRequest:
		for i := range framesFor(f.length, r.mtu(r.side)) {
			response := readResponses.part(i, f.length, r.mtu(r.side))
			response.psn = f.psn + i
			r.send(response, roce.SyndromeACK)
		}
	case f.opcode.Family() == roce.FamilyAtomic:
		r.send(frame{opcode: roce.OpAtomicAck, psn: f.psn}, roce.SyndromeACK)
	case f.ackRequest:
		r.send(frame{opcode: roce.OpAck, psn: r.expected - 1}, roce.SyndromeACK)
	}
}

func (r *responder) send(f frame, syndrome roce.Syndrome) {
	f.aeth = roce.AETH{Syndrome: syndrome, MSN: r.completed}
	r.busyUntil = max(r.busyUntil, r.now) + r.jitter(frameTime)
	f.stray = f.psn < r.peer.first || f.psn >= r.peer.unsent
	r.after(r.busyUntil-r.now, func() {
		if !r.failed[r.side] {
			r.transmit(r.side, f, r.peer.receive)
		}
		if syndrome.IsFatal() {
			r.fail(r.side, Refused)
		}
	})
}
