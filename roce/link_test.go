package roce_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const linkBareInfiniBand = 247

func nativeWrite(i int) roce.Builder {
	return roce.Builder{
		Src: roce.GIDFrom(netip.MustParseAddr("fe80::1")), Dst: roce.GIDFrom(netip.MustParseAddr("fe80::2")),
		Opcode: roce.OpWriteOnly, PKey: 0x8001, QPN: uint32(0x100 + i), PSN: uint32(7 * i),
		RETH: roce.RETH{Length: uint32(40 + i)}, Payload: bytes.Repeat([]byte{0xa5}, 40+i),
	}
}

// withExtensions gives an ERF record n extension headers.
func withExtensions(record []byte, n int) []byte {
	for i := range n {
		const hostID, more = 0x11, 0x80
		record = slices.Insert(record, 16, hostID|byte(min(i, 1))*more, 1, 0, 0, 0, 0, 0, 1)
		record[8] |= more
	}
	binary.BigEndian.PutUint16(record[10:], uint16(len(record)))
	return record
}

// erfRecords have every pad and up to two extensions, on InfiniBand with and without a GRH, and on Ethernet.
func erfRecords() (records [][]byte) {
	for i := range 12 {
		b := nativeWrite(i)
		lrh := roce.LRH{SLID: uint16(0x101 + i), DLID: 0xbffe, VL: uint8(i), SL: uint8(15 - i)}
		records = append(records, withExtensions(ibframe.ERF(ibframe.Packet(lrh, b)), i%3))
		lrh.Global = true
		records = append(records, withExtensions(ibframe.ERF(ibframe.Packet(lrh, b)), i%3))
		ethernet := ibframe.ERF(b.Append([]byte{0, 0}))
		ethernet[8] = 2
		binary.BigEndian.PutUint16(ethernet[14:], uint16(len(ethernet)-18))
		records = append(records, withExtensions(ethernet, i%3))
	}
	return records
}

func TestERFFieldsEqualTsharks(t *testing.T) {
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	err := w.WriteFileHeader(65535, layers.LinkType(packet.LinkERF))
	var ours []string
	for i, record := range erfRecords() {
		if err == nil {
			err = w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(record), Length: len(record)}, record)
		}
		var p roce.Packet
		if !p.ParseLink(packet.LinkERF, record) {
			t.Fatalf("record %d is not parsed", i)
		}
		route := "|||||"
		if lrh, ok := p.LRH(); ok {
			route = fmt.Sprintf("%d|%d|0x%02x|%d||", lrh.SLID, lrh.DLID, lrh.VL, lrh.SL)
			if lrh.Global {
				route = fmt.Sprintf("%s%s|%s", route[:len(route)-1], p.Src, p.Dst)
			}
		}
		reth, _ := p.RETH()
		ours = append(ours, fmt.Sprintf("%s|%d|0x%06x|%d|%d", route, p.Opcode, p.QPN, p.PSN, reth.Length))
		payload, length := p.Payload()
		if want := nativeWrite(i / 3).Payload; !bytes.Equal(payload, want) || length != len(want) ||
			!bytes.HasPrefix(record[p.HeaderEnd():], want) || p.CheckICRC() != roce.ICRCGood {
			t.Errorf("record %d: payload %x of %d, ICRC %s", i, payload, length, p.CheckICRC())
		}
	}
	path := filepath.Join(t.TempDir(), "erf.pcap")
	if err != nil || os.WriteFile(path, file.Bytes(), 0o600) != nil {
		t.Fatal("cannot write the file", err)
	}
	args := []string{"-r", path, "-T", "fields", "-E", "separator=|"}
	for field := range strings.FieldsSeq("lrh.slid lrh.dlid lrh.vl lrh.sl grh.sgid grh.dgid bth.opcode bth.destqp bth.psn reth.dmalen") {
		args = append(args, "-e", "infiniband."+field)
	}
	if theirs := strings.Fields(testenv.Tshark(t, args...)); !slices.Equal(ours, theirs) {
		t.Errorf("ours:\n%s\ntshark's:\n%s", strings.Join(ours, "\n"), strings.Join(theirs, "\n"))
	}
}

func TestInfiniBandICRCCoversOnlyInvariantFields(t *testing.T) {
	for _, c := range []struct {
		name   string
		global bool
		offset int
		want   roce.ICRCStatus
	}{
		{"VL", false, 0, roce.ICRCGood}, {"SL", false, 1, roce.ICRCBad}, {"DLID", false, 2, roce.ICRCBad},
		{"FECN", false, 12, roce.ICRCGood}, {"payload", false, 40, roce.ICRCBad},
		{"DLID", true, 2, roce.ICRCGood}, {"hop limit", true, 15, roce.ICRCGood}, {"GID", true, 20, roce.ICRCBad},
	} {
		frame := ibframe.Packet(roce.LRH{SLID: 1, DLID: 2, Global: c.global}, nativeWrite(0))
		frame[c.offset] ^= 0x80
		frame[len(frame)-1] ^= 0xff // the VCRC
		var p roce.Packet
		if !p.ParseLink(linkBareInfiniBand, frame) || p.Version.String() != "ib" || p.CheckICRC() != c.want {
			t.Errorf("%s changed, global %v: %s has ICRC %s, want %s", c.name, c.global, p.Version, p.CheckICRC(), c.want)
		}
	}
}

func TestParseLinkRefusesWhatHasNoBTH(t *testing.T) {
	var p roce.Packet
	for name, change := range map[string]func([]byte){
		"raw packet":     func(r []byte) { r[17] = 0 },
		"raw IPv6":       func(r []byte) { r[17] = 1 },
		"link packet":    func(r []byte) { r[8] = 25 },
		"endless header": func(r []byte) { copy(r, bytes.Repeat([]byte{0x95}, len(r))) },
	} {
		record := erfRecords()[0]
		if change(record); p.ParseLink(packet.LinkERF, record) {
			t.Errorf("%s is parsed", name)
		}
	}
	if p.ParseLink(113, erfRecords()[0]) {
		t.Error("an unknown link type is parsed")
	}
}

func TestERFCutAnywhere(t *testing.T) {
	var p roce.Packet
	for i, record := range erfRecords() {
		p.ParseLink(packet.LinkERF, record)
		bthEnd := p.HeaderEnd() - p.Opcode.HeaderLen()
		for n := range len(record) - 2 {
			parsed := p.ParseLink(packet.LinkERF, record[:n:n])
			if parsed != (n >= bthEnd) {
				t.Fatalf("record %d cut to %d: parsed is %v", i, n, parsed)
			}
			if !parsed {
				continue
			}
			if _, length := p.Payload(); length != 40+i/3 || p.CheckICRC() != roce.ICRCUnchecked {
				t.Fatalf("record %d cut to %d: payload %d, ICRC %s", i, n, length, p.CheckICRC())
			}
		}
		if n := testing.AllocsPerRun(1, func() { p.ParseLink(packet.LinkERF, record); p.CheckICRC() }); n != 0 {
			t.Errorf("record %d: %v allocations", i, n)
		}
	}
}
