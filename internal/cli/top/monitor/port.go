package monitor

import (
	"errors"
	"net"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const gone = "GONE"

// port is one row of the table of ports. It belongs to the Monitor's goroutine, apart from its notes and its tap.
type port struct {
	name    string
	target  rdma.Target
	options *Options
	request source.Request
	tap     tap

	// noCapture is why no source is open.
	noCapture string
	// mayOpenLater is set if the sniffer failed to open for a reason that may pass, such as a reset.
	mayOpenLater bool

	sampler             *counters.Sampler
	risen               []Counter
	traffic             counters.Traffic
	qps                 []packet.QP
	qpsKnown, qpsFailed bool
	// following keeps host up to date, and is nil without an RDMA device. qpsAt is when host was last read.
	following *journal.Subscription
	host      qp.Host
	qpsAt     time.Time

	// recentQPs are those of the interval, gone or not, and byNumber the last of each number. journaled is set if the journal follows them.
	recentQPs []packet.QP
	byNumber  map[uint32]*packet.QP
	journaled bool
	failures  failures

	notes notes
}

func nameOf(t rdma.Target) string {
	if t.Device == nil {
		return t.Netdev
	}
	return t.Port.String()
}

func newPort(target rdma.Target, options *Options) *port {
	p := &port{name: nameOf(target), target: target, options: options, request: options.Request, sampler: newSampler(target), failures: failures{}}
	p.notes.notify, p.tap.supervisor = options.Notify, source.NewSupervisor(&p.tap)
	p.tap.budgeted = options.Request.Budgeted
	p.request.Targets, p.request.Notify = nil, p.notes.add
	p.request.QPs = &p.host // so that the source asks for the QPs that its frames show
	if options.Interactive {
		p.tap.owners = &p.host
	}
	return p
}

func (p *port) open() {
	if p.options.NoCapture {
		p.noCapture = "--no-capture was given"
		return
	}
	if p.request.Kind == source.None {
		p.noCapture = "--source none was given"
		return
	}
	if err := p.tap.supervisor.Open(p.request); err != nil {
		// Another try at XDP could drop the link each time.
		sniffer := !p.request.Mirror && p.target.Device != nil && !p.target.Device.Software && slices.Contains([]source.Kind{"", source.Auto, source.Verbs}, p.request.Kind)
		p.mayOpenLater = sniffer && !errors.Is(err, offload.ErrNoSniffer) && !errors.Is(err, os.ErrPermission)
		p.cannotCapture(err.Error())
		return
	}
	p.noCapture = ""
	switch c := p.tap.describe(p.tap.supervisor.Live()); {
	case c.Budgeted:
		p.options.Notify(p.name + ": a sniffer is open, which stands by while the port is too busy to copy; --no-capture shows counters only")
	case c.Sniffer:
		p.options.Notify(p.name + ": a sniffer is open, which copies every frame over PCIe and can slow RDMA; --no-capture shows counters only")
	}
}

func (p *port) cannotCapture(reason string) {
	if reason != p.noCapture {
		p.noCapture = reason
		p.options.Notify(p.name + ": counters only: " + reason)
	}
}

func netdevState(name string) string {
	netdev, err := net.InterfaceByName(name)
	switch {
	case err != nil:
		return gone
	case netdev.Flags&net.FlagRunning != 0:
		return "UP"
	}
	return "DOWN"
}

// reopen tries to get a lost source back, if that is due. A port that can have none is left alone.
func (p *port) reopen(state string) {
	switch s := p.tap.supervisor; {
	case state == gone:
		s.ResetBackOff()
	case (s.Outage().Reason != "" || p.mayOpenLater) && s.Due(time.Now()):
		if p.open(); p.noCapture == "" {
			p.options.Notify(p.name + ": capturing again")
		}
	}
}

func (p *port) closeFailedSource() {
	failure, err := p.tap.supervisor.Close("the source was lost")
	if err != nil {
		p.notes.add(p.name + ": " + err.Error())
	}
	p.cannotCapture("the source was lost, and will be tried again: " + failure.Error())
}

// state also brings the port's GIDs up to date.
func (p *port) state(devices []rdma.Device) string {
	if p.target.Device == nil {
		return netdevState(p.target.Netdev)
	}
	for _, device := range devices {
		for _, port := range device.Ports {
			if port.String() == p.name {
				p.target.Port = port
				return port.State
			}
		}
	}
	return gone
}

func (p *port) sample(devices []rdma.Device) Port {
	s := Port{Name: p.name, Netdev: unlessZero(p.target.Netdev), State: p.state(devices)}
	p.reopen(s.State)
	s.NoCapture = unlessZero(p.noCapture)
	live := p.tap.supervisor.Live()
	p.sampleCounters(&s, live != nil && p.tap.describe(live).Sniffer)
	if s.State == "UP" || s.State == "ACTIVE" {
		p.notes.withdraw(netdevIsDown)
		p.notes.withdraw(portIsDown)
	}
	p.sampleQPs(&s)
	return s
}

// sampleQPs also takes the notes, since a listing that fails adds one.
func (p *port) sampleQPs(s *Port) {
	if s.QPs = nil; p.qpsKnown {
		s.QPs = new(len(p.qps))
	}
	s.Notes = p.notes.list()
}

// appendConnections closes a failed source only once its last interval is taken: that may show why it failed.
func (p *port) appendConnections(connections []Connection, s *Port, last bool) []Connection {
	failure := p.tap.supervisor.Failure()
	capture, tallies, elapsed := p.tap.take(last)
	if failure != nil {
		lost := p.name + ": the source was lost: " + failure.Error()
		if s.Notes = append(s.Notes, lost); last {
			p.options.Notify(lost)
		} else {
			p.closeFailedSource()
		}
	}
	if s.Capture = capture; capture == nil && len(tallies) == 0 {
		return p.appendQPs(connections, p.qps)
	}
	paused := capture != nil && capture.Paused
	connections = slices.Grow(connections, len(tallies))
	for i := range tallies {
		connections = append(connections, p.connection(&tallies[i], elapsed, paused))
	}
	// A filter cannot be applied to QPs, and would seem to have selected them all.
	if paused && p.options.Filter.String() == "" {
		return p.appendQPs(connections, p.unseenQPs(connections[len(connections)-len(tallies):]))
	}
	return connections
}

// connection gives no rates for an interval with a pause, since they would pass for the connection's own.
func (p *port) connection(t *conn.Tally, elapsed time.Duration, paused bool) Connection {
	c := Connection{Port: p.name, ID: &t.ID, Transport: t.Transport, Paired: unlessZero(t.Paired), IdleSeconds: new(t.Idle.Seconds()), Ended: t.Ended, Failure: failureOfFrames(t, p.tap.everPaused)}
	if c.Partial = p.tap.everPaused; paused {
		c.IdleSeconds, elapsed = nil, 0
	}
	for i := range c.Ends {
		end := &t.Ends[i]
		c.Ends[i] = End{Address: new(end.Address.String()), QPN: end.QPN, Local: p.isLocal(t, i), Owner: end.Owner,
			BitsPerSecond: bitsPerSecond(t.Lately[i].WireBytes, elapsed), Interval: unlessUnseen(&t.Lately[i], paused), Total: &t.Total[i]}
		if !paused { // The answer to a request may have passed unseen.
			c.Ends[i].Latency = t.Latency[i]
		}
	}
	for i := range c.Ends {
		c.Ends[i].QP = p.qpOf(t, i, c.Ends[i].Local)
	}
	local := func(e End) bool { return e.Local != nil && *e.Local }
	if local(c.Ends[1]) && !local(c.Ends[0]) {
		c.Ends[0], c.Ends[1] = c.Ends[1], c.Ends[0]
	}
	return c
}

// isLocal tells whether an end is on this port: by the port's GIDs, or else by the way that its frames went.
func (p *port) isLocal(t *conn.Tally, end int) *bool {
	ours := func(end int) bool {
		return slices.ContainsFunc(p.target.Port.GIDs, func(g rdma.GID) bool { return flow.GIDAddr(g.GID) == t.Ends[end].Address })
	}
	switch {
	case ours(0) || ours(1):
		return new(ours(end))
	case p.request.Mirror:
		return new(false)
	case t.Local[end] != t.Remote[end]:
		return new(t.Local[end])
	}
	return nil
}
