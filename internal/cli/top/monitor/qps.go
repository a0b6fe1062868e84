package monitor

import (
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/packet"
)

// takeQPs gives the analysis every QP of the interval, and counts those that exist.
func (p *port) takeQPs() {
	now := time.Now()
	isForeign := func(q packet.QP) bool { return q.Port != p.target.Port.Number || q.LQPN <= 1 || q.PID == os.Getpid() }
	p.host.Changes() // The whole table is read instead.
	p.recentQPs = slices.DeleteFunc(slices.Collect(p.host.Existing(p.qpsAt)), isForeign)
	p.tap.setQPs(p.recentQPs)
	p.qpsAt, p.journaled, p.byNumber = now, p.following.Journaled(), make(map[uint32]*packet.QP, len(p.recentQPs))
	for i := range p.recentQPs {
		p.byNumber[p.recentQPs[i].LQPN] = &p.recentQPs[i]
	}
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

// qpOf returns the QP that is an end of a connection, or nil. One that was made after the last frame has only taken its number.
func (p *port) qpOf(t *conn.Tally, end int, local *bool) *packet.QP {
	own, peer := &t.Ends[end], &t.Ends[1-end]
	if own.QPN == nil || local == nil || !*local || t.Ended {
		return nil
	}
	q := p.byNumber[*own.QPN]
	if q == nil || q.Created.After(time.Now().Add(-t.Idle)) || q.RQPN != 0 && peer.QPN != nil && q.RQPN != *peer.QPN {
		return nil
	}
	if _, isLID := peer.Address.LID(); !isLID && q.PeerAddress().IsValid() && q.PeerAddress() != peer.Address.IP() {
		return nil
	}
	return q
}

// appendQPs lists QPs of the port in place of the connections that cannot be seen.
func (p *port) appendQPs(connections []Connection, qps []packet.QP) []Connection {
	for i := range qps {
		connections = append(connections, p.rowOf(&qps[i]))
	}
	return connections
}

func (p *port) rowOf(q *packet.QP) Connection {
	address := func(a netip.Addr) *string {
		if !a.IsValid() || a.IsUnspecified() {
			return nil
		}
		return new(a.String())
	}
	return Connection{Port: p.name, Transport: q.Type, State: unlessZero(q.State), Ends: [2]End{
		{Address: address(q.Address()), QPN: new(q.LQPN), Local: new(true), Owner: unlessZero(q.Owner), QP: q},
		{Address: address(q.PeerAddress()), QPN: unlessZero(q.RQPN)},
	}}
}
