package monitor

import (
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	listingInterval = time.Second
	// Listing asks the driver about each QP, so a slow one is followed by a rest this many times as long.
	listingShare = 10
	longestRest  = 10 * time.Second
)

// qpLister tells the ports of their QPs.
type qpLister struct {
	devices   map[string][]*port
	restUntil time.Time
}

func newQPLister(ports []*port) *qpLister {
	l := &qpLister{devices: map[string][]*port{}}
	for _, p := range ports {
		if device := p.target.Device; device != nil {
			l.devices[device.Name] = append(l.devices[device.Name], p)
		}
	}
	return l
}

// refresh lists the QPs unless it is resting.
func (l *qpLister) refresh() {
	if !time.Now().Before(l.restUntil) {
		l.list()
	}
}

func (l *qpLister) list() {
	start, first := time.Now(), l.restUntil.IsZero()
	for device, ports := range l.devices {
		qps, err := rdma.QPs(device)
		for _, p := range ports {
			if err != nil {
				if p.qpsKnown || first {
					p.notes.add(p.name + qpsUnknown + err.Error())
				}
				p.qps, p.qpsKnown = nil, false
				continue
			}
			p.qpsKnown = true
			p.notes.withdraw(qpsUnknown)
			p.qps = slices.DeleteFunc(slices.Clone(qps), func(qp packet.QP) bool {
				return qp.Port != p.target.Port.Number || qp.LQPN <= 1 || qp.PID == os.Getpid()
			})
			p.tap.setQPs(p.qps)
		}
	}
	l.restUntil = time.Now().Add(min(listingShare*time.Since(start), longestRest))
}

// appendQPs lists the port's QPs in place of the connections that cannot be seen.
func (p *port) appendQPs(connections []Connection) []Connection {
	address := func(a netip.AddrPort) *string {
		if !a.IsValid() || a.Addr().IsUnspecified() {
			return nil
		}
		return new(a.Addr().String())
	}
	for _, qp := range p.qps {
		connections = append(connections, Connection{Port: p.name, Transport: qp.Type, State: unlessZero(qp.State), Ends: [2]End{
			{Address: address(qp.Local), QPN: new(qp.LQPN), Local: new(true), Owner: unlessZero(qp.Owner)},
			{Address: address(qp.Peer), QPN: unlessZero(qp.RQPN)},
		}})
	}
	return connections
}
