// Package ibframe makes native InfiniBand frames for tests.
package ibframe

import (
	"encoding/binary"
	"hash/crc32"
	"slices"

	"github.com/rocecap/rocecap/roce"
)

const (
	ethernetLen = 14
	lrhLen      = 8
	grhLen      = 40
	icrcLen     = 4
	erfLen      = 16
)

// Packet returns b's packet from its LRH through a VCRC, which is not computed.
func Packet(lrh roce.LRH, b roce.Builder) []byte {
	// RoCEv1 carries a packet with a GRH as it is, ICRC included.
	b.Version, b.VLANs = roce.V1, nil
	body, next := b.Append(nil)[ethernetLen:], byte(3)
	if !lrh.Global {
		body, next = body[grhLen:], 2
	}
	p := binary.BigEndian.AppendUint16([]byte{lrh.VL << 4, lrh.SL<<4 | next}, lrh.DLID)
	p = binary.BigEndian.AppendUint16(p, uint16((lrhLen+len(body))/4))
	p = append(binary.BigEndian.AppendUint16(p, lrh.SLID), body...)
	if !lrh.Global {
		covered := slices.Clone(p[:len(p)-icrcLen])
		covered[0] |= 0xf0       // the virtual lane
		covered[lrhLen+4] = 0xff // FECN and BECN
		binary.LittleEndian.PutUint32(p[len(covered):], crc32.ChecksumIEEE(covered))
	}
	return append(p, 0xcc, 0xcc)
}

// ERF puts an InfiniBand ERF header, with no time, in front of a packet.
func ERF(packet []byte) []byte {
	record := make([]byte, erfLen, erfLen+len(packet))
	record[8], record[9] = 21, 4
	binary.BigEndian.PutUint16(record[10:], uint16(erfLen+len(packet)))
	binary.BigEndian.PutUint16(record[14:], uint16(len(packet)))
	return append(record, packet...)
}
