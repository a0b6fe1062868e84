package filtertest

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
)

const ethernetLen = 14

// Frame returns an Ethernet frame of at least 14 bytes. Most are RoCE or pause frames; others
// narrowly miss being so, or are cut short or damaged. Lengths and checksums
// are noise, since they must never decide a match.
func Frame(r *rand.Rand) []byte {
	frame := noise(r, 12)
	for range pick(r, 0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 3) {
		frame = append16(frame, pick[uint32](r, 0x8100, 0x8100, 0x88a8, 0x9100))
		frame = append16(frame, r.Uint32N(16)<<12|near(r, vlans))
	}
	if oneIn(r, 12) {
		return appendPause(r, frame)
	}
	frame = appendNetwork(r, frame)
	bth := len(frame)
	frame = append(frame, transport(r)...)

	if oneIn(r, 8) {
		for range 1 + r.IntN(3) {
			frame[12+r.IntN(bth+12)] ^= 1 << r.IntN(8)
		}
	}
	if oneIn(r, 5) {
		// Around the ends of the BTH, AETH, DETH and MAD class, or anywhere.
		end := bth + pick(r, 11, 12, 15, 16, 19, 20, 21, 22)
		frame = frame[:pick(r, end, end, ethernetLen+r.IntN(len(frame)-ethernetLen))]
	}
	return frame
}

func appendPause(r *rand.Rand, frame []byte) []byte {
	frame = append16(frame, mostly(r, 0x8808, 0x8809, 0x0888))
	frame = append16(frame, pick[uint32](r, 0x0101, 0x0101, 0x0101, 0x0001, 0x0001, 0x0100, 0x0002))
	return append(frame, noise(r, pick(r, 44, 44, 44, 1, 2, 13, 14, 17, 18))...)
}

// appendNetwork appends everything from the ethertype up to the BTH.
func appendNetwork(r *rand.Rand, frame []byte) []byte {
	class := near(r, dscps)<<2 | r.Uint32N(4)
	switch r.IntN(3) {
	case 0:
		frame = append16(frame, mostly(r, 0x8915, 0x0806, 0x8914, 0x1589, 0x0040))
		return append(frame, ipv6Header(r, class, 0x1b)...)
	case 1:
		frame = append16(frame, mostly(r, 0x86dd, 0x0800))
		frame = append(frame, ipv6Header(r, class, mostly(r, 17, 0, 6, 44))...)
	default:
		frame = append16(frame, mostly(r, 0x0800, 0x86dd))
		frame = append(frame, ipv4Header(r, class)...)
	}
	frame = append16(frame, pick[uint32](r, 0, 69, 4791, 49152))
	frame = append16(frame, mostly(r, 4791, 4790, 4792, 53, 0xb712))
	return append(frame, noise(r, 4)...)
}

func ipv4Header(r *rand.Rand, class uint32) []byte {
	words := mostly(r, pick[uint32](r, 5, 5, 5, 6, 10, 15), 0, 4)
	header := append16(nil, mostly(r, 4, 0, 6)<<12|words<<8|class)
	header = append(header, noise(r, 4)...)
	header = append16(header, mostly(r, pick[uint32](r, 0, 0x4000, 0x2000, 0x8000), 1, 0x1000, 0x20b9))
	header = append16(header, 64<<8|mostly(r, 17, 1, 6))
	header = append(header, noise(r, 2)...)
	header = append(header, address(r, ipv4s)...)
	header = append(header, address(r, ipv4s)...)
	return append(header, noise(r, 4*(max(int(words), 5)-5))...)
}

// ipv6Header also makes the GRH of RoCEv1, which has the same layout.
func ipv6Header(r *rand.Rand, class, next uint32) []byte {
	header := binary.BigEndian.AppendUint32(nil, mostly(r, 6, 0, 4)<<28|class<<20|r.Uint32N(1<<20))
	header = append(header, noise(r, 2)...)
	header = append16(header, next<<8|64)
	header = append(header, address(r, gids)...)
	return append(header, address(r, gids)...)
}

// transport returns the BTH and all that follows it.
func transport(r *rand.Rand) []byte {
	opcode, qpn := pick(r, near(r, opcodes), near(r, opcodes), 0x11, r.Uint32N(256)), near(r, qpns)
	rest := noise(r, pick(r, 16, 32, 64, 272, 1028))
	if oneIn(r, 8) {
		opcode, qpn = pick[uint32](r, 0x64, 0x64, 0x64, 0x65), pick[uint32](r, 1, 1, 1, 0, 0x10001)
		rest[9] = pick[byte](r, 0x07, 0x07, 0x07, 0x03)
	}
	if oneIn(r, 2) {
		rest[0] = pick[byte](r, 0x00, 0x1f, 0x20, 0x2e, 0x3f, 0x40, 0x5f, 0x60, 0x62, 0x7f, 0xa0, 0xe0)
	}
	if opcode&^1 == 0x64 {
		binary.BigEndian.PutUint32(rest[4:], r.Uint32N(256)<<24|near(r, qpns)) // the DETH's source
	}
	bth := append16(nil, opcode<<8|r.Uint32N(256))
	bth = append16(bth, near(r, pkeys))
	bth = binary.BigEndian.AppendUint32(bth, r.Uint32N(256)<<24|qpn)
	bth = binary.BigEndian.AppendUint32(bth, r.Uint32N(256)<<24|near(r, qpns))
	return append(bth, rest...)
}

func address(r *rand.Rand, pool []netip.Addr) []byte {
	bytes := pick(r, pool...).AsSlice()
	if oneIn(r, 6) {
		bytes[r.IntN(len(bytes))] ^= 1 << r.IntN(8)
	}
	return bytes
}

func mostly(r *rand.Rand, usual uint32, rare ...uint32) uint32 {
	if oneIn(r, 25) {
		return pick(r, rare...)
	}
	return usual
}

func append16(b []byte, value uint32) []byte {
	return binary.BigEndian.AppendUint16(b, uint16(value&0xffff))
}

func noise(r *rand.Rand, n int) []byte {
	bytes := make([]byte, 0, n+8)
	for len(bytes) < n {
		bytes = binary.LittleEndian.AppendUint64(bytes, r.Uint64())
	}
	return bytes[:n]
}
