package story

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// runningWithin is how soon after the capture's start a connection must be seen, to have been running already.
const runningWithin = 10 * time.Millisecond

func (t *teller) tellConnected() {
	before := len(t.Steps)
	for _, p := range t.parties {
		if p.QP != nil && !p.QP.Created.IsZero() {
			t.add(t.made(p))
		}
	}
	c := t.Connection
	switch {
	case c == nil && len(t.Steps) == before && t.parties[0].QP != nil:
		s := t.ofParty(Connected, t.parties[0], time.Time{}, qpName(t.parties[0])+" was there before the journal began.")
		s.Unknown = true
		t.add(s)
	case c == nil:
		if f := t.about.Finding; f != nil && (f.Kind == finding.CMReject || f.Kind == finding.CMTimeout) {
			s := t.step(Connected, Frames, f.Side != "", time.Time{}, time.Time{}, "It never was: the CM handshake failed.")
			s.Unknown = true
			t.add(s)
		}
	case c.Management != nil && c.Management.Connected.Frame != 0:
		reply, port := c.Management.Connected, ""
		if c.Port != 0 {
			port = fmt.Sprintf(" on port %d", c.Port)
		}
		s := t.step(Connected, Frames, false, reply.Time, reply.Time, fmt.Sprintf("%s accepted a CM connection from %s%s.", reply.From, c.Ends[0].Address, port))
		s.Frames = []uint64{reply.Frame}
		t.add(s)
	case len(t.Steps) == before && !c.Start.IsZero():
		s := t.step(Connected, Frames, false, c.Start, c.Start, "Its first frame. The evidence does not show when it was set up.")
		if c.Paired == "cm" {
			s.Text = "CM had set it up by then."
		} else if c.Start.Sub(t.result.Start) < runningWithin {
			s.Text = "It is already running when the capture begins."
		}
		s.Frames, s.Unknown = []uint64{c.FirstFrame}, true
		t.add(s)
	}
}

// ofParty returns a step from the journal. at is by the clock of the party's host.
func (t *teller) ofParty(stage Stage, p finding.Party, at time.Time, sentence string) Step {
	s := t.step(stage, Journal, p.Host.Remote, p.Host.OwnTime(at), time.Time{}, sentence)
	s.Host = p.Address
	return s
}

// qpName tells the two ends apart, which often have the same number.
func qpName(p finding.Party) string {
	if address := p.QP.Address(); address.IsValid() {
		return fmt.Sprintf("QP %#x at %s", p.QP.LQPN, text.Line(address.String()))
	}
	if p.Address.IP().IsUnspecified() {
		return fmt.Sprintf("QP %#x of %s", p.QP.LQPN, text.Line(p.QP.Device))
	}
	return fmt.Sprintf("QP %#x at %s", p.QP.LQPN, p.Address)
}

func (t *teller) made(p finding.Party) Step {
	q, what := p.QP, qpName(p)+" was created"
	if q.Owner != (packet.Owner{}) {
		what += " by " + text.Owner(q.Owner) + ","
	}
	for _, state := range []string{"RTS", "RTR"} {
		if i := slices.IndexFunc(q.States, func(c packet.StateChange) bool { return c.State == state }); i >= 0 {
			when := elapsed(q.States[i].Time.Sub(q.Created)) + " later"
			if q.States[i].Cause == packet.CauseListed {
				when = "within " + elapsed(q.States[i].Time.Sub(q.Created))
			}
			return t.ofParty(Connected, p, q.Created, fmt.Sprintf("%s and reached %s %s%s.", what, state, when, settings(q)))
		}
	}
	if q.RQPN == 0 && len(q.States) > 0 {
		return t.ofParty(Connected, p, q.Created, what+" and never reached RTR.")
	}
	return t.ofParty(Connected, p, q.Created, strings.TrimSuffix(what, ",")+settings(q)+".")
}

// settings gives those that decide how long a QP holds out.
func settings(q *packet.QP) string {
	var parts []string
	if q.MTU != 0 {
		parts = append(parts, fmt.Sprintf("MTU %d", q.MTU))
	}
	if q.Timeout.Known && q.Timeout.Value != 0 {
		parts = append(parts, "time-out "+elapsed(roce.Timeout(q.Timeout.Value).Duration()))
	}
	if q.Retries.Known {
		parts = append(parts, fmt.Sprintf("retry count %d", q.Retries.Value))
	}
	if parts == nil {
		return ""
	}
	return " (" + strings.Join(parts, ", ") + ")"
}
