//go:build linux

package main

import (
	"math/rand/v2"
	"net/netip"

	"github.com/rocecap/rocecap/roce"
)

// scatteredQPNs returns n QPNs, the same on every run. No two are equal or
// adjacent, so no filter can fold them into ranges.
func scatteredQPNs(n int) []uint32 {
	random := rand.New(rand.NewPCG(2, 2))
	taken := map[uint32]bool{0: true, 1: true} // the management QPs
	var qpns []uint32
	for len(qpns) < n {
		if qpn := random.Uint32N(1 << 24); !taken[qpn] {
			taken[qpn-1], taken[qpn], taken[qpn+1] = true, true, true
			qpns = append(qpns, qpn)
		}
	}
	return qpns
}

// sendFrames returns count RC sends over IPv4, to each of the QPNs in turn.
// RoCE grows in steps of four bytes, so an Ethernet trailer makes up the size.
func sendFrames(qpns []uint32, count, size int) [][]byte {
	b := roce.Builder{
		Version: roce.V2,
		SrcMAC:  [6]byte{2, 0, 0, 0, 0, 1}, // as on the stand-in's first port
		DstMAC:  [6]byte{2, 0, 0, 0, 0, 2},
		Src:     roce.GIDFrom(netip.MustParseAddr("192.0.2.1")),
		Dst:     roce.GIDFrom(netip.MustParseAddr("192.0.2.2")),
		Opcode:  roce.OpSendOnly,
	}
	room := size - len(b.Append(nil))
	b.Payload = make([]byte, room&^3)
	frames := make([][]byte, count)
	for i := range frames {
		b.QPN, b.PSN = qpns[i%len(qpns)], uint32(i/len(qpns))
		frames[i] = append(b.Append(nil), make([]byte, room&3)...)
	}
	return frames
}
