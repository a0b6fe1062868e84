package finding

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// abandonment is requests that got no answer and were never sent again. A QP with a retry count of 0 fails like that,
// but one ACK that the capture missed looks the same.
type abandonment struct {
	flow.Episode
	awaited
	// proof says what shows that the QP failed, or is "".
	proof string
}

func abandonedRule(o *conn.Observation) *Finding {
	f, e := o.Flow, o.Episode
	a := &abandonment{Episode: *e, awaited: awaitedBy(f, e)}
	sent := f.WallTime(max(e.LastTry.Time, e.Start.Time))
	a.due = &conn.Span{From: sent, To: max(sent, f.WallTime(f.Last().Time)) + int64(answerTime)}
	cut := f.CutAnswer()
	a.cut = cut.Frame != 0 && cut.Time >= e.Start.Time
	found := ofEpisode(e, Stall, conn.Warning, a)
	found.why = explainMismatch(e.Mismatch)
	return found
}

func (a *abandonment) review(f *Finding, c *capture) bool {
	// A cause in the frames rests on answers that the capture does hold.
	if f.why == nil && !a.doubted(f, c) && c.holes && c.loss.Dropped+c.loss.Gaps == 0 && !c.filters.selective() {
		f.doubt = doubt{reason: answerInHole}
	}
	if f.doubt.reason != noDoubt {
		f.Severity = conn.Info
	}
	// The severity decides which findings the list has room for, so it is settled as early as it can be.
	if c.whole != nil {
		f.identify()
		(&List{own: c.whole}).weigh(f)
	} else if f.why != nil {
		f.Severity = conn.Error
	}
	// Where a capture records its loss, many healthy flows end like this, and the loss has a finding of its own.
	return f.doubt.reason != answerDropped && f.doubt.reason != answerInPause
}

// judgeAbandoned makes it an error if something shows that the QP failed, and info if something shows that it did not.
func (w *weighing) judgeAbandoned() {
	a, ok := w.Evidence.(*abandonment)
	if !ok {
		return
	}
	if a.proof = w.senderFailed(); a.proof == "" && w.doubt.reason == noDoubt {
		a.proof = w.outOfRetries(time.Duration(a.Waited))
	}
	switch {
	case a.proof != "" || w.peerIsDead() || w.why != nil && w.why.cause() != Paused && w.doubt.reason == noDoubt:
		w.Severity, w.doubt = conn.Error, doubt{}
		w.About.Worsen(conn.Error)
	case w.why != nil:
	case !a.heard && w.failure.seenBy.isBystander(w.Key().Route):
		w.Severity, w.doubt = conn.Info, doubt{reason: answerElsewhere}
	case w.BothEnds.AnswersMissed && w.failure.twin == nil && w.BothEnds.Shows != AnswerLost && w.BothEnds.Shows != RequestLost:
		w.Severity, w.doubt = conn.Info, doubt{reason: answerSeenThere}
	case w.outlivedTimeout(time.Duration(a.Waited)):
		w.Severity, w.doubt = conn.Info, doubt{reason: answerTaken}
	}
}

// timer returns the sender's retry count and ACK time-out, from the journal or else from CM. The time-out is 0 if it is unknown.
func (w *weighing) timer() (retries uint8, timeout time.Duration, known bool) {
	if q := w.ends[0]; q.QP != nil && q.Retries.Known && q.Timeout.Known {
		return q.Retries.Value, roce.Timeout(q.Timeout.Value).Duration(), q.Timeout.Value != 0
	}
	return w.failure.cmRetries, w.failure.cmTimeout, w.failure.cm && w.failure.cmTimeout != roce.Timeout(0).Duration()
}

// outOfRetries says what shows, short of the QP's state, that the sender ran out of retries, or returns "".
func (w *weighing) outOfRetries(waited time.Duration) string {
	x, within := w.failure, longestWait
	retries, timeout, known := w.timer()
	if known && timeout != 0 {
		within = timerSlack*timeout*time.Duration(retries+1) + linkLag
	}
	if known && x.tries > uint64(retries) && waited > cmp.Or(timeout, longestWait) {
		w.end = moment.Later(w.end, x.lastTry.Add(timeout))
		return fmt.Sprintf("its retry count is %d, so the QP failed when its timer ran out", retries)
	}
	for _, seen := range w.witnesses {
		ports, from := w.portsOf(0, seen), w.clockOf(seen, x.silent)
		if len(ports) == 0 || !w.timed(seen) {
			continue
		}
		first := sort.Search(len(seen.failures), func(i int) bool { return seen.failures[i].to.After(from) })
		for _, r := range seen.failures[first:min(len(seen.failures), first+maxRises)] {
			if r.from.Sub(from) < within && slices.Contains(ports, r.port) {
				w.end = moment.Later(w.end, w.byOwnClock(seen, r.from))
				return fmt.Sprintf("%s of %s rose by %s", text.Line(r.counter), text.Line(r.port), text.Clock(r.to))
			}
		}
	}
	return ""
}

const (
	// timerSlack is how many times its setting InfiniBand lets a timer run.
	timerSlack = 4
	// maxRises is how many rises of counters after a request are tried for one of its port.
	maxRises = 256
)

// outlivedTimeout reports whether the journal has the sender working on for longer than it would wait to send a request again.
func (w *weighing) outlivedTimeout(waited time.Duration) bool {
	q := w.ends[0]
	retries, timeout, known := w.timer()
	if q.QP == nil || q.Created.IsZero() || !known || w.failure.tries > uint64(retries) || timeout == 0 || waited < timerSlack*timeout || !w.timed(q.seen) {
		return false
	}
	end, ended := endingOf(q.QP)
	return !ended || !end.failedUnasked() && !w.noLater(q.seen, end.Time, w.failure.silent.Add(timerSlack*timeout))
}

func (a *abandonment) Describe(f *Finding) (what, advice string) {
	what = fmt.Sprintf("PSN %d was", a.PSN())
	if a.LastPSN != a.PSN() {
		what = fmt.Sprintf("PSN %d to %d were", a.PSN(), a.LastPSN)
	}
	waited := text.Elapsed(time.Duration(a.Waited))
	if a.NAKs > 0 || f.failure.shown != nil {
		what += " never acknowledged"
	} else {
		what += " never answered"
	}
	if a.Tries > 1 {
		what += fmt.Sprintf(" in %d tries, and not sent again in the %s that followed", a.Tries, waited)
	} else {
		what += ", and never sent again in the " + waited + " that followed"
	}
	if a.proof != "" {
		what += "; " + a.proof
	}
	switch x := f.failure; {
	case x.arrives && !x.answersLost:
		advice = f.unansweredHere()
	case x.retries || a.Tries > 1:
		advice = fmt.Sprintf("The sender stopped trying: see whether the program at %s quit, or what its first failed completion says.", f.Src)
	case a.proof != "":
		advice = fmt.Sprintf("One lost frame or answer ends a QP that does not retry: give the one at %s a retry count of 7.", f.Src)
	default:
		advice = fmt.Sprintf("One lost frame ends a QP whose retry count is 0: see whether the program at %s had a failed completion or quit, and what count it sets.", f.Src)
	}
	return what, advice + f.undecided()
}
