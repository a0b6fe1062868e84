//go:build linux

package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestASampleShowsItsMedianAndQuartiles(t *testing.T) {
	for want, s := range map[string]sample{
		"7 (7..7)":       {7},
		"30 (20..40)":    {9000, 10, 40, 20, 30},
		"200 (150..250)": {300, 100},
	} {
		if got := s.String(); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestATargetIsMetOnlyByGoodFigures(t *testing.T) {
	for _, c := range []struct {
		target target
		want   string
	}{
		{target{measured: 50, reference: 100, limit: 0.5}, "met"},
		{target{measured: 51, reference: 100, limit: 0.5}, "MISSED"},
		{target{measured: -5, reference: 100, limit: 0.5}, "NOT SHOWN"},
		{target{measured: 5, reference: -100, limit: 0.5}, "NOT SHOWN"},
		{target{measured: 5, reference: 100, limit: 0.5, void: "frames were lost"}, "NOT SHOWN"},
	} {
		if row := c.target.row(); !strings.HasPrefix(row[len(row)-1], c.want) {
			t.Errorf("%+v: got %q, want %s", c.target, row, c.want)
		}
	}
}

func TestAMappedMapIsCountedOnce(t *testing.T) {
	testenv.Root(t)
	const size = 64 << 20
	meter := memoryMeter{pid: os.Getpid()}
	before, err := meter.peak()
	must(t, err)

	ring, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.RingBuf, MaxEntries: size})
	must(t, err)
	defer ring.Close()
	// A ring's reader maps its data twice in a row.
	mapping, err := unix.Mmap(ring.FD(), int64(os.Getpagesize()), os.Getpagesize()+2*size, unix.PROT_READ, unix.MAP_SHARED)
	must(t, err)
	after, err := meter.peak()
	must(t, err)
	must(t, unix.Munmap(mapping))

	if grew := after - before; grew < size || grew > size*3/2 {
		t.Errorf("a ring of %d bytes added %d", size, grew)
	}
}

func TestTheFilterOnASocketIsFoundHoweverLong(t *testing.T) {
	testenv.Root(t)
	w, err := newWire()
	must(t, err)
	defer w.close()
	if length, err := socketFilterLength(os.Getpid()); err != nil || length != 0 {
		t.Fatalf("with no filter: length %d, error %v", length, err)
	}

	var socket int
	must(t, w.net.Do(func() (err error) {
		socket, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
		return err
	}))
	defer unix.Close(socket)
	program := slices.Repeat([]unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_IMM}}, 1000)
	program[len(program)-1].Code = unix.BPF_RET
	must(t, unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: 1000, Filter: &program[0]}))
	if length, err := socketFilterLength(os.Getpid()); err != nil || length != 1000 {
		t.Errorf("length %d, error %v, want 1000", length, err)
	}
}

func TestATrialCountsWhatTheFileLacks(t *testing.T) {
	testenv.Root(t)
	testenv.Program(t, "tcpdump")
	m, err := inspectMachine()
	if err != nil {
		testenv.Unavailable(t, err.Error())
	}
	s := &setup{rate: 100_000, dir: t.TempDir(), machine: m}
	watched, err := newWire()
	must(t, err)
	defer watched.close()
	control, err := newWire()
	must(t, err)
	defer control.close()

	// The filter passes one flow of four, while the trial expects them all.
	qpns := scatteredQPNs(4)
	run := trial{
		tool: tcpdump, job: job{snap: 128, qpns: qpns[:1], file: filepath.Join(s.dir, "out.pcap")},
		watched: watched, control: control,
		burst: sendFrames(qpns, 100, 1084), bursts: 4, matches: true,
	}
	got, err := run.run(t.Context(), s)
	must(t, err)
	if got.lost != 300 || got.filterOutside || got.process <= 0 || got.memory < peerBufferMiB<<20 {
		t.Errorf("got %+v, want 300 lost, the filter in the kernel, and the process and its buffer accounted for", got)
	}
	if size := len(run.burst[0]); size != 1084 {
		t.Errorf("frames have %d bytes", size)
	}
}

func TestOnOneCoreOnlyLossWhereAPeerHasNoneIsAMiss(t *testing.T) {
	peers := [][]step{{{100, 5}, {200, 9}}, {{100, 0}, {200, 7}}}
	for want, ours := range map[string][]step{
		"met":       {{100, 0}, {200, 3}},
		"MISSED":    {{100, 1}, {200, 0}},
		"NOT SHOWN": {{60, 0}, {60, 0}},
	} {
		if got := oneCoreVerdict(ours, peers); !strings.HasPrefix(got, want) {
			t.Errorf("%v: got %q, want %s", ours, got, want)
		}
	}
}
