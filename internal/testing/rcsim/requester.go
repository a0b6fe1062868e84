package rcsim

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// message is a posted work request. It takes the PSNs from first up to end.
type message struct {
	op           Op
	number, size int
	first, end   int
}

// fetches reports whether only the message's own response can complete it.
func (m message) fetches() bool { return m.op == Read || m.op == Atomic }

type requester struct {
	*connection
	side Side
	peer *responder

	queue  []message
	posted int
	// oldest is the first PSN not yet answered, next the one to send now, unsent the first that was never sent, and
	// end the first that no message has.
	oldest, next, unsent, end int

	// repeat is set while the oldest PSN alone is to be sent again.
	repeat bool
	// vouched and early are what answers have told that came out of order: all before a PSN was done, and these responses are in.
	vouched int
	early   map[int]bool

	sending     bool
	pausedUntil time.Duration
	timer
	// recovering lasts from going back to the next progress: answers to the earlier attempt are still on their way.
	recovering bool
	cause      Cause
}

func (r *requester) start() {
	for range r.Depth {
		r.post()
	}
	for range r.Deeper - r.Depth {
		r.after(r.Deepen-r.now, r.post)
	}
}

func (r *requester) post() {
	if r.posted == r.Messages {
		return
	}
	m := message{op: r.Ops[r.random.IntN(len(r.Ops))], number: r.posted, first: r.end}
	if m.op != Atomic {
		m.size = r.MinSize + r.random.IntN(r.MaxSize-r.MinSize+1)
	}
	m.end = m.first + r.frames(m.size)
	r.queue, r.end = append(r.queue, m), m.end
	r.posted++
	r.wake()
}

func (r *requester) wake() {
	if !r.sending {
		r.sending = true
		r.after(max(r.jitter(frameTime), r.pausedUntil-r.now), r.sendNext)
	}
}

func (r *requester) sendNext() {
	r.sending = false
	if r.failed[r.side] || r.next == r.end && !r.repeat {
		return
	}
	defer r.wake()
	if r.now < r.pausedUntil {
		return
	}
	if r.repeat {
		r.sendOldest()
		return
	}
	at := 0
	for r.queue[at].end <= r.next {
		at++
	}
	m := r.queue[at]
	if r.side == A && r.index < r.BlackHole.Connections && m.number == r.BlackHole.After {
		r.holeOpen = true
	}
	if r.cause != "" && r.next < r.unsent {
		r.truth.Retries = append(r.truth.Retries, Retry{Place: r.place(r.side, r.next), Cause: r.cause})
	}
	r.cause = ""
	f := r.request(m, r.next)
	r.next++
	if m.fetches() {
		r.next = m.end
	}
	if r.oldest == r.unsent {
		r.startWaiting()
	}
	r.unsent = max(r.unsent, r.next)
	r.restartTimer()
	r.transmit(r.side, f, r.peer.receive)
}

// sendOldest repeats one PSN, and leaves the requester where it was.
func (r *requester) sendOldest() {
	r.truth.Retries = append(r.truth.Retries, Retry{Place: r.place(r.side, r.oldest), Cause: r.cause})
	f := r.request(r.queue[0], r.oldest)
	f.ackRequest = f.ackRequest || r.cause == TimedOut
	r.repeat, r.cause = false, ""
	r.restartTimer()
	r.transmit(r.side, f, r.peer.receive)
}

// request returns the frame of m that has a PSN.
func (r *requester) request(m message, psn int) frame {
	var f frame
	switch done := psn - m.first; m.op {
	case Send:
		f = r.part(sends, done, m.size)
	case Write:
		if f = r.part(writes, done, m.size); r.AdaptiveRouting { // Each frame says where it goes.
			f.opcode, f.length = writes.only, f.payload
		}
	case Read: // When sent again, it asks only for what is missing.
		f = frame{opcode: roce.OpReadRequest, length: m.size - done*r.MTU.Bytes()}
	case Atomic:
		f = frame{opcode: roce.OpCompareSwap + roce.Opcode(m.number%2)}
	}
	f.psn = psn
	f.ackRequest = m.fetches() || psn == m.end-1 && (m.end == r.end || (m.number+1)%r.AckEvery == 0)
	return f
}

func (r *requester) goBack(cause Cause) {
	r.cause, r.recovering = cause, true
	if r.repeat = r.SelectiveRepeat && (cause == SequenceNAK || cause == TimedOut); !r.repeat {
		r.next = r.oldest
	}
	r.wake()
}

func (r *requester) receive(f frame) {
	if f.psn < r.oldest {
		return
	}
	// Any answer vouches for all that precedes it, and a plain ACK for its own PSN too.
	vouched, syndrome := f.psn, f.aeth.Syndrome
	if f.opcode == roce.OpAck && syndrome.IsACK() {
		vouched++
	}
	if r.AdaptiveRouting && syndrome.IsACK() {
		r.receiveInAnyOrder(f, vouched)
		return
	}
	for r.oldest < vouched && !r.queue[0].fetches() {
		r.advance()
	}
	switch {
	case syndrome.IsRNR():
		r.pausedUntil = r.now + syndrome.RNRDelay()
		r.since, r.deadline = r.pausedUntil, r.pausedUntil+r.Timeout.Duration()
		r.goBack(NotReady)
	case syndrome.IsNAK():
		if r.now >= r.pausedUntil {
			r.goBack(SequenceNAK)
		}
	case r.oldest < vouched:
		if !r.recovering {
			r.goBack(ImpliedNAK)
		}
	case f.opcode != roce.OpAck:
		r.advance()
	}
}

// receiveInAnyOrder takes no answer as a sign that an earlier one was lost. Only the timer finds that out.
func (r *requester) receiveInAnyOrder(f frame, vouched int) {
	if r.vouched = max(r.vouched, vouched); f.opcode != roce.OpAck {
		if r.early == nil {
			r.early = map[int]bool{}
		}
		r.early[f.psn] = true
	}
	for r.early[r.oldest] || r.oldest < r.vouched && !r.queue[0].fetches() {
		delete(r.early, r.oldest)
		r.advance()
	}
}

// advance takes the oldest PSN as answered.
func (r *requester) advance() {
	r.oldest++
	r.next = max(r.next, r.oldest)
	if r.recovering = false; r.repeat {
		r.repeat, r.cause = false, ""
	}
	r.startWaiting()
	r.restartTimer()
	m := r.queue[0]
	if r.oldest < m.end {
		return
	}
	r.queue = r.queue[1:]
	r.truth.Completed++
	r.truth.Bytes += uint64(m.size)
	r.after(r.pause+time.Duration(r.random.Int64N(int64(r.Think)+1)), r.post)
}
