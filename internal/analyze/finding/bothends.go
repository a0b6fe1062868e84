package finding

import (
	"fmt"
	"slices"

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
	// AnswersMissed is set if frames on the way back arrived that one capture lacks.
	AnswersMissed bool
	// RequestsRenumbered and AnswersRenumbered are set if their IPv4 identification changed on the way.
	RequestsRenumbered, AnswersRenumbered bool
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

// advice returns "" where the comparison adds nothing.
func (b BothEnds) advice(f *Finding) string {
	stalled, rest := f.Kind == Stall, f.undecided()
	if s, ok := f.Evidence.(*stall); ok {
		rest = s.hint(f) + rest
	}
	lost := b.Shows == RequestLost || b.Shows == AnswerLost || b.Shows == NoneArrived
	switch {
	case f.Severity == conn.Info:
		return ""
	case f.why != nil && lost && slices.Contains([]Cause{OnePath, LinkDown, Paused}, f.Cause):
		return b.lostOnTheWay(f) + ". " + f.Advice
	case f.why != nil:
		return ""
	case b.Shows == NoneArrived:
		return b.lostOnTheWay(f) + "." + rest
	case lost && f.failure != nil && f.failure.shape == abandoned:
		return b.lostOnTheWay(f) + ". " + f.Advice
	case lost:
		return b.lostOnTheWay(f) + ": " + lossRemedy(f) + rest
	case b.Shows == NothingLost && stalled && f.failure != nil && !f.failure.answersLost:
		return "Nothing was lost between the two captures, so the fault is within a host. " + f.unansweredHere() + rest
	case b.Shows == NothingLost && stalled:
		return fmt.Sprintf("Nothing was lost between the two captures, so the fault is within a host: "+
			"the answers reach %s, which does not take them. See its kernel log and its port's error counters.", f.Src) + rest
	case b.Shows == NothingLost:
		return "Nothing was lost between the two captures, so frames came out of order or late, unless a host discarded them: " +
			"look for per-packet load balancing, long queues or a short ACK time-out."
	case b.Shows == Inconclusive && f.failure != nil && (f.failure.arrives || f.failure.answersLost || f.failure.shape == abandoned):
		return "" // One end's own frames say more.
	case b.Shows == Inconclusive && stalled:
		return "The two captures do not show whether the requests or the answers were lost: " +
			"capture at both ends from before the traffic until after it, with the same filter." + rest
	default:
		return ""
	}
}

func (b BothEnds) lostOnTheWay(f *Finding) string {
	if b.Shows == NoneArrived {
		return fmt.Sprintf("%s was capturing and saw none of them: they were lost on the way from %s to %s", b.Receiver, f.Src, f.Dst)
	}
	noun, route := "request", f.Key().Route
	if b.Shows == AnswerLost {
		noun, route = "answer", route.Reverse()
	}
	verb, proviso := " was", ""
	if f.Kind == Stall {
		verb = "s were"
	}
	if b.AfterEnd {
		proviso = ", if the capture there was still running"
	}
	return fmt.Sprintf("The %s%s lost on the way from %s to %s%s", noun, verb, route.Src, route.Dst, proviso)
}

func lossRemedy(f *Finding) string {
	switch {
	case f.Kind == Stall && f.onInfiniBand():
		return "trace that direction with ibtracert, and see its ports in ibqueryerrors."
	case f.Kind == Stall:
		return "check the links, routes and ACLs in that direction."
	case f.onInfiniBand():
		return "if this is frequent, see the discards and symbol errors in that direction with ibqueryerrors."
	default:
		return "if this is frequent, check the drop counters, PFC and ECN in that direction."
	}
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
