package live

import (
	"encoding/binary"
	"slices"
)

// wrapper is one way in which a switch mirrors a frame.
type wrapper struct {
	name     string
	protocol byte
	header   []byte
	// foreign says that tshark does not know it.
	foreign bool
}

var wrappers = []wrapper{
	{"ERSPAN I", 47, []byte{0, 0, 0x88, 0xbe}, false},
	{"ERSPAN II", 47, []byte{0x10, 0, 0x88, 0xbe, 0, 0, 0, 1, 0x10, 0, 0, 7, 0, 0, 0, 0}, false},
	{"ERSPAN III", 47, []byte{0x10, 0, 0x22, 0xeb, 0, 0, 0, 1, 0x20, 0, 0, 7, 0, 0, 0, 0, 0, 0, 0, 0}, false},
	{"GRE", 47, []byte{0x20, 0, 0x65, 0x58, 0, 0, 0, 9}, false},
	{"Spectrum", 47, append([]byte{0, 0, 0x89, 0x49}, make([]byte, 22)...), true},
	{"VXLAN", 17, []byte{0xc0, 0, 0x12, 0xb5, 0, 0, 0, 0, 8, 0, 0, 0, 0, 0, 5, 0}, false},
}

func (w wrapper) wrap(inner []byte, overIPv6 bool) []byte {
	payload := slices.Concat(w.header, inner)
	if w.protocol == 17 {
		binary.BigEndian.PutUint16(payload[4:], uint16(len(payload)))
	}
	macs := []byte{2, 0, 0, 0, 9, 1, 2, 0, 0, 0, 9, 2}
	if overIPv6 {
		src, dst := gid("2001:db8:9::1"), gid("2001:db8:9::2")
		ip := []byte{0x86, 0xdd, 0x60, 0, 0, 0, byte(len(payload) >> 8), byte(len(payload)), w.protocol, 64}
		return slices.Concat(macs, ip, src[:], dst[:], payload)
	}
	length := 20 + len(payload)
	ip := []byte{8, 0, 0x45, 0, byte(length >> 8), byte(length), 0, 0, 0, 0, 64, w.protocol, 0, 0, 203, 0, 113, 1, 203, 0, 113, 2}
	return slices.Concat(macs, ip, payload)
}
