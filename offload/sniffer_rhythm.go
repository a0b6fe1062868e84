package offload

import (
	"slices"
	"time"
)

const (
	// A QP's ACK time-out is ackTimeoutUnit times a power of two. NCCL's is the commonest that outlasts a burst.
	ackTimeoutUnit = 4096 * time.Nanosecond
	usualTimeout   = ackTimeoutUnit << 20
	longestTimeout = ackTimeoutUnit << 23
	// Time-outs that are closer than this count as one, so that a steady stream of them predicts nothing.
	timeoutCluster = 250 * time.Millisecond
	// retryMargin covers the making of a flow, and the jitter of the device's timer.
	retryMargin = 15 * time.Millisecond

	mostTimeouts, mostExpected = 16, 8
)

// span is a stretch of time in which something happened, or will.
type span struct{ from, to time.Time }

func (s span) length() time.Duration { return s.to.Sub(s.from) }
func (s span) middle() time.Time     { return s.from.Add(s.length() / 2) }

// rhythm predicts retries from the rises of a counter of ACK time-outs. A retry has left by the time that a poll
// shows its time-out, so a burst that only follows the counter would miss every one.
type rhythm struct {
	timeouts []span
	last     time.Time
	// expected is in order of beginning.
	expected []span
}

// timedOut takes a rise of the counter.
func (r *rhythm) timedOut(at span) {
	clustered := at.to.Sub(r.last) < timeoutCluster
	if r.last = at.to; clustered {
		return
	}
	r.timeouts = slices.DeleteFunc(r.timeouts, func(s span) bool { return at.from.Sub(s.to) > 2*longestTimeout })
	before, sure := r.predecessor(at)
	if !sure {
		r.expect(at, usualTimeout, usualTimeout)
	}
	if before != (span{}) {
		r.expect(at, at.from.Sub(before.to), at.to.Sub(before.from))
	}
	r.timeouts = append(r.timeouts[max(0, len(r.timeouts)+1-mostTimeouts):], at)
}

// predecessor finds the earlier time-out of the same QP among those of others. It is sure of one that is a valid
// time-out away, or that makes three evenly spaced. Otherwise it returns the latest, if any.
func (r *rhythm) predecessor(at span) (before span, sure bool) {
	for i, s := range slices.Backward(r.timeouts) {
		period, slack := at.middle().Sub(s.middle()), (at.length()+s.length())/2+retryMargin
		for _, first := range r.timeouts[:i] {
			if (s.middle().Sub(first.middle()) - period).Abs() <= slack+(s.length()+first.length())/2 {
				return s, true
			}
		}
		for timeout := ackTimeoutUnit; timeout <= longestTimeout && !sure; timeout *= 2 {
			if (period - timeout).Abs() <= slack {
				before, sure = s, true
			}
		}
	}
	if !sure && len(r.timeouts) > 0 {
		before = r.timeouts[len(r.timeouts)-1]
	}
	return before, sure
}

func (r *rhythm) expect(after span, soonest, latest time.Duration) {
	r.next(after.to)
	if len(r.expected) < mostExpected {
		r.expected = append(r.expected, span{after.from.Add(soonest - retryMargin), after.to.Add(latest + retryMargin)})
		slices.SortFunc(r.expected, func(a, b span) int { return a.from.Compare(b.from) })
	}
}

// next returns the first retry that may still come.
func (r *rhythm) next(now time.Time) (span, bool) {
	r.expected = slices.DeleteFunc(r.expected, func(s span) bool { return !s.to.After(now) })
	if len(r.expected) == 0 {
		return span{}, false
	}
	return r.expected[0], true
}
