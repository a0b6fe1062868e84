// Package marked makes frames that have marked bytes wherever a frame can hold something that must not be shared.
package marked

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/roce"
)

// Mark is the byte that fills the secrets.
type Mark byte

// In reports whether data has three marks in a row, which is less than the shortest secret.
func (m Mark) In(data []byte) bool { return bytes.Contains(data, m.bytes(3)) }

func (m Mark) bytes(n int) []byte { return bytes.Repeat([]byte{byte(m)}, n) }

// cmSecrets has, for each attribute of the CM class, the ranges of its 232 bytes that are Q_Keys, additional information
// or private data. They are written out here, so that they check the layouts in package roce.
var cmSecrets = []struct {
	kind   roce.CMKind
	ranges [][2]int
}{
	{roce.CMReq, [][2]int{{28, 32}, {140, 232}}}, {roce.CMMRA, [][2]int{{10, 232}}}, {roce.CMRep, [][2]int{{8, 12}, {36, 232}}},
	{roce.CMRTU, [][2]int{{8, 232}}}, {roce.CMLAP, [][2]int{{64, 232}}}, {roce.CMAPR, [][2]int{{12, 232}}},
	{roce.CMDReq, [][2]int{{12, 232}}}, {roce.CMDRep, [][2]int{{8, 232}}}, {roce.CMRej, [][2]int{{12, 232}}},
	{roce.CMSIDRReq, [][2]int{{16, 232}}}, {roce.CMSIDRRep, [][2]int{{20, 232}}},
	{1, [][2]int{{0, 232}}}, {0x99, [][2]int{{0, 232}}},
}

// Frames returns every opcode, every CM message and other management datagrams, over IPv4, IPv6 and RoCEv1.
// Two marks give frames that differ only in their secrets and checksums.
func (m Mark) Frames() (frames [][]byte) {
	for _, b := range []roce.Builder{
		{Src: gid("192.0.2.1"), Dst: gid("192.0.2.2"), VLANs: []uint16{5}},
		{Src: gid("2001:db8::1"), Dst: gid("2001:db8::2")},
		{Src: gid("fe80::1"), Dst: gid("fe80::2"), Version: roce.V1},
	} {
		b.SourcePort, b.PKey, b.DstMAC = 50000, 0xffff, [6]byte{2, 5: 1}
		for _, b := range append(m.opcodes(b), m.management(b)...) {
			frames = append(frames, b.Append(nil))
		}
	}
	return frames
}

func gid(text string) roce.GID { return roce.GIDFrom(netip.MustParseAddr(text)) }

func (m Mark) opcodes(b roce.Builder) (all []roce.Builder) {
	wide := binary.BigEndian.Uint64(m.bytes(8))
	key := uint32(wide)
	b.RETH = roce.RETH{Address: wide, RKey: key, Length: 61}
	b.AtomicETH = roce.AtomicETH{Address: wide, RKey: key, SwapOrAdd: wide, Compare: wide}
	b.AETH, b.DETH = roce.AETH{Syndrome: roce.SyndromeACK, MSN: 9}, roce.DETH{QKey: key, SourceQPN: 0x34}
	b.AtomicAck, b.Immediate, b.InvalidateKey, b.SRQN, b.FETH = wide, key, key, 0x56, roce.FETH{Placement: 2}
	for opcode := range 256 {
		b.Opcode, b.QPN, b.PSN = roce.Opcode(opcode), uint32(0x100+opcode), 7
		for _, b.Payload = range [][]byte{nil, m.bytes(61)} {
			all = append(all, b)
			b.PSN++
		}
	}
	return all
}

func (m Mark) management(b roce.Builder) (all []roce.Builder) {
	const madHeader = 24
	for _, c := range cmSecrets {
		b.SetCM(roce.CM{Kind: c.kind, LocalID: 1, RemoteID: 1, QPN: 0x12, PSN: 7, Reason: 28})
		for _, r := range c.ranges {
			copy(b.Payload[madHeader+r[0]:], m.bytes(r[1]-r[0]))
		}
		all = append(all, b)
	}
	// RDMA-CM's header comes first, and its IPv4 form has room to spare.
	request := roce.CM{Kind: roce.CMReq, LocalID: 2, QPN: 0x13}
	request.SetAddresses(netip.MustParseAddrPort("192.0.2.1:40000"), netip.MustParseAddrPort("192.0.2.2:18515"))
	copy(request.PrivateData[4:], m.bytes(12))
	addresses := request.PrivateData[:36]
	request.PrivateData = slices.Concat(addresses, m.bytes(56))
	b.SetCM(request)
	all = append(all, b)
	// A lone address and a small key, both big-endian, have the shape of NVMe's private data.
	request.LocalID, request.PrivateData = 3, slices.Concat(addresses, []byte{0, 0, 0x7f, byte(m), byte(m), byte(m), 0x10, 0})
	b.SetCM(request)
	all = append(all, b)
	b.Src, b.Dst = b.Dst, b.Src
	b.SetCM(roce.CM{Kind: roce.CMRep, LocalID: 4, RemoteID: 3, QPN: 0x14, PrivateData: []byte{0, 0, byte(m), byte(m)}})
	all = append(all, b)
	// The subnet manager's and the subnet administrator's datagrams have keys in their bodies.
	for qpn, class := range []byte{0x01, 0x03} {
		b.QPN, b.Payload = uint32(qpn), append([]byte{1, class, 1, 1}, m.bytes(252)...)
		all = append(all, b)
	}
	return all
}
