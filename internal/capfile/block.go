package capfile

import (
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"
	"strings"
	"unicode/utf8"
)

// Files are written little-endian on every host.
var le = binary.LittleEndian

// Block types and option codes of pcapng.
const (
	blockSection        = 0x0a0d0d0a
	blockInterface      = 1
	blockObsoletePacket = 2
	blockSimplePacket   = 3
	blockStatistics     = 5
	blockPacket         = 6

	optComment = 1

	optSectionOS          = 3
	optSectionApplication = 4

	optInterfaceName        = 2
	optInterfaceDescription = 3
	optInterfaceResolution  = 9
	optInterfaceFilter      = 11
	optInterfaceFCS         = 13
	optInterfaceOffset      = 14

	optPacketFlags     = 2
	optPacketDropCount = 4

	optStatisticsStart     = 2
	optStatisticsEnd       = 3
	optStatisticsReceived  = 4
	optStatisticsIfDrop    = 5
	optStatisticsAccepted  = 6
	optStatisticsOSDrop    = 7
	optStatisticsDelivered = 8
)

// Sizes in pcapng.
const (
	// blockFrame is the type and the two lengths around a block's body.
	blockFrame = 12
	// packetFields is the fixed part of a packet block's body, and packetHeader all that precedes the frame.
	packetFields = 20
	packetHeader = 8 + packetFields
	// packetTrailer is the flags option, the end of options and the block length.
	packetTrailer = 16
	// maxBlock is the longest block that libpcap reads. Those that are only skipped may be longer.
	maxBlock = 16 << 20
	// maxOption is the most that an option's 16-bit length can tell.
	maxOption = math.MaxUint16
)

func padded(n int) int { return (n + 3) &^ 3 }

func appendPadding(b []byte, length int) []byte {
	return append(b, "\x00\x00\x00"[:padded(length)-length]...)
}

// beginBlock appends a block's type, and room for the length that endBlock fills in.
func beginBlock(b []byte, blockType uint32) []byte {
	return le.AppendUint64(b, uint64(blockType))
}

// endBlock ends the options and the block that began at b[start].
func endBlock(b []byte, start int) []byte {
	b = le.AppendUint32(b, 0)
	length := uint32(len(b) + 4 - start)
	le.PutUint32(b[start+4:], length)
	return le.AppendUint32(b, length)
}

func appendOptionHeader(b []byte, code uint16, length int) []byte {
	return le.AppendUint16(le.AppendUint16(b, code), uint16(length))
}

// appendOption appends nothing for an empty value, and cuts one that is too long.
func appendOption(b []byte, code uint16, value string) []byte {
	if value == "" {
		return b
	}
	value = clip(value, maxOption)
	b = append(appendOptionHeader(b, code, len(value)), value...)
	return appendPadding(b, len(value))
}

// appendText appends an option that must be UTF-8.
func appendText(b []byte, code uint16, text string) []byte {
	return appendOption(b, code, strings.ToValidUTF8(text, "\uFFFD"))
}

// appendComment takes as many options as the text needs.
func appendComment(b []byte, text string) []byte {
	for _, part := range split(strings.ToValidUTF8(text, "\uFFFD"), maxOption) {
		b = appendOption(b, optComment, part)
	}
	return b
}

func appendNumber(b []byte, code uint16, n uint64) []byte {
	return le.AppendUint64(appendOptionHeader(b, code, 8), n)
}

// timestamp returns the number whose little-endian form is a pcapng time,
// which has its high half first.
func timestamp(nanoseconds int64) uint64 {
	return uint64(nanoseconds)<<32 | uint64(nanoseconds)>>32
}

// byteOrder is true for big-endian. Unlike binary.ByteOrder, its methods are inlined.
type byteOrder bool

const littleEndian byteOrder = false

func (big byteOrder) u16(b []byte) uint16 {
	if big {
		return bits.ReverseBytes16(le.Uint16(b))
	}
	return le.Uint16(b)
}

func (big byteOrder) u32(b []byte) uint32 {
	if big {
		return bits.ReverseBytes32(le.Uint32(b))
	}
	return le.Uint32(b)
}

func (big byteOrder) u64(b []byte) uint64 {
	if big {
		return bits.ReverseBytes64(le.Uint64(b))
	}
	return le.Uint64(b)
}

// eachOption visits options up to the first that is malformed.
func (big byteOrder) eachOption(b []byte, visit func(code uint16, value []byte)) error {
	for len(b) >= 4 {
		code, length := big.u16(b), int(big.u16(b[2:]))
		if code == 0 {
			break
		}
		if 4+padded(length) > len(b) {
			return corruption(fmt.Sprintf("option %d claims %d bytes, more than its block has left", code, length))
		}
		visit(code, b[4:4+length])
		b = b[4+padded(length):]
	}
	return nil
}

// clip cuts text to at most limit bytes, between characters.
func clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	for end := limit; end > limit-utf8.UTFMax; end-- {
		if utf8.RuneStart(text[end]) {
			return text[:end]
		}
	}
	return text[:limit]
}

// split returns text in one or more parts of at most limit bytes.
func split(text string, limit int) []string {
	var parts []string
	for {
		part := clip(text, limit)
		parts = append(parts, part)
		if text = text[len(part):]; text == "" {
			return parts
		}
	}
}
