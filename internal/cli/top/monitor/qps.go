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
	// Listing gets a twentieth of the firmware's time at most.
	restFactor = 20
	maxRest    = time.Hour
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

// appendQPs lists QPs of the port in place of the connections that cannot be seen.
func (p *port) appendQPs(connections []Connection, qps []packet.QP) []Connection {
	address := func(a netip.AddrPort) *string {
		if !a.IsValid() || a.Addr().IsUnspecified() {
			return nil
		}
		return new(a.Addr().String())
	}
	for _, q := range qps {
		connections = append(connections, Connection{Port: p.name, Transport: q.Type, State: unlessZero(q.State), Ends: [2]End{
			{Address: address(q.Local), QPN: new(q.LQPN), Local: new(true), Owner: unlessZero(q.Owner)},
			{Address: address(q.Peer), QPN: unlessZero(q.RQPN)},
		}})
	}
	return connections
}
