package loader

import (
	"bytes"
	"cmp"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/ring"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wire is a probe on the near end of a veth pair.
type wire struct {
	network *netlab.Net
	index   int
	probe   *Probe
}

func newWire(t *testing.T, mode Mode, selections ...Selection) *wire {
	t.Helper()
	network, err := netlab.New(netlab.Options{MTU: 9000})
	must(t, err)
	t.Cleanup(func() { _ = network.Close() })
	w := &wire{network: network}
	must(t, network.Do(func() error {
		near, err := net.InterfaceByName(netlab.Near)
		if err != nil {
			return err
		}
		w.index = near.Index
		if w.probe, err = Load(Options{Targets: []Target{{near.Index, near.Name, mode}}, Selections: selections}); err != nil {
			return err
		}
		t.Cleanup(func() { _ = w.probe.Close() })
		return w.probe.Attach()
	}))
	return w
}

func (w *wire) sender(t *testing.T, end string) *netlab.Sender {
	t.Helper()
	sender, err := w.network.Sender(end)
	must(t, err)
	t.Cleanup(func() { _ = sender.Close() })
	return sender
}

func (w *wire) finish(t *testing.T) (frames []packet.Frame) {
	t.Helper()
	must(t, w.probe.Detach())
	reader, err := ring.NewReader(w.probe.Rings(), 1)
	must(t, err)
	defer reader.Close()
	reader.Finish()
	var batch packet.Batch
	for reader.Read(&batch) == nil {
		for _, f := range batch.Frames {
			f.Data = slices.Clone(f.Data)
			frames = append(frames, f)
		}
	}
	return frames
}

func TestSelectJudgesEachFrameOnce(t *testing.T) {
	testenv.Root(t)
	selectUnderTraffic(t)
}

// Under either pair of filters each frame matches exactly one, so a frame
// judged by a mixture, or missed during the swap, shows.
func selectUnderTraffic(t *testing.T) {
	t.Helper()
	one := Selection{Filter: mustParse(t, "qpn 1 and gid 10.0.0.1"), Snap: packet.SnapHeaders}
	two := Selection{Filter: mustParse(t, "qpn 2 and gid 10.0.0.2"), Snap: packet.SnapHeaders}
	w := newWire(t, ModeTC, one, two)
	sender := w.sender(t, netlab.Far)

	var swapping atomic.Bool
	swapping.Store(true)
	swapped := make(chan error, 1)
	go func() {
		defer swapping.Store(false)
		var err error
		for range 2 {
			err = cmp.Or(err, w.probe.Select([]Selection{two, one}), w.probe.Select([]Selection{one, two}))
		}
		swapped <- err
	}()
	sent := 0
	for ; swapping.Load() && sent < 200_000; sent += 2 {
		if sent%20 == 0 {
			time.Sleep(time.Millisecond) // so that the frames outlast the swaps
		}
		must(t, sender.Send(writeFrame(1, 1, 64), writeFrame(2, 2, 64)))
	}
	must(t, <-swapped)

	frames := w.finish(t)
	verdicts := map[[2]uint32]bool{}
	for _, f := range frames {
		verdicts[[2]uint32{uint32(f.Data[49]), f.Filters}] = true
		if f.Filters != 1 && f.Filters != 2 {
			t.Fatalf("a frame matched filters %#b", f.Filters)
		}
	}
	if len(frames) != sent || len(verdicts) != 4 {
		t.Errorf("got %d of %d frames, with the verdicts %v", len(frames), sent, verdicts)
	}
}

// A packet socket puts all but the Ethernet header of a jumbo frame in pages,
// much as mlx5 does. A second program confirms that it did.
func TestHeadersOutsideTheLinearArea(t *testing.T) {
	testenv.Root(t)
	w := newWire(t, ModeTC, Selection{Filter: mustParse(t, "qpn 7 and src gid 10.0.0.9")})
	if w.probe.Hook(0) != "tcx" {
		testenv.Unavailable(t, "this kernel has no TCX")
	}
	linear, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	must(t, err)
	defer linear.Close()
	const dataOffset, dataEndOffset = 76, 80
	witness, err := ebpf.NewProgram(&ebpf.ProgramSpec{Type: ebpf.SchedCLS, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, dataEndOffset, asm.Word),
		asm.LoadMem(asm.R3, asm.R1, dataOffset, asm.Word),
		asm.Sub.Reg(asm.R2, asm.R3),
		asm.LoadMapValue(asm.R1, linear.FD(), 0),
		asm.StoreMem(asm.R1, 0, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, -1),
		asm.Return(),
	}})
	must(t, err)
	defer witness.Close()
	must(t, w.network.Do(func() error {
		l, err := link.AttachTCX(link.TCXOptions{Interface: w.index, Program: witness, Attach: ebpf.AttachTCXEgress})
		if err == nil {
			t.Cleanup(func() { _ = l.Close() })
		}
		return err
	}))

	frame := writeFrame(9, 7, 9000)
	must(t, w.sender(t, netlab.Near).Send(writeFrame(9, 8, 9000), frame))
	var length uint64
	must(t, linear.Lookup(uint32(0), &length))
	if length != 14 {
		t.Fatalf("%d bytes were linear, want only the Ethernet header", length)
	}
	if got := w.finish(t); len(got) != 1 || !bytes.Equal(got[0].Data, frame) {
		t.Errorf("got %d frames, want the one to QP 7 whole", len(got))
	}
}

func TestSnapCountsARestoredTag(t *testing.T) {
	testenv.Root(t)
	plain := writeFrame(1, 2, 200)
	frame := slices.Concat(plain[:12], []byte{0x88, 0xa8, 0x60, 100, 0x81, 0, 0, 5}, plain[12:])
	for snap, want := range map[packet.Snap]int{packet.SnapFull: 208, packet.SnapHeaders: 62, 1: 1, 14: 14, 206: 206, 209: 208} {
		w := newWire(t, ModeTC, Selection{Filter: mustParse(t, "vlan 100 and vlan 5"), Snap: snap})
		threeTags := slices.Concat(frame[:16], frame[12:])
		must(t, w.sender(t, netlab.Far).Send(threeTags, frame))
		if got := w.finish(t); len(got) != 1 || got[0].Length != 208 || !bytes.Equal(got[0].Data, frame[:want]) {
			t.Errorf("snap %v: got %x, want the first %d bytes of %x", snap, got, want, frame)
		}
	}
}

func TestOlderKernels(t *testing.T) {
	lab.Run(t, lab.Test{Guest: func(t *testing.T) {
		t.Run("agrees with Go", func(t *testing.T) { agreeOnRandomFilters(t, 2) })
		t.Run("thins pauses", TestUnselectedPausesAreThinnedAndUncounted)
		t.Run("changes filters", selectUnderTraffic)
	}})
}

func TestDivideBuffer(t *testing.T) {
	for _, cpus := range []int{1, 2, 24, 128, 512} {
		sizes := divideBuffer(DefaultBufferSize, cpus)
		const fullSizeRecord = 4288 + 40
		if total := sizes.shared + int64(cpus)*sizes.perCPU; total > DefaultBufferSize || sizes.shared < 4096*fullSizeRecord {
			t.Errorf("%d CPUs: %+v is %d bytes", cpus, sizes, total)
		}
		for _, asked := range []int64{1, 4097, 1_000_003, 1 << 50} {
			sizes := divideBuffer(asked, cpus)
			if sizes.shared&(sizes.shared-1) != 0 || sizes.perCPU&(sizes.perCPU-1) != 0 || sizes.perCPU < 4096 || sizes.shared > maxRing {
				t.Errorf("%d CPUs, %d bytes: the kernel would refuse %+v", cpus, asked, sizes)
			}
		}
	}
}
