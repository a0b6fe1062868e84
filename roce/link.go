package roce

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/packet"
)

// linkInfiniBand is the link type of frames that start at the local route header.
const linkInfiniBand packet.LinkType = 247

const (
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

// ParseLink is Parse for a frame of any link type. It knows Ethernet, ERF that
// holds InfiniBand or Ethernet, and bare InfiniBand (link type 247). An
// InfiniBand frame counts if it has a whole BTH, which raw and link packets lack.
func (p *Packet) ParseLink(link packet.LinkType, frame []byte) bool {
	if link == packet.LinkEthernet {
		return p.Parse(frame)
	}
	return p.parseOtherLink(link, frame)
}

func (p *Packet) parseOtherLink(link packet.LinkType, frame []byte) bool {
	if link == linkInfiniBand {
		return p.parseLRH(frame, 0)
	}
	if link != packet.LinkERF || len(frame) < erfLen {
		return false
	}
	start := erfLen
	for last := erfTypeOffset; frame[last]&erfMore != 0; last, start = start, start+erfExtensionLen {
		if start+erfExtensionLen > len(frame) {
			return false
		}
	}
	switch frame[erfTypeOffset] &^ erfMore {
	case erfInfiniBand:
		return p.parseLRH(frame, start)
	case erfEthernet:
		start += erfEthernetPad
		if start > len(frame) || !p.Parse(frame[start:]) {
			return false
		}
		p.frame, p.network, p.bth = frame, start+p.network, start+p.bth
		return true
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
	p.VLANs, p.VLANCount = [2]uint16{}, 0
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
