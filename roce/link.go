package roce

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/packet"
)

// Raw IP, in files that hold the system's own number for it.
const (
	linkOldRaw    packet.LinkType = 12
	linkOldBSDRaw packet.LinkType = 14
)

const (
	cookedLen  = 16
	cooked2Len = 20

	erfLen          = 16
	erfTypeOffset   = 8
	erfExtensionLen = 8
	// erfMore, in the type and in each extension's first byte, announces another extension.
	erfMore        = 0x80
	erfEthernet    = 2
	erfInfiniBand  = 21
	erfEthernetPad = 2

	lrhLen = 8
	// The values of the LRH's "link next header" that lead to a BTH.
	nextBTH = 2
	nextGRH = 3
	// lrhWords masks the packet's length, from the LRH through the ICRC, in words of four bytes.
	lrhWords = 0x7ff
)

// ParseLink is Parse for a frame of any link type. It knows Ethernet, Linux
// cooked captures (link types 113 and 276), raw IP (101, 228 and 229), ERF that
// holds InfiniBand or Ethernet, and bare InfiniBand (247). An InfiniBand frame
// counts if it has a whole BTH, which raw and link packets lack.
func (p *Packet) ParseLink(link packet.LinkType, frame []byte) bool {
	if link == packet.LinkEthernet {
		return p.Parse(frame)
	}
	return p.parseAt(frame, afterLink(link, frame))
}

// start is where a header begins, and its protocol. The zero value means that there is none.
type start struct {
	offset int
	// protocol is an EtherType, or protocolLRH.
	protocol int
}

// protocolLRH is beyond the EtherTypes, so that no frame can claim it.
const protocolLRH = 1 << 16

func afterLink(link packet.LinkType, frame []byte) start {
	switch link {
	case packet.LinkEthernet:
		return afterEthernet(frame, 0)
	case packet.LinkCooked:
		return afterHeader(frame, cookedLen-2, cookedLen)
	case packet.LinkCooked2:
		return afterHeader(frame, 0, cooked2Len)
	case packet.LinkRaw, linkOldRaw, linkOldBSDRaw, packet.LinkIPv4, packet.LinkIPv6:
		return bareIP(frame, 0)
	case packet.LinkInfiniBand:
		return start{0, protocolLRH}
	case packet.LinkERF:
		return afterERF(frame)
	default:
		return start{}
	}
}

// afterHeader steps over a header that has an EtherType within it.
func afterHeader(frame []byte, etherType, end int) start {
	if end > len(frame) {
		return start{}
	}
	return start{end, int(binary.BigEndian.Uint16(frame[etherType:]))}
}

func afterEthernet(frame []byte, offset int) start {
	return afterHeader(frame, offset+ethernetLen-2, offset+ethernetLen)
}

func bareIP(frame []byte, offset int) start {
	if offset < len(frame) && frame[offset]>>4 == 6 {
		return start{offset, etherTypeIPv6}
	}
	return start{offset, etherTypeIPv4}
}

func afterERF(frame []byte) start {
	if len(frame) < erfLen {
		return start{}
	}
	end := erfLen
	for last := erfTypeOffset; frame[last]&erfMore != 0; last, end = end, end+erfExtensionLen {
		if end+erfExtensionLen > len(frame) {
			return start{}
		}
	}
	switch frame[erfTypeOffset] &^ erfMore {
	case erfInfiniBand:
		return start{end, protocolLRH}
	case erfEthernet:
		return afterEthernet(frame, end+erfEthernetPad)
	default:
		return start{}
	}
}

// afterTags steps over VLAN tags, and notes them in p.
func (p *Packet) afterTags(frame []byte, at start) start {
	p.VLANs, p.VLANCount = [2]uint16{}, 0
	for at.protocol == etherTypeVLAN || at.protocol == etherTypeQinQ || at.protocol == etherTypeLegacyQinQ {
		if int(p.VLANCount) == len(p.VLANs) || at.offset+vlanLen > len(frame) {
			return start{}
		}
		p.VLANs[p.VLANCount] = binary.BigEndian.Uint16(frame[at.offset:])
		p.VLANCount++
		at = afterHeader(frame, at.offset+2, at.offset+vlanLen)
	}
	return at
}

// parseAt is Parse from any offset. Parse does not call it, as its fixed offsets are faster.
func (p *Packet) parseAt(frame []byte, at start) bool {
	switch at = p.afterTags(frame, at); at.protocol {
	case etherTypeIPv4:
		return at.offset+ipv4Len <= len(frame) && p.parseIPv4(frame, at.offset)
	case etherTypeIPv6:
		return p.parseIPv6(frame, at.offset)
	case EtherType:
		return p.parseGRH(frame, V1, at.offset, at.offset+grhLen)
	case protocolLRH:
		return p.parseLRH(frame, at.offset)
	default:
		return false
	}
}

// parseLRH leaves network just past the LRH, whether or not a GRH is there.
func (p *Packet) parseLRH(frame []byte, lrh int) bool {
	network := lrh + lrhLen
	if len(frame) < network+bthLen {
		return false
	}
	switch frame[lrh+1] & 3 {
	case nextGRH:
		return p.parseGRH(frame, IB, network, network+grhLen)
	case nextBTH:
		p.Version, p.ipv4, p.TrafficClass = IB, false, 0
		p.Src, p.Dst = GID{}, GID{}
		p.parseBTH(frame, network, network)
		return true
	default:
		return false
	}
}

// LRH is InfiniBand's local route header.
type LRH struct {
	// SLID and DLID are the local identifiers of the sending and the receiving port.
	SLID, DLID uint16
	// VL is the virtual lane, and SL the service level.
	VL, SL uint8
	// Global means that a GRH follows. Without one, the packet's Src and Dst are zero.
	Global bool
}

// LRH returns the local route header, which only a packet of version IB has.
func (p *Packet) LRH() (LRH, bool) {
	if p.Version != IB || p.frame == nil {
		return LRH{}, false
	}
	lrh := p.lrh()
	return LRH{
		SLID:   binary.BigEndian.Uint16(lrh[6:]),
		DLID:   binary.BigEndian.Uint16(lrh[2:]),
		VL:     lrh[0] >> 4,
		SL:     lrh[1] >> 4,
		Global: p.bth != p.network,
	}, true
}

func (p *Packet) lrh() []byte { return p.frame[p.network-lrhLen : p.network] }
