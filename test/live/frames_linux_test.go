package live

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// plainHeaders is the length of Ethernet, IPv4, UDP and the BTH.
const plainHeaders = 14 + 20 + 8 + 12

func gid(address string) roce.GID { return roce.GIDFrom(netip.MustParseAddr(address)) }

// frame builds an RC send over IPv4 with 64 bytes of payload, as changed by the edits.
func frame(edits ...edit) []byte {
	b := roce.Builder{
		SrcMAC: [6]byte{2, 0, 0, 0, 0, 1}, DstMAC: [6]byte{2, 0, 0, 0, 0, 2},
		Src: gid("203.0.113.1"), Dst: gid("203.0.113.2"), SourcePort: 50000,
		Opcode: roce.OpSendOnly, PKey: 0xffff, QPN: 0x4242, PSN: 777,
	}
	payload(64)(&b)
	for _, change := range edits {
		change(&b)
	}
	return b.Append(nil)
}

type edit = func(*roce.Builder)

func v1(b *roce.Builder)            { b.Version = roce.V1 }
func ipv6(b *roce.Builder)          { b.Src, b.Dst = gid("2001:db8:7::1"), gid("fe80::202:c9ff:fe00:2") }
func op(opcode roce.Opcode) edit    { return func(b *roce.Builder) { b.Opcode = opcode } }
func qpn(n uint32) edit             { return func(b *roce.Builder) { b.QPN = n } }
func vlans(tags ...uint16) edit     { return func(b *roce.Builder) { b.VLANs = tags } }
func trafficClass(class uint8) edit { return func(b *roce.Builder) { b.TrafficClass = class } }
func sourcePort(port uint16) edit   { return func(b *roce.Builder) { b.SourcePort = port } }

// payload has a pattern of prime period, so that a piece copied from the wrong offset shows.
func payload(size int) edit {
	return func(b *roce.Builder) {
		b.Payload = make([]byte, size)
		for i := range b.Payload {
			b.Payload[i] = byte(i%251 + 1)
		}
	}
}

// numbered returns frames with the PSNs 0, 1, 2 and so on.
func numbered(count int, edits ...edit) [][]byte {
	frames := make([][]byte, count)
	for i := range frames {
		frames[i] = frame(append(edits, func(b *roce.Builder) { b.PSN = uint32(i) })...)
	}
	return frames
}

func psnOf(plainFrame []byte) int {
	return int(binary.BigEndian.Uint32(plainFrame[plainHeaders-4:]) & 0xffffff)
}

// withIPOptions puts four no-operation options in an untagged IPv4 frame.
func withIPOptions(plain []byte) []byte {
	longer := bytes.Join([][]byte{plain[:34], {1, 1, 1, 1}, plain[34:]}, nil)
	longer[14]++
	binary.BigEndian.PutUint16(longer[16:], uint16(len(longer)-14))
	return longer
}

// notRoCE returns near misses: the next UDP port, TCP, and a later fragment.
func notRoCE() [][]byte {
	port, tcp, fragment := frame(), frame(), frame()
	port[37]++
	tcp[23] = 6
	fragment[21] = 1
	return [][]byte{port, tcp, fragment}
}

// softRoCE returns the frames of all the Soft-RoCE captures.
func softRoCE(t *testing.T) (frames [][]byte) {
	t.Helper()
	for _, path := range testenv.SoftRoCE(t) {
		frames = append(frames, testenv.Frames(t, path)...)
	}
	return frames
}

// unusualFrames are what Soft-RoCE does not send.
func unusualFrames() [][]byte {
	return [][]byte{
		frame(v1), frame(v1, ipv6), frame(v1, vlans(3<<13|100)), frame(v1, trafficClass(26<<2|3), qpn(0x12)),
		frame(ipv6, trafficClass(26<<2|3)), frame(trafficClass(3)), frame(qpn(0xffffff)),
		frame(vlans(5<<13|200, 100)), frame(ipv6, vlans(100, 7<<13|300)), frame(vlans(6 << 13)),
		frame(op(roce.OpCNP), payload(0)), frame(op(0xe0)), frame(sourcePort(0)), withIPOptions(frame()),
		frame(func(b *roce.Builder) { b.PKey = 0x8001 }),
	}
}
