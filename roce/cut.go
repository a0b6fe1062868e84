package roce

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/packet"
)

// Cut describes a frame that ends before a BTH that it has, or may have, on the wire.
type Cut struct {
	// BTHEnd is the offset just past the BTH. Unless Certain, it is that of RoCE over IPv6 at the last header that is known.
	BTHEnd int
	// Certain means that enough was kept to show that the frame is RoCE.
	Certain bool
}

// FindCut reports whether [Packet.ParseWrapped] refused a frame only for being cut short. length is its length on the wire.
func FindCut(link packet.LinkType, frame []byte, length int) (Cut, bool) {
	// With zeros in place of what is missing, the steps that parse whole frames serve here too.
	var room [512]byte
	kept := len(frame)
	if kept > len(room)-grhLen-udpLen-bthLen { // No headers are so long.
		return Cut{}, false
	}
	copy(room[:], frame)
	padded := room[:]
	var tags Packet
	at := afterLink(link, padded)
	for range maxWrappers + 1 {
		at = tags.afterTags(padded, at)
		perhaps := Cut{BTHEnd: at.offset + grhLen + udpLen + bthLen}
		if at.offset+bytesToNextHeader(at.protocol) > kept {
			return perhaps, kept < length
		}
		bth := at.offset + grhLen
		switch at.protocol {
		case EtherType:
			length = max(length, bth+int(binary.BigEndian.Uint16(padded[at.offset+4:])))
		case protocolLRH:
			switch padded[at.offset+1] & 3 {
			case nextGRH:
				bth += lrhLen
			case nextBTH:
				bth = at.offset + lrhLen
			default:
				return Cut{}, false
			}
		default:
			// The IP header's length also shows a frame that a mirror cut before it was captured.
			protocol, offset, end := ipPayload(padded, at)
			const throughPortOrType = 4
			switch {
			case protocol != protocolUDP && protocol != protocolGRE:
				return Cut{}, false
			case offset+throughPortOrType > kept:
				return perhaps, kept < length
			case protocol == protocolGRE:
				_, at = afterGRE(padded, offset)
				continue
			case binary.BigEndian.Uint16(padded[offset+2:]) != UDPPort:
				_, at = afterVXLAN(padded, offset)
				continue
			}
			bth, length = offset+udpLen, max(length, end)
		}
		return Cut{BTHEnd: bth + bthLen, Certain: true}, kept < bth+bthLen && bth+bthLen <= length
	}
	return Cut{}, false
}

// bytesToNextHeader is how much of a header it takes to tell what follows it.
func bytesToNextHeader(protocol int) int {
	switch protocol {
	case etherTypeIPv4:
		return 10
	case etherTypeIPv6:
		return 7
	case protocolLRH:
		return 2
	default:
		return 0
	}
}
