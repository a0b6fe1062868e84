package finding

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// Retry is frames that were sent again though nothing was lost.
const Retry Kind = "retry"

type earlyRetries struct{ flow.EarlyRetries }

func retryRule(o *conn.Observation) *Finding {
	r := &earlyRetries{*o.Early}
	f := &Finding{Kind: Retry, Severity: conn.Warning, PSN: new(r.PSN), Count: r.Resent, Frames: slices.Clone(r.Frames), Evidence: r,
		at: r.First, lasted: r.Last.Time - r.First.Time}
	if r.Adaptive {
		f.Severity = conn.Info
	}
	if r.Shown {
		f.why = r
	}
	return f
}

func (r *earlyRetries) Describe(*Finding) (what, advice string) {
	what = fmt.Sprintf("%s sent again, from PSN %d on", text.Count(r.Resent, "frame"), r.PSN)
	if !r.Shown {
		what += ", with no sign of a loss"
	}
	if !r.Adaptive {
		return what, "The answers came late: look for what delayed them."
	}
	return what, "Adaptive retransmission does this at little cost, and needs no action."
}

func (*earlyRetries) cause() Cause { return ShortTimeout }

func (r *earlyRetries) explain(f *Finding) (why, evidence, advice string) {
	why, evidence = "the retry timer is shorter than the round trip", "every copy was answered"
	if r.Timer != 0 {
		evidence += ", the timer fires after " + text.Elapsed(time.Duration(r.Timer))
	}
	if r.RoundTrip != 0 {
		evidence += ", and an answer takes up to " + text.Elapsed(time.Duration(r.RoundTrip))
	}
	if _, advice = r.Describe(f); r.Adaptive {
		return why, evidence, advice
	}
	advice = fmt.Sprintf("Nothing was lost, but the QP fails if its retries run out first: raise its timeout at %s", f.Src)
	if r.RoundTrip == 0 {
		return why, evidence, advice + "."
	}
	return why, evidence, fmt.Sprintf("%s to %d or more, or find what delays the answers.", advice, timeoutAbove(2*r.RoundTrip))
}

// timeoutAbove returns the lowest value of a QP's timeout that waits for longer than a time.
func timeoutAbove(wait int64) (timeout roce.Timeout) {
	const highest = 31
	for timeout < highest && int64(timeout.Duration()) <= wait {
		timeout++
	}
	return timeout
}
