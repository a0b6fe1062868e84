package flow

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

const (
	// StallTries unanswered transmissions make a stall. It takes sureTries where the answers may be out of sight.
	StallTries, sureTries = 3, 5
	// quietIntervals without a retry show that the sender has stopped trying, even one that backs off.
	quietIntervals = 8
	// overdueIntervals without a retry or an answer show that the last try went unanswered.
	overdueIntervals = 2
	// jitter is how much later than due a frame may be stamped.
	jitter = int64(time.Millisecond)
	// longestTimeout is more than anybody sets as the time between retries.
	longestTimeout = int64(40 * time.Second)
)

// Outcome is how an episode ended.
type Outcome uint8

// The outcomes. Unanswered and AnswersLost are the two forms of a stall.
const (
	// Harmless means that nothing had to be sent again, or that the connection was being closed.
	Harmless Outcome = iota
	Recovered
	// Open means that the frames end before the outcome.
	Open
	// Abandoned means that requests asked for an answer and got none, and that the sender then fell silent for good.
	Abandoned
	// Broken means that the two ends disagree in a way that fails the work, though no stall shows it: see Episode.Mismatch.
	Broken
	// Unanswered means that the PSN was sent again and again, and nothing came back.
	Unanswered
	// AnswersLost means that it was sent again and again though answers passed the point of capture.
	AnswersLost
)

// Stalled reports whether the outcome is a stall.
func (o Outcome) Stalled() bool { return o >= Unanswered }

// outcome is the one definition of a stall. With final, the last try is taken to get no more answer than it has had.
func (t *Tracker) outcome(f *Flow, e *Episode, final bool) Outcome {
	if f.transport == roce.DC {
		return t.dynamicOutcome(f, e)
	}
	t.takeShared(f, e)
	// A sender that goes on to new PSNs and stops retrying has had its answer, captured or not.
	wentOn := e.lastFresh.Frame > max(e.LastTry.Frame, e.Refused.Frame) && e.Tries > 1 &&
		(!f.is(heard) && e.Silent < sureTries || e.lastFresh.Time-e.LastTry.Time > overdueIntervals*e.Interval+jitter)
	recovered := e.Answered || wentOn || !final && e.Silent < sureTries
	switch {
	case !e.Answered && e.Refused.Frame == 0 && (e.sentClosed || e.retriedClosed && e.Tries == 2),
		e.Answered && e.Overtaken && e.Resent == 0, e.answeredUnsent():
		return Harmless
	case !recovered && e.Silent >= t.stallTries(f, e) && t.waitedEnough(f, e):
		return Unanswered
	case final && e.Answered && e.RNRs == 0 && e.answers >= max(StallTries, f.tryBudget(sureTries)) && e.lastFresh.Frame < e.LastTry.Frame &&
		(t.untimed || e.LastTry.Time-e.Start.Time >= stallTime || !e.pace.adaptive(f) && e.pace.even >= StallTries):
		return AnswersLost
	case recovered:
		return Recovered
	case final && t.abandoned(f, e):
		return Abandoned
	default:
		return Open
	}
}

// stallTries returns how many unanswered transmissions make this episode a stall.
func (t *Tracker) stallTries(f *Flow, e *Episode) uint64 {
	switch {
	case !f.is(heard) && !e.First:
		return sureTries // It got this far, so it has answers that the capture lacks.
	case t.guessed(f):
		return sureTries // Its answers may have gone to another flow.
	case e.LaterPassed && f.is(heard) && e.lastFresh.Frame < e.LastTry.Frame && t.quietSince(e, quietIntervals):
		return StallTries
	case e.LaterPassed:
		return StallTries + 1
	default:
		return min(StallTries, f.tryBudget(StallTries))
	}
}

// tryBudget returns how many transmissions the QP gets, as CM set it, or else the fallback.
func (f *Flow) tryBudget(fallback uint64) uint64 {
	if f.agreed.retries != 0 {
		return uint64(f.agreed.retries) + 1
	}
	return fallback
}

// Conclusive reports whether so many tries went unanswered that one answer missed by the capture would not explain it.
func (f *Flow) Conclusive(e *Episode) bool { return e.Silent >= min(sureTries, f.tryBudget(sureTries)) }

func (t *Tracker) quietSince(e *Episode, intervals int64) bool {
	return t.latest-max(e.LastTry.Time, e.Refused.Time) > intervals*e.Interval+jitter
}

// Quiet reports whether nothing has been tried since a time for so long that a sender which waits for interval has given up.
func (t *Tracker) Quiet(since, interval int64) bool { return t.latest-since > quietIntervals*interval }

// checkStall tells of a stall once it is certain that the last try has gone unanswered. waited is the time since that try.
func (t *Tracker) checkStall(f *Flow, e *Episode, waited int64) {
	if e.Stalled || e.Tries < 2 {
		return
	}
	if f.paired == Unpaired && e.Silent >= StallTries && waited > jitter {
		// The end of a file would settle this, and the two must agree.
		if other := t.candidate(f); other != nil {
			t.pair(f, other, ByPSN)
		}
	}
	if t.Episode(f) == e && t.outcome(f, e, true).Stalled() && !t.onlyRepeats(t.detailOf(f), e) {
		t.markStalled(f, e)
	}
}

func (t *Tracker) markStalled(f *Flow, e *Episode) {
	if e.Stalled = true; t.hooks.Stalled != nil {
		t.hooks.Stalled(f, e)
	}
}

// Wait tells that the stream has had no more frames up to a wall-clock time. It finds the stalls of senders
// that have given up, which no further retry would show. It looks at every flow that has a detail.
func (t *Tracker) Wait(until int64) {
	latest := t.latest
	t.latest = max(latest, until+t.skew)
	for _, d := range t.details.all[1:] {
		if f, e := &t.table.flows[d.owner], d.episode; e != nil && e.Tries > 1 && t.lastTryIsOverdue(f, e) {
			t.checkStall(f, e, t.latest-e.LastTry.Time)
		}
	}
	t.latest = latest // A frame that is stamped earlier may yet come, and is no jump of the clock.
}

func (t *Tracker) lastTryIsOverdue(f *Flow, e *Episode) bool {
	if e.Interval > 0 {
		return t.quietSince(e, overdueIntervals)
	}
	// Without a history the original's time is unknown, but the oldest request that is known was in flight with it.
	return t.latest-max(e.LastTry.Time, e.Refused.Time) > overdueIntervals*min(e.LastTry.Time-f.oldest.time(), longestTimeout)+jitter
}

// Overdue reports whether a request has waited for its answer for longer than wait, and may yet be sent again.
func (t *Tracker) Overdue(f *Flow, wait int64) bool {
	if !f.Outstanding() {
		return false
	}
	sent := f.last.time()
	if f.is(heard) && f.oldestPSN >= f.acked {
		sent = f.oldest.time()
	}
	return t.latest-sent > wait && t.latest-sent <= longestTimeout
}

// Troubled reports whether a flow has lately failed, stalled, or been retried or refused with no sign of recovery.
func (t *Tracker) Troubled(f *Flow) bool {
	return f.Failed() && t.latest-f.last.time() <= TroubleLasts || f.detail != 0 && t.unresolved(f)
}

// Retrying reports whether a flow's last retry or NAK, lately, has had no answer.
func (t *Tracker) Retrying(f *Flow) bool {
	e := t.Episode(f)
	if e == nil || t.latest-f.last.time() > TroubleLasts {
		return false
	}
	o := t.outcome(f, e, true)
	return o == Open || o == Abandoned || o == Unanswered
}

// unresolved reports whether the flow's detail holds trouble whose outcome matters and is still to be told.
func (t *Tracker) unresolved(f *Flow) bool {
	d := t.detailOf(f)
	if d == nil || t.latest-f.last.time() > TroubleLasts {
		return false
	}
	return d.heldNAK() != nil || d.episode != nil && t.outcome(f, d.episode, true) >= Open
}
