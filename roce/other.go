package roce

import (
	"bytes"
	"encoding/binary"
	"slices"

	"github.com/rocecap/rocecap/packet"
)

// OtherKind is a sort of frame that is not RoCE.
type OtherKind uint8

// The kinds. Those with a Number say so.
const (
	OtherUnknown   OtherKind = iota
	OtherCut                 // too short to tell, or to decode
	OtherEtherType           // Number is the EtherType
	OtherIP                  // Number is the IP protocol
	OtherARP
	OtherLLDP
	OtherLLC // IEEE 802.3 with a length, as spanning tree sends
	OtherPause
	OtherICMP
	OtherUDP
	OtherTCP
	OtherIWARP
	OtherNVMeTCP
	OtherSFlow
	OtherSFlowOfRoCE // some of its sampled headers are RoCE's
	OtherPort        // a BTH behind another UDP port, which is Number
	OtherUltraEthernet
	OtherMirror // ERSPAN or Spectrum's format, with no RoCE inside
	OtherTunnel // GRE or VXLAN, likewise
	OtherGeneve
	OtherMPLS
	OtherIPInIP // also SRv6
	OtherEncrypted
	OtherRawInfiniBand // with no BTH
	OtherMPIHandshake  // of Open MPI over TCP
)

// MRCPort is the UDP port that some implementations of OCP's Multipath Reliable Connection use.
const MRCPort = 4971

const (
	protocolTCP = 6

	sFlowPort         = 6343
	genevePort        = 6081
	ultraEthernetPort = 4793
)

// Other says what a frame is instead of RoCE.
type Other struct {
	Kind   OtherKind
	Number uint16
}

// Identify names a frame that [Packet.ParseWrapped] refused, by its first headers. length is its length on the wire.
// It does not allocate.
func Identify(link packet.LinkType, frame []byte, length int) Other {
	if len(frame) < length {
		if _, cut := FindCut(link, frame, length); cut {
			return Other{Kind: OtherCut}
		}
	}
	var tags Packet
	at := tags.afterTags(frame, afterLink(link, frame))
	const shortestEtherType = 0x600
	switch at.protocol {
	case 0:
		return Other{}
	case etherTypeIPv4, etherTypeIPv6:
		return identifyIP(frame, at, length)
	case protocolLRH:
		return Other{Kind: OtherRawInfiniBand}
	case etherTypeMACControl:
		return Other{Kind: OtherPause}
	case 0x0806:
		return Other{Kind: OtherARP}
	case 0x88cc:
		return Other{Kind: OtherLLDP}
	case 0x8847, 0x8848:
		return Other{Kind: OtherMPLS}
	case 0x88e5: // MACsec
		return Other{Kind: OtherEncrypted}
	}
	if at.protocol < shortestEtherType {
		return Other{Kind: OtherLLC}
	}
	return Other{OtherEtherType, uint16(at.protocol)}
}

func identifyIP(frame []byte, at start, length int) Other {
	protocol, offset, end := ipPayload(frame, at)
	if offset == 0 {
		return Other{}
	}
	payload := frame[min(offset, end):end]
	switch protocol {
	case protocolUDP:
		return identifyUDP(payload)
	case protocolTCP:
		return Other{Kind: identifyTCP(payload, length-offset)}
	case protocolGRE:
		if len(payload) >= greLen && slices.Contains([]uint16{greERSPAN, greERSPAN3, greSpectrum}, binary.BigEndian.Uint16(payload[2:])) {
			return Other{Kind: OtherMirror}
		}
		return Other{Kind: OtherTunnel}
	case 1, 58:
		return Other{Kind: OtherICMP}
	case 4, 41, 43: // IPv4, IPv6, and a routing header
		return Other{Kind: OtherIPInIP}
	case 50: // IPsec's ESP
		return Other{Kind: OtherEncrypted}
	}
	return Other{OtherIP, uint16(protocol)}
}

func identifyUDP(udp []byte) Other {
	if len(udp) < udpLen {
		return Other{Kind: OtherUDP}
	}
	port, data := binary.BigEndian.Uint16(udp[2:]), udp[udpLen:]
	switch {
	case port == vxlanPort || port == vxlanLinuxPort:
		return Other{Kind: OtherTunnel}
	case port == UDPPort:
		return Other{Kind: OtherCut}
	case port == genevePort:
		return Other{Kind: OtherGeneve}
	case port == ultraEthernetPort:
		return Other{Kind: OtherUltraEthernet}
	case samplesRoCE(data):
		return Other{Kind: OtherSFlowOfRoCE}
	case port == sFlowPort:
		return Other{Kind: OtherSFlow}
	case port == MRCPort || looksLikeBTH(data) && binary.BigEndian.Uint16(udp[4:])%4 == 0:
		return Other{OtherPort, port}
	}
	return Other{Kind: OtherUDP}
}

// looksLikeBTH asks for a known opcode, version 0, the default partition and the reserved bits clear.
func looksLikeBTH(b []byte) bool {
	return len(b) >= bthLen && Opcode(b[0]).Known() && b[1]&0x0f == 0 && b[2]&0x7f == 0x7f && b[3] == 0xff && b[4]&0x3f == 0 && b[8]&0x0f == 0
}

// identifyTCP takes a segment that has length bytes on the wire.
func identifyTCP(tcp []byte, length int) OtherKind {
	if len(tcp) < tcpLen {
		return OtherTCP
	}
	header := int(tcp[12]>>4) * 4
	data := tcp[min(header, len(tcp)):]
	switch {
	case IsMPIHandshake(data):
		return OtherMPIHandshake
	case bytes.HasPrefix(data, []byte("MPA ID Re")) || isFPDU(data, length-header):
		return OtherIWARP
	case len(data) > 0 && (binary.BigEndian.Uint16(tcp) == NVMePort || binary.BigEndian.Uint16(tcp[2:]) == NVMePort):
		return OtherNVMeTCP
	}
	return OtherTCP
}

// isFPDU reports whether a segment is just one of iWARP's: a length, version 1 of DDP and of RDMAP, padding and a CRC.
func isFPDU(data []byte, length int) bool {
	const lengthLen, crcLen = 2, 4
	return len(data) >= 4 && data[2]&0x3f == 1 && data[3]&0xf0 == 0x40 &&
		(lengthLen+int(binary.BigEndian.Uint16(data))+3)&^3+crcLen == length
}

// samplesRoCE reports whether the data is a datagram of sFlow 5 in which some sampled header is RoCE's.
func samplesRoCE(data []byte) bool {
	const (
		version, agentIPv4, agentIPv6 = 5, 1, 2
		flowSample, expandedSample    = 1, 3
		rawHeader, ethernetHeader     = 1, 1
	)
	if len(data) < 8 || binary.BigEndian.Uint32(data) != version {
		return false
	}
	switch binary.BigEndian.Uint32(data[4:]) {
	case agentIPv4:
		data = skip(data, 28)
	case agentIPv6:
		data = skip(data, 40)
	default:
		return false
	}
	for len(data) > 0 {
		var format uint32
		var records []byte
		switch format, records, data = nextSFlowItem(data); format {
		case flowSample:
			records = skip(records, 32)
		case expandedSample:
			records = skip(records, 44)
		default:
			continue
		}
		for len(records) > 0 {
			var record []byte
			var p Packet
			format, record, records = nextSFlowItem(records)
			if format == rawHeader && len(record) > 16 && binary.BigEndian.Uint32(record) == ethernetHeader && p.Parse(record[16:]) {
				return true
			}
		}
	}
	return false
}

// nextSFlowItem splits off a sample or a record, as far as it was captured.
func nextSFlowItem(b []byte) (format uint32, item, rest []byte) {
	if len(b) < 8 {
		return 0, nil, nil
	}
	end := 8 + int(min(binary.BigEndian.Uint32(b[4:]), uint32(len(b)-8)))
	return binary.BigEndian.Uint32(b), b[8:end], b[end:]
}

func skip(b []byte, n int) []byte { return b[min(n, len(b)):] }
