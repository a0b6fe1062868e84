package ibdump

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"strings"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	// recordHeader is as long as pcap's, so that a buffer's size is that of its part of the file.
	recordHeader = 16
	snapLength   = math.MaxUint16
)

// buffer holds frames in memory. It takes them until it has size bytes or more.
type buffer struct {
	records []byte
	size    int64
}

func newBuffer(size int64) *buffer {
	return &buffer{records: make([]byte, 0, size+recordHeader+snapLength), size: size}
}

func (b *buffer) full() bool { return int64(len(b.records)) >= b.size }

// fill returns how many of the frames it took.
func (b *buffer) fill(frames []packet.Frame) int {
	for i := range frames {
		if b.full() {
			return i
		}
		f := &frames[i]
		data := f.Data[:min(len(f.Data), snapLength)]
		b.records = binary.LittleEndian.AppendUint64(b.records, uint64(f.Time))
		b.records = binary.LittleEndian.AppendUint32(b.records, uint32(len(data)))
		b.records = binary.LittleEndian.AppendUint32(b.records, max(f.Length, uint32(len(f.Data))))
		b.records = append(b.records, data...)
	}
	return len(frames)
}

// empty moves the frames to w.
func (b *buffer) empty(w *capfile.Writer) {
	for r := b.records; len(r) > 0 && w.Err() == nil; {
		end := recordHeader + binary.LittleEndian.Uint32(r[8:])
		w.WriteFrames([]packet.Frame{{
			Time:   int64(binary.LittleEndian.Uint64(r)),
			Length: binary.LittleEndian.Uint32(r[12:]),
			Data:   r[recordHeader:end],
		}})
		r = r[end:]
	}
	b.records = b.records[:0]
}

// checkMemory refuses buffers that would push the host's own work out of memory.
func (j Job) checkMemory() error {
	info, _ := os.ReadFile("/proc/meminfo") // Without it there is nothing to compare with.
	_, rest, _ := strings.Cut(string(info), "MemAvailable:")
	var available int64
	if n, _ := fmt.Sscan(rest, &available); n == 0 {
		return nil
	}
	available <<= 10
	switch {
	case j.Memory > available:
		return fmt.Errorf("-M asks for %s, but %s of memory is available: give less", text.Size(j.Memory), text.Size(available))
	case j.WriterBuffer > available/2:
		return fmt.Errorf("-p asks for twice %s, but %s of memory is available: give less", text.Size(j.WriterBuffer), text.Size(available))
	}
	return nil
}
