package monitor

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/incident"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	gone      = "GONE"
	mostNotes = 8
	// reopenInterval is the time between tries to get a lost source back.
	reopenInterval = 5 * time.Second
)

// port is one row of the table of ports. Only note may be called from another goroutine than the Monitor's.
type port struct {
	name    string
	target  rdma.Target
	options *Options
	request source.Request
	tap     tap

	// noCapture is why no source is open, and reopenAt when to try again, if one has been open.
	noCapture string
	reopenAt  time.Time
	// netdevIndex is that of the netdev when the source was opened.
	netdevIndex int

	counters troubleCounters
	bytes    byteReading
	qps      []packet.QP
	qpsKnown bool

	notesMu sync.Mutex
	notes   []string
}

func nameOf(t rdma.Target) string {
	if t.Device == nil {
		return t.Netdev
	}
	return t.Port.String()
}

func newPort(target rdma.Target, options *Options) *port {
	p := &port{name: nameOf(target), target: target, options: options, request: options.Request}
	p.request.Targets, p.request.Notify = nil, p.note
	if options.Record {
		p.tap.owners = incident.NewOwners()
	}
	return p
}

// note tells a line once, and keeps the latest. The choice of source has a column of its own.
func (p *port) note(line string) {
	p.notesMu.Lock()
	defer p.notesMu.Unlock()
	if slices.Contains(p.notes, line) {
		return
	}
	p.options.Notify(line)
	if !strings.Contains(line, ": chose source ") {
		p.notes = append(p.notes[max(0, len(p.notes)+1-mostNotes):], line)
	}
}

func (p *port) open() {
	if p.options.NoCapture {
		p.noCapture = "--no-capture was given"
		return
	}
	_, p.netdevIndex = netdevState(p.target.Netdev)
	if err := p.tap.attach(p.request); err != nil {
		p.cannotCapture(err.Error())
		return
	}
	p.noCapture, p.reopenAt = "", time.Time{}
	live := p.tap.source()
	for _, i := range live.Interfaces() {
		for _, note := range i.Notes {
			p.note(i.Name + ": " + note)
		}
	}
	capture := describe(live)
	if capture.Sniffer {
		p.options.Notify(p.name + ": a sniffer is open, which copies every frame over PCIe and can slow RDMA; --no-capture shows counters only")
	}
	p.options.Notify(fmt.Sprintf("capturing on %s (%s), snap headers", p.name, capture.Source))
}

func (p *port) cannotCapture(reason string) {
	if reason != p.noCapture {
		p.noCapture = reason
		p.options.Notify(p.name + ": counters only: " + reason)
	}
}

func netdevState(name string) (state string, index int) {
	netdev, err := net.InterfaceByName(name)
	switch {
	case err != nil:
		return gone, 0
	case netdev.Flags&net.FlagRunning != 0:
		return "UP", netdev.Index
	}
	return "DOWN", netdev.Index
}

// follow returns the port's state, and keeps its source in step. A hook stays behind on a netdev that was made anew.
func (p *port) follow(devices []rdma.Device) string {
	state, index := netdevState(p.target.Netdev)
	if p.target.Device != nil {
		state = gone
		for _, device := range devices {
			if i := slices.IndexFunc(device.Ports, func(q rdma.Port) bool { return q.String() == p.name }); i >= 0 {
				p.target.Port, state = device.Ports[i], device.Ports[i].State
			}
		}
	}
	if live := p.tap.source(); live != nil {
		reason := ""
		if err := p.tap.failure(); err != nil {
			reason = "the source failed, and is being tried again: " + err.Error()
		} else if state == gone || index != p.netdevIndex && describe(live).Source != string(source.Verbs) {
			reason = "it has gone; capturing resumes when it is back"
		}
		if reason != "" {
			if err := p.tap.detach(); err != nil {
				p.note(p.name + ": " + err.Error())
			}
			p.cannotCapture(reason)
			p.reopenAt = time.Now()
		}
	} else if !p.reopenAt.IsZero() && state != gone && !time.Now().Before(p.reopenAt) && !p.tap.isStopped() {
		p.reopenAt = time.Now().Add(reopenInterval)
		p.open()
	}
	return state
}

func (p *port) sample(devices []rdma.Device) Port {
	s := Port{Name: p.name, Netdev: unlessZero(p.target.Netdev), State: p.follow(devices)}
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
	p.notesMu.Lock()
	defer p.notesMu.Unlock()
	s.Notes = append([]string{}, p.notes...)
	return s
}

func (p *port) appendConnections(connections []Connection, s *Port, last bool) []Connection {
	capture, tallies, elapsed := p.tap.take(last)
	if s.Capture = capture; capture == nil {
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
