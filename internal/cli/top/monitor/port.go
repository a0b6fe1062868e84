package monitor

import (
	"net"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/incident"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	gone = "GONE"
	// reopenInterval is the time between tries to get a lost source back.
	reopenInterval = 5 * time.Second
)

// port is one row of the table of ports. Only its notes and its tap may be used from another goroutine than the Monitor's.
type port struct {
	name    string
	target  rdma.Target
	options *Options
	request source.Request
	tap     tap

	// noCapture is why no source is open, and reopenAt when to try again, if one has been open.
	noCapture string
	reopenAt  time.Time

	counters troubleCounters
	bytes    byteReading
	qps      []packet.QP
	qpsKnown bool

	notes notes
}

func nameOf(t rdma.Target) string {
	if t.Device == nil {
		return t.Netdev
	}
	return t.Port.String()
}

func newPort(target rdma.Target, options *Options) *port {
	p := &port{name: nameOf(target), target: target, options: options, request: options.Request}
	p.notes.notify = options.Notify
	p.request.Targets, p.request.Notify = nil, p.notes.add
	if options.Record {
		p.tap.owners = incident.NewOwners()
	}
	return p
}

func (p *port) open() {
	if p.options.NoCapture {
		p.noCapture = "--no-capture was given"
		return
	}
	if err := p.tap.attach(p.request); err != nil {
		p.cannotCapture(err.Error())
		return
	}
	p.noCapture, p.reopenAt = "", time.Time{}
	live := p.tap.source()
	for _, i := range live.Interfaces() {
		for _, note := range i.Notes {
			p.notes.add(i.Name + ": " + note)
		}
	}
	if describe(live).Sniffer {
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

// reopen tries to get a lost source back, if that is due.
func (p *port) reopen() {
	if p.reopenAt.IsZero() || time.Now().Before(p.reopenAt) || p.tap.isStopped() {
		return
	}
	p.reopenAt = time.Now().Add(reopenInterval)
	if p.open(); p.noCapture == "" {
		p.options.Notify(p.name + ": capturing again")
	}
}

// giveUp closes a source that has failed.
func (p *port) giveUp(failure error) {
	if err := p.tap.detach(); err != nil {
		p.notes.add(p.name + ": " + err.Error())
	}
	p.cannotCapture("the source was lost, and will be tried again: " + failure.Error())
	p.reopenAt = time.Now()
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
	if s.State != gone {
		p.reopen()
	}
	s.NoCapture = unlessZero(p.noCapture)
	var values map[string]uint64
	if p.target.Device != nil {
		values, _ = p.target.Port.Counters() // Without them, what they would tell is shown as unknown.
	}
	before := p.bytes
	p.bytes = p.readBytes(values)
	s.In, s.Out = p.bytes.ratesSince(before)
	s.RatesFrom = unlessZero(p.bytes.from)
	live := p.tap.source()
	if risen := p.counters.update(values, live != nil && describe(live).Sniffer); len(values) > 0 || len(risen) > 0 {
		s.Counters = risen
	}
	if p.qpsKnown {
		s.QPs = new(len(p.qps))
	}
	if s.State == "UP" || s.State == "ACTIVE" {
		p.notes.withdraw(netdevIsDown)
	}
	s.Notes = p.notes.list()
	return s
}

// appendConnections closes a failed source only once its last interval is taken: that may show why it failed.
func (p *port) appendConnections(connections []Connection, s *Port, last bool) []Connection {
	failure := p.tap.failure()
	capture, tallies, elapsed := p.tap.take(last)
	if failure != nil {
		lost := p.name + ": the source was lost: " + failure.Error()
		if s.Notes = append(s.Notes, lost); last {
			p.options.Notify(lost)
		} else {
			p.giveUp(failure)
		}
	}
	if s.Capture = capture; capture == nil && len(tallies) == 0 {
		return p.appendQPs(connections)
	}
	connections = slices.Grow(connections, len(tallies))
	for i := range tallies {
		connections = append(connections, p.connection(&tallies[i], elapsed))
	}
	return connections
}

func (p *port) connection(t *analysis.Tally, elapsed time.Duration) Connection {
	c := Connection{Port: p.name, ID: &t.ID, Transport: t.Transport, Paired: unlessZero(t.Paired), IdleSeconds: new(t.Idle.Seconds()), Ended: t.Ended}
	for i := range c.Ends {
		end := &t.Ends[i]
		c.Ends[i] = End{Address: &end.Address, QPN: end.QPN, Local: p.isLocal(t, i), Owner: end.Owner,
			BitsPerSecond: bitsPerSecond(t.Lately[i].WireBytes, elapsed), Interval: &t.Lately[i], Total: &t.Total[i]}
	}
	local := func(e End) bool { return e.Local != nil && *e.Local }
	if local(c.Ends[1]) && !local(c.Ends[0]) {
		c.Ends[0], c.Ends[1] = c.Ends[1], c.Ends[0]
	}
	return c
}

// isLocal tells whether an end is on this port: by the port's GIDs, or else by the way that its frames went.
func (p *port) isLocal(t *analysis.Tally, end int) *bool {
	ours := func(end int) bool {
		return slices.ContainsFunc(p.target.Port.GIDs, func(g rdma.GID) bool { return g.GID == t.Ends[end].GID })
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
