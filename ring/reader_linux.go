package ring

import (
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

// A batch is small enough to stay in the cache, and to free ring space soon.
const (
	batchFrames = 1024
	batchBytes  = 512 << 10
)

// stampLead is how much earlier than its reservation a record may be stamped. A NIC's stamp is up to 1 ms older, and a
// lane has no memory fence, so other CPUs may see its stores late.
const stampLead = int64(1100 * time.Microsecond)

// Reader merges the ring buffers of a loader.Probe into one stream.
//
// It works in rounds. A round notes the time, then collects every record
// reserved so far. Programs stamp a record after reserving it, so no record
// yet to come can be older than the noted time: all before it can go out.
// A round that leaves part of a lane for the next one stops at an earlier time.
type Reader struct {
	rings    []*ringbuf
	mappings mappings
	epoll    int
	alarm    alarm
	events   []unix.EpollEvent
	clock    clock
	finished atomic.Bool

	horizon    int64 // records from this time on wait for the next round
	ready      heads
	lastRound  bool
	lastRecord int64 // the time of the latest round that had any
	awaited    bool
	isBehind   bool     // a lane has records that the round left out
	dropTotals []uint32 // by interface
}

// NewReader maps the rings, which hold frames of that many interfaces.
func NewReader(rings []*ebpf.Map, interfaces int) (*Reader, error) {
	epoll, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("watch the ring buffers: %w", err)
	}
	r := &Reader{
		epoll:      epoll,
		events:     make([]unix.EpollEvent, len(rings)+1),
		clock:      newClock(),
		dropTotals: make([]uint32, interfaces),
	}
	if err := r.alarm.open(epoll); err != nil {
		_ = r.Close()
		return nil, err
	}
	for _, m := range rings {
		if err := r.add(m); err != nil {
			_ = r.Close()
			return nil, err
		}
	}
	return r, nil
}

func (r *Reader) add(m *ebpf.Map) error {
	if m.Type() == ebpf.Array {
		lanes, err := r.mappings.lanes(m)
		r.rings = append(r.rings, lanes...)
		return err
	}
	ring, err := r.mappings.ringbuf(m)
	if err != nil {
		return err
	}
	r.rings = append(r.rings, ring)
	// Edge-triggered, or any one unread record would count as a wake-up.
	if err := unix.EpollCtl(r.epoll, unix.EPOLL_CTL_ADD, m.FD(), &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLET}); err != nil {
		return fmt.Errorf("watch a ring buffer: %w", err)
	}
	return nil
}

// Finish tells the reader that nothing more will be written, so that Read
// ends with io.EOF. It may be called from any goroutine.
func (r *Reader) Finish() {
	r.finished.Store(true)
	r.alarm.ring()
}

// Idle reports that every frame so far has been read and given back by a later
// Read. It may be called from any goroutine, until Close.
func (r *Reader) Idle() bool {
	for _, ring := range r.rings {
		if ring.consumer.Load() != ring.producer.Load() {
			return false
		}
	}
	return true
}

// Read works as in packet.Source. The frames point into the rings.
func (r *Reader) Read(batch *packet.Batch) error {
	batch.Reset()
	for _, ring := range r.rings {
		ring.release()
	}
	if len(r.ready) == 0 {
		if r.lastRound {
			return io.EOF
		}
		if err := r.startRound(); err != nil {
			return err
		}
	}
	r.fill(batch)
	return nil
}

func (r *Reader) startRound() error {
	if !r.finished.Load() && !r.awaited && !r.isBehind {
		_, err := unix.EpollWait(r.epoll, r.events, int(packet.MaxWait.Milliseconds()))
		if err != nil && !errors.Is(err, unix.EINTR) {
			return fmt.Errorf("wait for frames: %w", err)
		}
	}
	r.awaited = false
	// An empty batch would tell the caller that no frame is waiting.
	for r.collect(); r.isBehind && len(r.ready) == 0; {
		r.collect()
	}
	if len(r.ready) > 0 {
		r.lastRecord = r.horizon
	}
	return nil
}

// collect sets the horizon, and lists the rings that have a record before it.
func (r *Reader) collect() {
	finished, now := r.finished.Load(), int64(math.MaxInt64)
	if present := r.clock.sync(); !finished {
		now = present - stampLead
	}
	scanned := int64(math.MaxInt64)
	for _, ring := range r.rings {
		scanned = min(scanned, ring.scan())
	}
	r.horizon, r.isBehind = min(now, scanned), scanned != math.MaxInt64
	r.lastRound = finished && !r.isBehind
	for _, ring := range r.rings {
		if t, ok := ring.headTime(); ok && t < r.horizon {
			r.ready = append(r.ready, head{t, ring})
		}
	}
	r.ready.order()
}

func (r *Reader) fill(batch *packet.Batch) {
	frames := slices.Grow(batch.Frames, batchFrames)[:batchFrames]
	n, bytes := 0, 0
	for len(r.ready) > 0 && n < batchFrames && bytes < batchBytes {
		// A ring's frames go out in a run, which lasts until another ring has an earlier one.
		ring, until := r.ready[0].ring, min(r.ready.secondTime(), r.horizon-1)
		t, ok := ring.headTime()
		for ; ok && t <= until && n < batchFrames && bytes < batchBytes; t, ok = ring.headTime() {
			rec, data := ring.take()
			// Field by field: a composite literal is built aside and copied, which stalls the CPU.
			f := &frames[n]
			f.Data = data
			f.Time = r.clock.stamp(t)
			f.Length = rec.length
			f.Dropped = r.droppedBefore(rec)
			f.Filters = rec.filters
			f.Interface = rec.iface
			f.Direction = packet.Direction(rec.direction)
			n, bytes = n+1, bytes+len(data)
		}
		if ok && t < r.horizon {
			r.ready.advanceFirst(t)
		} else {
			r.ready.dropFirst()
		}
	}
	batch.Frames = frames[:n]
}

func (r *Reader) droppedBefore(rec *record) uint32 {
	total := &r.dropTotals[rec.iface]
	// The total wraps, and another CPU's record may have shown a later value already.
	gap := rec.dropTotal - *total
	if int32(gap) <= 0 {
		return 0
	}
	*total = rec.dropTotal
	return gap
}

// Close unmaps the rings. Frames from Read must not be used afterwards.
func (r *Reader) Close() error {
	if r.epoll < 0 {
		return nil
	}
	r.mappings.unmap()
	r.alarm.close()
	err := unix.Close(r.epoll)
	r.rings, r.ready, r.epoll = nil, nil, -1
	return err
}
