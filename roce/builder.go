package roce

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
)

// Builder describes a frame to make. Numbers wider than their field on the
// wire lose their high bits, so a PSN wraps by itself.
type Builder struct {
	// Version is V2 unless it is V1. V2 uses IPv4 if both GIDs hold IPv4
	// addresses, and IPv6 otherwise.
	Version        Version
	SrcMAC, DstMAC [6]byte
	// VLANs holds each tag's control information, outermost first. The last
	// tag is 802.1Q, and any before it 802.1ad.
	VLANs        []uint16
	Src, Dst     GID
	TrafficClass uint8
	SourcePort   uint16

	Opcode   Opcode
	Flags    Flags
	PKey     uint16
	QPN, PSN uint32

	// Of the extension headers, only those that the opcode has are written.
	AETH          AETH
	DETH          DETH
	RETH          RETH
	FETH          FETH
	AtomicETH     AtomicETH
	AtomicAck     uint64
	Immediate     uint32
	InvalidateKey uint32
	SRQN          uint32

	Payload []byte
}

const (
	builderHopLimit = 64
	nextHeaderBTH   = 0x1b
)

// SetCM makes the frame a connection management message, by setting Opcode,
// QPN, DETH and Payload. Private data is padded or cut to its fixed size.
func (b *Builder) SetCM(cm CM) {
	b.Opcode, b.QPN = UD|OpSendOnly, cmQPN
	b.DETH = DETH{QKey: cmQKey, SourceQPN: cmQPN}
	b.Payload = encodeMAD(cm)
}

// Append appends the Ethernet frame to dst, with its lengths, checksums, pad
// and ICRC, but no frame check sequence. It panics if the packet is too long
// for a 16-bit length field, which no payload of up to 65,000 bytes is.
func (b *Builder) Append(dst []byte) []byte {
	p := Packet{Version: V1}
	if b.Version != V1 {
		p.Version, p.ipv4 = V2, b.Src.Addr().Is4() && b.Dst.Addr().Is4()
	}
	pad := -len(b.Payload) & 3
	length := bthLen + b.Opcode.HeaderLen() + len(b.Payload) + pad + icrcLen

	dst = b.appendEthernet(dst)
	switch {
	case p.Version == V1:
		dst = binary.BigEndian.AppendUint16(dst, EtherType)
		p.network = len(dst)
		dst = b.appendGRH(dst, nextHeaderBTH, length)
	case p.ipv4:
		dst = binary.BigEndian.AppendUint16(dst, etherTypeIPv4)
		p.network = len(dst)
		dst = b.appendUDP(b.appendIPv4(dst, udpLen+length), length)
	default:
		dst = binary.BigEndian.AppendUint16(dst, etherTypeIPv6)
		p.network = len(dst)
		dst = b.appendUDP(b.appendGRH(dst, protocolUDP, udpLen+length), length)
	}
	p.bth = len(dst)
	dst = b.appendExtensions(b.appendBTH(dst, pad))
	dst = append(dst, b.Payload...)
	dst = append(dst, zeros[:pad]...)
	p.frame = dst
	dst = binary.LittleEndian.AppendUint32(dst, p.icrc(len(dst)))
	if p.Version == V2 && !p.ipv4 {
		setUDPChecksum(dst[p.network+8:][:32], dst[p.bth-udpLen:])
	}
	return dst
}

// AppendInfiniBand appends the packet in its native form, from the LRH through a VCRC, which is not computed.
func (b *Builder) AppendInfiniBand(dst []byte, lrh LRH) []byte {
	// RoCEv1 carries a packet with a GRH as it is, ICRC included.
	v1 := *b
	v1.Version, v1.VLANs = V1, nil
	body, next := v1.Append(nil)[ethernetLen:], byte(nextGRH)
	if !lrh.Global {
		body, next = body[grhLen:], nextBTH
	}
	start := len(dst)
	dst = binary.BigEndian.AppendUint16(append(dst, lrh.VL<<4, lrh.SL<<4|next), lrh.DLID)
	dst = binary.BigEndian.AppendUint16(dst, uint16((lrhLen+len(body))/4))
	dst = append(binary.BigEndian.AppendUint16(dst, lrh.SLID), body...)
	if !lrh.Global {
		covered := slices.Clone(dst[start : len(dst)-icrcLen])
		covered[0] |= 0xf0       // the virtual lane
		covered[lrhLen+4] = 0xff // FECN and BECN
		binary.LittleEndian.PutUint32(dst[len(dst)-icrcLen:], crc32.ChecksumIEEE(covered))
	}
	return append(dst, 0xcc, 0xcc)
}

var zeros [32]byte // enough for any opcode's extension headers

func (b *Builder) appendEthernet(dst []byte) []byte {
	dst = append(append(dst, b.DstMAC[:]...), b.SrcMAC[:]...)
	for i, tag := range b.VLANs {
		etherType := uint32(etherTypeQinQ)
		if i == len(b.VLANs)-1 {
			etherType = etherTypeVLAN
		}
		dst = binary.BigEndian.AppendUint32(dst, etherType<<16|uint32(tag))
	}
	return dst
}

func (b *Builder) appendIPv4(dst []byte, payloadLen int) []byte {
	const dontFragment = 0x40
	start := len(dst)
	dst = appendLength(append(dst, 4<<4|ipv4Len/4, b.TrafficClass), ipv4Len+payloadLen)
	dst = append(dst, 0, 0, dontFragment, 0, builderHopLimit, protocolUDP, 0, 0)
	dst = append(append(dst, b.Src[12:]...), b.Dst[12:]...)
	binary.BigEndian.PutUint16(dst[start+10:], internetChecksum(0, dst[start:]))
	return dst
}

func (b *Builder) appendGRH(dst []byte, nextHeader uint8, payloadLen int) []byte {
	dst = binary.BigEndian.AppendUint32(dst, 6<<28|uint32(b.TrafficClass)<<20)
	dst = append(appendLength(dst, payloadLen), nextHeader, builderHopLimit)
	return append(append(dst, b.Src[:]...), b.Dst[:]...)
}

// appendUDP leaves the checksum zero, as RoCE adapters do.
func (b *Builder) appendUDP(dst []byte, payloadLen int) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(b.SourcePort)<<16|UDPPort)
	return append(appendLength(dst, udpLen+payloadLen), 0, 0)
}

func (b *Builder) appendBTH(dst []byte, pad int) []byte {
	f := b.Flags
	dst = append(dst, byte(b.Opcode), bitIf(f.Solicited, 0x80)|bitIf(f.Migrated, 0x40)|byte(pad<<4))
	dst = binary.BigEndian.AppendUint16(dst, b.PKey)
	dst = binary.BigEndian.AppendUint32(dst, uint32(bitIf(f.FECN, 0x80)|bitIf(f.BECN, 0x40))<<24|b.QPN&mask24)
	return binary.BigEndian.AppendUint32(dst, uint32(bitIf(f.AckRequest, 0x80))<<24|b.PSN&mask24)
}

func (b *Builder) appendExtensions(dst []byte) []byte {
	bth := len(dst) - bthLen
	dst = append(dst, zeros[:b.Opcode.HeaderLen()]...)
	for h, offset := range opcodes[b.Opcode].offsets {
		if offset != 0 {
			b.putExtension(dst[bth+int(offset):], header(h))
		}
	}
	return dst
}

func (b *Builder) putExtension(to []byte, h header) {
	order := binary.BigEndian
	switch h {
	case headerXRCETH:
		order.PutUint32(to, b.SRQN&mask24)
	case headerDETH:
		order.PutUint32(to, b.DETH.QKey)
		order.PutUint32(to[4:], b.DETH.SourceQPN&mask24)
	case headerFETH:
		to[3] = b.FETH.Selectivity&3<<4 | b.FETH.Placement&0xf
	case headerRETH:
		order.PutUint64(to, b.RETH.Address)
		order.PutUint32(to[8:], b.RETH.RKey)
		order.PutUint32(to[12:], b.RETH.Length)
	case headerAtomic:
		order.PutUint64(to, b.AtomicETH.Address)
		order.PutUint32(to[8:], b.AtomicETH.RKey)
		order.PutUint64(to[12:], b.AtomicETH.SwapOrAdd)
		order.PutUint64(to[20:], b.AtomicETH.Compare)
	case headerAETH:
		order.PutUint32(to, uint32(b.AETH.Syndrome)<<24|b.AETH.MSN&mask24)
	case headerAtomicAck:
		order.PutUint64(to, b.AtomicAck)
	case headerImmediate:
		order.PutUint32(to, b.Immediate)
	case headerIETH:
		order.PutUint32(to, b.InvalidateKey)
	}
}

func bitIf(set bool, bit byte) byte {
	if set {
		return bit
	}
	return 0
}

func appendLength(dst []byte, length int) []byte {
	if length > 0xffff {
		panic("roce: the payload is too long for one packet")
	}
	return binary.BigEndian.AppendUint16(dst, uint16(length))
}

// setUDPChecksum fills in the checksum that IPv6 requires. The ICRC does not cover it.
func setUDPChecksum(addresses, datagram []byte) {
	pseudoHeader := ^internetChecksum(uint32(protocolUDP+len(datagram)), addresses)
	sum := internetChecksum(uint32(pseudoHeader), datagram)
	if sum == 0 {
		sum = 0xffff
	}
	binary.BigEndian.PutUint16(datagram[6:], sum)
}

// internetChecksum adds data to sum, and finishes it.
func internetChecksum(sum uint32, data []byte) uint16 {
	for ; len(data) >= 2; data = data[2:] {
		sum += uint32(binary.BigEndian.Uint16(data))
	}
	if len(data) == 1 {
		sum += uint32(data[0]) << 8
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	return ^uint16(sum)
}
