package ring

import (
	"encoding/binary"
	"runtime"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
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

	scanned  uint64  // the position up to which records are in pending
	pending  []entry // in time order
	next     int     // the first of pending not handed out
	released uint64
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

// scan adds to pending every record reserved so far.
func (r *ringbuf) scan() {
	r.pending = r.pending[:copy(r.pending, r.pending[r.next:])]
	r.next = 0
	for end := r.producer.Load(); r.scanned != end; {
		offset := r.scanned & r.mask
		// The acquiring load pairs with the exchange in bpf_ringbuf_commit.
		header := (*atomic.Uint32)(unsafe.Pointer(&r.data[offset])).Load()
		if header&unix.BPF_RINGBUF_BUSY_BIT != 0 {
			// Its time is not known yet, and its program ends within microseconds.
			runtime.Gosched()
			continue
		}
		length := uint64(header &^ unix.BPF_RINGBUF_DISCARD_BIT)
		r.scanned += (unix.BPF_RINGBUF_HDR_SZ + length + 7) &^ 7
		if header&unix.BPF_RINGBUF_DISCARD_BIT != 0 {
			continue
		}
		offset += unix.BPF_RINGBUF_HDR_SZ
		e := entry{time: int64(binary.NativeEndian.Uint64(r.data[offset:])), release: r.scanned, offset: uint32(offset)}
		r.pending = append(r.pending, e)
		if n := len(r.pending); n > 1 && r.pending[n-2].time > e.time {
			sortLast(r.pending)
		}
	}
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
