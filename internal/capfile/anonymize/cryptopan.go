package anonymize

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"math/bits"
)

// cryptoPAn flips each bit of an address or not, by a secret function of the bits before it. So two addresses share as
// many leading bits afterwards as before.
//
// The function is AES of those bits and their number. Crypto-PAn's own program has a fixed pad in place of the number.
// That gives every second bit the flip of the one before, and leaves about one IPv4 address in 10,000 as it is.
type cryptoPAn struct{ cipher cipher.Block }

func newCryptoPAn(key [32]byte) *cryptoPAn {
	block, _ := aes.NewCipher(key[:]) // The size is right.
	return &cryptoPAn{block}
}

// flips returns the bits to flip among the first width of a value. Bits count from the top.
func (c *cryptoPAn) flips(value uint64, width int) (flips uint64) {
	block := make([]byte, aes.BlockSize)
	for i := range width {
		binary.BigEndian.PutUint64(block, value&top(i))
		binary.BigEndian.PutUint64(block[8:], uint64(i))
		c.cipher.Encrypt(block, block)
		flips |= uint64(block[0]>>7) << (63 - i)
	}
	return flips
}

// top returns a word whose first n bits are set.
func top(n int) uint64 { return ^(^uint64(0) >> n) }

// class is a prefix that has a meaning of its own.
type class struct {
	value uint64
	bits  int
}

// pinned returns the bits of a value that must not flip, if it is to stay within its class and out of the others.
// Those are the bits that it shares with a class, and the next.
func pinned(value uint64, classes ...class) (mask uint64) {
	for _, c := range classes {
		mask |= top(min(bits.LeadingZeros64(value^c.value)+1, c.bits))
	}
	return mask
}
