package filtertest

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
)

// Wrap puts a frame in up to four random mirror wrappers, now and then a
// damaged one, and now and then cuts the result as a switch would.
func Wrap(r *rand.Rand, frame []byte) []byte {
	for range []int{1, 1, 1, 1, 2, 3, 4}[r.IntN(7)] {
		frame = wrapOnce(r, frame)
	}
	switch r.IntN(12) {
	case 0:
		frame[r.IntN(min(len(frame), 120))] ^= 1 << r.IntN(8)
	case 1:
		frame = frame[:max(54, r.IntN(len(frame)))]
	}
	return frame
}

func words(values ...int) (bytes []byte) {
	for _, v := range values {
		bytes = binary.BigEndian.AppendUint16(bytes, uint16(v))
	}
	return bytes
}

func wrapOnce(r *rand.Rand, inner []byte) []byte {
	protocol, payload := 47, inGRE(r, inner)
	if r.IntN(4) == 0 {
		protocol, payload = 17, slices.Concat(words(r.IntN(65536), []int{4789, 8472}[r.IntN(2)]), noise(r, 12), inner)
	}
	length := len(payload)
	if r.IntN(8) == 0 {
		length = r.IntN(length) * r.IntN(2) // ends early, or left unset
	}
	frame := noise(r, 12)
	for range []int{0, 0, 0, 0, 1, 2, 3}[r.IntN(7)] {
		frame = append(frame, words(0x8100, r.IntN(8))...)
	}
	if r.IntN(3) == 0 {
		return slices.Concat(frame, words(0x86dd, 0x6000, 0, length, protocol<<8), noise(r, 32), payload)
	}
	options := []int{0, 0, 0, 1, 10}[r.IntN(5)]
	return slices.Concat(frame, words(0x0800, (0x45+options)<<8, 20+4*options+length, 0, 0, protocol, 0), noise(r, 8+4*options), payload)
}

func inGRE(r *rand.Rand, inner []byte) []byte {
	flags, options := 0, 0
	for _, flag := range []int{0x8000, 0x2000, 0x1000} {
		if r.IntN(2) == 0 {
			flags, options = flags|flag, options+4
		}
	}
	kind, header := 0x6558, []byte(nil)
	switch r.IntN(6) {
	case 0:
		kind, header = 0x8949, noise(r, 22)
	case 1, 2:
		kind, header = 0x88be, noise(r, flags&0x1000>>12*8)
	case 3:
		platform, bareIP := r.IntN(2), r.IntN(3)/2
		kind, header = 0x22eb, slices.Concat(noise(r, 10), words(bareIP*2<<10|platform), noise(r, 8*platform))
		inner = inner[14*bareIP:]
	case 4:
		kind, inner = int(binary.BigEndian.Uint16(inner[12:])), inner[14:]
	}
	return slices.Concat(words(flags, kind), noise(r, options), header, inner)
}
