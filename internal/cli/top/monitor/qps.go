package monitor

import (
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	listingInterval = time.Second
	restFactor      = 10
	maxRest         = 10 * time.Second
)

func newWatcher(ports []*port) *qp.Watcher {
	w := &qp.Watcher{List: rdma.QPs, RestFactor: restFactor, MaxRest: maxRest}
	for _, p := range ports {
		if device := p.target.Device; device != nil && !slices.Contains(w.Devices, device.Name) {
			w.Devices = append(w.Devices, device.Name)
		}
	}
	return w
}

// refreshQPs lists the QPs unless the watcher is resting.
func (m *Monitor) refreshQPs() {
	if m.qps.Rest() == 0 {
		m.listQPs()
	}
}

func (m *Monitor) listQPs() {
	m.qps.Poll(func(device string, qps []packet.QP, err error) {
		for _, p := range m.ports {
			if p.target.Device != nil && p.target.Device.Name == device {
				p.setQPs(qps, err)
			}
		}
	})
}

// setQPs takes the listing of the port's device, or why there is none.
func (p *port) setQPs(qps []packet.QP, err error) {
	if err != nil {
		if !p.qpsFailed {
			p.notes.add(p.name + qpsUnknown + err.Error())
		}
		p.qps, p.qpsKnown, p.qpsFailed = nil, false, true
		return
	}
	p.qpsKnown, p.qpsFailed = true, false
	p.notes.withdraw(qpsUnknown)
	p.qps = slices.DeleteFunc(slices.Clone(qps), func(q packet.QP) bool {
		return q.Port != p.target.Port.Number || q.LQPN <= 1 || q.PID == os.Getpid()
	})
	p.tap.setQPs(p.qps)
}

// appendQPs lists the port's QPs in place of the connections that cannot be seen.
func (p *port) appendQPs(connections []Connection) []Connection {
	address := func(a netip.AddrPort) *string {
		if !a.IsValid() || a.Addr().IsUnspecified() {
			return nil
		}
		return new(a.Addr().String())
	}
	for _, q := range p.qps {
		connections = append(connections, Connection{Port: p.name, Transport: q.Type, State: unlessZero(q.State), Ends: [2]End{
			{Address: address(q.Local), QPN: new(q.LQPN), Local: new(true), Owner: unlessZero(q.Owner)},
			{Address: address(q.Peer), QPN: unlessZero(q.RQPN)},
		}})
	}
	return connections
}
