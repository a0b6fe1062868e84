package live

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// equivalence is a filter and the display filter that means the same. The latter may hold no comma.
type equivalence struct{ filter, display string }

func equivalences(qpnFile string) []equivalence {
	within := func(field string, first, last int) string {
		return fmt.Sprintf("(%s >= %d && %[1]s <= %[3]d)", field, first, last)
	}
	const qp, opcode = "infiniband.bth.destqp", "infiniband.bth.opcode"
	// Operations exist in RC, and the sends and writes among them also in UC.
	connected := func(first, last int) string {
		return within(opcode, first, last) + " || " + within(opcode, 0x20+first, 0x20+last)
	}
	host := func(ip string) string {
		return fmt.Sprintf("(ip.addr == %s || infiniband.grh.sgid == ::ffff:%[1]s || infiniband.grh.dgid == ::ffff:%[1]s)", ip)
	}
	const linkLocal = "ipv6.dst == fe80::/64 || infiniband.grh.dgid == fe80::/64"
	const nak, rnr = "infiniband.aeth.syndrome.opcode == 3", "infiniband.aeth.syndrome.opcode == 1"
	return []equivalence{
		{"", "infiniband"},
		{"qpn 0x12", qp + " == 0x12"},
		{"QPN 000018,0X4242,16777215", qp + " == 18 || " + qp + " == 0x4242 || " + qp + " == 0xffffff"},
		{"qpn 19-40", within(qp, 19, 40)},
		{"qpn @" + qpnFile, within(qp, 20, 20000)},
		{"gid 192.0.2.1 and qpn 0x12,0x13", host("192.0.2.1") + " && " + within(qp, 0x12, 0x13)},
		{"host ::ffff:203.0.113.2", host("203.0.113.2")},
		{"gid 0000:0000:0000:0000:0000:ffff:c633:6401", host("198.51.100.1")},
		{"src gid 00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:02", "ip.src == 192.0.2.2"},
		{"dst gid 198.51.100.0/24", "ip.dst == 198.51.100.0/24"},
		{"src gid 2001:db8::1", "ipv6.src == 2001:db8::1"},
		{"dst gid fe80::/64", linkLocal},
		{"op send", connected(0, 5) + " || " + within(opcode, 0x16, 0x17) + " || " + within(opcode, 0x64, 0x65)},
		{"op write", connected(6, 11)},
		{"op read", within(opcode, 12, 16)},
		{"op atomic,ack", within(opcode, 17, 20)},
		{"op 0xe0", opcode + " == 0xe0"},
		{"nak", nak},
		{"rnr or cnp", rnr + " || " + opcode + " == 0x81"},
		{"cm", "infiniband.mad.mgmtclass == 7"},
		{"ce", "ip.dsfield.ecn == 3 || ipv6.tclass.ecn == 3 || infiniband.grh.tclass == 107"},
		{"dscp 26", "ip.dsfield.dscp == 26 || ipv6.tclass.dscp == 26 || " + within("infiniband.grh.tclass", 104, 107)},
		{"v1", "infiniband.grh"},
		{"v2 and vlan", "udp && (vlan || ieee8021ad)"},
		{"vlan 100", "vlan.id == 100 || ieee8021ad.id == 100"},
		{"pkey 0x8001", "infiniband.bth.p_key == 0x8001"},
		{"not (op ack or gid 192.0.2.0/24)", "!(" + opcode + " == 17 || ip.addr == 192.0.2.0/24)"},
		{"(nak or rnr) or (v1 and not vlan)", nak + " || " + rnr + " || (infiniband.grh && !vlan)"},
	}
}

func TestFiltersSelectWhatTsharkSelects(t *testing.T) {
	testenv.Root(t)
	frames := slices.Concat(softRoCE(t), unusualFrames(), notRoCE())
	var qpns []byte
	for n := 20; n <= 20000; n++ {
		qpns = fmt.Appendf(qpns, "%#x\r\n", n)
	}
	qpnFile := filepath.Join(t.TempDir(), "qpns")
	must(t, os.WriteFile(qpnFile, qpns, 0o600))
	table := equivalences(qpnFile)

	for i, want := range tsharkSelects(t, frames, table) {
		t.Run(strings.ReplaceAll(strings.Replace(table[i].filter, qpnFile, "FILE", 1), "/", "_"), func(t *testing.T) {
			t.Parallel()
			if len(want) == 0 || len(want) == len(frames) {
				t.Fatalf("%s selects %d of %d frames, which proves nothing", table[i].display, len(want), len(frames))
			}
			// With xdp, outgoing frames come from tc; with tc, incoming ones have lost their outer tag.
			w := newWire(t)
			captures := []*process{w.capture("--source", "tc", table[i].filter), w.capture("--source", "xdp", table[i].filter)}
			for _, d := range directions {
				w.send(d, frames...)
			}
			for _, capture := range captures {
				records := capture.interrupt().records()
				for _, d := range directions {
					wantFrames(t, framesGoing(d, records), want)
				}
			}
		})
	}
}

// tsharkSelects returns the frames that each display filter selects. One start of tshark does for all: with the
// frames a second apart, its table of traffic per second has a row for each frame and columns for each filter.
func tsharkSelects(t *testing.T, frames [][]byte, table []equivalence) [][][]byte {
	var file bytes.Buffer
	writer := pcapgo.NewWriter(&file)
	must(t, writer.WriteFileHeader(65535, layers.LinkTypeEthernet))
	// Two more frames keep ours out of the last row, which tshark folds.
	for i, frame := range slices.Concat(frames, notRoCE()[:2]) {
		info := gopacket.CaptureInfo{Timestamp: time.Unix(int64(i+1), 0), CaptureLength: len(frame), Length: len(frame)}
		must(t, writer.WritePacket(info, frame))
	}
	path := filepath.Join(t.TempDir(), "frames.pcap")
	must(t, os.WriteFile(path, file.Bytes(), 0o600))

	statistic := "io,stat,1"
	for _, e := range table {
		statistic += ",infiniband && (" + e.display + ")"
	}
	selected, rows := make([][][]byte, len(table)), 0
	for line := range strings.Lines(testenv.Tshark(t, "-n", "-q", "-r", path, "-z", statistic)) {
		cells := strings.Fields(strings.ReplaceAll(strings.Replace(line, "<>", " <> ", 1), "|", " "))
		if len(cells) != 3+2*len(table) || cells[1] != "<>" || cells[0] != strconv.Itoa(rows) || rows == len(frames) {
			continue
		}
		for i := range table {
			if cells[3+2*i] == "1" {
				selected[i] = append(selected[i], frames[rows])
			}
		}
		rows++
	}
	if rows != len(frames) {
		t.Fatalf("tshark's table has %d rows for %d frames", rows, len(frames))
	}
	return selected
}
