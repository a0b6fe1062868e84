package loader

import (
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Metadata is what a driver can tell an XDP program about a frame.
type Metadata struct {
	// Time is the NIC's receive timestamp, which is used while timestamping is on.
	Time bool
	// VLAN is the tag that the NIC has stripped.
	VLAN bool
}

// askDriver finds nothing on kernels before 6.7, which cannot be asked.
func askDriver(index int) Metadata {
	const (
		commandGetDevice          = 1
		attrIndex, attrRxMetadata = 1, 5
		hasTimestamp, hasVLAN     = 1 << 0, 1 << 2
	)
	family, err := netlink.GenlFamilyGet("netdev")
	if err != nil {
		return Metadata{}
	}
	request := nl.NewNetlinkRequest(int(family.ID), 0)
	request.AddRawData(append([]byte{commandGetDevice, 1, 0, 0}, nl.NewRtAttr(attrIndex, nl.Uint32Attr(uint32(index))).Serialize()...))
	replies, err := request.Execute(unix.NETLINK_GENERIC, 0)
	if err != nil || len(replies) == 0 || len(replies[0]) < nl.SizeofGenlmsg {
		return Metadata{}
	}
	attrs, _ := nl.ParseRouteAttr(replies[0][nl.SizeofGenlmsg:])
	for _, attr := range attrs {
		if attr.Attr.Type == attrRxMetadata && len(attr.Value) == 8 {
			features := nl.NativeEndian().Uint64(attr.Value)
			return Metadata{Time: features&hasTimestamp != 0, VLAN: features&hasVLAN != 0}
		}
	}
	return Metadata{}
}

// Metadata tells what a target's XDP program takes from the driver.
func (p *Probe) Metadata(target int) Metadata {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ports[target].metadata
}

// SetSocket sends the matching frames of one receive queue of a ModeAFXDP target
// to an AF_XDP socket that is bound to it. Those of a queue without one go to the rings.
func (p *Probe) SetSocket(target, queue, socket int) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return explain("register an AF_XDP socket", p.ports[target].counters["sockets"].Put(uint32(queue), uint32(socket)))
}
