package filter

import (
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// examples returns the submatches of pattern in the manual.
func examples(t *testing.T, pattern string) [][]string {
	t.Helper()
	page, err := os.ReadFile("../docs/filters.md")
	if err != nil {
		t.Fatal(err)
	}
	found := regexp.MustCompile(strings.ReplaceAll(pattern, "'", "`")).FindAllStringSubmatch(strings.ReplaceAll(string(page), "\r", ""), -1)
	if len(found) == 0 {
		t.Fatalf("nothing in the manual matches %s", pattern)
	}
	return found
}

const displayFilterRow = `(?m)^\| '([^']+)' \| '([^']+)' \|$`

func TestManualExamples(t *testing.T) {
	for _, row := range examples(t, `(?m)^\| [^|]+ \| '([^']+)' \| '([^']+)' \|$`) {
		checkSame(t, row[1], row[2])
	}
	for _, row := range examples(t, displayFilterRow) {
		mustParse(t, row[1])
	}
	for _, block := range examples(t, `'''text\n(.*\n  (.*)\n.*)\n'''`) {
		if _, err := Parse(block[2]); err == nil || err.Error() != block[1] {
			t.Errorf("got %v\nwant %s", err, block[1])
		}
	}
	blocks := examples(t, `'''filter\n([^']+)'''`)
	t.Chdir(t.TempDir())
	writeFile(t, "qpns.txt", "18")
	writeFile(t, "storage hosts.txt", "192.0.2.1")
	for _, block := range blocks {
		for line := range strings.Lines(block[1]) {
			mustParse(t, line)
		}
	}
}

// TestManualAgreesWithTshark applies each pair of filters to the Soft-RoCE
// captures, and to built frames for what Soft-RoCE never sends.
func TestManualAgreesWithTshark(t *testing.T) {
	testenv.Program(t, "tshark")
	frames := builtFrames()
	for _, path := range testenv.SoftRoCE(t) {
		captured := testenv.Frames(t, path)
		frames = append(frames, captured[:min(len(captured), 100)]...)
	}
	path := writeCapture(t, frames)
	for _, row := range examples(t, displayFilterRow) {
		t.Run(row[1], func(t *testing.T) {
			t.Parallel()
			f := mustParse(t, row[1])
			var got strings.Builder
			var p roce.Packet
			for i, frame := range frames {
				if p.Parse(frame) && f.Match(&p) {
					got.WriteString(strconv.Itoa(i+1) + "\n")
				}
			}
			want := testenv.Tshark(t, "-r", path, "-Y", "infiniband && ("+row[2]+")", "-T", "fields", "-e", "frame.number")
			if want == "" || got.String() != want {
				t.Errorf("matched frames %v, tshark %v", strings.Fields(got.String()), strings.Fields(want))
			}
		})
	}
}

func writeCapture(t *testing.T, frames [][]byte) string {
	t.Helper()
	var file strings.Builder
	w := pcapgo.NewWriter(&file)
	if err := w.WriteFileHeader(65535, layers.LinkTypeEthernet); err != nil {
		t.Fatal(err)
	}
	for _, frame := range frames {
		if err := w.WritePacket(gopacket.CaptureInfo{CaptureLength: len(frame), Length: len(frame)}, frame); err != nil {
			t.Fatal(err)
		}
	}
	path := filepath.Join(t.TempDir(), "frames.pcap")
	writeFile(t, path, file.String())
	return path
}

// builtFrames has each opcode, over a mix of versions, addresses and tags.
func builtFrames() (frames [][]byte) {
	r := rand.New(rand.NewPCG(7, 8))
	for _, ends := range [][2]string{{"192.0.2.1", "192.0.2.2"}, {"192.0.2.2", "192.0.2.1"}, {"fe80::1", "2001:db8::1"}, {"2001:db8::1", "fe80::1"}} {
		for opcode := range 256 {
			if roce.Opcode(opcode).Transport() == 0x40 {
				continue // tshark decodes RD, which RoCE does not have.
			}
			b := roce.Builder{
				Version: []roce.Version{roce.V1, roce.V2}[r.IntN(2)],
				VLANs:   [][]uint16{nil, {0x6064}, {100, 7}, {7, 100}, {7}}[r.IntN(5)],
				Src:     roce.GIDFrom(netip.MustParseAddr(ends[0])), Dst: roce.GIDFrom(netip.MustParseAddr(ends[1])),
				TrafficClass: uint8(100 + r.IntN(12)), SourcePort: 49152,
				Opcode: roce.Opcode(opcode), PKey: 0xffff >> r.IntN(2), QPN: 16 + r.Uint32N(8), PSN: r.Uint32N(16) - 8,
				AETH: roce.AETH{Syndrome: roce.Syndrome(r.IntN(128))}, Payload: make([]byte, 32),
			}
			if b.Opcode.Transport() == roce.XRC {
				b.AETH = roce.AETH{} // tshark 4.0 does not decode it there.
			}
			frames = append(frames, b.Append(nil))
		}
	}
	return frames
}
