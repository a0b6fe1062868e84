package read

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// agreeWithTshark compares the innermost addresses and the BTH of every frame, and returns how many there are.
func agreeWithTshark(t *testing.T, path string) int {
	t.Helper()
	args := []string{"-n", "-r", path, "-Y", "infiniband.bth", "-T", "fields", "-E", "occurrence=l", "-E", "separator=|"}
	for field := range strings.FieldsSeq("frame.number frame.len infiniband.bth.opcode infiniband.bth.destqp infiniband.bth.psn " +
		"frame.protocols infiniband.grh.sgid infiniband.grh.dgid ip.src ip.dst ipv6.src ipv6.dst") {
		args = append(args, "-e", field)
	}
	theirs, ours := strings.Fields(testenv.Tshark(t, args...)), lines(t, path)
	if len(ours) != len(theirs) {
		t.Fatalf("%d frames, and tshark has %d", len(ours), len(theirs))
	}
	for i, l := range ours {
		f := strings.Split(theirs[i], "|")
		ends := f[6:8]
		if strings.Contains(f[5], ":ip:udp:infiniband") || strings.HasPrefix(f[5], "ip:udp:infiniband") {
			ends = f[8:10]
		} else if strings.Contains(f[5], "ipv6:udp:infiniband") {
			ends = f[10:12]
		}
		want := fmt.Sprint(f[:5], must(netip.ParseAddr(ends[0])).Unmap(), must(netip.ParseAddr(ends[1])).Unmap())
		if got := fmt.Sprintf("[%d %d %d 0x%06x %d] %s %s", l.Frame, l.Len, l.Opcode, l.QPN, l.PSN, l.Src, l.Dst); got != want {
			t.Fatalf("got %s, and tshark %s", got, want)
		}
	}
	return len(ours)
}

// joined puts files end to end, each interface apart, to spare a start of tshark for each.
func joined(t *testing.T, paths []string) string {
	path := filepath.Join(t.TempDir(), "all.pcapng")
	mergecap := exec.Command(testenv.Program(t, "mergecap"), append([]string{"-a", "-I", "none", "-w", path}, paths...)...)
	if r := finish(t, mergecap); r.status != 0 {
		t.Fatal(r.messages)
	}
	return path
}

func TestSoftRoCEEqualsTshark(t *testing.T) {
	// The cases include InfiniBand without addresses, and sFlow, whose samples only tshark decodes.
	paths := slices.DeleteFunc(must(filepath.Glob(testenv.RepoDir(t)+"/testdata/*/*.pcap*")), func(path string) bool { return filepath.Base(filepath.Dir(path)) == "cases" })
	if n := agreeWithTshark(t, joined(t, paths)); n < 300 {
		t.Errorf("only %d frames", n)
	}
}

func TestPublicCapturesEqualTshark(t *testing.T) {
	paths := must(filepath.Glob(filepath.Join(filepath.Dir(testenv.Public(t, "qinq.pcap")), "*.pcap")))
	if n := agreeWithTshark(t, joined(t, paths)); n < 300 {
		t.Errorf("only %d frames", n)
	}
}

func write(version roce.Version, src, dst string, vlans ...uint16) []byte {
	b := roce.Builder{
		Version: version, Src: roce.GIDFrom(netip.MustParseAddr(src)), Dst: roce.GIDFrom(netip.MustParseAddr(dst)), VLANs: vlans,
		SourcePort: 50000, Opcode: roce.OpWriteOnly, PKey: 0xffff, QPN: 0x12, PSN: 7, Payload: make([]byte, 100),
	}
	return b.Append(nil)
}

func unhex(text string) []byte { return must(hex.DecodeString(strings.ReplaceAll(text, " ", ""))) }

const macs = "020000000001 020000000002"

// A wrapping is an IP protocol, and what stands between that header and the inner frame.
type wrapping struct {
	kind     string
	id       int
	protocol byte
	header   string
	bareIP   bool
}

var wrappings = []wrapping{
	{"erspan1", 0, 47, "0000 88be", false},
	{"erspan2", 5, 47, "1000 88be 00000001 1000 0005 00000000", false},
	{"erspan3", 6, 47, "1000 22eb 00000001 2000 0006 00000000 0000 0000", false},
	{"erspan3", 6, 47, "0000 22eb 2000 0006 00000000 0000 0001 0c00000000000000", false},
	{"erspan3", 6, 47, "1000 22eb 00000001 2000 0006 00000000 0000 0800", true},
	{"gre", 0, 47, "0000 6558", false},
	{"gre", 9, 47, "b000 6558 00000000 00000009 00000001", false},
	{"spectrum", 0, 47, "0000 8949" + strings.Repeat("ab", 22), false},
	{"vxlan", 70000, 17, "c000 12b5 0000 0000 08000000 01117000", false},
	{"vxlan", 70000, 17, "c000 2118 0000 0000 08000000 01117000", false},
}

// known is false for what tshark does not look into by default.
func (w wrapping) known() bool {
	return w.kind != "spectrum" && !strings.Contains(w.header, " 2118 ") && !w.bareIP
}

func (w wrapping) around(inner []byte, overIPv6 bool) []byte {
	if w.bareIP {
		inner = inner[14:]
	}
	payload := append(unhex(w.header), inner...)
	if w.protocol == 17 {
		binary.BigEndian.PutUint16(payload[4:], uint16(len(payload)))
	}
	outer := fmt.Sprintf("0800 4500 %04x 00004000 40%02x 0000 c6336401 c6336402", 20+len(payload), w.protocol)
	if overIPv6 {
		outer = fmt.Sprintf("8100 0063 86dd 60000000 %04x %02x40 fd%030x fd%030x", len(payload), w.protocol, 1, 2)
	}
	return append(unhex(macs+outer), payload...)
}

func TestWrappedFrames(t *testing.T) {
	inners := [][]byte{
		write(roce.V2, "192.0.2.1", "192.0.2.2"), write(roce.V2, "2001:db8::1", "2001:db8::2"),
		write(roce.V1, "fe80::1", "fe80::2"), write(roce.V2, "192.0.2.1", "192.0.2.2", 3, 4),
	}
	var frames, known [][]byte
	var want []string
	for _, w := range wrappings {
		for i, inner := range inners {
			if w.bareIP && i > 1 {
				continue
			}
			whole := w.around(inner, i%2 == 1)
			nested := wrappings[1].around(wrappings[8].around(whole, true), false)
			// The outer frame's check sequence must not be taken for the ICRC.
			cut := append(w.around(inner[:len(inner)-4], i%2 == 0), 1, 2, 3, 4)
			corrupt := bytes.Clone(whole)
			corrupt[len(corrupt)-9] ^= 1
			frames = append(frames, whole, nested, cut, corrupt)
			for _, icrc := range []string{"good", "good", "unchecked", "bad"} {
				want = append(want, fmt.Sprint(w.kind, w.id, icrc, 0x12, 7))
			}
			if w.known() {
				known = append(known, whole, nested)
			}
		}
	}
	saysCut := wrapping{protocol: 47, header: "1000 88be 00000001 1000 0405 00000000"}
	frames = append(frames, saysCut.around(append(bytes.Clone(inners[0][:len(inners[0])-4]), 1, 2, 3, 4), false), inners[0])
	want = append(want, fmt.Sprint("erspan2", 5, "unchecked", 0x12, 7), fmt.Sprint("", 0, "good", 0x12, 7))
	frames = append(frames, wrappings[0].around(frames[1], false)) // too deep

	var got []string
	for _, l := range lines(t, save(t, packet.LinkEthernet, frames...)) {
		got = append(got, fmt.Sprint(l.Wrapper.Kind, l.Wrapper.ID, l.ICRC, l.QPN, l.PSN))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got\n%q, want\n%q", got, want)
	}
	if n := agreeWithTshark(t, save(t, packet.LinkEthernet, known...)); n != len(known) {
		t.Errorf("%d frames of %d", n, len(known))
	}
	for _, frame := range frames {
		for n := range frame {
			var p roce.Packet
			if p.ParseWrapped(packet.LinkEthernet, frame[:n:n]) && n < len(frame)-4 && p.CheckICRC() != roce.ICRCUnchecked {
				t.Fatalf("%x cut to %d: ICRC %v", frame, n, p.CheckICRC())
			}
		}
	}
}

func TestCookedAndRawIP(t *testing.T) {
	v4, v6 := write(roce.V2, "192.0.2.1", "192.0.2.2"), write(roce.V2, "2001:db8::1", "2001:db8::2")
	mirrored := wrappings[1].around(v4, false)
	var cooked, cooked2 [][]byte
	for _, frame := range [][]byte{v4, v6, mirrored, write(roce.V1, "fe80::1", "fe80::2", 5)} {
		cooked = append(cooked, append(unhex("0000 0001 0006 0200000000010000"), frame[12:]...))
		cooked2 = append(cooked2, slices.Concat(frame[12:14], unhex("0000 00000002 0001 00 06 0200000000010000"), frame[14:]))
	}
	paths := []string{
		save(t, 113, cooked...), save(t, 276, cooked2...), save(t, 101, v4[14:], v6[14:], mirrored[14:]), save(t, 228, v4[14:]), save(t, 229, v6[14:]),
	}
	var sections []byte
	for _, path := range paths {
		sections = append(sections, must(os.ReadFile(path))...)
	}
	in, out := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	if err := os.WriteFile(in, sections, 0o600); err != nil {
		t.Fatal(err)
	}
	read(t, in, "-w", out)
	if n := agreeWithTshark(t, out); n != 13 || strings.Count(read(t, in, "--json").out, `"icrc":"good"`) != n {
		t.Errorf("%d frames of 13:\n%s", n, read(t, in).out)
	}
	if r := finish(t, command(t, in, "-w", out, "--format", "pcap")); r.status != 1 || !strings.Contains(r.messages, "one link type") {
		t.Errorf("several link types in a pcap file: %+v", r)
	}
}

func TestJSONOfEveryHeader(t *testing.T) {
	b := roce.Builder{
		AETH: roce.AETH{Syndrome: roce.SyndromeRNR | 1, MSN: 2}, DETH: roce.DETH{QKey: 3, SourceQPN: 4}, FETH: roce.FETH{Selectivity: 1, Placement: 2},
		RETH: roce.RETH{Address: 1 << 63, RKey: 5, Length: 6}, AtomicETH: roce.AtomicETH{Address: 16, RKey: 7, SwapOrAdd: 17, Compare: 18},
		AtomicAck: 19, Immediate: 8, InvalidateKey: 9, SRQN: 10, VLANs: []uint16{3<<13 | 100, 5},
	}
	var frames [][]byte
	for opcode := range 256 {
		b.Opcode = roce.Opcode(opcode)
		frames = append(frames, b.Append(nil))
	}
	for kind := roce.CMReq - 1; kind <= roce.CMAPR; kind++ {
		b.SetCM(roce.CM{Kind: kind, Reason: roce.RejectByApplication, QPN: 33})
		frames = append(frames, b.Append(nil), b.Append(nil)[:104])
	}
	path := save(t, packet.LinkEthernet, frames...)
	if all := lines(t, path); len(all) != len(frames) || all[0].Time != "2025-03-01T23:59:58.000000000Z" {
		t.Fatalf("%d lines, the first %+v", len(all), all[0])
	}
	out := strings.Split(read(t, path, "--json").out, "\n")
	for index, want := range map[roce.Opcode]string{
		roce.OpAtomicAck:                   `"aeth":{"syndrome":33,"meaning":"RNR NAK","msn":2,"rnr_wait_ns":10000},"atomic_ack_eth":{"original":"0x13"}`,
		roce.OpFlush:                       `"feth":{"selectivity":1,"placement":2},"reth":{"addr":"0x8000000000000000","rkey":5,"length":6}`,
		roce.XRC | roce.OpCompareSwap:      `"xrceth":{"srqn":10},"atomic_eth":{"addr":"0x10","rkey":7,"swap_add":"0x11","compare":"0x12"}`,
		roce.UD | roce.OpSendOnlyImmediate: `"deth":{"qkey":3,"src_qpn":4},"imm":8`,
		roce.OpSendOnlyInvalidate:          `"vlans":[{"id":100,"priority":3},{"id":5,"priority":0}],"ieth":{"rkey":9}`,
	} {
		if !strings.HasSuffix(out[index], want+"}") {
			t.Errorf("%s lacks %s", out[index], want)
		}
	}
	for _, want := range []string{`"reason":28,"reason_text":"refused by the application"`, `"remote_qpn":33`, `"local_qpn":33`, `"truncated":true`} {
		if !strings.Contains(strings.Join(out[256:], "\n"), want) {
			t.Errorf("no CM message has %s", want)
		}
	}
}
