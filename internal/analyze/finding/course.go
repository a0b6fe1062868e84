package finding

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// Host is what the files of one end hold.
type Host struct {
	*conn.Result
	// Remote is set for the other end's. Ahead is how far its clock is ahead of this end's.
	Remote bool
	Ahead  time.Duration
	seen   *witness
}

// Hosts returns this end, and then the other if its clock can be compared with this one's.
func (l *List) Hosts() (hosts []Host) {
	if l.own != nil {
		hosts = append(hosts, l.hostOf(l.own))
	}
	if l.other != nil && l.pairing.Timed {
		hosts = append(hosts, l.hostOf(l.other))
	}
	return hosts
}

func (l *List) hostOf(seen *witness) Host {
	if seen == l.own {
		return Host{Result: seen.result, seen: seen}
	}
	return Host{seen.result, true, l.pairing.Ahead, seen}
}

// OwnTime returns a time that the host recorded by this end's clock. The zero time stays.
func (h Host) OwnTime(recorded time.Time) time.Time {
	if recorded.IsZero() {
		return recorded
	}
	return recorded.Add(-h.Ahead).UTC()
}

// Ports returns those of which the link or the counters were followed.
func (h Host) Ports() []string { return h.seen.ports }

// Outages returns the times for which a port was down. Those that only the timeline has are in whole seconds.
func (h Host) Outages(port string) (all []capfile.LinkDown) {
	for _, o := range h.seen.outages[port] {
		all = append(all, o.LinkDown)
	}
	return all
}

// Triggers returns those of the host's own incident.
func (h Host) Triggers() []capfile.Trigger {
	if h.seen.incident == nil {
		return nil
	}
	return h.seen.incident.Triggers
}

// Port is one of a host's.
type Port struct {
	Host
	Name string
}

// Party is one end of a connection, as far as the evidence has it.
type Party struct {
	Address flow.Addr
	// QP is nil unless the table of Host has it.
	QP    *packet.QP
	Host  Host
	Ports []Port
}

// Parties returns the sender and the receiver that a subject is about. It must have been completed.
func (l *List) Parties(s Subject) (parties [2]Party) {
	if l.own == nil {
		return parties
	}
	f := s.asFailure()
	w := l.weighingOf(&f)
	w.locate()
	for end, address := range [2]flow.Addr{f.Src, f.Dst} {
		p := &parties[end]
		p.Address = address
		if q := w.ends[end]; q.QP != nil && !q.stranger && w.timed(q.seen) {
			p.QP, p.Host = q.QP, l.hostOf(q.seen)
		}
		for _, seen := range w.witnesses {
			for _, name := range w.portsOf(end, seen) {
				if w.timed(seen) && (address != flow.Addr{} || p.QP != nil) {
					p.Ports = append(p.Ports, Port{l.hostOf(seen), name})
				}
			}
		}
	}
	// A QP that was asked about may be from the journal on disk, which knows its end better than a file does.
	for end := range parties {
		if p := &parties[end]; s.QP != nil && s.isEnd(end, &f) {
			p.QP, p.Host = s.QP, l.hostOf(l.own)
			break
		}
	}
	return parties
}

func (s Subject) isEnd(end int, f *Finding) bool {
	if f.failure.qp != nil && f.Side == "" {
		return end == 0
	}
	own, known := addrOf(s.QP.Address())
	if known && own != [2]flow.Addr{f.Src, f.Dst}[end] {
		return false
	}
	return f.QPN != nil && *f.QPN == [2]uint32{s.QP.RQPN, s.QP.LQPN}[end]
}

// asFailure returns a finding whose ends the weighing can look for, whether or not anything failed.
func (s Subject) asFailure() (f Finding) {
	if s.Finding != nil {
		f = *s.Finding
	}
	failed, fromJournal := f.Evidence.(failedQP)
	switch c := s.Connection; {
	case f.failure != nil && f.failure.shape != unconnected:
		f.failure = new(*f.failure)
	case fromJournal:
		f.failure = &failure{shape: inJournal, qp: failed.qp, silent: f.Time, lastTry: f.Time}
	case f.QPN == nil && c != nil:
		from, sender := 0, conn.SenderOf(c)
		if f.Src == c.Ends[1].Address && f.Src != c.Ends[0].Address {
			from, sender = 1, sender.Opposite()
		}
		key := c.Key(from)
		f = Finding{Src: key.Src, Dst: key.Dst, QPN: c.Ends[1-from].QPN, Frames: []uint64{c.LastFrame}, About: sender,
			failure: &failure{shape: timedOut, silent: c.End, lastTry: c.End}}
	case f.QPN == nil && s.QP != nil:
		at := cmp.Or(s.QP.Destroyed, f.Time, s.QP.Created)
		f = failedQP{qp: s.QP}.finding()
		f.failure = &failure{shape: inJournal, qp: s.QP, silent: at, lastTry: at}
	default:
		f.failure = &failure{shape: timedOut, silent: f.Time, lastTry: f.Time}
	}
	return f
}

// Course is how a finding went. Its times are by this end's clock.
type Course struct {
	// What says what happened, and Why gives the cause as a clause, or is empty. Neither names the connection.
	What, Why string
	// To is zero if it had not ended with the capture.
	From, To time.Time
	// Since is the earliest that it may have begun: a QP that is known only to have failed was retrying before.
	Since time.Time
	// Silent is when the first try went out that got no answer, and LastTry when the last did. They are zero for any other finding.
	Silent, LastTry time.Time
	// NeverWorked is set if none of the connection's requests is seen to have been taken before.
	NeverWorked bool
	// Unsettled is set if the frames do not show that its request was ever answered.
	Unsettled bool
	// Port is the one that a link finding is about. Pause is nil unless pauses are the cause.
	Port  Port
	Pause *Pause
}

// Pause is a stretch of pauses that explains a finding. Its times are by the clock of its Host.
type Pause struct {
	conn.Stretch
	Source *conn.PauseSource
	Host   Host
}

// Course returns that of a finding that has been worded.
func (l *List) Course(f *Finding) (c Course) {
	var host Host
	if f.Side != "" {
		host.Ahead = l.pairing.Ahead
	}
	c.From = host.OwnTime(f.Time)
	if c.Since = c.From; f.end.Sub(f.Time) < forever {
		c.To = host.OwnTime(f.end)
	}
	if f.Evidence == nil {
		return c
	}
	c.What, _ = f.Evidence.Describe(f)
	if _, ok := f.Evidence.(stored); ok {
		c.Unsettled = f.Kind == Stall
	}
	if down, ok := f.Evidence.(linkDown); ok && f.Side == "" {
		c.Port = Port{l.hostOf(l.own), down.Port}
	} else if ok && l.other != nil {
		c.Port = Port{l.hostOf(l.other), down.Port}
	}
	if x := f.failure; x != nil {
		if c.Since = host.OwnTime(x.silent); x.qp == nil && (x.shape <= asked || x.shape == unconnected) {
			c.Silent, c.LastTry = c.Since, host.OwnTime(x.lastTry)
		}
		c.Unsettled = x.shape == stalled || x.shape == abandoned
		c.NeverWorked = x.qp == nil && !x.worked && f.Severity == conn.Error && x.shape != refusedForNow
	}
	why := f.why
	if why != nil {
		c.Why, _, _ = why.explain(f)
	}
	if from, ok := why.(borrowed); ok {
		why = from.explanation
	}
	if p, ok := why.(*pause); ok {
		for _, h := range l.Hosts() {
			if slices.Contains(h.Pauses.Sources, p.source) {
				c.Pause = &Pause{p.Stretch, p.source, h}
			}
		}
	}
	return c
}
