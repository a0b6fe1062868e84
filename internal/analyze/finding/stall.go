package finding

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

// Stall is a PSN that was sent again and again in vain. MTU takes its place where the frame's size explains that.
const (
	Stall Kind = "stall"
	MTU   Kind = "mtu"
)

type stall struct {
	// fromTheStart is set if requests were seen, and none was ever acknowledged.
	fromTheStart bool
	flow.Episode
	awaited
	// answered is set if the answers passed the point of capture, and cm if CM set the connection up.
	answered, cm bool
	// size is the payload that a frame must carry, and passed the largest that is known to have arrived, or -1.
	size, passed int
}

// ofEpisode returns a finding that names an episode's PSN and frames.
func ofEpisode(e *flow.Episode, kind Kind, severity conn.Severity, evidence Evidence) *Finding {
	return &Finding{Kind: kind, Severity: severity, PSN: new(e.PSN()), Count: e.Tries, Frames: slices.Clone(e.Frames), Evidence: evidence,
		at: e.Start, lasted: max(e.LastTry.Time+2*e.Interval, e.Refused.Time) - e.Start.Time}
}

func stallRule(o *conn.Observation) *Finding {
	f, e, outcome := o.Flow, o.Episode, o.Outcome
	if outcome == flow.Abandoned {
		return abandonedRule(o)
	} else if !outcome.Stalled() {
		return nil
	}
	s := &stall{Episode: *e, awaited: awaitedBy(f, e), answered: outcome == flow.AnswersLost, cm: f.Paired() == flow.ByCM}
	s.fromTheStart = f.Started() && !f.Advanced()
	there, back := f.Delivered()
	if s.size, s.passed = frameSize(f, &e.Request), there; e.Request.IsRead() {
		s.passed = back
	}
	if s.cm || e.LaterPassed || f.Heard() {
		s.passed = max(s.passed, 0)
	}
	if tried := f.WallTime(e.LastTry.Time); !f.Conclusive(e) {
		s.due = &conn.Span{From: tried, To: tried + e.Interval}
	}
	cut := f.CutAnswer()
	s.cut = cut.Frame != 0 && cut.Time >= e.LastTry.Time-e.Interval
	found := ofEpisode(e, Stall, conn.Error, s)
	if found.why = explainMismatch(e.Mismatch); found.why == nil && !s.answered && (s.tooLarge() || s.onlyTailArrives()) {
		found.Kind = MTU
	}
	return found
}

// frameSize returns the payload that a request's frame, or a READ's response, must carry.
func frameSize(f conn.Flow, request *flow.Sent) int {
	switch {
	case !request.IsRead():
		return int(request.Size)
	case f.MTU() == 0 && request.Size != flow.UnknownLength:
		return int(min(request.Size, flow.EthernetPayload))
	default:
		return int(min(request.Size, uint32(f.MTU())))
	}
}

// largest reports whether the frame is large, and larger than any that got through.
func (s *stall) largest() bool {
	return s.size >= flow.EthernetPayload && s.passed >= 0 && s.passed < s.size
}

// tooLarge reports whether its size explains the stall. A small frame behind a lost one would have arrived, and drawn a NAK.
func (s *stall) tooLarge() bool {
	return s.largest() && (s.LaterPassed || s.size > flow.EthernetPayload && (!s.SmallToo || s.Request.IsRead()))
}

func (s *stall) onlyTailArrives() bool {
	return s.Request.Frame == 0 && s.Tail && s.passed < flow.EthernetPayload
}

func (s *stall) review(f *Finding, c *capture) bool {
	if !s.answered && s.doubted(f, c) {
		f.Kind = Loss
	}
	return true
}

func (s *stall) Describe(f *Finding) (what, advice string) {
	mtuAdvice := "The path MTU is more than the network carries: raise the MTU of every switch port and router on the way, or lower the QP's."
	if f.onInfiniBand() {
		mtuAdvice = "The path MTU is more than the fabric carries: lower the QP's to that of the subnet manager's path record, or raise the partition's."
	}
	what = fmt.Sprintf("PSN %d sent %s", s.PSN(), timesIn(s.Tries, s.LastTry.Time-s.Start.Time))
	switch {
	case f.doubt.reason != noDoubt:
		return what, ""
	case s.Mismatch.Kind == flow.StrayPSN:
		what += ", never acknowledged"
	case s.neverSeen() && f.Kind == Stall:
		what = fmt.Sprintf("the receiver asks for PSN %d, which the capture never shows, and later PSNs were sent %s in vain", s.PSN(), timesIn(s.Tries, s.LastTry.Time-s.Start.Time))
		return what, fmt.Sprintf("Either the network drops that frame each time, as when it is too large, or the sender began at another PSN: "+
			"compare sq_psn at %s with rq_psn at %s.", f.Src, f.Dst) + f.undecided()
	case s.answered:
		return what + ", though it was answered each time",
			fmt.Sprintf("The answers do not reach the requester: check the path from %s back to %s.", f.Dst, f.Src) + f.undecided()
	case s.NAKs+s.RNRs > 0:
		what += ", never acknowledged"
	default:
		what += ", never answered"
	}
	switch {
	case f.Kind == MTU && s.tooLarge():
		return what + "; " + s.sizes(), mtuAdvice
	case f.Kind == MTU:
		return what + "; of its message only the short last frame arrives", mtuAdvice
	default:
		return what, s.nextStep(f) + s.hint(f) + f.undecided()
	}
}

// neverSeen reports whether all that shows the PSN is a NAK for it, on a connection that never got anywhere.
func (s *stall) neverSeen() bool { return s.NAKs > 0 && s.Request.Frame == 0 && s.fromTheStart }

// nextStep is the advice for requests that went unanswered for no known reason.
func (s *stall) nextStep(f *Finding) string {
	switch x := f.failure; {
	case x.answersLost:
		return fmt.Sprintf("The other end's capture has answers, which do not reach the requester: check the path from %s back to %s.", f.Dst, f.Src)
	case !s.heard && !s.cm && !s.First && x.arrives:
		return "The capture has no answers at all to this flow, so they may have been refusals: capture both directions."
	case !s.heard && !s.cm && !s.First:
		return fmt.Sprintf("The capture has no answers at all to this flow, so they may have been refusals: capture both directions, at %s too.", f.Dst)
	case x.arrives:
		return f.unansweredHere()
	case s.largest() || s.heard || s.cm:
		return fmt.Sprintf("The path or the peer went silent: capture at %s to learn which.", f.Dst)
	default:
		return fmt.Sprintf("Nothing was ever answered: capture at %s to see whether the frames arrive.", f.Dst)
	}
}

func (s *stall) sizes() string {
	if s.passed == 0 {
		return fmt.Sprintf("it needs frames of %d payload bytes, and only smaller ones got through", s.size)
	}
	return fmt.Sprintf("it needs frames of %d payload bytes, and none above %d got through", s.size, s.passed)
}

// hint is the advice that holds whichever direction lost the frames.
func (s *stall) hint(f *Finding) string {
	switch {
	case s.answered || f.why != nil || f.failure.arrives && !s.Request.IsRead():
		return ""
	case s.largest():
		return " Check the network's MTU too: " + s.sizes() + "."
	case s.size > flow.EthernetPayload && s.passed < 0:
		return fmt.Sprintf(" Check the network's MTU too: it needs frames of %d payload bytes.", s.size)
	default:
		return ""
	}
}
