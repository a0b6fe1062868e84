// Package ibframe makes native InfiniBand frames for tests.
package ibframe

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/roce"
)

const erfLen = 16

// Packet returns b's packet from its LRH through a VCRC, which is not computed.
func Packet(lrh roce.LRH, b roce.Builder) []byte { return b.AppendInfiniBand(nil, lrh) }

// ERF puts an InfiniBand ERF header, with no time, in front of a packet.
func ERF(packet []byte) []byte {
	record := make([]byte, erfLen, erfLen+len(packet))
	record[8], record[9] = 21, 4
	binary.BigEndian.PutUint16(record[10:], uint16(erfLen+len(packet)))
	binary.BigEndian.PutUint16(record[14:], uint16(len(packet)))
	return append(record, packet...)
}
