package rcsim

import (
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// connection is a pair of QPs. Each has a requester, and a responder for the other's requests.
type connection struct {
	*network
	// Config hides the network's, from which it differs for the crowd.
	*Config
	hosts      [2]host
	index      int
	flows      [2]Flow
	requesters [2]*requester
	holeOpen   bool
	// lastArrival keeps each side's frames in order.
	lastArrival [2]time.Duration
	// failed marks a QP in the error state, which neither sends nor answers.
	failed [2]bool
}

// host is a host's number. Those of A are odd, and those of B even.
type host uint16

func (n *network) ip(h host) netip.Addr {
	if n.IPv6 {
		return netip.AddrFrom16([16]byte{0x20, 0x01, 0x0d, 0xb8, 14: byte(h >> 8), 15: byte(h)})
	}
	if h < 255 {
		return netip.AddrFrom4([4]byte{192, 0, 2, byte(h)})
	}
	return netip.AddrFrom4([4]byte{198, 18, byte(h >> 8), byte(h)})
}

func (h host) mac() [6]byte { return [6]byte{0: 2, 4: byte(h >> 8), 5: byte(h)} }

func (n *network) address(h host) flow.Addr {
	if n.InfiniBand {
		return flow.LIDAddr(uint16(h))
	}
	return flow.GIDAddr(roce.GIDFrom(n.ip(h)))
}

func (n *network) newConnection(index int, config *Config) *connection {
	c := &connection{network: n, Config: config, index: index}
	c.hosts = [2]host{host(1 + 2*(index%n.Hosts)), host(2 + 2*(index/n.Hosts%n.Hosts))}
	there := flow.Route{Src: n.address(c.hosts[A]), Dst: n.address(c.hosts[B])}
	// Numbers one apart, so that one connection's QPN at B is the next one's at A.
	qpnA, qpnB := uint32(0x11+index), uint32(0x12+index)
	if n.EqualQPNs {
		qpnB = qpnA
	}
	c.flows = [2]Flow{{Route: there, QPN: qpnB}, {Route: there.Reverse(), QPN: qpnA}}
	n.connections, n.truth.Connections = append(n.connections, c), append(n.truth.Connections, c.flows)
	for side := A; side <= B; side++ {
		first := n.random.IntN(flow.PSNMask + 1)
		if c.SamePSNs {
			first = 0
		} else if c.Wrap {
			first = flow.PSNMask - first%c.Messages
		}
		r := &requester{connection: c, side: side, first: first, oldest: first, next: first, unsent: first, end: first}
		r.peer = &responder{connection: c, side: side.Other(), expected: first, peer: r, earliest: -1}
		if side == A && c.has(OtherPSN) {
			r.peer.expected += c.Fault.PSNs
		}
		r.peer.first, r.peer.acknowledged = r.peer.expected, first+int(flow.Distance(flow.Wire(int64(first)), flow.PSNMask))
		c.requesters[side] = r
	}
	return c
}

func (c *connection) place(from Side, psn int) Place {
	return Place{Flow: c.flows[from], PSN: flow.Wire(int64(psn))}
}

// agreedPSN returns the first PSN that the other side expects of one.
func (c *connection) agreedPSN(from Side) uint32 {
	return c.place(from, c.requesters[from].peer.first).PSN
}

func (c *connection) open() {
	if !c.CM {
		c.start()
		return
	}
	say := func(from Side, kind roce.CMKind, then func()) {
		c.transmit(from, frame{cm: c.handshake(from, kind), psn: 2*c.index + int(kind/roce.CMRTU)}, func(frame) {
			c.after(20*time.Microsecond, then)
		})
	}
	say(A, roce.CMReq, func() { say(B, roce.CMRep, func() { say(A, roce.CMRTU, c.start) }) })
}

func (c *connection) start() {
	c.requesters[A].start()
	if c.BothWays && !c.has(LeftInInit) {
		c.requesters[B].start()
	}
}

func (c *connection) handshake(from Side, kind roce.CMKind) *roce.CM {
	id := func(side Side) uint32 { return uint32(1+side)<<28 | uint32(c.index) }
	src, dst, in := c.ip(c.hosts[from]), c.ip(c.hosts[from.Other()]), c.flows[from.Other()]
	cm := &roce.CM{
		Kind: kind, TransactionID: uint64(id(A)), LocalID: id(from), RemoteID: id(from.Other()),
		QPN: in.QPN, PSN: c.agreedPSN(from.Other()), PKey: c.pkey(from),
		ResponderResources: 16, InitiatorDepth: 16, RNRRetries: uint8(c.RNRRetries),
	}
	if kind == roce.CMReq {
		cm.RemoteID, cm.Transport = 0, c.transport()
		cm.MTU, cm.Retries, cm.AckTimeout = c.MTU, uint8(c.Retries), c.Timeout
		cm.CMRetries, cm.LocalCMTimeout, cm.RemoteCMTimeout = 15, 20, 20
		cm.LocalGID, cm.RemoteGID, cm.HopLimit = roce.GIDFrom(src), roce.GIDFrom(dst), 64
		cm.SetAddresses(netip.AddrPortFrom(src, uint16(32768+c.index%28000)), netip.AddrPortFrom(dst, 7471))
	}
	return cm
}
