package finding

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// BothEnds is what two ends' captures show of a loss or a stall. It replaces the guess that one capture allows.
type BothEnds struct {
	Shows Shows
	// AfterEnd is set if the frames were sent after the receiver's last captured frame.
	AfterEnd bool
	// Receiver is the host that saw none of the frames, for NoneArrived.
	Receiver string
}

// Shows is the outcome of comparing two captures.
type Shows uint8

// The outcomes.
const (
	NotCompared Shows = iota
	Inconclusive
	NothingLost
	RequestLost
	AnswerLost
	// NoneArrived means that the receiver vouches for having been capturing, and has no frame of the sender's at all.
	NoneArrived
)

func (b BothEnds) advice(f *Finding) string {
	stalled, hint := f.Kind == Stall, ""
	if s, ok := f.Evidence.(*stall); ok {
		hint = s.hint()
	}
	switch {
	case b.Shows == NoneArrived:
		return fmt.Sprintf("%s was capturing and saw none of them: they were lost on the way from %s to %s.", b.Receiver, f.Src, f.Dst)
	case b.Shows == RequestLost || b.Shows == AnswerLost:
		return b.lostAdvice(f) + hint
	case b.Shows == NothingLost && stalled:
		return fmt.Sprintf("Nothing was lost between the two captures, so the fault is within a host: see the QP's state and the kernel log at %s, then at %s.", f.Dst, f.Src)
	case b.Shows == NothingLost:
		return "Nothing was lost between the two captures, so frames came out of order or late, unless a host discarded them: " +
			"look for per-packet load balancing, long queues or a short ACK time-out."
	case b.Shows == Inconclusive && stalled:
		return "The two captures do not show whether the requests or the answers were lost: " +
			"capture at both ends from before the traffic until after it, with the same filter." + hint
	default:
		return ""
	}
}

func (b BothEnds) lostAdvice(f *Finding) string {
	noun, route := "request", f.Key().Route
	if b.Shows == AnswerLost {
		noun, route = "answer", route.Reverse()
	}
	verb, remedy, proviso := " was", "if this is frequent, check the drop counters, PFC and ECN in that direction.", ""
	if f.Kind == Stall {
		verb, remedy = "s were", "check the links, routes and ACLs in that direction."
	}
	if b.AfterEnd {
		proviso = ", if the capture there was still running"
	}
	return fmt.Sprintf("The %s%s lost on the way from %s to %s%s: %s", noun, verb, route.Src, route.Dst, proviso, remedy)
}

// unnoticed is frames that only the comparison shows to be lost.
type unnoticed struct{}

// Unnoticed returns the finding for frames that were lost on a route with no retry.
func Unnoticed(route flow.Route, lost uint64) Finding {
	return Finding{Kind: Loss, Severity: conn.Warning, Src: route.Src, Dst: route.Dst, Count: lost, Evidence: unnoticed{}}
}

func (unnoticed) Describe(f *Finding) (what, advice string) {
	return fmt.Sprintf("%s: %s left one end and did not reach the other", f.Key().Route, text.Count(f.Count, "frame")),
		"Neither capture shows a retry: check the drop counters in that direction."
}
