package story

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// together is how close in time the steps of one teardown are.
const together = time.Second

// tellExit tells how each QP ended. An end that came before the failure is a sign of it.
func (t *teller) tellExit() {
	var steps []Step
	for _, p := range t.parties {
		if p.QP != nil {
			steps = append(steps, t.endOf(p)...)
		}
	}
	if c := t.Connection; c != nil && c.Management != nil && c.Management.Disconnected.Frame != 0 {
		request := c.Management.Disconnected
		s := t.step(Exit, Frames, false, request.Time, request.Time, fmt.Sprintf("%s asked CM to disconnect.", request.From))
		s.Frames = []uint64{request.Frame}
		steps = append(steps, s)
	}
	f := t.about.Finding
	for _, s := range steps {
		if f != nil && s.Time.Before(t.failed) && s.Time.After(t.connectedAt()) {
			s.Stage, t.troubled = FirstSign, moment.Earlier(t.troubled, s.Time)
		}
		t.add(s)
	}
	ended := slices.ContainsFunc(t.Steps, func(s Step) bool { return s.Stage == Exit })
	if last := t.lastEvidence(); !ended && f != nil && f.Severity == conn.Error && (t.Connection != nil || t.parties[0].QP != nil) && !last.IsZero() {
		s := t.step(Exit, Frames, false, last, last, "The evidence ends here, and does not show what became of the connection.")
		if p := t.parties[0]; p.QP != nil && p.QP.Destroyed.IsZero() && len(p.QP.States) > 0 {
			s = t.ofParty(Exit, p, time.Time{}, fmt.Sprintf("The evidence ends here. %s was last seen in %s.", qpName(p), text.Line(p.QP.State)))
		}
		for _, before := range t.Steps {
			last = moment.Later(last, moment.Later(before.Time, before.End))
		}
		s.Time, s.Unknown = last, true
		t.add(s)
	}
}

// lastEvidence returns the end of this end's frames or timelines, or the zero time.
func (t *teller) lastEvidence() time.Time {
	last := moment.Later(t.result.End, t.result.Stopped)
	for _, timeline := range t.result.Timelines {
		last = moment.Later(last, timeline.Start.Add(time.Duration(timeline.Seconds)*time.Second))
	}
	return last
}

func (t *teller) endOf(p finding.Party) (steps []Step) {
	q, name := p.QP, qpName(p)
	change, failed := q.Failure()
	f := t.about.Finding
	switch {
	case failed && f != nil && f.Kind == finding.QPError && f.Time.Equal(change.Time):
		// The finding has said it.
	case failed && change.Cause == packet.CauseListed:
		steps = append(steps, t.ofParty(Failure, p, change.Time, name+" was in the error state by then, as a listing found."))
	case failed:
		steps = append(steps, t.ofParty(Failure, p, change.Time, name+" "+text.Failure(change.Cause)+"."))
	default:
		if change, closed := closedBy(q); closed && (q.Destroyed.IsZero() || q.Destroyed.Sub(change.Time) > together/100) {
			steps = append(steps, t.ofParty(Exit, p, change.Time, fmt.Sprintf("The owner of %s moved it to %s.", name, change.State)))
		}
	}
	if q.Destroyed.IsZero() {
		return steps
	}
	what := name + " was destroyed"
	if q.Created.IsZero() && len(q.States) == 0 {
		what = name + " was gone by then"
	}
	return append(steps, t.ofParty(Exit, p, q.Destroyed, what+t.withItsProcess(p)+"."))
}

// closedBy returns the change by which a QP's owner took it out of use for good.
func closedBy(q *packet.QP) (change packet.StateChange, ok bool) {
	for i, c := range slices.Backward(q.States) {
		if c.State != "ERR" && c.State != "RESET" || i == 0 && c.State == "RESET" {
			break
		}
		change, ok = c, true
	}
	return change, ok
}

// withItsProcess says whether the process's other QPs went too. The journal does not record that a process exits.
func (t *teller) withItsProcess(p finding.Party) string {
	q := p.QP
	if q.PID == 0 {
		return ""
	}
	others := 0
	for i := range p.Host.QPs {
		switch other := &p.Host.QPs[i]; {
		case other.PID != q.PID || other.Command != q.Command || other.Device == q.Device && other.LQPN == q.LQPN:
		case other.Destroyed.IsZero() && t.lastEvidence().Sub(p.Host.OwnTime(q.Destroyed)) <= together:
			return "" // The evidence may end in the middle of a teardown.
		case other.Destroyed.IsZero() || other.Destroyed.Sub(q.Destroyed) > together:
			return ", while " + text.Owner(q.Owner) + " went on with other QPs"
		case q.Destroyed.Sub(other.Destroyed) <= together:
			others++
		}
	}
	if others == 0 {
		return ""
	}
	return fmt.Sprintf(", with the %s that %s is known to have had, as when a process exits", text.Count(others, "other QP"), text.Owner(q.Owner))
}
