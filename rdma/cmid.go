package rdma

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"syscall"

	"github.com/rocecap/rocecap/packet"
)

// cmConnected is the state RDMA_CM_CONNECT.
const cmConnected = 5

// connection is what the connection manager knows of a QP.
type connection struct {
	local, peer netip.AddrPort
	owner       packet.Owner
	connected   bool
}

// readConnections returns them by the number of their QP.
func readConnections(device field, owners processes) (map[uint32]connection, error) {
	byLQPN := map[uint32]connection{}
	err := dumpTable(cmdCMIDs, attrCMIDs, func(entry attributes) {
		if lqpn := uint32(entry.number(attrLQPN)); lqpn != 0 && !byLQPN[lqpn].connected {
			byLQPN[lqpn] = connection{
				local:     SocketAddress(entry.get(attrSource)),
				peer:      SocketAddress(entry.get(attrDestination)),
				owner:     owners.of(entry),
				connected: entry.number(attrState) == cmConnected,
			}
		}
	}, device)
	if err != nil && !errors.Is(err, syscall.EINVAL) { // Linux 4.16 lists QPs but not these
		return nil, err
	}
	return byLQPN, nil
}

// describe gives a QP its addresses, and a kernel QP the module that asked for it in place of rdma_cm.
func (c connection) describe(qp *packet.QP) {
	// An identifier can outlive its QP, whose number then goes to somebody else.
	if c.owner.Kernel != qp.Kernel || !c.connected && c.owner.PID != qp.PID {
		return
	}
	qp.Local = c.local
	if qp.Type != "UD" { // A UD QP has no fixed peer.
		qp.Peer = c.peer
	}
	if qp.Kernel || qp.PID == 0 {
		qp.Owner = c.owner
	}
}

// SocketAddress reads a sockaddr_storage. It gives the zero value for a wildcard or an unknown family.
func SocketAddress(raw []byte) netip.AddrPort {
	const inet, inet6, infiniBand, longest = 2, 10, 27, 32
	if len(raw) < longest {
		return netip.AddrPort{}
	}
	var addr netip.Addr
	port := binary.BigEndian.Uint16(raw[2:])
	switch binary.NativeEndian.Uint16(raw) {
	case inet:
		addr = netip.AddrFrom4([4]byte(raw[4:]))
	case inet6:
		addr = netip.AddrFrom16([16]byte(raw[8:])).Unmap()
	case infiniBand: // the port is the end of the service ID
		addr, port = netip.AddrFrom16([16]byte(raw[8:])).Unmap(), binary.BigEndian.Uint16(raw[30:])
	}
	if !addr.IsValid() || addr.IsUnspecified() {
		return netip.AddrPort{}
	}
	return netip.AddrPortFrom(addr, port)
}
