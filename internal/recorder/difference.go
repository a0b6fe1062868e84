package recorder

import (
	"encoding/binary"
	"math/bits"

	"github.com/rocecap/rocecap/packet"
)

// In the ring, a record and the start of its frame are stored as their difference from the flow's last ones:
//
//	1 byte    the base that it differs from, which it then replaces
//	2 bytes   a bit for each word that differs
//	for each  1 byte that says which of the word's bytes differ, and those bytes, XORed with the old ones
//	          the rest of the frame, as it is
//
// Flows share the bases, so in a crowd a frame differs from that of another flow, and takes about twice the room.
const (
	recordWords, imageWords = 6, 16
	// comparedBytes of each frame hold its headers, except inside a mirror's wrapper.
	comparedBytes = 8 * (imageWords - recordWords)
	// mostCoded is the most that a record takes besides the rest of its frame, and that coding it may touch.
	mostCoded = 3 + 9*imageWords + 8

	// bases is even, so that requests tend to meet requests, and answers answers. The values above it are marks.
	bases = 254
	// restartMark begins a block, which can be decoded without those before it. padMark skips to the end of the ring.
	restartMark, padMark = 254, 255
)

type image [imageWords]uint64

// codec is the state that the writer of the ring and each of its readers keep in step. Its zero value needs a restart.
type codec struct {
	images [256]image
	// known is set for the bases that the block has used. Any other starts as a copy of the last one.
	known [256]bool
	last  uint8
	time  int64
	order uint64
	// next is the image that is being encoded.
	next image
}

func (c *codec) restart() {
	c.known, c.images[restartMark], c.last, c.time, c.order = [256]bool{}, image{}, restartMark, 0, 0
}

// base returns an image as it is expected to be next: the same flow's, one frame on.
func (c *codec) base(index uint8) *image {
	base := &c.images[index]
	if !c.known[index] {
		*base, c.known[index] = c.images[c.last], true
	}
	c.last = index
	base[3] += 1 << 32
	return base
}

// encode writes a record and its frame to out, which has room for mostCoded bytes and the frame. It returns their size.
func (c *codec) encode(out []byte, rec *record, data []byte) int {
	index := uint8(rec.slot % bases)
	base := c.base(index)
	next := &c.next
	next[0], next[1] = uint64(rec.time-c.time), rec.order-c.order
	next[2] = uint64(rec.length) | uint64(len(data))<<32
	next[3] = uint64(rec.slot) | uint64(rec.number)<<32
	next[4] = uint64(rec.dropped) | uint64(rec.filters)<<32
	next[5] = uint64(rec.ordinal) | uint64(rec.essential)<<16 | uint64(rec.iface)<<32 | uint64(rec.direction)<<48 | uint64(rec.class)<<56
	c.time, c.order = rec.time, rec.order

	compared, words := comparedOf(len(data)), recordWords
	for rest := data[:compared]; len(rest) >= 8; rest, words = rest[8:], words+1 {
		next[words%imageWords] = binary.LittleEndian.Uint64(rest)
	}
	if odd := compared % 8; odd != 0 {
		next[words%imageWords] = binary.LittleEndian.Uint64(data[compared-8:]) >> (64 - 8*odd)
		words++
	}

	at, changed := 3, 0
	for i, word := range next[:words] {
		if x := base[i] ^ word; x != 0 {
			first := bits.TrailingZeros64(x) & 56
			x >>= first
			more := (bits.Len64(x) - 1) >> 3
			patch := out[at : at+9]
			patch[0] = byte(first | more)
			binary.LittleEndian.PutUint64(patch[1:], x)
			base[i], at, changed = word, at+2+more, changed|1<<(i%imageWords)
		}
	}
	out[0], out[1], out[2] = index, byte(changed), byte(changed>>8)
	if compared < len(data) {
		at += copy(out[at:], data[compared:])
	}
	return at
}

// comparedOf returns how many of a frame's bytes are compared. Less than a word is not worth it.
func comparedOf(size int) int {
	if size < 8 {
		return 0
	}
	return min(size, comparedBytes)
}

// decode reads the record at the start of in. It returns the record's size, and the part of in that has the rest of the frame.
func (c *codec) decode(in []byte, rec *record) (size int, rest []byte) {
	base, at := c.base(in[0]), 3
	for changed := binary.LittleEndian.Uint16(in[1:]); changed != 0; changed &= changed - 1 {
		patch := in[at : at+9]
		first, more := patch[0]&56, patch[0]&7
		base[bits.TrailingZeros16(changed)%imageWords] ^= binary.LittleEndian.Uint64(patch[1:]) & (^uint64(0) >> (56 - 8*more)) << first
		at += 2 + int(more)
	}
	c.time, c.order = c.time+int64(base[0]), c.order+base[1]
	rec.time, rec.order = c.time, c.order
	rec.length, rec.size = uint32(base[2]), uint32(base[2]>>32)
	rec.slot, rec.number = uint32(base[3]), uint32(base[3]>>32)
	rec.dropped, rec.filters = uint32(base[4]), uint32(base[4]>>32)
	rec.ordinal, rec.essential, rec.iface = uint16(base[5]), uint16(base[5]>>16), uint16(base[5]>>32)
	rec.direction, rec.class = packet.Direction(base[5]>>48), class(base[5]>>56)
	size = at + int(rec.size) - comparedOf(int(rec.size))
	return size, in[at:size]
}

// frameStart is the compared bytes of a frame, and whatever follows them in its base.
type frameStart [imageWords - recordWords]uint64

// frameStart returns that of the last record.
func (c *codec) frameStart() *frameStart { return (*frameStart)(c.images[c.last][recordWords:]) }

// appendFrame appends a frame of that size, which ends with rest.
func (s *frameStart) appendFrame(out []byte, size uint32, rest []byte) []byte {
	end := len(out) + int(size) - len(rest)
	for words := s[:]; len(out) < end; words = words[1:] {
		out = binary.LittleEndian.AppendUint64(out, words[0])
	}
	return append(out[:end], rest...)
}
