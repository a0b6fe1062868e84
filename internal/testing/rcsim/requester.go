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
	// reuses is set if first is a PSN that an earlier message had.
	reuses bool
}

// fetches reports whether only the message's own response can complete it.
func (m message) fetches() bool { return m.op == Read || m.op == Atomic }

type requester struct {
	*connection
	side Side
	peer *responder

	queue []message
	// posted counts the messages, which take the PSNs from first on.
	posted, first int
	// oldest is the first PSN not yet answered, next the one to send now, unsent the first that was never sent, and
	// end the first that no message has.
	oldest, next, unsent, end int

	// repeat is set while the oldest PSN alone is to be sent again.
	repeat bool
	// vouched and early are what answers have told that came out of order: all before a PSN was done, and these responses are in.
	vouched int
	early   map[int]bool

	sending, reused bool
	lastOp          Op
	// refusals counts the RNR NAKs since the last progress.
	refusals    int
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
	if r.side == A && r.lastOp == Read && !r.reused && r.suffers(ReusedPSN) {
		m.first, m.reuses, r.reused = m.first-1, true, true
		r.oldest, r.next, r.unsent = m.first, m.first, m.first
	}
	r.lastOp = m.op
	if m.op != Atomic {
		m.size = r.MinSize + r.random.IntN(r.MaxSize-r.MinSize+1)
	}
	m.end = m.first + framesFor(m.size, r.mtu(r.side))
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
	if r.side == A && r.index == 0 && r.truth.Began == 0 && m.number == r.Fault.After {
		r.beginFault()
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
	switch done, mtu := psn-m.first, r.mtu(r.side); m.op {
	case Send:
		f = sends.part(done, m.size, mtu)
	case Write, WriteImmediate:
		kind := writes
		if m.op == WriteImmediate {
			kind = immediateWrites
		}
		if f = kind.part(done, m.size, mtu); r.AdaptiveRouting { // Each frame says where it goes.
			if f.more {
				kind = writes
			}
			f = kind.part(0, f.payload, mtu)
		}
	case Read: // When sent again, it asks only for what is missing.
		f = frame{opcode: roce.OpReadRequest, length: m.size - done*mtu}
	case Atomic:
		f = frame{opcode: roce.OpCompareSwap + roce.Opcode(m.number%2)}
	}
	f.psn, f.message, f.again, f.stray = psn, m.number, psn < r.unsent, m.reuses && psn == m.first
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
