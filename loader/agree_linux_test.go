package loader

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/ring"
	"github.com/rocecap/rocecap/roce"
)

// bench runs frames through loaded programs that are attached to nothing.
// Target 0 has the tc program, and target 1 the XDP one.
type bench struct {
	probe      *Probe
	selections []Selection
	want       []packet.Frame
	wantStats  [2]packet.Stats
}

func newBench(t *testing.T, selections []Selection) *bench {
	t.Helper()
	return newBenchWith(t, Options{Selections: selections})
}

func newBenchWith(t *testing.T, options Options) *bench {
	t.Helper()
	options.Targets, options.BufferSize = []Target{{Mode: ModeTCIngress}, {Mode: ModeXDP}}, 8<<20
	probe, err := Load(options)
	if err != nil {
		t.Fatalf("%+v", err)
	}
	t.Cleanup(func() { _ = probe.Close() })
	return &bench{probe: probe, selections: options.Selections}
}

// expect records what the Go parser and matcher make of the frame.
func (b *bench) expect(target int, frame []byte) {
	stats := &b.wantStats[target]
	stats.Seen++
	var p roce.Packet
	if !p.ParseWrapped(packet.LinkEthernet, frame) {
		b.expectPause(target, frame)
		return
	}
	stats.RoCE++
	var filters uint32
	keep := 0
	for i, s := range b.selections {
		if s.Filter == nil || !s.Filter.Match(&p) {
			continue
		}
		filters |= 1 << i
		stats.Matched[i]++
		switch s.Snap {
		case packet.SnapFull:
			keep = len(frame)
		case packet.SnapHeaders:
			keep = max(keep, p.HeaderEnd())
		default:
			wrapper, _ := p.Wrapper()
			keep = max(keep, wrapper.Offset+int(s.Snap))
		}
	}
	if p.IsCM() {
		keep = len(frame)
	}
	if keep > 0 {
		b.want = append(b.want, packet.Frame{
			Data: frame[:min(keep, len(frame))], Length: uint32(len(frame)), Filters: filters, Interface: uint16(target),
		})
	}
}

func (b *bench) expectPause(target int, frame []byte) {
	_, isPause := roce.ParsePause(packet.LinkEthernet, frame)
	var filters uint32
	for i, s := range b.selections {
		if isPause && s.Filter.MatchesPauses() {
			filters |= 1 << i
			b.wantStats[target].Matched[i]++
		}
	}
	if filters != 0 {
		b.wantStats[target].Pauses++
		b.want = append(b.want, packet.Frame{Data: frame, Length: uint32(len(frame)), Filters: filters, Interface: uint16(target)})
	}
}

// run reports false if the kernel refuses to make such a frame.
func (b *bench) run(t *testing.T, target int, frame, context []byte) bool {
	t.Helper()
	options := ebpf.RunOptions{Data: frame, DataOut: make([]byte, len(frame)+256)}
	if context != nil {
		options.Context = context
	}
	verdict, err := b.probe.ports[target].programs.in.Run(&options)
	if errors.Is(err, unix.EINVAL) {
		return false
	}
	if err != nil {
		t.Fatal(err)
	}
	const tcContinue, xdpPass = 0xffffffff, 2
	if want := [...]uint32{tcContinue, xdpPass}[target]; verdict != want {
		t.Fatalf("verdict %#x, want %#x, for %x", verdict, want, frame)
	}
	if !bytes.Equal(options.DataOut, frame) {
		t.Fatalf("frame %x came out as %x", frame, options.DataOut)
	}
	b.expect(target, frame)
	return true
}

func (b *bench) runBoth(t *testing.T, frame []byte) {
	t.Helper()
	// Newer kernels refuse to build an skb that ends inside its IP header.
	if !b.run(t, 0, frame, nil) && len(frame) >= 54 || !b.run(t, 1, frame, nil) {
		t.Fatalf("the kernel refused %x", frame)
	}
}

// check compares the rings and the counters with what was expected.
func (b *bench) check(t *testing.T) {
	t.Helper()
	reader, err := ring.NewReader(b.probe.Rings(), len(b.wantStats))
	if err != nil {
		t.Fatal(err)
	}
	defer reader.Close()
	reader.Finish()
	var batch packet.Batch
	for reader.Read(&batch) == nil {
		for _, got := range batch.Frames {
			if len(b.want) == 0 {
				t.Fatalf("unexpected frame %x", got.Data)
			}
			want := b.want[0]
			b.want = b.want[1:]
			if got.Filters != want.Filters || got.Length != want.Length || got.Interface != want.Interface || !bytes.Equal(got.Data, want.Data) {
				t.Fatalf("BPF: target %d filters %#x length %d %x\nGo:  target %d filters %#x length %d %x\n%s",
					got.Interface, got.Filters, got.Length, got.Data, want.Interface, want.Filters, want.Length, want.Data, b.listFilters())
			}
		}
	}
	if len(b.want) > 0 {
		t.Fatalf("BPF missed %x\n%s", b.want[0].Data, b.listFilters())
	}
	stats, err := b.probe.Stats()
	if err != nil {
		t.Fatal(err)
	}
	if [2]packet.Stats(stats) != b.wantStats {
		t.Fatalf("counts are %+v, want %+v", stats, b.wantStats)
	}
}

func (b *bench) listFilters() string {
	var list strings.Builder
	for i, s := range b.selections {
		fmt.Fprintf(&list, "%#x: snap %v: %.200v\n", 1<<i, s.Snap, s.Filter)
	}
	return list.String()
}

func mustParse(t testing.TB, text string) *filter.Filter {
	t.Helper()
	f, err := filter.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func mustBind(t testing.TB, text string, qps []packet.QP) *filter.Filter {
	t.Helper()
	bound, _ := mustParse(t, text).Bind(qps)
	return bound
}

func TestAgreesWithGo(t *testing.T) {
	testenv.Root(t)
	agreeOnRandomFilters(t, 9)
}

func agreeOnRandomFilters(t *testing.T, rounds int) {
	t.Helper()
	r := rand.New(rand.NewPCG(4791, 0x8915))
	snaps := []packet.Snap{packet.SnapHeaders, packet.SnapHeaders, packet.SnapFull, 1, 60, 89, 128}
	b := newBench(t, nil)
	for round := range rounds {
		qps := filtertest.QPs(r)
		b.selections = make([]Selection, []int{packet.MaxFilters, 1, 3}[round%3])
		for i := range b.selections {
			b.selections[i] = Selection{Filter: mustBind(t, filtertest.Filter(r), qps), Snap: snaps[r.IntN(len(snaps))]}
		}
		if err := b.probe.Select(b.selections); err != nil {
			t.Fatalf("%+v", err)
		}
		for range 1000 {
			frame := filtertest.Frame(r)
			if r.IntN(3) == 0 {
				frame = filtertest.Wrap(r, frame)
			}
			b.runBoth(t, frame)
		}
		b.check(t)
	}
	if s := b.wantStats[1]; s.Matched[0] == 0 || s.Pauses == 0 || s.Matched[0] == s.RoCE || s.RoCE == s.Seen {
		t.Errorf("the random frames did not cover both outcomes: %+v", s)
	}
}

// writeFrame is a RoCEv2 frame from 10.0.0.0 + source to the QP.
func writeFrame(source uint16, qpn uint32, length int) []byte {
	frame := make([]byte, length)
	for i := range frame {
		frame[i] = byte(i * 7)
	}
	copy(frame[12:], []byte{0x08, 0, 0x45, 0, 0, 0, 0, 0, 0, 0, 64, 17, 0, 0, 10, 0, byte(source >> 8), byte(source), 192, 0, 2, 2})
	copy(frame[36:], []byte{4791 >> 8, 4791 & 0xff, 0, 0, 0, 0, 0x07, 0, 0xff, 0xff, 0, byte(qpn >> 16), byte(qpn >> 8), byte(qpn)})
	return frame
}

func TestAgreesAtTheLimits(t *testing.T) {
	testenv.Root(t)
	r := rand.New(rand.NewPCG(1, 2))
	var qpns, gids, pairs []string
	var probes []uint32
	for i := range filter.MaxQPNs {
		first := r.Uint32N(1<<24 - 100)
		last := first + uint32(i%2)*r.Uint32N(100)
		qpns = append(qpns, fmt.Sprintf("%d-%d", first, last))
		if i%127 == 0 {
			probes = append(probes, first-1, first, last, last+1)
		}
	}
	for i := range filter.MaxGIDs {
		gids = append(gids, fmt.Sprintf("10.0.%d.%d/%d", i/32, i%32*8, 30+i%3))
	}
	for i := range filter.MaxTests/2 - 1 {
		pairs = append(pairs, fmt.Sprintf("(src gid 10.0.%d.0/24 and qpn %d)", i, probes[i]))
	}
	b := newBench(t, []Selection{
		{Filter: mustParse(t, "qpn "+strings.Join(qpns, ","))},
		{Filter: mustParse(t, "gid "+strings.Join(gids, ","))},
		{},
		{Filter: mustParse(t, strings.Join(pairs, " or "))},
	})
	for i, qpn := range probes {
		b.runBoth(t, writeFrame(uint16(i<<8|r.IntN(256)), qpn, 64))
	}
	b.check(t)
	if s := b.wantStats[0]; s.Matched[0] == 0 || s.Matched[1] == 0 || s.Matched[3] == 0 {
		t.Errorf("a filter never matched: %v", s.Matched)
	}
}

// Without lanes no frame takes emit_short, and without a filter's tests the short parser reads the least.
func TestShortPathAgreesWithTheGeneralOne(t *testing.T) {
	testenv.Root(t)
	for _, weakOrdering := range []bool{false, true} {
		b := newBenchWith(t, Options{weakOrdering: weakOrdering})
		for _, snap := range []packet.Snap{packet.SnapHeaders, 31, 33, packet.SnapFull} {
			b.selections = []Selection{{Filter: mustParse(t, ""), Snap: snap}}
			must(t, b.probe.Select(b.selections))
			r := rand.New(rand.NewPCG(3, 4))
			for length := 54; length < 300; length++ {
				b.runBoth(t, writeFrame(1, 2, length))
				b.runBoth(t, filtertest.Frame(r))
				b.runBoth(t, filtertest.Frame(r))
			}
			b.check(t)
		}
	}
}

func TestEveryLengthComesBackWhole(t *testing.T) {
	testenv.Root(t)
	for _, weakOrdering := range []bool{false, true} {
		everyLength(t, newBenchWith(t, Options{Selections: []Selection{{Filter: mustParse(t, "")}}, weakOrdering: weakOrdering}))
	}
}

func everyLength(t *testing.T, b *bench) {
	t.Helper()
	for length := 54; length <= 9300; length++ {
		if !b.run(t, 1, writeFrame(1, 2, length), nil) {
			t.Fatalf("the kernel refused %d bytes", length)
		}
		if length%256 == 0 {
			b.check(t)
		}
	}
	b.check(t)
}
