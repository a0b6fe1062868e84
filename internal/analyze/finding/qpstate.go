package finding

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// knownQP is a QP as a witness's table has it. It is zero if no table does.
type knownQP struct {
	*packet.QP
	seen *witness
	// stranger is set if it has the number that the frames go to, but is connected to somebody else.
	stranger bool
	// there is set if it is from the other end's files.
	there bool
}

// findQPs looks for both QPs in each table. What one QP knows of the other may be what finds that.
func (w *weighing) findQPs() {
	x := w.failure
	sender, receiver := qp.End{Addr: w.Src, Peer: w.Dst, PeerQPN: w.QPN}, qp.End{Addr: w.Dst, Peer: w.Src, QPN: w.QPN}
	if c, from := w.About.Connection(); c != nil {
		sender.QPN = c.Ends[from].QPN
	}
	switch {
	case x.shape == unconnected:
		return
	case x.qp != nil:
		w.ends[0] = knownQP{QP: x.qp, seen: w.witnesses[0]}
	default:
		w.ends[0] = w.find(sender, 0)
	}
	if receiver.PeerQPN = sender.QPN; w.ends[0].QP != nil {
		receiver.PeerQPN = &w.ends[0].LQPN
	}
	w.ends[1] = w.find(receiver, 1)
}

func (w *weighing) find(end qp.End, which int) (found knownQP) {
	x, at := w.failure, w.failure.silent
	if x.shape == inJournal {
		at = x.lastTry
	}
	for i, seen := range w.witnesses {
		here, there := [2]bool{x.outbound, x.inbound}[which], [2]bool{x.inbound, x.outbound}[which]
		end.Local, end.Remote, end.Port, end.At, end.Time = here, there, x.port, int64(min(w.firstFrame(), math.MaxInt64)), 0
		if i > 0 {
			end.Local, end.Remote, end.Port, end.At = there && w.pairing.Shared[w.Key().Route] || seen.lids[end.Addr], here, "", math.MaxInt64
		}
		if w.timed(seen) {
			end.Time = w.latestBy(seen, at).UnixNano()
		}
		// A QP that was made afterwards has only inherited the number.
		if e := seen.qps.Find(end); e != nil {
			if q := e.QP(); !w.surelyLater(seen, q.Created, at.Add(answerTime)) {
				return w.beforeReuse(knownQP{QP: &q, seen: seen, there: i > 0}, end)
			}
		}
		if e := seen.qps.Holder(end); e != nil && which == 1 && w.timed(seen) {
			found = knownQP{QP: new(e.QP()), seen: seen, stranger: true, there: i > 0}
		}
	}
	return found
}

// beforeReuse returns the QP that gave a connection's earlier answers, if the one that has its number was never connected.
func (w *weighing) beforeReuse(q knownQP, end qp.End) knownQP {
	if !w.failure.worked || q.RQPN != 0 || q.Created.IsZero() || q.Type != "RC" || isReady(q.State) {
		return q
	}
	end.Time = q.Created.UnixNano() - 1
	if e := q.seen.qps.Find(end); e != nil && e.RQPN != 0 {
		q.QP = new(e.QP())
	} else {
		q.stranger = true
	}
	return q
}

// name leaves the owner to the finding's path, unless that comes from files which do not know it.
func (q knownQP) name() string {
	if q.there {
		return text.QP(q.QP)
	}
	return fmt.Sprintf("QP %#x", q.LQPN)
}

func isReady(state string) bool {
	return state == "RTR" || state == "RTS" || state == "SQD" || state == "SQE"
}

// isUnready is not the opposite of isReady: a table may not know a QP's state.
func isUnready(state string) bool { return state == "RESET" || state == "INIT" }

// readyAt returns when a QP first reached RTR. ok is false if it never did, and the time zero if it did before the journal began.
func readyAt(q *packet.QP) (at time.Time, ok bool) {
	i := slices.IndexFunc(q.States, func(c packet.StateChange) bool { return isReady(c.State) })
	if i >= 0 && q.States[i].Cause == "" && (i > 0 || !q.Created.IsZero()) {
		return q.States[i].Time, true
	}
	return time.Time{}, i >= 0 || q.RQPN != 0 || !isUnready(q.State) && (q.State != "ERR" || q.Created.IsZero())
}

// ending is how a QP stopped taking frames.
type ending struct {
	// StateChange has no State if the QP was destroyed without one, and no Time if the file does not tell.
	packet.StateChange
	destroyed time.Time
}

// endingOf returns the end of a QP's last time of work.
func endingOf(q *packet.QP) (e ending, ended bool) {
	e.Time, e.destroyed = q.Destroyed, q.Destroyed
	_, worked := readyAt(q)
	isOver := func(state string) bool { return state == "ERR" || worked && isUnready(state) }
	if len(q.States) == 0 && isOver(q.State) {
		return ending{packet.StateChange{State: q.State, Time: q.Destroyed}, q.Destroyed}, true
	}
	for i := len(q.States) - 1; i >= 0 && isOver(q.States[i].State); i-- {
		e.StateChange = q.States[i]
	}
	return e, !e.Time.IsZero()
}

// unready explains a failure by a receiving QP that was not yet in RTR.
type unready struct {
	knownQP
	// late is how long after the first try it got there, or 0 if it never did.
	late time.Duration
}

func (w *weighing) notReady() (explanation, standing) {
	x, q := w.failure, w.ends[1]
	if q.QP == nil || x.shape != timedOut && w.reached() || x.worked {
		return nil, unless(w.reached() || x.cm)
	}
	at, ready := readyAt(q.QP)
	if end, ended := endingOf(q.QP); ended && !end.Time.IsZero() && w.noLater(q.seen, end.Time, x.retried) {
		return nil, ruledOut
	}
	switch {
	case !ready && x.shape != timedOut && (!q.stranger || q.RQPN == 0):
		return unready{knownQP: q}, open
	case !ready || q.stranger || !w.timed(q.seen):
		return nil, open
	case !at.IsZero() && w.surelyLater(q.seen, at, x.lastTry):
		return unready{q, at.Sub(w.clockOf(q.seen, x.silent))}, open
	default:
		// A table without times may have been listed after the QP got ready.
		return nil, unless(!at.IsZero() || x.cm)
	}
}

func (unready) cause() Cause { return PeerNotReady }

func (u unready) explain(f *Finding) (why, evidence, advice string) {
	state := u.State
	if i := slices.IndexFunc(u.States, func(c packet.StateChange) bool { return c.State == "INIT" }); i >= 0 {
		state = "INIT"
	}
	evidence = fmt.Sprintf("%s was in %s, and takes no frames before RTR", u.name(), text.Line(state))
	advice = fmt.Sprintf("See why the program at %s did not move its QP to RTR: a failed ibv_modify_qp, or an exchange of QP numbers that never finished.", f.hostOf(1))
	if u.late > 0 {
		evidence = fmt.Sprintf("%s reached RTR only %s after the first try", u.name(), text.Elapsed(u.late))
		advice = fmt.Sprintf("Make the sender wait until the program at %s has moved its QP to RTR.", f.hostOf(1))
	}
	return "the peer was not ready", evidence, advice
}

// departed explains a failure by a receiving QP that had failed or gone.
type departed struct {
	knownQP
	ending
}

// gone names the peer only if its QP had ended by the first retry. One that ends later is a consequence: the first tries met a working QP.
func (w *weighing) gone() (explanation, standing) {
	x, q := w.failure, w.ends[1]
	alive := x.answersLost
	if q.QP == nil || alive || !w.timed(q.seen) {
		return nil, unless(alive || w.lostOnTheWay())
	}
	end, ended := endingOf(q.QP)
	switch {
	case q.stranger && x.worked && w.madeMeanwhile(q):
		return departed{knownQP: q}, open
	case q.stranger:
		return nil, open
	case ended && end.Time.IsZero() && x.arrives && !x.cm, ended && !end.Time.IsZero() && w.noLater(q.seen, end.Time, x.retried) && !w.outlivedSender(end):
		// A QP that a pause made fail is that pause's victim.
		if at := w.byOwnClock(q.seen, end.Time); end.failedUnasked() && x.silent.Sub(at) < longestWait {
			if why := w.pausedBetween(at.Add(-cmp.Or(retryingTime(q.QP), time.Second)), at); why != nil {
				return why, open
			}
		}
		return departed{q, end}, open
	case ended && (end.Cause == packet.CauseListed || q.Created.IsZero()):
		return nil, unless(w.lostOnTheWay()) // A listing tells only by when it had happened.
	default:
		return nil, unless(!q.Created.IsZero() || w.lostOnTheWay())
	}
}

// madeMeanwhile reports whether a QP was made after the connection's first frame, so that it cannot be one of its ends.
func (w *weighing) madeMeanwhile(q knownQP) bool {
	c, _ := w.About.Connection()
	return c != nil && !c.Start.IsZero() && w.surelyLater(q.seen, q.Created, c.Start.Add(answerTime))
}

// outlivedSender reports whether the receiver's QP ended only after the sender's had failed.
func (w *weighing) outlivedSender(end ending) bool {
	sender, receiver := w.ends[0], w.ends[1]
	if sender.QP == nil || !w.timed(sender.seen) {
		return false
	}
	change, failed := sender.Failure()
	return failed && w.byOwnClock(sender.seen, change.Time).Before(w.byOwnClock(receiver.seen, end.Time))
}

// peerIsDead reports whether the cause is one that no request can get past.
func (w *weighing) peerIsDead() bool {
	return w.why != nil && slices.Contains([]Cause{PeerGone, PeerNotReady, GIDMismatch}, w.why.cause())
}

func (departed) cause() Cause { return PeerGone }

func (d departed) explain(f *Finding) (why, evidence, advice string) {
	host, when := f.hostOf(1), " at "+text.Clock(d.Time)
	if d.Time.IsZero() {
		when = ""
	} else if d.Cause == packet.CauseListed || d.Created.IsZero() && len(d.States) == 0 {
		when = " by " + text.Clock(d.Time)
	}
	advice = fmt.Sprintf("See why the program at %s closed its QP or exited: its log and exit status, and the kernel log for a crash or an OOM kill.", host)
	switch state := d.ending.State; {
	case d.stranger:
		evidence = fmt.Sprintf("the number %#x went to a new QP at %s", d.LQPN, text.Clock(d.Created))
	case d.failedUnasked():
		evidence = d.name() + " " + text.Failure(d.Cause) + when
		advice = fmt.Sprintf("That QP failed first: see the first failed completion of the program at %s, and the kernel log there.", host)
	case state == "" || !d.destroyed.IsZero() && d.destroyed.Sub(d.Time) < answerTime:
		evidence = d.name() + " was destroyed" + when
	case when == "":
		evidence = fmt.Sprintf("the QP table has %s in %s", d.name(), text.Line(state))
		advice = fmt.Sprintf("See the first failed completion of the program at %s, or whether it closed the connection.", host)
	default:
		evidence = fmt.Sprintf("the owner of %s moved it to %s%s", d.name(), text.Line(state), when)
	}
	return "the peer's QP was gone", evidence, advice
}

func (e ending) failedUnasked() bool { return e.Cause != "" }

// senderFailed says how the journal has the sending QP fail after the failure began, or returns "".
func (w *weighing) senderFailed() string {
	q := w.ends[0]
	if q.QP == nil {
		return ""
	}
	change, failed := q.Failure()
	switch {
	case failed && !w.timed(q.seen):
		return "the QP " + text.Failure(change.Cause)
	case failed && !change.Time.Before(w.clockOf(q.seen, w.failure.silent)) && change.Time.Sub(w.clockOf(q.seen, w.failure.lastTry)) < longestWait:
		return "the QP " + text.Failure(change.Cause) + " by " + text.Clock(change.Time)
	case len(q.States) == 0 && q.State == "ERR" && !q.Peer.IsValid(): // CM takes a QP there on every disconnect.
		return "the QP table has the QP in the error state"
	default:
		return ""
	}
}
