package finding

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
)

// standing is what the evidence leaves of a cause that it does not show.
type standing uint8

const (
	open standing = iota
	ruledOut
	// impossible is a cause that this type of link does not have.
	impossible
)

func unless(excluded bool) standing {
	if excluded {
		return ruledOut
	}
	return open
}

// suspects are the causes that take more than a connection's own frames. The first that the evidence shows is named.
//
// A link that is down fails QPs at both ends, and so comes first. Then come the settings that could never have worked,
// whatever became of the QPs later, and the receiver's state. What neighbours and pauses suggest is weaker than all those.
var suspects = []struct {
	cause  Cause
	shapes []shape
	try    func(*weighing) (explanation, standing)
}{
	{LinkDown, []shape{stalled, abandoned, timedOut, unconnected, inJournal}, (*weighing).link},
	{ICRC, []shape{stalled, abandoned, timedOut, asked, unconnected}, (*weighing).corruption},
	{RoCEVersion, []shape{stalled, abandoned, unconnected}, (*weighing).version},
	{PKey, []shape{stalled, abandoned, unconnected}, (*weighing).partition},
	{PeerNotReady, []shape{stalled, abandoned, timedOut, inJournal}, (*weighing).notReady},
	{GIDMismatch, []shape{stalled, abandoned, inJournal}, (*weighing).addresses},
	{PSNMismatch, []shape{stalled, abandoned, timedOut, asked, refused, inJournal}, (*weighing).firstPSNs},
	{PeerGone, []shape{stalled, abandoned, inJournal}, (*weighing).gone},
	{PathMTU, []shape{stalled, abandoned, timedOut, asked, refused, inJournal}, (*weighing).pathMTUs},
	{Paused, []shape{stalled, abandoned, timedOut, unconnected, inJournal}, (*weighing).pauses},
	{OnePath, []shape{stalled, abandoned, timedOut}, (*weighing).onePath},
}

// weighing is the search for one failure's cause.
type weighing struct {
	*Finding
	// witnesses start with the one whose frames the finding cites. All times of the failure are by its clock.
	witnesses []*witness
	pairing   Pairing
	// ends are the sending and the receiving QP.
	ends [2]knownQP
}

func (l *List) weighingOf(f *Finding) weighing {
	w := weighing{Finding: f, witnesses: []*witness{l.own}, pairing: l.pairing}
	if l.other != nil {
		w.witnesses = append(w.witnesses, l.other)
	}
	if f.Side != "" && l.other != nil {
		slices.Reverse(w.witnesses)
		w.pairing.Ahead = -w.pairing.Ahead
	}
	return w
}

// weigh looks for the cause of a failure in all the evidence. It may be called again when there is more.
func (l *List) weigh(f *Finding) {
	if f.failure == nil && f.Kind != Retry || l.own == nil {
		return
	}
	w := l.weighingOf(f)
	if f.failure != nil {
		w.run()
	}
	// A pause holds answers and overtaken frames back, which then looks like a short timer or a path that reorders.
	if f.Kind == Retry || f.hasCause(Reordering) && f.failure.tries > 2 {
		if why := w.pausesAround(); why != nil {
			f.why = why
		}
	}
}

// pausesAround looks for pauses while frames were sent again, until their answers came, or just before they arrived in one burst.
func (w *weighing) pausesAround() explanation {
	why := w.pausedBetween(w.Time, w.end)
	if early, ok := w.Evidence.(*earlyRetries); ok && why == nil {
		why = w.pausedBetween(w.Time, moment.Later(w.end, w.Time.Add(time.Duration(early.RoundTrip))))
	}
	if why == nil && w.end.Sub(w.Time) < answerTime {
		why = w.pausedBetween(w.Time.Add(-time.Second), w.Time)
	}
	return why
}

// sharePathMTU gives a connection's other failures its path MTUs as their cause, as those upset both directions in many ways.
func (l *List) sharePathMTU() {
	shown := map[int]explanation{}
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Connection != 0 && f.hasCause(PathMTU) {
			shown[f.Connection] = borrowed{new(*f), f.why}
		}
	}
	for i := range l.Findings {
		f := &l.Findings[i]
		if why := shown[f.Connection]; why != nil && f.Kind == Stall && f.Severity == conn.Error && (f.why == nil || f.hasCause(OnePath) || f.hasCause(PSNMismatch)) {
			f.why, f.RuledOut, f.Open = why, nil, nil
		}
	}
}

func (f *Finding) hasCause(cause Cause) bool { return f.why != nil && f.why.cause() == cause }

func (w *weighing) run() {
	x := w.failure
	w.locate()
	w.why, w.RuledOut, w.Open = x.shown, nil, nil
	if w.why == nil && w.twinExplains() {
		w.why = borrowed{x.twin, x.twin.failure.shown}
	}
	// Ends with different path MTUs count different PSNs for a READ, which the frames alone take for a reused one.
	if c, from := w.About.Connection(); w.hasCause(PSNMismatch) && x.worked && c != nil && c.Directions[from].Operations.Read > 0 {
		if m := w.knownMTUs(false); m.differ() && m.logged != [2]bool{} {
			w.why = m
		}
	}
	for _, s := range suspects {
		if w.why != nil || !slices.Contains(s.shapes, x.shape) {
			continue
		}
		switch why, left := s.try(w); {
		case why != nil:
			w.why = why
		case left == open:
			w.Open = append(w.Open, s.cause)
		case left == ruledOut:
			w.RuledOut = append(w.RuledOut, s.cause)
		}
	}
	switch {
	case w.why != nil || x.shape == asked || x.shape == timedOut && x.tries <= flow.StallTries:
		w.RuledOut, w.Open = nil, nil
	case x.shape == refusedForNow:
		w.Open = []Cause{NoReceive, Paging}
	}
	w.settle()
}

// locate finds where the failure was seen from, and its two QPs.
func (w *weighing) locate() {
	x := w.failure
	x.until = cmp.Or(x.until, w.end)
	x.bothFiles = len(w.witnesses) > 1
	for i, view := range w.views() {
		view.seenBy = w.witnesses[i]
		view.seenBy.place(view, w.Key().Route)
		if view.shape == unconnected {
			view.corrupt = view.seenBy.traffic.corruptAmong([]*Finding{w.Finding, x.twin}[i].Frames)
		}
	}
	if x.shape == inJournal {
		x.worked = x.seenBy.wasAnswered(w.Key(), x.qp.Created)
	}
	// A comparison knows better than a direction flag, which a switch's port has too.
	x.arrives = w.BothEnds.Shows == NothingLost || w.BothEnds.Shows == AnswerLost ||
		!w.lostOnTheWay() && slices.ContainsFunc(w.views(), func(view *failure) bool {
			return view.inbound && (view.request.Frame != 0 || view.shape == unconnected)
		})
	x.answersLost = x.answered || w.BothEnds.Shows == AnswerLost || x.twin != nil && (x.twin.failure.answered || x.twin.failure.replayed)
	w.findQPs()
	retries, _, known := w.timer()
	x.receiverListed, x.retries = w.ends[1].QP != nil && !w.ends[1].stranger, known && retries > 0
}

// place settles at which end a failure was captured. The addresses in the QP table tell where direction flags are missing, or are a mirror's.
func (w *witness) place(x *failure, route flow.Route) {
	from, _ := w.qps.PortsWith(route.Src)
	to, known := w.qps.PortsWith(route.Dst)
	switch {
	case x.outbound:
	case w.lids[route.Src] != w.lids[route.Dst]:
		x.inbound, x.outbound = w.lids[route.Dst], w.lids[route.Src]
	case known && (len(from) == 0 || len(to) == 0):
		x.inbound, x.outbound = len(to) > 0, len(from) > 0
	default:
		x.inbound = x.inbound && !w.traffic.mirrored
	}
}

// isBystander reports whether a route is known to be between two other hosts, at a port that is no mirror's.
func (w *witness) isBystander(route flow.Route) bool {
	from, _ := w.qps.PortsWith(route.Src)
	to, known := w.qps.PortsWith(route.Dst)
	return known && len(from)+len(to) == 0 && !w.lids[route.Src] && !w.lids[route.Dst] && !w.traffic.mirrored
}

// settle revises the kind and the severity by what the weighing found.
func (w *weighing) settle() {
	x := w.failure
	switch {
	case w.Kind == MTU && (w.why != nil || x.arrives && !x.request.IsRead()):
		w.Kind = Stall
	case x.shape == abandoned:
		w.judgeAbandoned()
	case x.shape == stalled && w.doubt.reason != noDoubt && (w.peerIsDead() || w.senderFailed() != ""):
		w.Kind, w.Severity, w.doubt = Stall, conn.Error, doubt{}
		w.About.Worsen(conn.Error)
	}
	// With a long timer, the last frame comes seconds before the failure that a trigger notices.
	if q := w.ends[0]; w.Severity == conn.Error && x.shape != inJournal && q.QP != nil && w.timed(q.seen) && w.senderFailed() != "" {
		if change, failed := q.Failure(); failed && change.Cause != packet.CauseListed {
			w.end = moment.Later(w.end, w.byOwnClock(q.seen, change.Time))
		}
	}
}

// views returns the failure as each capture saw it, in the order of the witnesses.
func (w *weighing) views() []*failure {
	if twin := w.failure.twin; twin != nil && len(w.witnesses) > 1 {
		return []*failure{w.failure, twin.failure}
	}
	return []*failure{w.failure}
}

func (w *weighing) lostOnTheWay() bool {
	return w.BothEnds.Shows == RequestLost && !w.BothEnds.AfterEnd || w.BothEnds.Shows == NoneArrived
}

// pathWorks reports whether the connection's own frames crossed the network in both directions meanwhile.
func (w *weighing) pathWorks() bool {
	return w.BothEnds.Shows == NothingLost && w.failure.answered || w.failure.overtaken && w.failure.back != nil && !w.failure.arrives
}

// reached reports whether the receiving QP has taken requests of this connection, so that it was set up for them.
func (w *weighing) reached() bool {
	return w.failure.answersLost || slices.ContainsFunc(w.views(), func(x *failure) bool { return x.worked || x.overtaken })
}

// timed reports whether a witness's times can be compared with the failure's.
func (w *weighing) timed(seen *witness) bool { return seen == w.witnesses[0] || w.pairing.Timed }

// clockOf returns a time of the failure by a witness's clock.
func (w *weighing) clockOf(seen *witness, at time.Time) time.Time {
	if seen == w.witnesses[0] {
		return at
	}
	return at.Add(w.pairing.Ahead)
}

// byOwnClock returns a time that a witness recorded by the failure's clock.
func (w *weighing) byOwnClock(seen *witness, recorded time.Time) time.Time {
	return recorded.Add(recorded.Sub(w.clockOf(seen, recorded)))
}

// noLater reports whether something that a witness recorded came no later than a time of the failure.
func (w *weighing) noLater(seen *witness, recorded, at time.Time) bool {
	if seen != w.witnesses[0] {
		at = at.Add(-w.pairing.Drift)
	}
	return w.timed(seen) && !recorded.After(w.clockOf(seen, at))
}

// surelyLater is the opposite of noLater, but for the times that the drift of the clocks leaves in doubt.
func (w *weighing) surelyLater(seen *witness, recorded, at time.Time) bool {
	return w.timed(seen) && recorded.After(w.latestBy(seen, at))
}

// latestBy returns the latest that a witness's clock may have shown at a time of the failure.
func (w *weighing) latestBy(seen *witness, at time.Time) time.Time {
	if seen != w.witnesses[0] {
		at = at.Add(w.pairing.Drift)
	}
	return w.clockOf(seen, at)
}

// portsOf returns those of a witness's ports that are the sender's, for end 0, or the receiver's.
func (w *weighing) portsOf(end int, seen *witness) []string {
	x, own := w.failure, seen == w.witnesses[0]
	names, known := seen.qps.PortsWith([2]flow.Addr{w.Src, w.Dst}[end])
	if q := w.ends[end]; q.seen == seen {
		names = []string{portOf(q.QP)}
	}
	isOwnEnd := x.inbound == (end == 1)
	switch {
	case slices.ContainsFunc(names, func(name string) bool { return slices.Contains(seen.ports, name) }):
		return names
	case known && len(names) == 0, len(names) == 0 && own != isOwnEnd, !own && len(names) == 0 && !w.isOtherEnd():
		return nil
	case own && x.port != "":
		return []string{x.port}
	case seen.onePort && (len(names) == 0 || !strings.Contains(seen.ports[0], ":")):
		return seen.ports
	default:
		return nil
	}
}

// isOtherEnd reports whether the other files are those of this failure's other end, as far as frames tell.
func (w *weighing) isOtherEnd() bool {
	return len(w.pairing.Shared) == 0 || w.pairing.Shared[w.Key().Route]
}

func (w *weighing) pauses() (explanation, standing) {
	x := w.failure
	switch {
	case w.onInfiniBand():
		return nil, impossible
	case x.overtaken:
		return nil, ruledOut
	}
	// A switch further on may be paused with no sign of it here, so only answers that arrive rule it out.
	return w.pausedBetween(x.silent, moment.Later(x.until, x.retried)), unless(x.answered && x.outbound)
}

func (w *weighing) pausedBetween(from, to time.Time) explanation {
	for _, seen := range w.witnesses {
		if seen != w.witnesses[0] && (!w.timed(seen) || !w.isOtherEnd()) {
			continue
		}
		then := *w.Finding
		then.Time, then.end = w.clockOf(seen, from), w.clockOf(seen, to)
		if why := pausedThen(&then, seen.result); why != nil {
			return why
		}
	}
	return nil
}

// twinExplains reports whether the cause that the other end's frames show holds for what this end saw.
// A frame that the network lost, or a stall, outweighs what looks like a mere delay there.
func (w *weighing) twinExplains() bool {
	twin := w.failure.twin
	if twin == nil || twin.failure.shown == nil {
		return false
	}
	cause, lost := twin.failure.shown.cause(), w.BothEnds.Shows == RequestLost || w.BothEnds.Shows == AnswerLost
	return cause == PSNMismatch || cause == PathMTU ||
		!lost && (w.hasPSNOf(twin) || w.BothEnds.Shows == NothingLost) && w.failure.shape != stalled && w.failure.shape != abandoned
}

// borrowed is the cause of another finding about the same trouble.
type borrowed struct {
	from *Finding
	explanation
}

func (b borrowed) explain(*Finding) (why, evidence, advice string) {
	return b.explanation.explain(b.from)
}
