package finding

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// RNR is a request that found the receiver not ready.
const RNR Kind = "rnr"

// foreverRNR is the RNR retry count that never runs out.
const foreverRNR = 7

type notReady struct {
	flow.Episode
	awaited
	recovered, gaveUp bool
}

func notReadyRule(o *conn.Observation) *Finding {
	f, e, outcome := o.Flow, o.Episode, o.Outcome
	if outcome != flow.Recovered && outcome != flow.Open || e.RNRs == 0 {
		return nil
	}
	n := &notReady{*e, awaitedBy(f, e), outcome == flow.Recovered, outcome == flow.Open && outOfRNRRetries(f, e)}
	found := ofEpisode(e, RNR, conn.Warning, n)
	if e.Request.Frame != 0 {
		found.why = refusedOperation{e.Request.Opcode, e.Syndrome}
	}
	if found.Count = e.RNRs; n.gaveUp {
		found.Severity = conn.Error
	}
	return found
}

func outOfRNRRetries(f conn.Flow, e *flow.Episode) bool {
	// Soft-RoCE's timer is as coarse as the kernel's tick.
	wait := max(int64(e.Syndrome.RNRDelay()), e.Interval, int64(10*time.Millisecond))
	refusedLast := e.Refused.Frame > e.LastTry.Frame
	switch allowed, known := f.RNRRetries(); {
	case refusedLast && f.Started() && !e.WentOn && f.Quiet(e.Refused.Time, wait):
		return true
	case known && allowed != foreverRNR && e.RNRs <= foreverRNR:
		return e.RNRs > uint64(allowed)
	case known || e.RNRs > foreverRNR:
		return e.Refused.Time-e.Start.Time > int64(time.Second) // It may wait for ever, and this is a hang.
	default:
		return refusedLast && e.RNRs >= flow.StallTries
	}
}

func (n *notReady) review(f *Finding, c *capture) bool {
	n.gaveUp = n.gaveUp && !n.doubted(f, c)
	return true
}

func (n *notReady) Describe(f *Finding) (what, advice string) {
	what = fmt.Sprintf("PSN %d found the receiver not ready %s", n.PSN(), timesIn(n.RNRs, n.Refused.Time-n.Start.Time))
	switch {
	case n.recovered:
		what += ", then got through"
	case n.gaveUp:
		what += ", and never got through"
	case f.doubt.reason == noDoubt:
		what += ", and the capture ends before the outcome"
	}
	return what, fmt.Sprintf("The capture lacks the request. If it is a SEND or has immediate data, the program at %s had no receive posted. "+
		"Otherwise its memory was being paged in.", f.Dst)
}

// refusedOperation explains RNR NAKs by whether the operation takes a receive.
type refusedOperation struct {
	opcode   roce.Opcode
	syndrome roce.Syndrome
}

func (r refusedOperation) cause() Cause {
	// Of a WRITE, only the frame with the immediate data takes one.
	if op := r.opcode.Operation(); r.opcode.Family() == roce.FamilySend || op == roce.OpWriteLastImmediate || op == roce.OpWriteOnlyImmediate {
		return NoReceive
	}
	return Paging
}

func (r refusedOperation) explain(f *Finding) (why, evidence, advice string) {
	if r.cause() == NoReceive {
		return "no receive was posted", fmt.Sprintf("RNR NAKs refused %s, which takes one", r.opcode),
			fmt.Sprintf("Have the program at %s post more receives or post them sooner, or raise rnr_retry or min_rnr_timer (now %s).", f.Dst, text.Elapsed(r.syndrome.RNRDelay()))
	}
	return "the receiver was paging memory in", fmt.Sprintf("RNR NAKs refused %s, which takes no receive", r.opcode),
		fmt.Sprintf("The memory at %s is registered for on-demand paging: prefetch it with ibv_advise_mr, or pin it by registering without IBV_ACCESS_ON_DEMAND.", f.Dst)
}
