package offload

import (
	"encoding/binary"
	"net"
	"slices"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

// portAddresses tell a frame's direction, which the device does not mark.
type portAddresses struct {
	macs [][6]byte
	gids map[roce.GID]bool
	lid  uint16
}

func addressesOf(port rdma.Port) *portAddresses {
	own := &portAddresses{gids: map[roce.GID]bool{}, lid: port.LID}
	netdevs := map[string]bool{port.Netdev: true}
	for _, entry := range port.GIDs {
		own.gids[entry.GID] = true
		netdevs[entry.Netdev] = true
	}
	all, _ := net.Interfaces() // without them, the GIDs still tell for RoCE
	for _, netdev := range all {
		if mac := netdev.HardwareAddr; netdevs[netdev.Name] && len(mac) == 6 && !slices.Contains(own.macs, [6]byte(mac)) {
			own.macs = append(own.macs, [6]byte(mac))
		}
	}
	return own
}

// direction counts a frame from the port to itself as sent.
func direction(fromPort, toPort bool) packet.Direction {
	switch {
	case fromPort:
		return packet.DirectionOut
	case toPort:
		return packet.DirectionIn
	default:
		return packet.DirectionUnknown
	}
}

func (a *portAddresses) ethernetDirection(frame []byte) packet.Direction {
	if len(frame) < 12 {
		return packet.DirectionUnknown
	}
	from, to := slices.Contains(a.macs, [6]byte(frame[6:])), slices.Contains(a.macs, [6]byte(frame))
	if from || to {
		return direction(from, to)
	}
	var p roce.Packet
	if p.Parse(frame) {
		from, to = a.gids[p.Src], a.gids[p.Dst]
	}
	toGroup := frame[0]&1 != 0 && len(a.macs) > 0
	return direction(from, to || toGroup)
}

// infiniBandDirection reads the local route header. A port has 2^lmc LIDs.
func (a *portAddresses) infiniBandDirection(frame []byte, lmc uint8) packet.Direction {
	const firstMulticast, permissive = 0xc000, 0xffff
	if len(frame) < 8 || a.lid == 0 || a.lid >= firstMulticast {
		return packet.DirectionUnknown
	}
	to, from := binary.BigEndian.Uint16(frame[2:]), binary.BigEndian.Uint16(frame[6:])
	toGroup := to >= firstMulticast && to != permissive
	return direction(from>>lmc == a.lid>>lmc, to>>lmc == a.lid>>lmc || toGroup)
}
