package roce

import (
	"encoding/binary"
	"hash/crc32"
)

// ICRCStatus is the outcome of checking a packet's invariant CRC.
type ICRCStatus uint8

const (
	// ICRCUnchecked means that part of the packet was not captured.
	ICRCUnchecked ICRCStatus = iota
	// ICRCGood means that the packet is as its sender made it.
	ICRCGood
	// ICRCBad means that the CRC is wrong, or that the declared length leaves no room for one.
	ICRCBad
)

// String returns "good", "bad" or "unchecked".
func (s ICRCStatus) String() string {
	switch s {
	case ICRCGood:
		return "good"
	case ICRCBad:
		return "bad"
	default:
		return "unchecked"
	}
}

// CheckICRC verifies the invariant CRC, which covers the packet from its IP
// header, GRH or lone LRH on, except for the fields that may change on the way.
func (p *Packet) CheckICRC() ICRCStatus {
	if p.frame == nil {
		return ICRCUnchecked
	}
	end := p.end()
	switch {
	case end > len(p.frame), p.isFirstFragment():
		return ICRCUnchecked
	case end < p.bth+bthLen+icrcLen:
		return ICRCBad
	case p.icrc(end-icrcLen) == binary.LittleEndian.Uint32(p.frame[end-icrcLen:]):
		return ICRCGood
	case p.wrapped && p.wrapper.Truncated: // a new frame check sequence may stand where the ICRC was
		return ICRCUnchecked
	case p.doubted:
		return ICRCUnchecked
	default:
		return ICRCBad
	}
}

// DoubtICRC tells that the frame may have been copied before its ICRC was filled in. Until the next parse, a wrong one
// counts as unchecked.
func (p *Packet) DoubtICRC() { p.doubted = true }

func (p *Packet) isFirstFragment() bool {
	return p.ipv4 && binary.BigEndian.Uint16(p.frame[p.network+6:])&ipv4MoreFragments != 0
}

// The bits of each header that count as ones, whatever they hold.
var (
	ipv4Variant = []byte{1: 0xff, 8: 0xff, 10: 0xff, 11: 0xff}        // TOS, TTL, checksum
	grhVariant  = []byte{0: 0x0f, 1: 0xff, 2: 0xff, 3: 0xff, 7: 0xff} // class, flow label, hop limit
	lrhVariant  = []byte{0: 0xf0}                                     // virtual lane
	udpVariant  = []byte{6: 0xff, 7: 0xff}                            // checksum
	bthVariant  = []byte{4: 0xff}                                     // FECN, BECN
)

// icrcSeed covers the eight bytes of ones that stand for the LRH of a routable packet.
var icrcSeed = crc32.ChecksumIEEE([]byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff})

// icrc computes the CRC of the packet up to an offset in the frame.
func (p *Packet) icrc(end int) uint32 {
	if p.ipv4 && p.bth-p.network == ipv4Len+udpLen {
		return crc32.Update(plainIPv4CRC(p.frame[p.network:]), crc32.IEEETable, p.frame[p.bth+bthLen:end])
	}
	variant := grhVariant
	if p.ipv4 {
		variant = ipv4Variant
	}
	crc := icrcSeed
	switch {
	case p.Version == V2:
		udp := p.bth - udpLen
		crc = updateMasked(crc, p.frame[p.network:udp], variant)
		crc = updateMasked(crc, p.frame[udp:p.bth], udpVariant)
	case p.bth == p.network:
		crc = updateMasked(0, p.lrh(), lrhVariant)
	default:
		crc = updateMasked(crc, p.frame[p.network:p.bth], variant)
	}
	return updateMasked(crc, p.frame[p.bth:end], bthVariant)
}

// wordTables[k][b] is the CRC of the byte b with k zeros after it.
var wordTables = func() (t [8][256]uint32) {
	t[0] = *crc32.IEEETable
	for k := 1; k < len(t); k++ {
		for b, crc := range t[k-1] {
			t[k][b] = t[0][byte(crc)] ^ crc>>8
		}
	}
	return t
}()

// plainIPv4CRC covers the commonest headers, IPv4 without options, UDP and the BTH, eight bytes at a time.
func plainIPv4CRC(headers []byte) uint32 {
	crc, t := ^icrcSeed, &wordTables
	// The variant bits, as little-endian words.
	for i, ones := range [...]uint64{0xff00, 0xffff00ff, 0, 0xffff0000, 0xff} {
		w := (binary.LittleEndian.Uint64(headers[8*i:]) | ones) ^ uint64(crc)
		crc = t[7][byte(w)] ^ t[6][byte(w>>8)] ^ t[5][byte(w>>16)] ^ t[4][byte(w>>24)] ^
			t[3][byte(w>>32)] ^ t[2][byte(w>>40)] ^ t[1][byte(w>>48)] ^ t[0][byte(w>>56)]
	}
	return ^crc
}

// updateMasked adds data to a CRC, with ones ORed over its first bytes. It
// takes those one by one because a masked copy would escape to the heap.
func updateMasked(crc uint32, data, ones []byte) uint32 {
	crc = ^crc
	for i, mask := range ones {
		crc = crc32.IEEETable[byte(crc)^(data[i]|mask)] ^ crc>>8
	}
	return crc32.Update(^crc, crc32.IEEETable, data[len(ones):])
}
