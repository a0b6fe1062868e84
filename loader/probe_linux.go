package loader

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"runtime"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/rlimit"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/bpf"
	"github.com/rocecap/rocecap/packet"
)

// Mode chooses the hooks on an interface.
type Mode uint8

const (
	// ModeTC takes both directions from tc: TCX, or else a clsact qdisc.
	ModeTC Mode = iota
	// ModeXDP takes incoming frames from XDP, and outgoing ones from tc.
	ModeXDP
	// ModeTCIngress takes incoming frames only, for an interface on which
	// outgoing ones come back in.
	ModeTCIngress
	// ModeMirror is for a port that only receives copies: XDP takes incoming
	// frames, and RoCE ends there while all else passes.
	ModeMirror
	// ModeAFXDP is ModeMirror, with matching frames sent to AF_XDP sockets.
	ModeAFXDP
)

func (m Mode) usesXDP() bool      { return m == ModeXDP || m.isMirror() }
func (m Mode) isMirror() bool     { return m == ModeMirror || m == ModeAFXDP }
func (m Mode) seesOutgoing() bool { return m == ModeTC || m == ModeXDP }

// MaxQueues is the most receive queues that can have AF_XDP sockets.
const MaxQueues = 1024

// dropTotal is the section of drop_total in bpf/src/count.h.
const dropTotal = ".data.drop_total"

// Target is an Ethernet interface in the caller's network namespace.
type Target struct {
	Index int
	// Name is used in messages only.
	Name string
	Mode Mode
}

// Options configure a Probe.
type Options struct {
	// Targets are numbered from 0 in the frames and the statistics.
	Targets []Target
	// Selections are numbered likewise. There are at most packet.MaxFilters.
	Selections []Selection
	// BufferSize is the memory for all the rings together, rounded to what the
	// kernel accepts. 0 means DefaultBufferSize.
	BufferSize int64

	// weakOrdering takes the path of CPUs other than x86.
	weakOrdering bool
}

// Probe is the BPF side of a capture. Its methods are safe for concurrent use.
type Probe struct {
	spec     *ebpf.CollectionSpec
	maps     mapSet
	cpuRings []*ebpf.Map
	hasLanes bool

	mu    sync.Mutex
	ports []*port
}

// port is the state of one target.
type port struct {
	Target
	counters mapSet
	metadata Metadata
	programs programs
	in, out  attachment
}

type programs struct{ in, out *ebpf.Program }

func (p programs) close() {
	_ = p.in.Close()
	_ = p.out.Close()
}

// Load puts the programs and their maps in the kernel, and attaches nothing.
func Load(options Options) (*Probe, error) {
	spec, err := bpf.Spec()
	if err != nil {
		return nil, fmt.Errorf("read the BPF programs: %w", err)
	}
	// Only kernels before 5.11 need this, and there a failure shows in the next step.
	_ = rlimit.RemoveMemlock()

	p := &Probe{spec: spec, maps: mapSet{}}
	if err := p.load(options); err != nil {
		_ = p.Close()
		return nil, err
	}
	return p, nil
}

func (p *Probe) load(options Options) error {
	if err := p.createRings(cmp.Or(options.BufferSize, DefaultBufferSize), runtime.GOARCH == "amd64" && !options.weakOrdering); err != nil {
		return err
	}
	// Package ebpf loads a data section with this flag, and a map that replaces one must match.
	p.spec.Maps[dropTotal].Flags |= unix.BPF_F_MMAPABLE
	for _, target := range options.Targets {
		counters := mapSet{}
		port := &port{Target: target, counters: counters}
		p.ports = append(p.ports, port)
		if target.Mode.usesXDP() {
			port.metadata = askDriver(target.Index)
		}
		if target.Mode == ModeAFXDP {
			if err := counters.create(p.spec, "sockets", MaxQueues); err != nil {
				return err
			}
		}
		if err := cmp.Or(counters.create(p.spec, "counts", 0), counters.create(p.spec, dropTotal, 0)); err != nil {
			return err
		}
	}
	return p.Select(options.Selections)
}

// Select replaces the filters without detaching. Each frame is judged wholly
// by the old ones or wholly by the new, and on return only the new are in use.
// The counts of filter i carry on from those of the old filter i. Like Load and
// Attach, it must be called in the targets' network namespace.
func (p *Probe) Select(selections []Selection) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.maps == nil {
		return os.ErrClosed
	}
	spec := p.spec.Copy()
	tables, err := installFilters(spec, selections)
	if err != nil {
		return err
	}
	defer tables.close()

	// Load all before swapping any, so that a refusal changes nothing.
	spare := make([]programs, len(p.ports))
	defer func() {
		for _, unused := range spare {
			unused.close()
		}
	}()
	for i := range p.ports {
		spare[i], err = p.loadPrograms(spec, i, tables)
		// Asking the driver needs the kernel's BTF, which may be missing.
		if port := p.ports[i]; err != nil && port.in == nil && port.metadata != (Metadata{}) {
			port.metadata = Metadata{}
			spare[i], err = p.loadPrograms(spec, i, tables)
		}
		if err != nil {
			return err
		}
	}
	var failure error
	for i, port := range p.ports {
		port.programs, spare[i] = spare[i], port.programs
		failure = cmp.Or(failure, port.swapPrograms())
	}
	if len(p.ports) == 0 || p.ports[0].in == nil {
		return failure
	}
	return cmp.Or(failure, p.awaitRunningPrograms())
}

func (p *Probe) loadPrograms(spec *ebpf.CollectionSpec, index int, tables mapSet) (programs, error) {
	port := p.ports[index]
	spec = spec.Copy()
	if err := cmp.Or(
		spec.Variables["interface"].Set(uint16(index)),
		spec.Variables["is_mirror"].Set(port.Mode.isMirror()),
		spec.Variables["redirects"].Set(port.Mode == ModeAFXDP),
		spec.Variables["driver_has_time"].Set(port.metadata.Time),
		spec.Variables["driver_has_tag"].Set(port.metadata.VLAN),
	); err != nil {
		return programs{}, fmt.Errorf("configure the BPF programs: %w", err)
	}
	in, out := "rocecap_in", "rocecap_out"
	switch {
	case port.metadata != Metadata{}:
		in = "rocecap_bound"
		spec.Programs[in].Ifindex = uint32(port.Index)
		spec.Programs[in].Flags |= unix.BPF_F_XDP_DEV_BOUND_ONLY
	case port.Mode.usesXDP():
		in = "rocecap_xdp"
	}
	if !port.Mode.seesOutgoing() {
		out = "" // Verifying a program is most of what Select costs.
	}
	switch {
	case !port.Mode.usesXDP():
		delete(spec.Maps, "sockets")
	case port.Mode != ModeAFXDP:
		// The program names the map but never uses it, and the kernel may lack AF_XDP.
		spec.Maps["sockets"].Type, spec.Maps["sockets"].MaxEntries = ebpf.Array, 1
	}
	maps.DeleteFunc(spec.Programs, func(name string, _ *ebpf.ProgramSpec) bool { return name != in && name != out })

	existing := maps.Clone(tables)
	maps.Copy(existing, p.maps)
	maps.Copy(existing, port.counters)
	collection, err := ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: existing})
	if err != nil {
		return programs{}, explain("load the BPF programs", err)
	}
	defer collection.Close()
	return programs{collection.DetachProgram(in), collection.DetachProgram(out)}, nil
}

// Attach starts the capture on every target, or on none.
func (p *Probe) Attach() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.maps == nil {
		return os.ErrClosed
	}
	for _, port := range p.ports {
		if port.in != nil {
			return errors.New("the probe is already attached")
		}
		if err := port.attach(); err != nil {
			_ = p.detach()
			return err
		}
	}
	return nil
}

// Hook names where an attached target's incoming frames are
// taken: "tcx", "clsact", "native XDP" or "generic XDP".
func (p *Probe) Hook(target int) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if port := p.ports[target]; port.in != nil {
		return port.in.hook()
	}
	return ""
}

// Detach ends the capture. On return the rings and the counts are final.
func (p *Probe) Detach() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.detach()
}

func (p *Probe) detach() error {
	var failure error
	attached := false
	for _, port := range p.ports {
		attached = attached || port.in != nil || port.out != nil
		failure = cmp.Or(failure, port.detach())
	}
	if !attached {
		return failure
	}
	return cmp.Or(failure, p.awaitRunningPrograms())
}

// cpuCounts mirrors struct cpu_counts in bpf/src/count.h.
type cpuCounts struct {
	Seen, RoCE, Pauses, ContextDropped uint64
	_                                  [12]uint64
	Matched, Dropped                   [packet.MaxFilters]uint64
}

// Stats returns the counts of each target.
func (p *Probe) Stats() ([]packet.Stats, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	all := make([]packet.Stats, len(p.ports))
	for i, port := range p.ports {
		var cpus []cpuCounts
		if err := port.counters["counts"].Lookup(uint32(0), &cpus); err != nil {
			return nil, fmt.Errorf("read the counters of %s: %w", port.Name, err)
		}
		stats := &all[i]
		for c := range cpus {
			cpu := &cpus[c]
			stats.Seen += cpu.Seen
			stats.RoCE += cpu.RoCE
			stats.Pauses += cpu.Pauses
			stats.ContextDropped += cpu.ContextDropped
			for f := range packet.MaxFilters {
				stats.Matched[f] += cpu.Matched[f]
				stats.Dropped[f] += cpu.Dropped[f]
			}
		}
	}
	return all, nil
}

// Close detaches the programs and frees them and their maps.
func (p *Probe) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	err := p.detach()
	for _, port := range p.ports {
		port.programs.close()
		port.counters.close()
	}
	for _, ring := range p.cpuRings {
		_ = ring.Close()
	}
	p.maps.close()
	p.maps = nil
	return err
}
