package roce

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func inEthernet(etherType uint16, payload ...byte) []byte {
	return append(binary.BigEndian.AppendUint16(make([]byte, 12), etherType), payload...)
}

func inIPv4(protocol byte, payload ...byte) []byte {
	ip := append(make([]byte, ipv4Len), payload...)
	ip[0], ip[9] = 0x45, protocol
	binary.BigEndian.PutUint16(ip[2:], uint16(len(ip)))
	return inEthernet(etherTypeIPv4, ip...)
}

func inUDP(port uint16, payload ...byte) []byte {
	udp := append(make([]byte, udpLen), payload...)
	binary.BigEndian.PutUint16(udp[2:], port)
	binary.BigEndian.PutUint16(udp[4:], uint16(len(udp)))
	return inIPv4(protocolUDP, udp...)
}

func inTCP(port uint16, payload ...byte) []byte {
	tcp := append(make([]byte, 20), payload...)
	binary.BigEndian.PutUint16(tcp[2:], port)
	tcp[12] = 5 << 4
	return inIPv4(protocolTCP, tcp...)
}

// sFlowOf returns a datagram with a counter sample, and an expanded flow sample that has a switch record and the frame's start.
func sFlowOf(frame []byte) []byte {
	words := func(values ...uint32) (b []byte) {
		for _, v := range values {
			b = binary.BigEndian.AppendUint32(b, v)
		}
		return b
	}
	item := func(format uint32, parts ...[]byte) []byte {
		body := slices.Concat(parts...)
		return append(words(format, uint32(len(body))), body...)
	}
	header := append(slices.Clone(frame), make([]byte, 128)...)[:128]
	return slices.Concat(words(5, 2), make([]byte, 28), words(2), item(2, words(1, 2, 0)),
		item(3, make([]byte, 40), words(2), item(1001, words(1, 0, 1, 0)), item(1, words(1, 1500, 4, 128), header)))
}

func TestIdentify(t *testing.T) {
	bth := []byte{byte(OpSendOnly), 0x40, 0xff, 0xff, 0, 0, 0, 0x11, 0x80, 0, 0, 1, 0, 0, 0, 0}
	fpdu := append([]byte{0, 22, 0x41, 0x43}, make([]byte, 24)...)
	random := rand.New(rand.NewPCG(1, 2))
	for i, c := range []struct {
		frame []byte
		want  Other
	}{
		{inEthernet(0x0806, 0), Other{Kind: OtherARP}},
		{inEthernet(etherTypeVLAN, 0, 5, 0x88, 0x08, 1, 1), Other{Kind: OtherPause}},
		{inEthernet(0x88f7), Other{OtherEtherType, 0x88f7}},
		{inEthernet(39), Other{Kind: OtherLLC}},
		{inIPv4(89), Other{OtherIP, 89}},
		{inIPv4(50), Other{Kind: OtherEncrypted}},
		{inIPv4(protocolGRE, 0, 0, 0x88, 0xbe), Other{Kind: OtherMirror}},
		{inIPv4(protocolGRE, 0, 0, 8, 0), Other{Kind: OtherTunnel}},
		{inUDP(53, make([]byte, 16)...), Other{Kind: OtherUDP}},
		{inUDP(4792, bth...), Other{OtherPort, 4792}},
		{inUDP(MRCPort, 0xc6), Other{OtherPort, MRCPort}},
		{inUDP(UDPPort, bth[:8]...), Other{Kind: OtherCut}},
		{inUDP(4793), Other{Kind: OtherUltraEthernet}},
		{inUDP(6081), Other{Kind: OtherGeneve}},
		{inUDP(6343, sFlowOf(inTCP(22))...), Other{Kind: OtherSFlow}},
		{inUDP(9999, sFlowOf(inUDP(UDPPort, bth...))...), Other{Kind: OtherSFlowOfRoCE}},
		{inTCP(NVMePort), Other{Kind: OtherTCP}},
		{inTCP(NVMePort, 4, 0, 72, 0), Other{Kind: OtherNVMeTCP}},
		{inTCP(NVMePort, fpdu...), Other{Kind: OtherIWARP}},
		{inTCP(80, append(fpdu, 0)...), Other{Kind: OtherTCP}},
		{inTCP(7174, []byte("MPA ID Req Frame")...), Other{Kind: OtherIWARP}},
	} {
		var got Other
		allocations := testing.AllocsPerRun(1, func() { got = Identify(packet.LinkEthernet, c.frame, len(c.frame)) })
		if got != c.want || allocations != 0 {
			t.Errorf("frame %d is %v with %v allocations, want %v", i, got, allocations, c.want)
		}
		for kept := 1; kept <= len(c.frame); kept++ {
			damaged := slices.Clip(slices.Clone(c.frame[:kept]))
			damaged[random.IntN(kept)] = byte(random.Uint32())
			if got := Identify(packet.LinkEthernet, damaged, len(c.frame)); got.Kind > OtherRawInfiniBand {
				t.Errorf("%x is %v", damaged, got)
			}
		}
	}
}
