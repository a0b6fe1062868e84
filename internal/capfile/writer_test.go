package capfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/pcapgo"

	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

const epoch = 1_700_000_000_123_456_789

var formats = []Format{Pcapng, Pcap}

func twoPorts() Header {
	return Header{
		Interfaces: []packet.Interface{
			{Name: "eth2", Source: "tc", Link: packet.LinkEthernet, Notes: []string{`tags "lost"`}},
			{Name: "eth3", Source: "xdp", Link: packet.LinkEthernet},
		},
		Filter: "qpn 0x12", Snap: packet.SnapHeaders, Application: "rocecap test",
		Start: time.Unix(0, epoch), Comments: []string{"a remark"},
	}
}

// numbered returns frames of every padding, on both interfaces in turn.
func numbered(count, length int) []packet.Frame {
	frames := make([]packet.Frame, count)
	for i := range frames {
		data := bytes.Repeat([]byte{byte(i) | 0x80}, length+i%5)
		frames[i] = packet.Frame{
			Data: data, Time: epoch + int64(i), Length: uint32(len(data) + i%3),
			Interface: uint16(i % 2), Direction: packet.Direction(i % 3),
		}
	}
	return frames
}

func noError(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func create(t *testing.T, format Format, h Header) (*Writer, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "out."+format.String())
	w, err := Create(path, format, h)
	noError(t, err)
	return w, path
}

func contents(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	noError(t, err)
	return data
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), testenv.Program(t, program), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%.2000s", program, err, out)
	}
	return string(out)
}

// readBack returns what gopacket finds in a file, up to the first damage.
func readBack(t *testing.T, file []byte, format Format) (frames []packet.Frame, stats []pcapgo.NgInterfaceStatistics) {
	t.Helper()
	var source gopacket.PacketDataSource
	var err error
	if format == Pcap {
		source, err = pcapgo.NewReader(bytes.NewReader(file))
	} else {
		source, err = pcapgo.NewNgReader(bytes.NewReader(file), pcapgo.NgReaderOptions{
			StatisticsCallback: func(_ int, s pcapgo.NgInterfaceStatistics) { stats = append(stats, s) },
		})
	}
	noError(t, err)
	for {
		data, info, err := source.ReadPacketData()
		if err != nil {
			return frames, stats
		}
		frames = append(frames, packet.Frame{
			Data: data, Time: info.Timestamp.UnixNano(), Length: uint32(info.Length), Interface: uint16(info.InterfaceIndex),
		})
	}
}

func sameFrame(a, b packet.Frame) bool {
	return bytes.Equal(a.Data, b.Data) && a.Time == b.Time && a.Length == b.Length
}

func TestFramesComeBack(t *testing.T) {
	frames := slices.Concat(numbered(5, 0), numbered(5000, 60), numbered(5, packet.MaxLength-4), numbered(9, 9000))
	for _, format := range formats {
		w, path := create(t, format, twoPorts())
		w.WriteFrames(frames)
		noError(t, w.Close(time.Now(), nil))
		if got, _ := readBack(t, contents(t, path), format); !slices.EqualFunc(got, frames, sameFrame) {
			t.Errorf("%v: gopacket read %d frames that differ from the %d written", format, len(got), len(frames))
		}
		if out := run(t, "tcpdump", "--count", "-r", path); !strings.Contains(out, fmt.Sprint(len(frames), " packets")) {
			t.Errorf("%v: tcpdump says %s", format, out)
		}
	}
}

func TestWiresharkSeesTheRecord(t *testing.T) {
	w, path := create(t, Pcapng, twoPorts())
	frames := numbered(4, 60)
	frames[1].Dropped = 1<<32 - 1
	w.AddDropped(1, 2)
	w.WriteFrames(frames[:2])
	w.AddGap(packet.Gap{From: epoch, To: epoch + 1, Reason: "queue full"})
	w.WriteContext(frames[0], frames[2].Time)
	w.WriteFrames(frames[2:3])
	w.WriteCommented(&frames[3], "look")
	noError(t, w.Close(time.Unix(0, epoch+9), []Counts{
		{Seen: packet.Exactly(20), RoCE: packet.Exactly(10), Missed: packet.Exactly(4), Matched: 7},
	}))

	got := testenv.Tshark(t, "-r", path, "-T", "fields", "-E", "separator=|", "-e", "frame.time_epoch", "-e", "frame.interface_name",
		"-e", "frame.packet_flags_direction", "-e", "frame.drop_count", "-e", "frame.comment")
	want := `1700000000.123456789|eth2|0x00000000||
1700000000.123456790|eth3|0x00000001|4294967297|
1700000000.123456791|eth2|0x00000000||context rocecap=1 time=2023-11-14T22:13:20.123456789Z
1700000000.123456791|eth2|0x00000002||gap rocecap=1 from=2023-11-14T22:13:20.123456789Z to=2023-11-14T22:13:20.123456790Z frames=unknown reason="queue full"
1700000000.123456792|eth3|0x00000000||look
`
	if got != want {
		t.Errorf("tshark shows\n%swant\n%s", got, want)
	}
	info := run(t, "capinfos", path)
	for _, want := range []string{
		"rocecap test", "a remark", "Description = xdp", "Filter string = qpn 0x12", "Capture length = 262144",
		`interface rocecap=1 source=tc snap=headers note="tags \"lost\""`, "Number of stat entries = 1",
	} {
		if !strings.Contains(info, want) {
			t.Errorf("capinfos lacks %q:\n%s", want, info)
		}
	}
	blocks := testenv.Tshark(t, "-r", path, "-X", "read_format:MIME Files Format", "-V")
	numbers := regexp.MustCompile(`Number of [A-Za-z ]+: \d+`).FindAllString(blocks, -1)
	for i, line := range numbers {
		numbers[i] = line[strings.LastIndex(line, " ")+1:]
	}
	// Received, missed, accepted, dropped, delivered; the second interface knows only the last three.
	if got, want := strings.Join(numbers, " "), "20 4 7 5 2 2 0 2"; got != want {
		t.Errorf("statistics are %s, want %s", got, want)
	}
	if want := "counts rocecap=1 seen=20 roce=10 matched=7 written=2 dropped=5 missed=4 context=1 context_dropped=0 context_evicted=0"; !strings.Contains(blocks, want) {
		t.Errorf("no comment %q", want)
	}
}

func TestLongTextKeepsTheFileSound(t *testing.T) {
	for _, filter := range []string{strings.Repeat("é", maxOption/2), strings.Repeat("\x01", maxOption), strings.Repeat("0x123456,", 65536)} {
		h := twoPorts()
		h.Filter, h.Comments, h.Application = filter, []string{strings.Repeat("€", 50000)}, filter
		w, path := create(t, Pcapng, h)
		w.WriteCommented(&numbered(1, 60)[0], h.Comments[0])
		noError(t, w.Close(time.Now(), nil))
		if out := run(t, "tcpdump", "--count", "-r", path) + run(t, "capinfos", "-c", "-T", "-r", path); !strings.Contains(out, "1 packet") || !strings.HasSuffix(out, "\t1\n") {
			t.Errorf("readers say %s", out)
		}
		var joined strings.Builder
		file := contents(t, path)
		for code, value := range options(t, file[le.Uint32(file[4:])+16:]) {
			if comment, _ := parseAnnotation(string(value)); code == optComment && comment.Kind == kindFilter {
				joined.WriteString(comment.Value("text"))
			}
		}
		if joined.String() != filter {
			t.Errorf("a filter of %d bytes came back as %d", len(filter), joined.Len())
		}
	}
}

// choked takes room bytes and then fails.
type choked struct {
	data []byte
	room int
}

func (c *choked) Write(b []byte) (int, error) {
	n := min(len(b), c.room-len(c.data))
	if c.data = append(c.data, b[:n]...); n < len(b) {
		return n, syscall.EPIPE
	}
	return n, nil
}

func TestCountIsExactWhereverAStreamFails(t *testing.T) {
	for _, format := range formats {
		for room := range 400 {
			out := &choked{room: 4096}
			w, err := NewWriter(out, format, twoPorts())
			noError(t, err)
			out.room = len(out.data) + room
			w.WriteFrames(numbered(6, 60))
			if err := w.Close(time.Now(), nil); !errors.Is(err, syscall.EPIPE) {
				t.Fatalf("%v, room %d: error %v", format, room, err)
			}
			frames, _ := readBack(t, out.data, format)
			if written, _ := w.Written(); written != uint64(len(frames)) {
				t.Fatalf("%v, room %d: counted %d, but the stream has %d", format, room, written, len(frames))
			}
		}
	}
}

func TestWritingDoesNotAllocate(t *testing.T) {
	frames := numbered(5000, 128)
	frames[7].Dropped = 3
	for _, format := range formats {
		w, err := NewWriter(io.Discard, format, twoPorts())
		noError(t, err)
		if n := testing.AllocsPerRun(5, func() { w.WriteFrames(frames) }); n != 0 {
			t.Errorf("%v: %v allocations", format, n)
		}
	}
}

func BenchmarkWriteFrames(b *testing.B) {
	frames := numbered(256, 126)
	for _, format := range formats {
		b.Run(format.String(), func(b *testing.B) {
			w, err := NewWriter(io.Discard, format, twoPorts())
			must(b, err)
			for b.Loop() {
				w.WriteFrames(frames)
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*len(frames)), "ns/frame")
		})
	}
}
