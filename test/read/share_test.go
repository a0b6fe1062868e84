package read

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/internal/testing/marked"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const mark, otherMark marked.Mark = 0xa7, 0x5c

func shared(t *testing.T, in string, flags ...string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "shared")
	read(t, append(flags, in, "--headers-only", "-w", out)...)
	return out
}

// summed stands for any checksum, being a function of all the bytes.
func summed(data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.ChecksumIEEE(data)|0x01010101)
}

// disguises are the forms in which a file may have an Ethernet frame.
var disguises = map[string]struct {
	link packet.LinkType
	make func(i int, frame []byte) []byte
}{
	"plain":    {packet.LinkEthernet, func(_ int, f []byte) []byte { return f }},
	"with FCS": {packet.LinkEthernet, func(_ int, f []byte) []byte { return append(f, summed(f)...) }},
	"cut":      {packet.LinkEthernet, func(i int, f []byte) []byte { return f[:len(f)-1-i*7%max(len(f)-74, 1)] }},
	"corrupt": {packet.LinkEthernet, func(_ int, f []byte) []byte {
		f[len(f)-1] ^= 1
		return f
	}},
	"cooked": {113, func(_ int, f []byte) []byte { return append(unhex("0000 0001 0006 0200000000010000"), f[12:]...) }},
	"wrapped": {packet.LinkEthernet, func(i int, f []byte) []byte {
		for _, w := range []wrapping{wrappings[5+i%2], wrappings[8]} {
			inner := f
			f = w.around(inner, i%3 == 0)
			if header := f[len(f)-len(inner)-len(unhex(w.header)):]; w.protocol == 17 {
				copy(header[6:8], summed(inner))
			} else if header[0]&0x80 != 0 {
				copy(header[4:6], summed(inner))
			}
		}
		return append(f, summed(f)...)
	}},
	"InfiniBand": {packet.LinkERF, func(_ int, f []byte) []byte {
		var p roce.Packet
		p.Parse(f)
		transport := f[p.HeaderEnd()-p.Opcode.HeaderLen()-12 : len(f)-4]
		words := uint16(8+len(transport)+4) / 4
		native := slices.Concat(unhex(fmt.Sprintf("0002 0002 %04x 0001", words)), transport)
		native[0], native[12] = 0xf0, 0xff
		icrc := crc32.ChecksumIEEE(native)
		native[0], native[12] = 0, 0
		native = binary.LittleEndian.AppendUint32(native, icrc)
		return ibframe.ERF(append(native, summed(native)[:2]...))
	}},
}

// If two captures that differ in every secret give the same bytes, then no field and no checksum tells anything of one.
func TestHeadersOnlyDependsOnNoSecret(t *testing.T) {
	for name, disguise := range disguises {
		t.Run(name, func(t *testing.T) {
			var in [2]string
			for i, m := range []marked.Mark{mark, otherMark} {
				frames := m.Frames()
				for n := range frames {
					frames[n] = disguise.make(n, frames[n])
				}
				in[i] = save(t, disguise.link, frames...)
			}
			// The last selection gets its REQ as context.
			for _, flags := range [][]string{nil, {"--format=pcap"}, {"-f", "src gid 192.0.2.2"}} {
				a, b := must(os.ReadFile(shared(t, in[0], flags...))), must(os.ReadFile(shared(t, in[1], flags...)))
				if !mark.In(must(os.ReadFile(in[0]))) || mark.In(a) || !bytes.Equal(a, b) {
					t.Errorf("with %q a secret is left", flags)
				}
			}
			before, after := lines(t, in[0]), lines(t, shared(t, in[0], "--no-context"))
			if len(before) < 1500 || len(after) != len(before) {
				t.Fatalf("%d frames became %d", len(before), len(after))
			}
			for i, l := range after {
				if l.ICRC == "unchecked" && before[i].ICRC == "good" {
					l.ICRC = "good"
				}
				if l != before[i] || (l.ICRC == "bad") != (name == "corrupt") {
					t.Fatalf("%+v became %+v", before[i], l)
				}
			}
		})
	}
}

func TestTsharkDecodesWhatIsShared(t *testing.T) {
	frames := mark.Frames()
	for _, frame := range frames {
		if frame[12] == 0x86 && len(frame) > 300 {
			frames = append(frames, disguises["wrapped"].make(1, frame))
		}
	}
	in := joined(t, []string{save(t, packet.LinkEthernet, frames...), softRoCE(t, "12-nvmeof.pcap"), softRoCE(t, "02-rc-ops.pcap")})
	out := shared(t, in, "--no-context")
	fields := func(path, filter, names string) string {
		args := []string{"-r", path, "-o", "udp.check_checksum:TRUE", "-Y", filter, "-T", "fields"}
		for name := range strings.FieldsSeq(names) {
			args = append(args, "-e", name)
		}
		return testenv.Tshark(t, args...)
	}
	// tshark takes the reliable datagram opcodes, 0x40 to 0x5f, for known ones.
	const known = "infiniband.bth.opcode && !(infiniband.bth.opcode in {64..95})"
	const kept = "infiniband.bth.opcode infiniband.bth.destqp infiniband.bth.psn infiniband.aeth.syndrome infiniband.aeth.msn infiniband.deth.srcqp " +
		"infiniband.cm.req.localqpn infiniband.cm.req.startpsn infiniband.cm.rep.localqpn infiniband.cm.req.ip_cm.sip4 infiniband.cm.req.ip_cm.sport " +
		"nvme-rdma.cm.req.qid nvme-rdma.cm.req.hsqsize nvme-rdma.cm.rsp.crqsize"
	const valid = known + " && (infiniband.bth.opcode < 0x18 || infiniband.bth.opcode == 0x64)"
	if got, want := fields(out, valid, kept+" infiniband.reth.dmalen"), fields(in, valid, kept+" infiniband.reth.dmalen"); got != want || len(got) < 1000 {
		t.Errorf("tshark shows\n%s\nand before\n%s", got, want)
	}
	const secrets = "infiniband.reth.va > 0 || infiniband.reth.r_key > 0 || infiniband.atomiceth.swapdt > 0 || infiniband.atomiceth.cmpdt > 0 || " +
		"infiniband.atomicacketh.origremdt > 0 || udp.checksum.status == 0 || gre.checksum.status == 0"
	if left := fields(out, secrets, "frame.number"); left != "" || fields(in, secrets, "frame.number") == "" {
		t.Errorf("secrets or wrong checksums are in the frames %s", left)
	}
}

func TestHeadersOnlyNamesOnlyTheOwnersOfItsFrames(t *testing.T) {
	local := []netip.Addr{netip.MustParseAddr("192.0.2.1")}
	qp := func(lqpn, rqpn uint32, command, peer string) packet.QP {
		return packet.QP{Device: "mlx5_0", Port: 1, PortGIDs: local, LQPN: lqpn, RQPN: rqpn, Type: "RC", State: "RTS",
			Peer: netip.MustParseAddrPort(peer), Owner: packet.Owner{PID: int(lqpn), Command: command}}
	}
	in := filepath.Join(t.TempDir(), "in")
	incident := capfile.Incident{ID: start.Format(capfile.IDTimeLayout) + "-00000000", Triggers: []capfile.Trigger{
		{Time: start, Text: "event qp-error: QP 0x21 of mlx5_0 (payroll, pid 33) is in the error state after a fatal counter"},
		{Time: start, Text: "event qp-error: QP 0x20 of mlx5_0 (train, pid 32) is in the error state after a fatal counter"},
	}}
	w := must(capfile.Create(in, capfile.Pcapng, capfile.Header{
		Interfaces: []packet.Interface{{Link: packet.LinkEthernet}}, Comments: []string{incident.Title(), "a note", "qps rocecap=9 comm=payroll"},
		QPs: []packet.QP{qp(0x20, 0x12, "train", "192.0.2.2:1"), qp(0x21, 0x12, "payroll", "198.51.100.9:1")},
	}))
	w.WriteFrames([]packet.Frame{{Data: plain, Time: start.UnixNano()}, {Data: write(roce.V2, "192.0.2.1", "198.51.100.9"), Time: start.UnixNano()}})
	w.AddQPs([]packet.QP{qp(0x22, 0x13, "payroll", "198.51.100.9:2")})
	w.AddIncident(&incident)
	w.AddLinksDown([]capfile.LinkDown{{Port: "mlx5_0:1", From: start, InUse: true}})
	if err := w.Close(start, nil); err != nil {
		t.Fatal(err)
	}
	out := shared(t, in, "-f", "gid 192.0.2.2")
	if data := string(must(os.ReadFile(out))); strings.Contains(data, "payroll") || strings.Contains(data, "198.51.100.9") || !strings.Contains(data, "a note") {
		t.Errorf("the file has %q", data)
	}
	info, _ := inspect(t, out)
	if len(info.QPs) != 1 || info.QPs[0].Command != "train" || len(info.LinksDown) != 1 || len(info.Incidents) != 1 || !slices.Equal(info.Incidents[0].Triggers, []capfile.Trigger{
		{Time: start, Text: "event qp-error: QP 0x21 of mlx5_0 is in the error state after a fatal counter"}, incident.Triggers[1],
	}) {
		t.Errorf("%+v", info)
	}
	if read(t, in, "-f", "gid 192.0.2.2", "-w", out); !bytes.Contains(must(os.ReadFile(out)), []byte("comm=payroll")) {
		t.Error("a plain selection lacks QPs")
	}
}
