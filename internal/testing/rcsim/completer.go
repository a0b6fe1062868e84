package rcsim

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// receive takes an answer.
func (r *requester) receive(f frame) {
	if f.psn >= r.unsent && r.SoftRoCE && f.opcode == roce.OpAck {
		for r.oldest < r.unsent && !r.queue[0].fetches() && r.queue[0].end <= r.unsent {
			r.advance()
		}
	}
	if f.psn < r.oldest || f.psn >= r.unsent {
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
	case syndrome.IsFatal():
		r.fail(r.side, Refused)
	case syndrome.IsRNR() && r.RNRRetries < 7 && r.refusals == r.RNRRetries:
		r.fail(r.side, RNRRetriesExceeded)
	case syndrome.IsRNR():
		r.refusals++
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
		r.takeResponse(f)
	}
}

// takeResponse takes the READ response or atomic acknowledgement for the oldest PSN.
func (r *requester) takeResponse(f frame) {
	m := r.queue[0]
	switch last := r.oldest == m.end-1; {
	case m.fetches() && f.fits(r.mtu(r.side)) && f.more != last:
		r.advance()
	case !r.SoftRoCE || !m.fetches():
		r.fail(r.side, BadResponse)
	case !f.more: // It has all its bytes.
		for r.oldest < m.end {
			r.advance()
		}
	case !last:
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
	r.oldest, r.refusals = r.oldest+1, 0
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
