package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// QPError is a QP that entered the error state without its owner asking. It rests on the QP journal and needs no frame.
const QPError Kind = "qp-error"

// fewOwners is how many processes a sentence names.
const fewOwners = 3

type failedQP struct {
	qp     *packet.QP
	change packet.StateChange
}

// addFailedQPs explains an incident whose frames do not. It adds a finding for the first QP that failed, of each owner.
// If this end has none, those of the other end's incident that were connected to this host count.
func (l *List) addFailedQPs() {
	// An error that was over before the last poll leaves room for a QP that has failed since.
	lead := l.Lead()
	stale := lead != nil && lead.Severity == conn.Error
	if stale && (lead.relation == triggering || lead.Time.IsZero() || l.fresh.at.Sub(lead.end) <= pollTime || lead.Kind == QPError) {
		return
	}
	failed, side := failedSince(fired(l.Incident), l.qps), ""
	if len(failed) == 0 && l.other != nil {
		failed, side = slices.DeleteFunc(failedSince(fired(l.other.incident), l.other.result.QPs), func(e failedQP) bool {
			f := e.finding()
			if f.Dst == (flow.Addr{}) {
				return !l.own.talkedTo(e.qp)
			}
			own, _ := l.own.qps.PortsWith(f.Dst)
			return len(own) == 0 && !l.pairing.Shared[f.Key().Route]
		}), "remote"
	}
	told := l.endsInError()
	failed = slices.DeleteFunc(failed, func(e failedQP) bool {
		at := e.change.Time
		if side != "" {
			at = at.Add(-l.pairing.Ahead)
		}
		return l.fresh.supersedes(at, conn.Error) || stale && (l.fresh.at.Sub(at) > pollTime || e.change.Cause == packet.CauseListed || told[e.end()])
	})
	slices.SortStableFunc(failed, func(x, y failedQP) int { return x.change.Time.Compare(y.change.Time) })
	var found []Finding
	places := map[packet.Owner]int{}
	for _, one := range failed {
		if place, ok := places[one.qp.Owner]; ok {
			found[place].Count++
		} else if len(found) == MaxListed {
			l.omitted[class{QPError, conn.Error}]++
		} else {
			places[one.qp.Owner], found = len(found), append(found, one.finding())
		}
	}
	warnings := l.explainedWarnings(side)
	for i := range found {
		found[i].Side = side
		found[i].inherit(warnings[found[i].Key()])
		l.weigh(&found[i])
	}
	if l.Findings = slices.Insert(l.Findings, 0, found...); stale && len(found) > 0 {
		l.putTriggerFirst()
	}
}

// talkedTo reports whether the capture has frames to or from another host's QP. On InfiniBand, the journal has no address to go by.
func (w *witness) talkedTo(q *packet.QP) bool {
	if w.qpns == nil {
		w.qpns = map[uint32]bool{}
		for _, c := range w.result.Connections {
			w.qpns[c.Key(0).QPN], w.qpns[c.Key(1).QPN] = true, true
		}
	}
	return q.RQPN != 0 && (w.qpns[q.RQPN] || w.qpns[q.LQPN])
}

// endsInError returns the QPs that error findings are about, each as the flow that goes to it.
func (l *List) endsInError() map[flow.Key]bool {
	ends := map[flow.Key]bool{}
	for i := range l.Findings {
		if c, _ := l.Findings[i].About.Connection(); c != nil && l.Findings[i].Severity == conn.Error {
			ends[c.Key(0)], ends[c.Key(1)] = true, true
		}
	}
	return ends
}

// end returns the flow that goes to the QP.
func (e failedQP) end() flow.Key {
	f := e.finding()
	return flow.Key{Route: f.Key().Reverse(), QPN: e.qp.LQPN}
}

// explainedWarnings returns, by flow, one end's warnings whose cause can also end a QP.
func (l *List) explainedWarnings(side string) map[flow.Key][]Finding {
	warnings := map[flow.Key][]Finding{}
	for _, f := range l.Faults() {
		if f.Side == side && f.why != nil && f.QPN != nil && f.why.cause() != Reordering {
			warnings[f.Key()] = append(warnings[f.Key()], f)
		}
	}
	return warnings
}

// inherit gives a failed QP the cause of the trouble that its frames were in when its retries ran out.
func (f *Finding) inherit(warnings []Finding) {
	for i := 0; i < len(warnings) && f.failure != nil; i++ {
		if w := &warnings[i]; !w.Time.After(f.Time) && !w.end.Before(f.failure.retried.Add(-answerTime)) {
			f.failure.shown = borrowed{w, w.why}
		}
	}
}

func failedSince(triggers []capfile.Trigger, qps []packet.QP) (failed []failedQP) {
	for i := 0; i < len(qps) && len(triggers) > 0; i++ {
		if change, ok := qps[i].Failure(); ok && triggers[0].Time.Sub(change.Time) <= TriggerLag {
			failed = append(failed, failedQP{&qps[i], change})
		}
	}
	return failed
}

func (e failedQP) finding() Finding {
	f := Finding{Kind: QPError, Severity: conn.Error, Count: 1, Time: e.change.Time, end: e.change.Time, Evidence: e, failure: e.failure()}
	if own, peer := e.qp.Address(), e.qp.PeerAddress(); own.IsValid() && peer.IsValid() {
		f.Src, f.Dst = flow.Addr(own.As16()), flow.Addr(peer.As16())
	}
	if e.qp.RQPN != 0 {
		f.QPN = new(e.qp.RQPN)
	}
	if e.qp.Owner != (packet.Owner{}) {
		f.Owner = new(e.qp.Owner)
	}
	return f
}

// retryingTime returns for how long at least a QP sends a request again before it fails, or 0 if that is unknown.
func retryingTime(q *packet.QP) time.Duration {
	if !q.Timeout.Known || q.Timeout.Value == 0 || !q.Retries.Known {
		return 0
	}
	return time.Duration(int64(roce.Timeout(q.Timeout.Value).Duration()) * int64(q.Retries.Value))
}

// failure works back from the time of the error to when the retries would have begun.
func (e failedQP) failure() *failure {
	x := &failure{shape: inJournal, qp: e.qp, size: -1, port: portOf(e.qp)}
	switch e.change.Cause {
	case packet.CauseInvalidRequest:
		x.shape = refused
	case packet.CauseAccess, packet.CauseFatal:
		return nil
	}
	at, retrying := e.change.Time, retryingTime(e.qp)
	// A timer may take twice as long as it is set to, and a listing finds the error late.
	x.silent, x.retried, x.lastTry = at.Add(-max(2*retrying, TriggerLag)), at.Add(-retrying/2), at
	if e.change.Cause == packet.CauseListed {
		x.retried = x.retried.Add(-TriggerLag / 2)
	}
	return x
}

func (e failedQP) Describe(f *Finding) (what, advice string) {
	when := "at"
	if e.change.Cause == packet.CauseListed {
		when = "by"
	}
	what = fmt.Sprintf("%s %s %s %s", text.QP(e.qp), text.Failure(e.change.Cause), when, text.Clock(e.change.Time))
	if f.Count > 1 {
		what += fmt.Sprintf(", and %s of that owner failed too", text.Count(f.Count-1, "more QP"))
	}
	switch e.change.Cause {
	case packet.CauseAccess:
		return what, "The peer used a wrong key or address, or memory without that right: look at the peer's process."
	case packet.CauseInvalidRequest:
		return what, "The peer sent a request that this QP could not take: compare the two ends' settings."
	case packet.CauseFatal:
		return what, "See the kernel log for the device's reason."
	}
	advice = "The device gives no reason: the application's first failed completion has it"
	if f.failure == nil || !f.failure.bothFiles {
		advice += ", and the peer may have an incident of that time"
	}
	return what, advice + "." + f.undecided()
}

// endOf returns when a connected QP stopped working at its owner's wish, or the zero time.
func endOf(q *packet.QP) time.Time {
	if last := len(q.States) - 1; last >= 0 && (q.State == "ERR" || q.State == "RESET") {
		return q.States[last].Time
	}
	return q.Destroyed
}

// suspects says who had QPs when something fired, for an incident in which nothing shows what failed.
// mlx5 raises no event when the retries run out, so all that is left of such a QP is that its owner ended it soon after.
func (l *List) suspects(at time.Time) string {
	var ended, working []*packet.QP
	for i := range l.qps {
		q := &l.qps[i]
		switch end := endOf(q); {
		case q.RQPN == 0 || q.Created.After(at):
		case end.IsZero() || end.Sub(at) > TriggerLag:
			working = append(working, q)
		case at.Sub(end) <= TriggerLag:
			ended = append(ended, q)
		}
	}
	slices.SortStableFunc(ended, func(x, y *packet.QP) int { return cmp.Compare(endOf(x).Sub(at).Abs(), endOf(y).Sub(at).Abs()) })
	switch {
	case len(ended) > 0:
		return fmt.Sprintf(" Nothing shows which QP was hit, if any, but these were closed within %s of it: %s.", text.Duration(TriggerLag), byOwner(ended))
	case len(working) > 0:
		return " Nothing shows which QP was hit, if any. Connected then: " + byOwner(working) + "."
	}
	return ""
}

// byOwner describes QPs in the order of their owners' first.
func byOwner(qps []*packet.QP) string {
	var owners []packet.Owner
	groups := map[packet.Owner][]*packet.QP{}
	for _, q := range qps {
		if groups[q.Owner] == nil {
			owners = append(owners, q.Owner)
		}
		groups[q.Owner] = append(groups[q.Owner], q)
	}
	var parts []string
	for _, owner := range owners[:min(len(owners), fewOwners)] {
		parts = append(parts, describeGroup(groups[owner]))
	}
	if more := len(owners) - fewOwners; more > 0 {
		parts = append(parts, "those of "+text.Count(more, "more owner"))
	}
	return strings.Join(parts, "; ")
}

func describeGroup(qps []*packet.QP) string {
	if len(qps) == 1 {
		return text.QP(qps[0])
	}
	s := text.Count(len(qps), "QP")
	if owner := qps[0].Owner; owner != (packet.Owner{}) {
		s += " (" + text.Owner(owner) + ")"
	}
	peers := map[string]bool{}
	for _, q := range qps {
		peers[q.PeerAddress().String()] = true
	}
	if peer := qps[0].PeerAddress(); peer.IsValid() && len(peers) == 1 {
		return s + " to " + text.Line(peer.String())
	} else if peer.IsValid() {
		return s + " to " + text.Count(len(peers), "peer")
	}
	return s
}
