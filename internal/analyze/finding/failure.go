package finding

import (
	"math"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// answerTime is far longer than a working peer takes to answer.
const answerTime = 10 * time.Millisecond

// shape is the way in which something failed. It decides which causes can apply.
type shape uint8

const (
	// stalled requests were sent again and again in vain, and abandoned ones only once.
	stalled shape = iota
	abandoned
	// timedOut requests were sent again for want of an answer, and got one in the end or may yet.
	timedOut
	// asked requests were sent again after a sequence NAK.
	asked
	refusedForNow
	// refused is an invalid request.
	refused
	unconnected
	inJournal
)

// failure is what the frames of one failure show, kept until the rest of the evidence is in.
type failure struct {
	shape shape
	// silent is when the first try went out that got no answer, retried when the next did, and lastTry when the last did.
	silent, retried, lastTry time.Time
	// until is when it ended by its frames. Its finding may last longer, until the QP is known to have failed.
	until time.Time
	// unanswered is how many of the tries got no answer, and bypassed in how many of the waits between them another flow got through.
	tries, unanswered, bypassed uint64
	// corrupt counts the tries with a bad ICRC, and corruptAnswers the answers to them.
	corrupt, corruptAnswers uint64
	// request is the frame that failed. size is the payload that it or its response must carry, or -1.
	request flow.Sent
	size    int
	// marks are those of the requests, and back those of the frames that came back, if any did.
	marks
	back *marks
	// udpPorts are the source ports of the requests and of the answers, or 0.
	udpPorts [2]uint16
	// port is the RDMA port that saw it, or "".
	port string
	// qp is the one that failed, where there are no frames.
	qp *packet.QP
	// cmRetries and cmTimeout are what CM set, if cm is.
	cm        bool
	cmRetries uint8
	cmTimeout time.Duration

	inbound, outbound bool
	// worked is set if earlier requests were answered, and carried if a frame as large got through between the hosts.
	worked, carried bool
	// answered is set if every try was answered at the point of capture, and overtaken if later frames reached the peer.
	answered, overtaken bool
	// replayed is set if it was answered there, and sent again all the same.
	replayed bool

	// shown is the cause that the rule found in the frames themselves.
	shown explanation
	// twin is the same event in the other end's capture.
	twin *Finding

	// Weighing sets the rest. arrives is set if the requests are known to have reached the receiver's host.
	seenBy             *witness
	arrives, bothFiles bool
	// answersLost is set if the receiver is known to have answered.
	answersLost bool
	// receiverListed is set if a QP table has the receiver, and retries if the sender is known to have any.
	receiverListed, retries bool
}

// marks are the header fields that two ends must agree on.
type marks struct {
	version roce.Version
	pkey    uint16
}

func marksOf(h flow.Headers) marks { return marks{h.Version, h.PKey} }

// failureOf returns the facts behind a rule's finding, or nil if it is no failure.
func failureOf(f *Finding, o *conn.Observation) (x *failure) {
	switch {
	case o.Event == conn.EpisodeEnded:
		x = episodeFailure(f, o)
	case f.Kind == InvalidRequest:
		x = flowFailure(o.Flow, o.Request)
		x.shape, x.silent = refused, wallTime(o.Flow, o.Frame.Time)
		x.retried, x.lastTry = x.silent, x.silent
	case f.Kind == CMTimeout:
		h := o.Handshake
		tries := &h.Attempts[h.By]
		x = &failure{shape: unconnected, tries: tries.Count, unanswered: tries.Count, marks: marksOf(h.Headers), size: -1, worked: h.Delayed}
		x.setTimes(o.Flow, tries.First.Time, tries.Last.Time)
	default:
		return nil
	}
	x.shown = f.why
	return x
}

func flowFailure(f conn.Flow, request flow.Sent) *failure {
	x := &failure{request: request, size: -1, marks: marksOf(f.Headers(false)), udpPorts: [2]uint16{f.SourcePort()}, port: f.PortName(),
		inbound: f.Inbound(), outbound: f.Outbound()}
	x.cmRetries, x.cmTimeout, x.cm = f.Agreed()
	if peer, paired := f.Peer(); paired && peer.Frames() > 0 && !f.Unseen() {
		x.back = new(marksOf(f.Headers(true)))
	}
	if request.Frame != 0 {
		there, back := f.Delivered()
		if x.size = frameSize(f, &request); request.IsRead() {
			there = back
		}
		x.carried = there >= x.size
	}
	return x
}

func episodeFailure(found *Finding, o *conn.Observation) *failure {
	f, e := o.Flow, o.Episode
	x := flowFailure(f, e.Request)
	x.tries, x.unanswered, x.bypassed, x.corrupt = e.Tries, e.Silent, e.Bypassed, e.Corrupt
	x.answered, x.overtaken, x.replayed = o.Outcome == flow.AnswersLost, e.LaterPassed, e.Replay && e.Answered
	x.worked = !e.First && (f.Heard() || !o.Outcome.Stalled()) || e.RNRs > 0
	if e.NAKs > 0 && e.Request.Frame == 0 && !f.Advanced() {
		x.worked = false // The only answers ask for a PSN that may never have been sent.
	}
	from := e.Start
	switch {
	case o.Outcome == flow.Abandoned:
		x.shape, x.worked = abandoned, f.Advanced()
	case o.Outcome.Stalled() && e.RNRs > 0:
		from, x.unanswered = e.Refused, e.Silent+1
	case o.Outcome.Stalled() || o.Outcome == flow.Broken:
		if x.answered {
			x.unanswered = e.Tries
		}
	case found.Kind == RNR:
		x.shape = refusedForNow
	case e.NAKs > 0 && !e.Stalled:
		x.shape, x.unanswered = asked, max(e.Tries, 2)-1
	default:
		x.shape, x.unanswered = timedOut, max(e.Tries, 2)-1
	}
	x.setTimes(f, from.Time, max(e.LastTry.Time, from.Time))
	if x.shape == timedOut && e.Answered {
		// The last try got through, so only those before it need a cause.
		x.lastTry = moment.Later(x.silent, x.lastTry.Add(-time.Duration(e.Interval)))
	}
	if peer, paired := f.Peer(); paired {
		x.udpPorts[1] = peer.SourcePort()
		if x.shape == timedOut {
			x.corruptAnswers = corruptBetween(peer, from.Frame, e.LastTry.Frame)
		} else if x.shape != asked {
			x.corruptAnswers = corruptBetween(peer, from.Frame, math.MaxUint64)
		}
	}
	if counts := f.Counts(); f.Advanced() && !e.First && counts.BadICRC == counts.Frames {
		x.corrupt, x.corruptAnswers = 0, 0 // Such frames were accepted, so the file was changed afterwards.
	}
	return x
}

// corruptBetween counts a flow's frames with a bad ICRC between two frames, as far as they are noted.
func corruptBetween(f conn.Flow, from, to uint64) (n uint64) {
	if f.Unseen() {
		return 0
	}
	for _, corrupt := range f.Notes().Corrupt {
		if corrupt > from && corrupt < to {
			n++
		}
	}
	return n
}

func (x *failure) setTimes(f conn.Flow, first, last int64) {
	x.silent, x.lastTry = wallTime(f, first), wallTime(f, last)
	x.retried = x.silent.Add(max(time.Duration(last-first)/time.Duration(max(x.unanswered, 2)-1), answerTime))
}

func wallTime(f conn.Flow, at int64) time.Time { return time.Unix(0, f.WallTime(at)).UTC() }

// MayBeEarly reports whether a timer that fires too early would explain the finding as well as lost frames do.
func (f *Finding) MayBeEarly() bool {
	return f.failure != nil && (f.failure.shape == timedOut || f.failure.answered) && f.failure.shown == nil
}

// AlsoSeenAs tells a finding how the other end's capture saw the same event, or one nearby. Of several, it keeps
// one with a cause, and then the one with its own PSN.
func (f *Finding) AlsoSeenAs(twin *Finding) {
	if f.failure == nil || twin.failure == nil {
		return
	}
	fit := func(other *Finding) (n int) {
		if other.failure.shown != nil {
			n = 2
		}
		if f.hasPSNOf(other) {
			n++
		}
		return n
	}
	if f.failure.twin == nil || fit(twin) > fit(f.failure.twin) {
		f.failure.twin = new(*twin)
	}
}

func (f *Finding) hasPSNOf(other *Finding) bool {
	return f.PSN != nil && other.PSN != nil && *f.PSN == *other.PSN
}
