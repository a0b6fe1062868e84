package ring

import (
	"encoding/binary"
	"math"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// laneStep is small enough that the records which scan has read are still in the CPU's cache when they are used.
	laneStep = 128 << 10
	// recordsAhead is how far scan prefetches.
	recordsAhead = 8
)

// record mirrors struct record in bpf/src/emit.h.
type record struct {
	time             int64
	length, captured uint32
	filters          uint32
	dropTotal        uint32
	iface            uint16
	direction        uint8
	dataOffset       uint8
}

// An entry is a committed record that has not been handed out.
type entry struct {
	time int64
	// release is the ring position before which everything has been handed
	// out, once this entry and those ahead of it have been.
	release uint64
	offset  uint32
}

// ringbuf is one of the kernel's ring buffers, or a CPU's lane, which has the same layout.
type ringbuf struct {
	consumer, producer *atomic.Uint64
	data               []byte
	mask               uint64
	isLane             bool

	scanned    uint64  // the position up to which records are in pending
	pending    []entry // in time order
	next       int     // the first of pending not handed out
	released   uint64
	prefetched byte // keeps the compiler from deleting the loads
}

func newRingbuf(consumer, producer, data []byte, size int) *ringbuf {
	r := &ringbuf{
		consumer: (*atomic.Uint64)(unsafe.Pointer(&consumer[0])),
		producer: (*atomic.Uint64)(unsafe.Pointer(&producer[0])),
		data:     data,
		mask:     uint64(size - 1),
	}
	r.scanned = r.consumer.Load()
	r.released = r.scanned
	return r
}

// scan adds to pending the records reserved so far, and returns math.MaxInt64. Of a lane it takes only laneStep bytes,
// and if more remain, it returns a time before which they have no record.
func (r *ringbuf) scan() (horizon int64) {
	if r.next >= len(r.pending)/2 {
		r.pending, r.next = r.pending[:copy(r.pending, r.pending[r.next:])], 0
	}
	producer := r.producer.Load()
	end := producer
	if r.isLane {
		end = min(end, r.scanned+laneStep)
	}
	data, pending, at, time := r.data, r.pending, r.scanned, int64(0)
	for at < end {
		offset := at & r.mask
		// The acquiring load pairs with the exchange in bpf_ringbuf_commit.
		header := (*atomic.Uint32)(unsafe.Pointer(&data[offset])).Load()
		if header&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			// Its time is not known yet, and its program ends within microseconds.
			runtime.Gosched()
			continue
		}
		size := (unix.BPF_RINGBUF_HDR_SZ + uint64(header&^unix.BPF_RINGBUF_DISCARD_BIT) + 7) &^ 7
		at += size
		if ahead := at + recordsAhead*size; ahead+size <= producer {
			r.prefetch(ahead)
		}
		if header&unix.BPF_RINGBUF_DISCARD_BIT != 0 {
			continue
		}
		offset += unix.BPF_RINGBUF_HDR_SZ
		time = int64(binary.NativeEndian.Uint64(data[offset:]))
		pending = append(pending, entry{time: time, release: at, offset: uint32(offset)})
		if n := len(pending); n > r.next+1 && pending[n-2].time > time {
			sortLast(pending[r.next:])
		}
	}
	r.pending, r.scanned = pending, at
	if at == producer {
		return math.MaxInt64
	}
	// A lane's one writer read the clock for this record before it reserved the next.
	return time - stampLead
}

// prefetch loads three cache lines, which hold a record of headers. Otherwise scan would wait for the writer's cache
// once for each record, since only a record's length tells where the next one is.
func (r *ringbuf) prefetch(at uint64) {
	const line = 64
	lines := (*[3 * line]byte)(r.data[at&r.mask:])
	r.prefetched = lines[0] + lines[line] + lines[2*line]
}

// sortLast moves the last entry back to its place in time. Two CPUs can stamp
// records of the shared ring in the other order than they reserved them.
func sortLast(pending []entry) {
	last := len(pending) - 1
	e, i := pending[last], last
	for ; i > 0 && pending[i-1].time > e.time; i-- {
		pending[i] = pending[i-1]
	}
	// Its memory lies past theirs, so it is released with the last of them.
	pending[last].release, e.release = e.release, 0
	pending[i] = e
}

// take hands out the next entry.
func (r *ringbuf) take() (*record, []byte) {
	e := &r.pending[r.next]
	r.next++
	r.released = max(r.released, e.release)
	rec := (*record)(unsafe.Pointer(&r.data[e.offset]))
	start := e.offset + uint32(rec.dataOffset)
	end := start + rec.captured
	return rec, r.data[start:end:end]
}

// release gives the memory of all that was handed out back to the kernel.
func (r *ringbuf) release() {
	if r.next == len(r.pending) {
		r.released = r.scanned // includes discarded records
	}
	if r.consumer.Load() != r.released {
		r.consumer.Store(r.released)
	}
}

// headTime is the time of the next entry; ok is false if there is none.
func (r *ringbuf) headTime() (t int64, ok bool) {
	if r.next == len(r.pending) {
		return 0, false
	}
	return r.pending[r.next].time, true
}
