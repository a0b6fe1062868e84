package loader

import (
	"cmp"
	"math/bits"
	"os"
	"sync"

	"github.com/cilium/ebpf"
)

// DefaultBufferSize holds a burst of 4,096 frames of the largest RoCE MTU on any one CPU.
const DefaultBufferSize = 48 << 20

const (
	minSharedRing = 32 << 10
	maxRing       = 1 << 30
	// A larger ring would not stay in the CPU's cache.
	maxCPURing = 2 << 20
)

type ringSizes struct{ shared, perCPU, wakeup int64 }

func powerOfTwoBelow(n int64) int64 { return 1 << (bits.Len64(uint64(max(n, 1))) - 1) }

// divideBuffer gives most of the memory to the shared ring, since one QP's burst lands on one CPU. The rest goes to
// the per-CPU rings, which avoid the shared ring's lock.
func divideBuffer(total int64, cpus int) ringSizes {
	page := int64(os.Getpagesize())
	shared := min(max(powerOfTwoBelow(total+total/4), minSharedRing, page), maxRing)
	perCPU := min(max(powerOfTwoBelow(max(total-shared, shared/8)/int64(cpus)), page), maxCPURing)
	wakeup := min(max(perCPU/2, 64<<10), shared/4)
	return ringSizes{shared, perCPU, wakeup}
}

// createRings makes the shared ring and one for each CPU.
func (p *Probe) createRings(total int64, useLanes bool) error {
	cpus, err := ebpf.PossibleCPU()
	if err != nil {
		return explain("count the CPUs", err)
	}
	sizes := divideBuffer(total, cpus)
	if err := p.spec.Variables["wakeup_bytes"].Set(uint32(sizes.wakeup)); err != nil {
		return explain("configure the BPF programs", err)
	}
	if err := p.maps.create(p.spec, "shared_ring", int(sizes.shared)); err != nil {
		return err
	}
	if !useLanes {
		return cmp.Or(p.createLanes(1, 0), p.createCPURings(cpus, sizes.perCPU))
	}
	// awaitRunningPrograms needs one ring even so.
	return cmp.Or(p.createLanes(cpus, sizes.perCPU), p.createCPURings(1, int64(os.Getpagesize())))
}

func (p *Probe) createLanes(cpus int, size int64) error {
	const slack = 10 << 10 // LANE_SLACK in bpf/src/rings.h
	p.spec.Maps["lanes"].ValueSize += uint32(size + slack)
	if err := p.spec.Variables["lane_size"].Set(uint32(size)); err != nil {
		return explain("configure the BPF programs", err)
	}
	p.hasLanes = size > 0
	return p.maps.create(p.spec, "lanes", cpus)
}

func (p *Probe) createCPURings(cpus int, size int64) error {
	perCPU := p.spec.Maps["cpu_rings"].InnerMap
	perCPU.MaxEntries = uint32(size)
	if err := p.maps.create(p.spec, "cpu_rings", cpus); err != nil {
		return err
	}
	for range cpus {
		ring, err := ebpf.NewMap(perCPU)
		if err != nil {
			return explain("create a ring buffer", err)
		}
		p.cpuRings = append(p.cpuRings, ring)
	}

	// Each update waits for an RCU grace period; concurrent ones share it.
	errs := make([]error, cpus)
	var updates sync.WaitGroup
	for cpu := range cpus {
		updates.Go(func() { errs[cpu] = p.registerRing(cpu) })
	}
	updates.Wait()
	return cmp.Or(errs...)
}

func (p *Probe) registerRing(cpu int) error {
	return explain("register a ring buffer", p.maps["cpu_rings"].Put(uint32(cpu), p.cpuRings[cpu]))
}

// awaitRunningPrograms returns once every run that began before the call has
// ended, which the kernel guarantees after any update to a map of maps.
func (p *Probe) awaitRunningPrograms() error { return p.registerRing(0) }

// Rings returns the maps that the programs write to, for package ring
// to drain. The probe keeps ownership of them.
func (p *Probe) Rings() []*ebpf.Map {
	if p.hasLanes {
		return []*ebpf.Map{p.maps["shared_ring"], p.maps["lanes"]}
	}
	return append([]*ebpf.Map{p.maps["shared_ring"]}, p.cpuRings...)
}
