package ring

import (
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// mappings is the kernel memory that a reader has mapped.
type mappings [][]byte

func (all *mappings) add(m *ebpf.Map, offset, length, protection, flags int) ([]byte, error) {
	memory, err := unix.Mmap(m.FD(), int64(offset), length, protection, unix.MAP_SHARED|flags)
	if err != nil {
		return nil, fmt.Errorf("map a ring buffer: %w", err)
	}
	*all = append(*all, memory)
	return memory, nil
}

func (all *mappings) ringbuf(m *ebpf.Map) (*ringbuf, error) {
	const longestRecord = 128 << 10
	page, size := os.Getpagesize(), int(m.MaxEntries())
	consumer, err := all.add(m, 0, page, unix.PROT_READ|unix.PROT_WRITE, 0)
	if err != nil {
		return nil, err
	}
	// The kernel can map the data twice in a row, so that no record wraps. Map only as much of the second copy as one
	// record can reach, or it all counts twice as resident.
	rest, err := all.add(m, page, page+size+min(size, longestRecord), unix.PROT_READ, 0)
	if err != nil {
		return nil, err
	}
	return newRingbuf(consumer, rest, rest[page:], size), nil
}

// lanes maps an array of struct lane, from bpf/src/rings.h.
func (all *mappings) lanes(m *ebpf.Map) (lanes []*ringbuf, err error) {
	const consumerOffset, dataOffset, slack = 64, 128, 10 << 10
	stride := int(m.ValueSize())
	// Lanes are small and soon used to their ends, and one call maps them for less than a fault on each page.
	memory, err := all.add(m, 0, stride*int(m.MaxEntries()), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_POPULATE)
	for ; len(memory) >= stride; memory = memory[stride:] {
		lane := newRingbuf(memory[consumerOffset:], memory, memory[dataOffset:stride], stride-dataOffset-slack)
		lane.isLane = true
		lanes = append(lanes, lane)
	}
	return lanes, err
}

func (all *mappings) unmap() {
	for _, memory := range *all {
		_ = unix.Munmap(memory)
	}
	*all = nil
}
