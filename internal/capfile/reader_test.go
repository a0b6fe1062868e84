package capfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestClock(t *testing.T) {
	for _, c := range []struct {
		resolution byte
		offset     int64
		ticks      uint64
		want       int64
	}{
		{6, 1_700_000_000, 1_500_000, 1_700_000_001_500_000_000},
		{9, -10, 11_000_000_001, 1_000_000_001},
		{12, 1_700_000_000, 2_123_456_789_999, 1_700_000_002_123_456_789},
		{0x80 | 63, 5, 3 << 62, 6_500_000_000},
		{0, math.MaxInt64, math.MaxUint64, 9_223_372_035e9},
		{0, math.MinInt64, 0, -9_223_372_035e9},
	} {
		for _, order := range bothOrders {
			b := new(builder).section(order)
			records, _ := read(t, save(t, b.iface(1, b.option(9, c.resolution), b.option(14, c.offset)).packet(0, c.ticks, frame(60)).b))
			same(t, fmt.Sprint(c), records[0].Time, c.want)
		}
	}
}

func TestFCSIsTakenOff(t *testing.T) {
	o, whole := newPcapng(), append(frame(60), "FCS!"...)
	for name, b := range map[string]*builder{
		"pcap":     newPcap(le, 0xa1b2c3d4, 2<<28|1<<26|1).record(1, 0, whole),
		"snapped":  newPcap(le, 0xa1b2c3d4, 2<<28|1<<26|1).add(true, uint64(0), uint32(60), uint32(64), frame(60)),
		"in bytes": newPcapng().iface(1, o.option(13, byte(4))).packet(0, 1, whole),
		"in bits":  newPcapng().iface(1, o.option(13, byte(32))).packet(0, 1, whole),
		"in flags": newPcapng().iface(1).packet(0, 1, whole, o.option(2, uint32(4<<5))),
	} {
		records, _ := read(t, save(t, b.b))
		same(t, name, records[0].Data, frame(60))
		same(t, name, records[0].Length, 60)
	}
}

func TestWhatLinkHeadersTell(t *testing.T) {
	records, _ := read(t, save(t, newPcapng().iface(113).iface(276).iface(12).
		packet(0, 1, []byte{0, 4}).packet(1, 1, make([]byte, 20)).packet(2, 1, []byte{0x45}).b))
	same(t, "cooked", records[0].Direction, packet.DirectionOut)
	same(t, "cooked v2", records[1].Direction, packet.DirectionIn)
	same(t, "old raw IP", records[2].Link, 101)
	records, _ = read(t, save(t, newPcap(le, 0xa1b2c3d4, 197).record(7, 1, erf(0, 9)).b))
	same(t, "ERF loss", records[0].Dropped, 9)
	same(t, "ERF without a time", records[0].Time, 7_000_001_000)
}

func TestUnsupportedLinkIsWarnedOfOnce(t *testing.T) {
	b := newPcapng().iface(105).iface(1).iface(220).packet(0, 1, frame(60)).packet(1, 2, frame(60)).packet(0, 3, frame(60))
	records, info := read(t, save(t, b.b), save(t, b.b))
	same(t, "frames", len(records), 6)
	same(t, "unsupported", info.Files[1].Unsupported, 2)
	same(t, "warnings", len(info.Warnings), 1)
	mentions(t, info.Warnings[0], "4 frames of link type 105")
}

func TestBlocksLongerThanTheBuffer(t *testing.T) {
	b := newPcapng().iface(1).block(77, make([]byte, 3*largeBuffer)).packet(0, 1, frame(packet.MaxLength)).packet(0, 2, frame(60))
	records, _ := read(t, save(t, b.b))
	same(t, "frames", [][]byte{records[0].Data, records[1].Data}, [][]byte{frame(packet.MaxLength), frame(60)})
}

func TestConcatenatedCompressedFiles(t *testing.T) {
	for name := range compressors {
		packed, frameEnds := oddities().compress(name)
		if packed = bytes.Repeat(packed, 2); name == "zstd" {
			packed = append([]byte("\x50\x2a\x4d\x18\x01\x00\x00\x00x"), packed...) // a skippable frame
		}
		records, info := read(t, save(t, packed))
		same(t, name, len(records), 2*len(frameEnds))
		same(t, name, info.Files[0].Compression, name)
	}
}

// The writer sends a byte at a time, and nothing past a frame until the reader has it.
func TestSlowPipeHoldsNoFrameBack(t *testing.T) {
	stdin := os.Stdin
	defer func() { os.Stdin = stdin }()
	for _, b := range []*builder{smallPcap(), oddities()} {
		want, _ := read(t, save(t, b.b))
		for _, name := range []string{"", "gzip", "zstd"} {
			content, frameEnds := b.b, b.frameEnds
			if name != "" {
				content, frameEnds = b.compress(name)
			}
			in, out, err := os.Pipe()
			os.Stdin = must(in, err)
			taken := make(chan bool, len(want))
			go func() {
				defer out.Close()
				for i := range content {
					if _, _ = out.Write(content[i : i+1]); !slices.Contains(frameEnds, i+1) {
						continue
					}
					select {
					case <-taken:
					case <-time.After(10 * time.Second):
						return
					}
				}
			}()
			r, waits := must(Open([]string{Stdin})), 0
			r.OnWait(func() { waits++ })
			for _, record := range want {
				same(t, name, *must(r.Next()), record)
				taken <- true
			}
			if _, err := r.Next(); !errors.Is(err, io.EOF) || waits < len(want) || r.Info().Warnings != nil {
				t.Errorf("%s: %v after %d waits, with warnings %q", name, err, waits, r.Info().Warnings)
			}
			must(0, in.Close())
		}
	}
}

func TestRotatedFilesAreOpenedInTurn(t *testing.T) {
	const files = 300
	dir := t.TempDir()
	var paths []string
	for i := files - 1; i >= 0; i-- {
		paths = append(paths, filepath.Join(dir, fmt.Sprint(i)))
		overwrite(t, paths[len(paths)-1], newPcapng().iface(1).packet(0, uint64(2*i), frame(60)).packet(0, uint64(2*i+1), frame(60)).b)
	}
	r := must(Open(paths))
	defer r.Close()
	for i := range 2 * files {
		record := must(r.Next())
		same(t, "number, time, file, interface, open files",
			[]int{int(record.Number), int(record.Time), record.File, int(record.Interface), len(r.active)}, []int{i + 1, i * 1000, files - 1 - i/2, 0, 1})
	}
}

func TestMergeGoesOnPastACorruptFile(t *testing.T) {
	bad := save(t, newPcap(le, 0xa1b2c3d4, 1).record(2, 0, frame(70)).add(false, uint64(0), int64(-1)).b)
	records, _, err := tryRead(bad, save(t, newPcapng().b), save(t, smallPcap().b))
	var got [][2]int
	for _, r := range records {
		got = append(got, [2]int{len(r.Data), int(r.Interface)})
	}
	same(t, "lengths and interfaces", got, [][2]int{{60, 0}, {70, 1}, {61, 0}, {62, 0}})
	mentions(t, fmt.Sprint(err), bad, "corrupt")
}

func TestAnInputNamedTwice(t *testing.T) {
	path := save(t, smallPcap().b)
	_, info := read(t, path, path)
	mentions(t, fmt.Sprint(info.Warnings), "named twice")
	_, err := Open([]string{Stdin, path, Stdin})
	mentions(t, fmt.Sprint(err), "only once")
}

// manyFrames returns a pcap and a pcapng file of n short frames.
func manyFrames(t testing.TB, n int) []string {
	pcap, ng := newPcap(le, 0xa1b2c3d4, 1).record(1, 0, frame(74)), newPcapng().iface(1)
	ng.packet(0, 1, frame(74), ng.option(2, uint32(1)), ng.option(0))
	var paths []string
	for _, b := range []*builder{pcap, ng} {
		paths = append(paths, save(t, append(b.b, bytes.Repeat(b.b[b.ends[len(b.ends)-2]:], n-1)...)))
	}
	return paths
}

func TestNoAllocationPerFrame(t *testing.T) {
	both := manyFrames(t, 30_000)
	for _, paths := range [][]string{both[:1], both[1:], both} {
		r := must(Open(paths))
		same(t, "allocations", testing.AllocsPerRun(1, func() {
			for range 10_000 {
				must(r.Next())
			}
		}), 0)
		must(0, r.Close())
	}
}

func BenchmarkNext(b *testing.B) {
	const n = 500_000
	both := manyFrames(b, n)
	for name, paths := range map[string][]string{"pcap": both[:1], "pcapng": both[1:], "merged": both} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				r := must(Open(paths))
				for range n * len(paths) {
					must(r.Next())
				}
				must(0, r.Close())
			}
			b.ReportMetric(float64(b.N*n*len(paths))/b.Elapsed().Seconds(), "frames/s")
		})
	}
}
