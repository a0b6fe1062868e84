//go:build linux

package main

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/cilium/ebpf"
)

// memoryMeter finds a process's peak memory, its BPF maps included.
type memoryMeter struct {
	pid      int
	resident int64 // peak resident size, less mappings of BPF maps
}

// sample must also be called while the process starts: a peak from before the
// maps were mapped would otherwise have their size taken off it.
func (m *memoryMeter) sample() {
	peak := kibibytes(procField(fmt.Sprintf("/proc/%d/status", m.pid), "VmHWM"))
	m.resident = max(m.resident, peak-mappedBPF(readText(fmt.Sprintf("/proc/%d/smaps", m.pid))))
}

// peak is in bytes. The process must still be running.
func (m *memoryMeter) peak() (int64, error) {
	m.sample()
	maps := mapSizes{}
	if err := maps.addProcess(m.pid); err != nil {
		return 0, fmt.Errorf("measure BPF maps: %w", err)
	}
	total := m.resident
	for _, size := range maps {
		total += size
	}
	return total, nil
}

// mappedBPF sums the resident bytes of the BPF maps in a /proc/PID/smaps.
func mappedBPF(smaps string) (total int64) {
	inMap := false
	for line := range strings.Lines(smaps) {
		if strings.HasSuffix(line, "anon_inode:bpf-map\n") {
			inMap = true
		} else if size, ok := strings.CutPrefix(line, "Rss:"); ok && inMap {
			total += kibibytes(size)
			inMap = false
		}
	}
	return total
}

// mapSizes holds each map once, however many ways lead to it.
type mapSizes map[ebpf.MapID]int64

// addProcess adds the maps that a process holds, itself or through a program.
func (sizes mapSizes) addProcess(pid int) error {
	descriptors, err := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	if err != nil {
		return err
	}
	for _, path := range descriptors {
		if id, err := strconv.ParseUint(procField(path, "map_id"), 10, 32); err == nil {
			if err := sizes.addMap(ebpf.MapID(id)); err != nil {
				return err
			}
		}
		if id, err := strconv.ParseUint(procField(path, "prog_id"), 10, 32); err == nil {
			if err := sizes.addProgram(ebpf.ProgramID(id)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (sizes mapSizes) addProgram(id ebpf.ProgramID) error {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	info, err := program.Info()
	if err != nil {
		return err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		if err := sizes.addMap(id); err != nil {
			return err
		}
	}
	return nil
}

func (sizes mapSizes) addMap(id ebpf.MapID) error {
	if _, seen := sizes[id]; seen {
		return nil
	}
	m, err := ebpf.NewMapFromID(id)
	if err != nil {
		return err
	}
	defer func() { _ = m.Close() }()
	info, err := m.Info()
	if err != nil {
		return err
	}
	locked, _ := info.Memlock()
	sizes[id] = int64(locked)

	switch info.Type {
	case ebpf.RingBuf:
		// Older kernels report no memory for a ring.
		sizes[id] = max(sizes[id], int64(info.MaxEntries))
	case ebpf.ArrayOfMaps, ebpf.HashOfMaps:
		var key []byte
		var inner uint32
		entries := m.Iterate()
		for entries.Next(&key, &inner) {
			if err := sizes.addMap(ebpf.MapID(inner)); err != nil {
				return err
			}
		}
		return entries.Err()
	}
	return nil
}
