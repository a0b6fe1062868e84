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
	return ofEpisode(e, Loss, conn.Warning, &loss{*e, outcome == flow.Recovered, !f.Started()})
}

func (l *loss) Describe(*Finding) (what, advice string) {
	advice = "It recovered, at a cost in throughput. If this is frequent, check the drop counters, PFC and ECN along the path."
	switch {
	case l.Overtaken:
		what = "PSN %d arrived out of order and drew a NAK"
		advice = "The responder takes reordering for loss: look for per-packet load balancing on the path."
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
	if l.Answered && l.AnsweredAt.Frame > l.Start.Frame {
		what += ", recovered in " + text.Elapsed(time.Duration(l.AnsweredAt.Time-l.Start.Time))
	}
	if !l.recovered {
		advice = "The capture does not show whether it recovered: capture for longer, and in both directions."
	}
	return what, advice
}
