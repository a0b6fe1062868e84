package roce

import (
	"encoding/binary"
	"net/netip"

	"github.com/rocecap/rocecap/packet"
)

const tcpLen = 20 // without options

// Segment is a TCP segment. An RDMA application that cannot use its NIC sends these instead.
type Segment struct {
	Src, Dst netip.AddrPort
	Seq, Ack uint32
	// Ends is set by FIN or RST.
	Ends bool
	// Data is what was captured of the Length bytes that it carries.
	Data   []byte
	Length int
}

// ParseSegment reads a frame that has length bytes on the wire, and reports whether it is TCP. It does not look into tunnels.
func ParseSegment(link packet.LinkType, frame []byte, length int) (s Segment, ok bool) {
	var tags Packet
	at := tags.afterTags(frame, afterLink(link, frame))
	protocol, offset, end := ipPayload(frame, at)
	if protocol != protocolTCP || end-offset < tcpLen {
		return s, false
	}
	ip, tcp := frame[at.offset:], frame[offset:end]
	src, dst := netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:]))
	if at.protocol == etherTypeIPv6 {
		src, dst = netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
	}
	const finOrReset = 0x05
	header := max(int(tcp[12]>>4)*4, tcpLen)
	s = Segment{
		Src: netip.AddrPortFrom(src, binary.BigEndian.Uint16(tcp)), Dst: netip.AddrPortFrom(dst, binary.BigEndian.Uint16(tcp[2:])),
		Seq: binary.BigEndian.Uint32(tcp[4:]), Ack: binary.BigEndian.Uint32(tcp[8:]), Ends: tcp[13]&finOrReset != 0, Data: skip(tcp, header),
	}
	// Only a long frame is ever cut, and it has no padding.
	if s.Length = len(s.Data); end == len(frame) {
		s.Length = max(length-offset-header, s.Length)
	}
	return s, true
}

// Each end of a TCP connection of Open MPI begins with its job, its process number, and 16 bytes that start with MPIMagic.
const (
	MPIMagic        = "OPAL-TCP-BTL\x00"
	MPIMagicAt      = 8
	MPIHandshakeLen = 24
)

// IsMPIHandshake reports whether data begins with one.
func IsMPIHandshake(data []byte) bool {
	return len(data) >= MPIHandshakeLen && string(data[MPIMagicAt:][:len(MPIMagic)]) == MPIMagic
}
