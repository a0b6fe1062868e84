package live

import (
	"testing"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
)

// hooks are the two places where tc programs can be, in one direction.
var hooks = map[direction]struct {
	clsact uint32
	tcx    ebpf.AttachType
}{
	inbound:  {netlink.HANDLE_MIN_INGRESS, ebpf.AttachTCXIngress},
	outbound: {netlink.HANDLE_MIN_EGRESS, ebpf.AttachTCXEgress},
}

// tcxPrograms counts those on Near, if the kernel has TCX.
func (w *wire) tcxPrograms() (count int, supported bool) {
	index := w.link(netlab.Near).Attrs().Index
	err := w.Do(func() error {
		for _, hook := range hooks {
			result, err := link.QueryPrograms(link.QueryOptions{Target: index, Attach: hook.tcx})
			if err != nil {
				return err
			}
			count += len(result.Programs)
		}
		return nil
	})
	return count, err == nil
}

// attached counts the programs on all of Near's hooks.
func (w *wire) attached() int {
	w.t.Helper()
	count, _ := w.tcxPrograms()
	near := w.link(netlab.Near)
	if xdp := near.Attrs().Xdp; xdp != nil && xdp.Attached {
		count++
	}
	for _, hook := range hooks {
		must(w.t, w.Do(func() error {
			filters, err := netlink.FilterList(near, hook.clsact)
			count += len(filters)
			return err
		}))
	}
	return count
}

func (w *wire) wantAttached(want int) {
	w.t.Helper()
	if got := w.attached(); got != want {
		w.t.Errorf("%d programs are attached, want %d", got, want)
	}
}

// addQdisc adds "clsact" or "ingress" to Near.
func (w *wire) addQdisc(kind string) {
	w.t.Helper()
	attrs := netlink.QdiscAttrs{LinkIndex: w.link(netlab.Near).Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}
	must(w.t, w.Do(func() error { return netlink.QdiscAdd(&netlink.GenericQdisc{QdiscAttrs: attrs, QdiscType: kind}) }))
}

// neighbour is another tool's program. It counts frames and accepts them, which hides them from programs after it.
type neighbour struct {
	t       *testing.T
	program *ebpf.Program
	counter *ebpf.Map
}

func newNeighbour(t *testing.T, kind ebpf.ProgramType) neighbour {
	t.Helper()
	counter, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: 8, MaxEntries: 1})
	must(t, err)
	t.Cleanup(func() { _ = counter.Close() })
	spec := &ebpf.ProgramSpec{Name: "neighbour", Type: kind, License: "MIT"}
	accept := int32(netlink.TC_ACT_OK)
	if kind == ebpf.XDP {
		const xdpPass = 2
		accept, spec.Flags = xdpPass, unix.BPF_F_XDP_HAS_FRAGS
	}
	spec.Instructions = asm.Instructions{
		asm.LoadMapValue(asm.R1, counter.FD(), 0),
		asm.Mov.Imm(asm.R2, 1),
		asm.StoreXAdd(asm.R1, asm.R2, asm.DWord),
		asm.Mov.Imm(asm.R0, accept),
		asm.Return(),
	}
	program, err := ebpf.NewProgram(spec)
	must(t, err)
	t.Cleanup(func() { _ = program.Close() })
	return neighbour{t, program, counter}
}

func (n neighbour) wantSeen(want int) {
	n.t.Helper()
	var got uint64
	must(n.t, n.counter.Lookup(uint32(0), &got))
	if got != uint64(want) {
		n.t.Errorf("the other program saw %d frames, want %d", got, want)
	}
}

// addClsactNeighbour takes the first priority in both directions, as Cilium does.
func (w *wire) addClsactNeighbour() neighbour {
	n := newNeighbour(w.t, ebpf.SchedCLS)
	w.addQdisc("clsact")
	for _, hook := range hooks {
		attrs := netlink.FilterAttrs{LinkIndex: w.link(netlab.Near).Attrs().Index, Parent: hook.clsact, Handle: 1, Priority: 1, Protocol: unix.ETH_P_ALL}
		must(w.t, w.Do(func() error {
			return netlink.FilterAdd(&netlink.BpfFilter{FilterAttrs: attrs, Fd: n.program.FD(), Name: "neighbour", DirectAction: true})
		}))
	}
	return n
}

func (w *wire) addTCXNeighbour() neighbour {
	n := newNeighbour(w.t, ebpf.SchedCLS)
	for _, hook := range hooks {
		w.hold(func(index int) (link.Link, error) {
			return link.AttachTCX(link.TCXOptions{Interface: index, Program: n.program, Attach: hook.tcx})
		})
	}
	return n
}

// addXDPNeighbour attaches through netlink, the way that a careless newcomer can replace.
func (w *wire) addXDPNeighbour() neighbour {
	n := newNeighbour(w.t, ebpf.XDP)
	near := w.link(netlab.Near)
	must(w.t, w.Do(func() error { return netlink.LinkSetXdpFd(near, n.program.FD()) }))
	return n
}

// hold keeps an attachment to Near until the test ends.
func (w *wire) hold(attach func(index int) (link.Link, error)) {
	index := w.link(netlab.Near).Attrs().Index
	must(w.t, w.Do(func() error {
		attachment, err := attach(index)
		if err == nil {
			w.t.Cleanup(func() { _ = attachment.Close() })
		}
		return err
	}))
}
