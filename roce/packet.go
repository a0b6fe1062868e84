// Package roce reads and writes the wire format of RDMA over Converged
// Ethernet, versions 1 and 2. It also reads native InfiniBand, through
// [Packet.ParseLink], and mirrored traffic, through [Packet.ParseWrapped].
//
// [Packet.Parse] classifies a frame and decodes the fields that every packet
// has. Everything else is decoded on demand, by the methods of [Packet].
// Reading never allocates, and accepts any bytes: a frame may be malformed, or
// cut short at any point. [Builder] goes the other way.
package roce

import (
	"encoding/binary"
	"strconv"
)

// UDPPort is the destination port of RoCEv2, in both directions.
const UDPPort = 4791

// EtherType marks a RoCEv1 frame.
const EtherType = 0x8915

const (
	etherTypeIPv4       = 0x0800
	etherTypeIPv6       = 0x86dd
	etherTypeVLAN       = 0x8100
	etherTypeQinQ       = 0x88a8
	etherTypeLegacyQinQ = 0x9100
	protocolUDP         = 17

	ethernetLen = 14
	vlanLen     = 4
	ipv4Len     = 20 // without options
	grhLen      = 40 // and IPv6, which has the same layout
	udpLen      = 8
	bthLen      = 12
	icrcLen     = 4

	ipv4MoreFragments  = 0x2000
	ipv4FragmentOffset = 0x1fff
	mask24             = 1<<24 - 1
)

// Version tells how a packet is framed.
type Version uint8

const (
	// V1 is an InfiniBand global route header (GRH) directly on Ethernet.
	V1 Version = 1
	// V2 is UDP over IPv4 or IPv6.
	V2 Version = 2
	// IB is native InfiniBand: a local route header (LRH), and perhaps a GRH.
	IB Version = 3
)

// String returns "v1", "v2" or "ib".
func (v Version) String() string {
	switch v {
	case V1:
		return "v1"
	case V2:
		return "v2"
	case IB:
		return "ib"
	default:
		return "v" + strconv.Itoa(int(v))
	}
}

// Packet is a parsed frame. It borrows the frame's bytes, as do the slices
// that its methods return, and can be used again for the next frame.
type Packet struct {
	// Src and Dst are zero in an InfiniBand packet that has no GRH: see [Packet.LRH].
	Src, Dst GID
	// QPN is the destination queue pair. Connected transports do not carry
	// the source's, so the two directions of a connection differ in it.
	QPN uint32
	// PSN is the packet sequence number, which wraps at 2^24.
	PSN uint32
	// VLANs holds each tag's control information (priority, drop eligibility
	// and id), outermost first. Entries from VLANCount on are zero.
	VLANs     [2]uint16
	PKey      uint16
	VLANCount uint8
	Version   Version
	// TrafficClass is the DSCP in the high six bits, and ECN in the low two.
	TrafficClass uint8
	Opcode       Opcode

	ipv4 bool // else the network header has the layout of a GRH
	// wrapped says that wrapper is this frame's, and not an earlier one's.
	wrapped bool
	// doubted is set by DoubtICRC.
	doubted bool
	frame   []byte
	// Offsets into frame. Only for version IB does a method assume what comes before network.
	network, bth int
	wrapper      Wrapper
	// carriers has the packets around a wrapped one, outermost first, and depth how many those are.
	carriers [maxWrappers]carrier
	depth    int
}

// Parse reads an Ethernet frame, and reports whether it is RoCE: at most two
// VLAN tags, then either the RoCEv1 EtherType or UDP to port 4791, and a whole
// base transport header (BTH). Length fields and checksums play no part. After
// false, the contents of p are unspecified.
func (p *Packet) Parse(frame []byte) bool {
	// No RoCE frame is shorter, and this covers both tags.
	if len(frame) < ethernetLen+ipv4Len+udpLen+bthLen {
		return false
	}
	p.VLANs, p.VLANCount = [2]uint16{}, 0
	etherType := binary.BigEndian.Uint16(frame[12:])
	for network := ethernetLen; ; network += vlanLen {
		switch etherType {
		case etherTypeIPv4:
			return p.parseIPv4(frame, network)
		case etherTypeIPv6:
			return p.parseIPv6(frame, network)
		case EtherType:
			return p.parseGRH(frame, V1, network, network+grhLen)
		case etherTypeVLAN, etherTypeQinQ, etherTypeLegacyQinQ:
			if int(p.VLANCount) == len(p.VLANs) {
				return false
			}
			tag := binary.BigEndian.Uint32(frame[network:])
			p.VLANs[p.VLANCount], etherType = uint16(tag>>16), uint16(tag)
			p.VLANCount++
		default:
			return false
		}
	}
}

func (p *Packet) parseIPv4(frame []byte, network int) bool {
	ip := (*[ipv4Len]byte)(frame[network:])
	if ip[0]>>4 != 4 || ip[0]&0xf < ipv4Len/4 || ip[9] != protocolUDP ||
		binary.BigEndian.Uint16(ip[6:])&ipv4FragmentOffset != 0 {
		return false
	}
	bth := network + int(ip[0]&0xf)*4 + udpLen
	if !isRoCEDatagram(frame, bth) {
		return false
	}
	p.Version, p.ipv4, p.TrafficClass = V2, true, ip[1]
	p.Src.setIPv4(ip[12:16])
	p.Dst.setIPv4(ip[16:20])
	p.parseBTH(frame, network, bth)
	return true
}

func (p *Packet) parseIPv6(frame []byte, network int) bool {
	bth := network + grhLen + udpLen
	return isRoCEDatagram(frame, bth) && frame[network]>>4 == 6 && frame[network+6] == protocolUDP &&
		p.parseGRH(frame, V2, network, bth)
}

func isRoCEDatagram(frame []byte, bth int) bool {
	return len(frame) >= bth+bthLen && binary.BigEndian.Uint16(frame[bth-udpLen+2:]) == UDPPort
}

func (p *Packet) parseGRH(frame []byte, version Version, network, bth int) bool {
	if len(frame) < bth+bthLen {
		return false
	}
	grh := (*[grhLen]byte)(frame[network:])
	p.Version, p.ipv4, p.TrafficClass = version, false, grh[0]<<4|grh[1]>>4
	p.Src, p.Dst = GID(grh[8:24]), GID(grh[24:40])
	p.parseBTH(frame, network, bth)
	return true
}

func (p *Packet) parseBTH(frame []byte, network, bth int) {
	header := (*[bthLen]byte)(frame[bth:])
	p.frame, p.network, p.bth, p.wrapped, p.doubted = frame, network, bth, false, false
	p.Opcode = Opcode(header[0])
	p.PKey = binary.BigEndian.Uint16(header[2:])
	p.QPN = binary.BigEndian.Uint32(header[4:]) & mask24
	p.PSN = binary.BigEndian.Uint32(header[8:]) & mask24
}

// DSCP returns the differentiated services code point.
func (p *Packet) DSCP() uint8 { return p.TrafficClass >> 2 }

// CE reports whether a switch marked the packet "congestion experienced".
func (p *Packet) CE() bool { return p.TrafficClass&3 == 3 }

// SourcePort returns the UDP source port of a RoCEv2 packet, which serves only
// to spread flows over paths.
func (p *Packet) SourcePort() (uint16, bool) {
	if p.Version != V2 || p.frame == nil {
		return 0, false
	}
	return binary.BigEndian.Uint16(p.frame[p.bth-udpLen:]), true
}

// IPID returns the identification of an IPv4 packet. The ICRC covers it, so no router may change it.
func (p *Packet) IPID() (uint16, bool) {
	if p.Version != V2 || !p.ipv4 || p.frame == nil {
		return 0, false
	}
	return binary.BigEndian.Uint16(p.frame[p.network+4:]), true
}

// Flags are the one-bit fields of the BTH.
type Flags struct {
	// Solicited asks for a completion event at the receiver.
	Solicited bool
	// Migrated is the state of path migration. Most hardware always sets it.
	Migrated bool
	// FECN and BECN are InfiniBand's forward and backward congestion marks.
	FECN, BECN bool
	// AckRequest asks the responder to acknowledge this packet.
	AckRequest bool
}

// Flags returns the one-bit fields of the BTH.
func (p *Packet) Flags() Flags {
	bth, ok := p.captured(p.bth, bthLen)
	if !ok {
		return Flags{}
	}
	return Flags{
		Solicited:  bth[1]&0x80 != 0,
		Migrated:   bth[1]&0x40 != 0,
		FECN:       bth[4]&0x80 != 0,
		BECN:       bth[4]&0x40 != 0,
		AckRequest: bth[8]&0x80 != 0,
	}
}

// HeaderEnd returns the offset in the frame just past the last transport
// header. That may lie beyond the captured bytes.
func (p *Packet) HeaderEnd() int { return p.bth + bthLen + p.Opcode.HeaderLen() }

// Headers returns as much as was captured of the frame up to HeaderEnd.
func (p *Packet) Headers() []byte { return p.frame[:min(p.HeaderEnd(), len(p.frame))] }

// Payload returns as much of the payload as was captured, and the payload's
// length on the wire according to the IP header, GRH or LRH. Neither includes
// the pad, the ICRC, InfiniBand's VCRC or an Ethernet trailer. Where the opcode
// is unknown, its extension headers count as payload.
func (p *Packet) Payload() (captured []byte, length int) {
	if length = p.PayloadLen(); length == 0 {
		return nil, 0
	}
	return p.capturedPart(p.HeaderEnd(), p.HeaderEnd()+length), length
}

// PayloadLen returns the length that the payload had on the wire.
func (p *Packet) PayloadLen() int {
	if p.frame == nil {
		return 0
	}
	pad := int(p.frame[p.bth+1] >> 4 & 3)
	return max(p.end()-icrcLen-pad-p.HeaderEnd(), 0)
}

// end returns the offset just past the ICRC, as the network header declares it.
func (p *Packet) end() int {
	if p.ipv4 {
		return p.network + int(binary.BigEndian.Uint16(p.frame[p.network+2:]))
	}
	if p.Version == IB {
		return p.network - lrhLen + 4*int(binary.BigEndian.Uint16(p.lrh()[4:])&lrhWords)
	}
	return p.network + grhLen + int(binary.BigEndian.Uint16(p.frame[p.network+4:]))
}

// captured returns length bytes of the frame, if all of them are there.
func (p *Packet) captured(offset, length int) ([]byte, bool) {
	if offset+length > len(p.frame) {
		return nil, false
	}
	return p.frame[offset : offset+length], true
}

// capturedPart returns what there is of a range. It has no spare capacity, so
// that appending to it cannot overwrite the frame.
func (p *Packet) capturedPart(start, end int) []byte {
	end = min(end, len(p.frame))
	if start >= end {
		return nil
	}
	return p.frame[start:end:end]
}
