package qp

import (
	"hash/maphash"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// port is where a QP's number is unique. Two hosts' ports may have the same name, so its addresses are part of it.
type port struct {
	portKey
	gids []netip.Addr
	// addrs are the addresses that frames to the port may carry.
	addrs []netip.Addr
	hash  uint64
}

type portKey struct {
	device string
	number int
	// own is a QP's local address if the GIDs lack it, as in another network namespace. It then replaces them.
	own     netip.Addr
	gidHash uint64
}

var seed = maphash.MakeSeed()

// ports holds each distinct port once. Its zero value is empty.
type ports struct {
	byKey  map[portKey]*port
	byAddr map[flow.Addr][]*port
	all    []*port
	// unaddressed are the ports of which no address is known.
	unaddressed []*port
	// gids is the slice that was hashed last. The QPs of a port share it, so it is seldom hashed again.
	gids    []netip.Addr
	gidHash uint64
}

func (ps *ports) of(q *packet.QP) *port {
	if len(q.PortGIDs) != len(ps.gids) || len(ps.gids) > 0 && &q.PortGIDs[0] != &ps.gids[0] {
		ps.gids, ps.gidHash = q.PortGIDs, 0
		for _, gid := range q.PortGIDs {
			ps.gidHash += maphash.Comparable(seed, gid)
		}
	}
	key := portKey{device: q.Device, number: q.Port, gidHash: ps.gidHash}
	own, known := WireAddr(q.Address())
	if known && !slices.Contains(q.PortGIDs, own.IP()) {
		key.own = own.IP()
	}
	if p := ps.byKey[key]; p != nil {
		return p
	}
	p := &port{portKey: key, gids: q.PortGIDs, hash: maphash.Comparable(seed, key)}
	if p.addrs = p.gids; key.own.IsValid() {
		p.addrs = []netip.Addr{key.own}
	}
	ps.add(p)
	return p
}

func (ps *ports) add(p *port) {
	if ps.byKey == nil {
		ps.byKey, ps.byAddr = map[portKey]*port{}, map[flow.Addr][]*port{}
	}
	ps.byKey[p.portKey], ps.all = p, append(ps.all, p)
	for _, addr := range p.addrs {
		// A GID table has each address once for each version of RoCE.
		if list := ps.byAddr[addr.As16()]; len(list) == 0 || list[len(list)-1] != p {
			ps.byAddr[addr.As16()] = append(list, p)
		}
	}
	if len(p.addrs) == 0 {
		ps.unaddressed = append(ps.unaddressed, p)
	}
}

// having returns the ports that may have an address. No listing gives a port's LID, so any port may have that.
func (ps *ports) having(addr flow.Addr) [2][]*port {
	if _, isLID := addr.LID(); isLID {
		return [2][]*port{ps.all}
	}
	return [2][]*port{ps.byAddr[addr], ps.unaddressed}
}

// WireAddr returns a QP's own or its peer's address as frames carry it, or false if that is unknown.
// The connection manager gives a connection to the loopback address one of the port's GIDs.
func WireAddr(addr netip.Addr) (flow.Addr, bool) {
	if addr = addr.WithZone("").Unmap(); !addr.IsValid() || addr.IsUnspecified() || addr.IsLoopback() {
		return flow.Addr{}, false
	}
	return addr.As16(), true
}
