package roce_test

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// oneAddress gives all addresses of a kind the same stand-in.
type oneAddress struct{}

func (oneAddress) MAC(roce.MAC) roce.MAC { return roce.MAC{2, 5: 1} }
func (oneAddress) GUID(uint64) uint64    { return 0x0102030405060708 }
func (oneAddress) GID(gid roce.GID) roce.GID {
	if gid.Addr().Is4() {
		return roce.GIDFrom(netip.MustParseAddr("203.0.113.1"))
	}
	return roce.GIDFrom(netip.MustParseAddr("3fff::1"))
}

// site is the byte that fills all that may tell whose a frame is.
type site byte

// hex reads bytes in which xx is the site's.
func (s site) hex(format string, args ...any) []byte {
	b, err := hex.DecodeString(strings.NewReplacer(" ", "", "xx", fmt.Sprintf("%02x", byte(s))).Replace(fmt.Sprintf(format, args...)))
	if err != nil {
		panic(err)
	}
	return b
}

func (s site) bytes(n int) []byte { return bytes.Repeat([]byte{byte(s)}, n) }

// siteInCM has the ranges of each message's body that hold GIDs, GUIDs or reserved words, from the specification.
var siteInCM = map[roce.CMKind][][2]int{
	roce.CMReq: {{8, 28}, {56, 88}, {100, 132}}, roce.CMRep: {{28, 36}}, roce.CMLAP: {{8, 12}, {16, 20}, {24, 56}}, roce.CMRej: {{12, 84}},
	roce.CMAPR: {{12, 84}}, roce.CMSIDRReq: {{8, 16}}, roce.CMSIDRRep: {{12, 20}, {24, 96}},
}

func (s site) builders() (all []roce.Builder) {
	for _, size := range []int{4, 16} {
		ip, _ := netip.AddrFromSlice(s.bytes(size))
		b := roce.Builder{Src: roce.GIDFrom(ip), Dst: roce.GIDFrom(ip), SrcMAC: [6]byte(s.bytes(6)), DstMAC: [6]byte(s.bytes(6)), VLANs: []uint16{5}, QPN: 9}
		all = append(all, b)
		for kind := roce.CMReq; kind <= roce.CMAPR; kind++ {
			b.SetCM(roce.CM{Kind: kind})
			for _, r := range siteInCM[kind] {
				copy(b.Payload[24+r[0]:], s.bytes(r[1]-r[0]))
			}
			all = append(all, b)
			for _, lengthAndReason := range []string{"10 0004", "20 000c", "20 0012"} {
				if kind == roce.CMRej {
					b.Payload = slices.Concat(b.Payload[:24+9], s.hex("%s", lengthAndReason), b.Payload[24+12:])
					all = append(all, b)
				}
			}
		}
		for _, kind := range []roce.CMKind{roce.CMReq, roce.CMSIDRReq} {
			cm := roce.CM{Kind: kind}
			cm.SetAddresses(netip.AddrPortFrom(ip, 40000), netip.AddrPortFrom(ip, 4420))
			b.SetCM(cm)
			all = append(all, b)
		}
	}
	return all
}

type linked struct {
	link  packet.LinkType
	frame []byte
}

func (s site) frames() (all []linked) {
	pause := roce.PauseOf(roce.MAC(s.bytes(6)), 3, 100)
	ethernet := [][]byte{pause.Append(nil)}
	for _, b := range s.builders() {
		ethernet = append(ethernet, b.Append(nil))
		if b.Src.Addr().Is4() {
			continue
		}
		b.Version = roce.V1
		ethernet = append(ethernet, b.Append(nil))
		b.Version = roce.IB
		for _, global := range []bool{false, true} {
			native := b.AppendInfiniBand(nil, roce.LRH{SLID: 1, DLID: 2, Global: global})
			all = append(all, linked{packet.LinkInfiniBand, native}, linked{packet.LinkERF, append(s.hex("0000000000000000 95 04 0000 0000 0000 11xxxxxxxxxxxxxx"), native...)})
		}
	}
	for i, frame := range ethernet {
		all = append(all, linked{packet.LinkEthernet, frame},
			linked{113, append(s.hex("0000 0001 0006 xxxxxxxxxxxxxxxx"), frame[12:]...)},
			linked{113, append(s.hex("0000 030a 0004 xxxxxxxxxxxxxxxx"), frame[12:]...)},
			linked{276, slices.Concat(frame[12:14], s.hex("xxxx 00000002 0001 00 06 xxxxxxxxxxxxxxxx"), frame[14:])},
			linked{packet.LinkERF, append(s.hex("0000000000000000 02 04 0000 0000 0000 xxxx"), frame...)})
		if i < 4 {
			for n := range 12 {
				all = append(all, linked{packet.LinkEthernet, s.wrap(n, frame)}, linked{packet.LinkEthernet, s.wrap(n+3, s.wrap(n, frame))})
			}
		}
	}
	return all
}

func (s site) wrap(n int, inner []byte) []byte {
	sum := crc32.ChecksumIEEE(inner)&0xffff | 1
	protocol, header := 47, [][]byte{
		s.hex("b000 6558 %04x xxxx xxxxxxxx 00000001", sum), s.hex("0000 8949 %s", strings.Repeat("xx", 22)), s.hex("0000 88be"),
		s.hex("1000 88be 00000001 1000 0005 xxxxxxxx"), s.hex("0000 22eb 2000 0006 00000001 xxxx 0001 0cxxxxxxxxxxxxxx"),
		s.hex("xxxx 12b5 %04x %04x 08xxxxxx 000007xx", 16+len(inner), sum),
	}[n/2%6]
	if n/2%6 == 5 {
		protocol = 17
	}
	length := len(header) + len(inner)
	outer := s.hex("0800 4700 %04x 00004000 40%02x xxxx xxxxxxxx xxxxxxxx 0707 04 xxxxxxxx 00", 28+length, protocol)
	if n%2 == 0 {
		outer = s.hex("86dd 6000xxxx %04x %02x40 %s", length, protocol, strings.Repeat("xx", 32))
	}
	return slices.Concat(s.bytes(12), outer, header, inner)
}

// anonymous returns nil for a frame that is not read.
func anonymous(t *testing.T, link packet.LinkType, frame []byte) []byte {
	var before, after roce.Packet
	var redactor roce.Redactor
	isPacket := before.ParseWrapped(link, frame)
	pause, isPause := roce.ParsePause(link, frame)
	switch {
	case isPacket:
		frame = redactor.Redact(&before)
	case isPause:
		frame = redactor.RedactPause(link, frame)
	}
	out, ok := (&roce.Readdresser{Map: oneAddress{}}).Readdress(link, frame)
	pauseAfter, _ := roce.ParsePause(link, out)
	if ok != (isPacket || isPause) || ok && len(out) != len(frame) || after.ParseWrapped(link, out) != isPacket || pauseAfter.Quanta != pause.Quanta ||
		isPacket && (after.CheckICRC() != before.CheckICRC() || after.QPN != before.QPN || after.VLANs != before.VLANs || after.PayloadLen() != before.PayloadLen()) {
		t.Fatalf("%x\nbecame\n%x", frame, out)
	}
	return out
}

// If two sites' frames become the same bytes, wherever they were cut, then no field and no checksum tells of a site.
func TestReaddressedFramesTellOfNoSite(t *testing.T) {
	others := site(0x5c).frames()
	for i, f := range site(0xa7).frames() {
		if anonymous(t, f.link, f.frame) == nil {
			t.Fatalf("%x is not read", f.frame)
		}
		for n := range len(f.frame) + 1 {
			if a, b := anonymous(t, f.link, f.frame[:n]), anonymous(t, f.link, others[i].frame[:n]); !bytes.Equal(a, b) {
				t.Fatalf("%x\nbecame\n%x\nand another site's\n%x", f.frame[:n], a, b)
			}
		}
	}
}

func TestARejectKeepsTheAddressThatItNames(t *testing.T) {
	var found int
	for _, b := range site(0xa7).builders() {
		var p roce.Packet
		p.Parse(anonymous(t, packet.LinkEthernet, b.Append(nil)))
		mad, _ := p.Payload()
		switch cm, _ := p.CM(); {
		case cm.Reason == roce.RejectTimeout && binary.BigEndian.Uint64(mad[24+12:]) == (oneAddress{}).GUID(0),
			cm.Reason == roce.RejectInvalidGID && roce.GID(mad[24+12:]).String() == "3fff::1":
			found++
		}
	}
	if found != 4 {
		t.Errorf("%d rejects have their address", found)
	}
}

func TestDamagedFramesAreReaddressed(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 20000 {
		if frame := filtertest.Frame(r); len(frame) >= 54 {
			anonymous(t, packet.LinkEthernet, frame)
			anonymous(t, packet.LinkEthernet, filtertest.Wrap(r, frame))
		}
	}
}
