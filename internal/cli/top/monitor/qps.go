package monitor

import (
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// takeQPs gives the analysis every QP of the interval, and counts those that exist.
func (p *port) takeQPs() {
	now := time.Now()
	isForeign := func(q packet.QP) bool { return q.Port != p.target.Port.Number || q.LQPN <= 1 || q.PID == os.Getpid() }
	p.host.Changes() // The whole table is read instead.
	p.tap.setQPs(slices.DeleteFunc(slices.Collect(p.host.Existing(p.qpsAt)), isForeign))
	p.qpsAt = now
	if err := p.following.Err(p.target.Device.Name); err != nil {
		if !p.qpsFailed {
			p.notes.add(p.name + qpsUnknown + err.Error())
		}
		p.qps, p.qpsKnown, p.qpsFailed = nil, false, true
		return
	}
	p.qpsKnown, p.qpsFailed = p.isListed(), false
	p.notes.withdraw(qpsUnknown)
	p.qps = slices.DeleteFunc(p.host.Alive(), isForeign)
}

// appendQPs lists QPs of the port in place of the connections that cannot be seen.
func (p *port) appendQPs(connections []Connection, qps []packet.QP) []Connection {
	address := func(a netip.Addr) *string {
		if !a.IsValid() || a.IsUnspecified() {
			return nil
		}
		return new(a.String())
	}
	for _, q := range qps {
		connections = append(connections, Connection{Port: p.name, Transport: q.Type, State: unlessZero(q.State), Ends: [2]End{
			{Address: address(q.Address()), QPN: new(q.LQPN), Local: new(true), Owner: unlessZero(q.Owner)},
			{Address: address(q.PeerAddress()), QPN: unlessZero(q.RQPN)},
		}})
	}
	return connections
}
