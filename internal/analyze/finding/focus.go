package finding

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Subject is what somebody asks about. Any of its parts may be nil.
type Subject struct {
	Finding    *Finding
	Connection *conn.Connection
	// QP is one of this end's. It need not be in the files.
	QP *packet.QP
}

func addrOf(a netip.Addr) (flow.Addr, bool) { return flow.Addr(a.As16()), a.IsValid() }

// Complete fills in the connection, and the worst finding about it. A QP that failed with no error in the frames gets a finding of its own.
func (l *List) Complete(s Subject, r *conn.Result) Subject {
	if s.Finding != nil && s.QP == nil && s.Finding.Side == "" {
		if failed, ok := s.Finding.Evidence.(failedQP); ok {
			s.QP = failed.qp
		}
	}
	for _, c := range slices.Backward(r.Connections) {
		if s.Connection == nil && (s.Finding != nil && s.Finding.Connection == c.ID || s.QP != nil && hasEnd(c, s.QP)) {
			s.Connection = c
		}
	}
	if s.Finding != nil && s.Connection == nil && len(s.Finding.Slowdowns()) == 1 {
		s.Connection = onlySlowed(s.Finding, r)
	}
	if s.Finding != nil || s.Connection == nil && s.QP == nil {
		return s
	}
	s.Finding = l.worstAbout(s)
	if s.Finding != nil && s.Finding.Severity == conn.Error && s.Finding.Kind != Link {
		return s
	}
	for _, p := range l.Parties(Subject{Connection: s.Connection, QP: s.QP}) {
		if p.QP == nil {
			continue
		}
		if change, failed := p.QP.Failure(); failed {
			s.Finding = l.ofFailedQP(failedQP{p.QP, change}, p.Host, s.Connection)
			break
		}
	}
	return s
}

// onlySlowed returns the connection on a slowdown's route, if there is no other.
func onlySlowed(f *Finding, r *conn.Result) (only *conn.Connection) {
	for _, c := range r.Connections {
		if f.Slowed(c.Key(0).Route) {
			if only != nil || r.OmittedConnections > 0 {
				return nil
			}
			only = c
		}
	}
	return only
}

func (l *List) ofFailedQP(failed failedQP, host Host, c *conn.Connection) *Finding {
	f := failed.finding()
	if host.Remote {
		f.Side = "remote"
	}
	if c != nil {
		f.Connection = c.ID
	}
	f.inherit(l.explainedWarnings(f.Side)[f.Key()])
	l.weigh(&f)
	f.word()
	return &f
}

// hasEnd reports whether a QP is one end of a connection. Its number alone may have been another QP's before or afterwards.
func hasEnd(c *conn.Connection, q *packet.QP) bool {
	if !c.End.IsZero() && (q.Created.After(c.End.Add(answerTime)) || !q.Destroyed.IsZero() && c.Start.Sub(q.Destroyed) > TriggerLag) {
		return false
	}
	agrees := func(end *conn.End, qpn uint32, address netip.Addr) bool {
		_, isLID := end.Address.LID()
		own, known := addrOf(address)
		return (end.QPN == nil || qpn == 0 || *end.QPN == qpn) && (!known || isLID || own == end.Address)
	}
	for i := range c.Ends {
		own, peer := &c.Ends[i], &c.Ends[1-i]
		if (own.QPN != nil || q.RQPN != 0) && agrees(own, q.LQPN, q.Address()) && agrees(peer, q.RQPN, q.PeerAddress()) {
			return true
		}
	}
	return false
}

// worstAbout prefers a fault of the connection itself to one of its route or its port, and then the first in the list.
func (l *List) worstAbout(s Subject) (worst *Finding) {
	parties, best := l.Parties(s), 0
	route := flow.Route{Src: parties[0].Address, Dst: parties[1].Address}
	for i := range l.Faults() {
		f, rank := &l.Findings[i], 0
		switch {
		case s.Connection != nil && f.Connection == s.Connection.ID, s.Connection == nil && s.livedThrough(l.Course(f)) && isOfQP(f, s.QP):
			rank = 2*f.Severity.Rank() + 1
		case (f.Kind == Latency || f.Kind == Link) && s.livedThrough(l.Course(f)) && (f.Slowed(route) || l.Course(f).Port.isAmong(parties)):
			rank = 2 * f.Severity.Rank()
		}
		if rank > best {
			worst, best = f, rank
		}
	}
	return worst
}

func isOfQP(f *Finding, q *packet.QP) bool {
	if failed, ok := f.Evidence.(failedQP); ok && f.Side == "" {
		return failed.qp.Device == q.Device && failed.qp.LQPN == q.LQPN
	}
	own := failedQP{qp: q}.finding()
	return f.QPN != nil && own.Dst != flow.Addr{} && (f.Key() == own.Key() || f.Key() == failedQP{qp: q}.end())
}

// Slowed reports whether a latency finding is about a route, in either direction.
func (f *Finding) Slowed(route flow.Route) bool {
	for _, s := range f.Slowdowns() {
		if s.Route() == route || s.Route() == route.Reverse() {
			return true
		}
	}
	return false
}

func (p Port) isAmong(parties [2]Party) bool {
	return slices.Contains(parties[0].Ports, p) || slices.Contains(parties[1].Ports, p)
}

func (s Subject) livedThrough(c Course) bool {
	if s.QP != nil {
		return (c.To.IsZero() || c.To.After(s.QP.Created)) && (s.QP.Destroyed.IsZero() || c.From.Sub(s.QP.Destroyed) < linkLag)
	}
	return (c.To.IsZero() || c.To.After(s.Connection.Start)) && c.From.Sub(s.Connection.End) < linkLag
}

// Focus makes the verdict, and Lead, about a subject that has been completed.
func (l *List) Focus(s Subject, r *conn.Result) {
	if s == (Subject{}) || s.Finding != nil && s.Finding == l.Lead() && s.Connection == nil {
		return
	}
	l.focus = &s
	switch f, c := s.Finding, s.Connection; {
	case f != nil:
		l.Verdict = f.String() + f.seenAt() + l.Caveat(f)
	case c == nil:
		l.Verdict = fmt.Sprintf("info: the journal shows no failure of %s, and there are no frames of it to judge.", text.QP(s.QP))
	case c.Severity.Worse(conn.Info):
		l.Verdict = fmt.Sprintf("%s: %s had a fault that the list has no room for. To see it, analyze its frames alone, with -f.", c.Severity, c)
	default:
		severity, caveat := "ok", l.Caveat(&Finding{})
		if caveat != "" {
			severity = string(conn.Info)
		}
		l.Verdict = fmt.Sprintf("%s: no sign of a fault in the %s of %s.%s%s", severity,
			text.Count(c.Directions[0].Frames+c.Directions[1].Frames, "frame"), c, l.blindSpots(r), caveat)
	}
}

// LeadProblem returns what the verdict tells of: the group of Lead, or that finding alone if somebody asked about it. Lead must not be nil.
func (l *List) LeadProblem() Group {
	if l.focus == nil {
		return l.ProblemOf(l.Lead())
	}
	return alone(l.Lead())
}

// leadConnection returns the ID of the connection that the verdict tells of, or 0.
func (l *List) leadConnection() (id int) {
	if l.focus != nil && l.focus.Connection != nil {
		id = l.focus.Connection.ID
	}
	return cmp.Or(id, cmp.Or(l.Lead(), &Finding{}).Connection)
}
