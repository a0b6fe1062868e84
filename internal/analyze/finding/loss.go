package finding

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// Loss is a frame that had to be sent again, or that the network is known to have lost.
const Loss Kind = "loss"

type loss struct {
	flow.Episode
	// unseen is set if the capture holds none of the requests.
	recovered, unseen bool
}

func lossRule(o *conn.Observation) *Finding {
	f, e, outcome := o.Flow, o.Episode, o.Outcome
	if outcome != flow.Recovered && outcome != flow.Open || e.RNRs > 0 {
		return nil
	}
	// Where answers are lost further on, only a new request shows that one of them arrived.
	recovered := outcome == flow.Recovered && (!e.Replay || e.WentOn || e.Tries < flow.StallTries)
	found := ofEpisode(e, Loss, conn.Warning, &loss{*e, recovered, !f.Started()})
	if found.why = explainMismatch(e.Mismatch); found.why != nil {
		found.Kind = Retry
	} else if e.Overtaken {
		found.why = overtaken{}
	}
	return found
}

// overtaken is a frame that a NAK asked for, and that arrived all the same.
type overtaken struct{}

func (overtaken) cause() Cause { return Reordering }

func (overtaken) explain(f *Finding) (why, evidence, advice string) {
	return "the path reorders frames, and the receiver takes that for loss", fmt.Sprintf("PSN %d had only been overtaken", *f.PSN),
		"Look for per-packet load balancing or adaptive routing on the path: turn it off, or turn on out-of-order placement at both ends."
}

func (l *loss) Describe(f *Finding) (what, advice string) {
	advice = "Each loss costs throughput. If they are frequent, check the drop counters, PFC and ECN along the path."
	if c, _ := f.About.Connection(); c != nil && c.InfiniBand {
		advice = "Each loss costs throughput. If they are frequent, check the error and discard counters along the path with ibqueryerrors."
	}
	switch {
	case l.Overtaken && l.NAKs == 0:
		what = "the response with PSN %d was asked for again"
	case l.Overtaken || f.Kind == Retry:
		what = "PSN %d drew a NAK"
	case l.NAKs > 0:
		what = "PSN %d was lost or overtaken, and drew a NAK"
	case l.Request.IsRead() && (l.Replay || l.unseen):
		what = "the READ response with PSN %d was lost and asked for again"
	case l.Request.IsRead():
		what = "the READ at PSN %d or its response was lost"
	case l.Replay:
		what = "PSN %d was answered, but the answer was lost or late"
	default:
		what = "PSN %d or its answer was lost"
	}
	if what = fmt.Sprintf(what, l.PSN()); l.Resent > 0 {
		what += fmt.Sprintf("; %s sent again", text.Count(l.Resent, "frame"))
	}
	if l.Stalled {
		what += ", stalled for a while"
	}
	if l.recovered && l.Answered && l.AnsweredAt.Frame > l.Start.Frame {
		what += ", recovered in " + text.Elapsed(time.Duration(l.AnsweredAt.Time-l.Start.Time))
	}
	if !l.recovered {
		advice = "The capture does not show whether it recovered: capture for longer, and in both directions."
	}
	return what, advice
}
