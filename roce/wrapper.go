package roce

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/packet"
)

// WrapperKind is a way to carry a frame inside another.
type WrapperKind uint8

// The kinds of wrapper.
const (
	WrapperERSPAN1  WrapperKind = iota + 1
	WrapperERSPAN2              // has a session
	WrapperERSPAN3              // has a session, and holds Ethernet or bare IP
	WrapperGRE                  // holds Ethernet or bare IP, and may have a key
	WrapperSpectrum             // the mirror format of NVIDIA Spectrum switches: GRE of type 0x8949
	WrapperVXLAN                // has a network identifier (VNI)
)

// String returns "erspan1", "erspan2", "erspan3", "gre", "spectrum", "vxlan" or "unknown".
func (k WrapperKind) String() string {
	if k > WrapperVXLAN {
		k = 0
	}
	return [...]string{"unknown", "erspan1", "erspan2", "erspan3", "gre", "spectrum", "vxlan"}[k]
}

// Wrapper tells what a packet was found in. Of several, it describes the innermost.
type Wrapper struct {
	// Offset is where the inner frame starts: its Ethernet header, or else its IP header.
	Offset int
	// ID is ERSPAN's session, VXLAN's VNI or GRE's key, if HasID.
	ID    uint32
	HasID bool
	Kind  WrapperKind
	// BareIP means that the inner frame has no Ethernet header.
	BareIP bool
	// Truncated means that a mirror, at any depth, says that it cut the frame.
	// Only ERSPAN II and III can say so.
	Truncated bool
}

// carrier is an IP packet, by its offsets in a frame. It has a UDP or GRE header at transport.
type carrier struct {
	ip, transport, end int
	protocol           byte
}

const (
	maxWrappers = 3

	protocolGRE = 47
	greLen      = 4
	greChecksum = 0x8000
	greRouting  = 0x4000
	greKey      = 0x2000
	greSequence = 0x1000
	greVersion  = 0x0007

	greEthernet = 0x6558
	greERSPAN   = 0x88be
	greERSPAN3  = 0x22eb
	greSpectrum = 0x8949

	erspan2Len         = 8
	erspan3Len         = 12
	erspan3PlatformLen = 8
	erspan3Ethernet    = 0
	erspan3IP          = 2
	erspanTruncated    = 0x0400
	erspanSession      = 0x03ff
	spectrumLen        = 22

	vxlanPort      = 4789
	vxlanLinuxPort = 8472
	vxlanLen       = 8
)

// ParseWrapped is [Packet.ParseLink] that also looks inside ERSPAN, GRE and
// VXLAN, over IPv4 or IPv6 and up to three deep. The packet's fields, VLAN tags
// included, are then the inner frame's; offsets count from the start of frame.
func (p *Packet) ParseWrapped(link packet.LinkType, frame []byte) bool {
	return p.ParseLink(link, frame) || p.unwrap(frame, afterLink(link, frame), p.parseAt)
}

// Wrapper returns what [Packet.ParseWrapped] found the packet in, if anything.
func (p *Packet) Wrapper() (Wrapper, bool) {
	if !p.wrapped {
		return Wrapper{}, false
	}
	return p.wrapper, true
}

// unwrap takes wrappers off until accept takes what is inside.
func (p *Packet) unwrap(frame []byte, at start, accept func([]byte, start) bool) bool {
	truncated := false
	for i := range maxWrappers {
		at = p.afterTags(frame, at)
		protocol, offset, end := ipPayload(frame, at)
		p.carriers[i], p.depth = carrier{at.offset, offset, end, protocol}, i+1
		// What follows the outer packet must not pass for the rest of a cut inner one.
		frame = frame[:end]
		var w Wrapper
		switch protocol {
		case protocolGRE:
			w, at = afterGRE(frame, offset)
		case protocolUDP:
			w, at = afterVXLAN(frame, offset)
		default:
			return false
		}
		truncated = truncated || w.Truncated
		if accept(frame, at) {
			w.Truncated, w.BareIP = truncated, at.offset == w.Offset
			p.wrapper, p.wrapped = w, true
			return true
		}
	}
	return false
}

// ipPayload returns the protocol and the captured bounds of what an IP packet
// carries, or zeros if there is no IP packet or it is a later fragment.
func ipPayload(frame []byte, at start) (protocol byte, offset, end int) {
	ip := frame[min(at.offset, len(frame)):]
	var length int
	switch {
	case at.protocol == etherTypeIPv4 && len(ip) >= ipv4Len && ip[0]>>4 == 4 && ip[0]&0xf >= ipv4Len/4 &&
		binary.BigEndian.Uint16(ip[6:])&ipv4FragmentOffset == 0:
		protocol, offset, length = ip[9], int(ip[0]&0xf)*4, int(binary.BigEndian.Uint16(ip[2:]))
	case at.protocol == etherTypeIPv6 && len(ip) >= grhLen && ip[0]>>4 == 6:
		protocol, offset, length = ip[6], grhLen, grhLen+int(binary.BigEndian.Uint16(ip[4:]))
	default:
		return 0, 0, 0
	}
	if length <= offset { // left for segmentation offload to fill in
		length = len(ip)
	}
	return protocol, at.offset + offset, at.offset + min(length, len(ip))
}

func afterVXLAN(frame []byte, udp int) (Wrapper, start) {
	inner := udp + udpLen + vxlanLen
	if inner > len(frame) {
		return Wrapper{}, start{}
	}
	if port := binary.BigEndian.Uint16(frame[udp+2:]); port != vxlanPort && port != vxlanLinuxPort {
		return Wrapper{}, start{}
	}
	vni := binary.BigEndian.Uint32(frame[inner-4:]) >> 8
	return Wrapper{Kind: WrapperVXLAN, Offset: inner, ID: vni, HasID: true}, afterEthernet(frame, inner)
}

func afterGRE(frame []byte, gre int) (Wrapper, start) {
	// Enough for GRE's options and ERSPAN's header, and less than any inner frame needs.
	if gre+4*greLen+erspan3Len > len(frame) {
		return Wrapper{}, start{}
	}
	flags, protocol := binary.BigEndian.Uint16(frame[gre:]), binary.BigEndian.Uint16(frame[gre+2:])
	if flags&(greRouting|greVersion) != 0 {
		return Wrapper{}, start{}
	}
	w := Wrapper{Kind: WrapperGRE, Offset: gre + greLen}
	if flags&greChecksum != 0 {
		w.Offset += 4
	}
	if flags&greKey != 0 {
		w.ID, w.HasID = binary.BigEndian.Uint32(frame[w.Offset:]), true
		w.Offset += 4
	}
	if flags&greSequence != 0 {
		w.Offset += 4
	}
	switch {
	case protocol == greEthernet:
	case protocol == etherTypeIPv4, protocol == etherTypeIPv6:
		return w, start{w.Offset, int(protocol)}
	case protocol == greSpectrum:
		w.Kind, w.Offset = WrapperSpectrum, w.Offset+spectrumLen
	case protocol == greERSPAN && flags&greSequence == 0:
		w.Kind = WrapperERSPAN1
	case protocol == greERSPAN:
		w = erspan(WrapperERSPAN2, frame, w.Offset, erspan2Len)
	case protocol == greERSPAN3:
		return afterERSPAN3(frame, w.Offset)
	default:
		return Wrapper{}, start{}
	}
	return w, afterEthernet(frame, w.Offset)
}

func erspan(kind WrapperKind, frame []byte, header, length int) Wrapper {
	bits := binary.BigEndian.Uint16(frame[header+2:])
	return Wrapper{
		Kind: kind, Offset: header + length,
		ID: uint32(bits & erspanSession), HasID: true, Truncated: bits&erspanTruncated != 0,
	}
}

func afterERSPAN3(frame []byte, header int) (Wrapper, start) {
	w := erspan(WrapperERSPAN3, frame, header, erspan3Len+int(frame[header+11]&1)*erspan3PlatformLen)
	switch frameType := frame[header+10] >> 2 & 0x1f; frameType {
	case erspan3Ethernet:
		return w, afterEthernet(frame, w.Offset)
	case erspan3IP:
		return w, bareIP(frame, w.Offset)
	default:
		return Wrapper{}, start{}
	}
}
