// Package recorder keeps the recent past of a stream of frames in fixed memory: a ring of all frames, and
// beyond the ring the frames that tell each flow's story. docs/recorder.md describes what is kept.
//
// The methods of Recorder, and Snapshot.End, must not run at the same time as one another. They never wait for a
// snapshot's reader, which copies without a lock and then checks that nothing was overwritten meanwhile.
package recorder

import (
	"fmt"
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The limits of a recorder's memory.
const (
	MinMemory = 1 << 20
	MaxMemory = 1 << 40
)

// Signal is what a frame revealed.
type Signal uint8

const (
	// Quiet is no news.
	Quiet Signal = iota
	// Stall means that the frame's PSN has been sent again and again with no progress. It comes once an episode.
	Stall
)

// Stats describes what a recorder has taken and holds.
type Stats struct {
	// Frames counts those added, and Dropped those that their Dropped fields told of.
	Frames, Dropped uint64
	// FlowsEvicted counts the times that a flow lost its past for want of room.
	FlowsEvicted uint64
	Flows        int
	// Oldest and Newest bound the span that is held without a gap. Both are 0 before the first frame.
	Oldest, Newest int64
}

// Recorder holds the recent past of one stream of frames.
type Recorder struct {
	memory []byte
	ring   ring
	flows  table
	marks  marks
	shelf  shelf

	frames, dropped, evicted uint64
	newest, gapEnd           int64
	lastInterface            uint16

	shared shared
}

// shared is what readers learn from the writer, apart from the frames.
type shared struct {
	_ [64]byte // keeps the readers off the writer's cache lines
	// The ring holds the positions from tail to head.
	head, tail atomic.Uint64
	// first and newest are the times of the first and last frames, and overwritten that of the last to leave the ring.
	first, newest, overwritten atomic.Int64
	lastInterface              atomic.Uint32
	closed                     atomic.Bool
	// users counts the recorder and its open snapshots. The last one frees the memory.
	users, waiting atomic.Int32
	wake           chan struct{}
}

// New returns a recorder that uses the given number of bytes.
func New(memory int64) (*Recorder, error) {
	if memory < MinMemory || memory > min(MaxMemory, math.MaxInt) {
		return nil, fmt.Errorf("a recorder cannot have %d bytes of memory: give it from 1MiB to 1TiB", memory)
	}
	all, err := reserve(int(memory))
	if err != nil {
		return nil, fmt.Errorf("cannot reserve %d bytes for the recorder: %w: give it less memory", memory, err)
	}
	r := &Recorder{memory: all}
	rest, sixteenth := all, len(all)/16
	sets := sixteenth / int(unsafe.Sizeof(set{})+ways*unsafe.Sizeof(flow{}))
	r.flows.sets = carve[set](&rest, sets)
	r.flows.slots = carve[flow](&rest, sets*ways)
	r.marks.buckets = carve[bucket](&rest, min(2*sets, maxBuckets))
	r.shelf.cells = carve[cell](&rest, 3*sixteenth/int(unsafe.Sizeof(cell{})))
	r.shelf.free = len(r.shelf.cells) - 1
	r.ring = newRing(rest[:len(rest)&^7])
	r.shared.tail.Store(r.ring.tail)
	r.shared.overwritten.Store(math.MinInt64)
	r.shared.users.Store(1)
	r.shared.wake = make(chan struct{}, 8)
	r.publish()
	return r, nil
}

// carve takes n values off the front of memory, and leaves the rest aligned to a cache line.
func carve[T set | flow | bucket | cell](memory *[]byte, n int) []T {
	values := unsafe.Slice((*T)(unsafe.Pointer(&(*memory)[0])), n)
	*memory = (*memory)[(n*int(unsafe.Sizeof(values[0]))+63)&^63:]
	return values
}

// Add copies a frame in. p is the frame as parsed, before or after it was cut.
func (r *Recorder) Add(f *packet.Frame, p *roce.Packet) Signal {
	if r.frames == 0 {
		r.shared.first.Store(f.Time)
	}
	r.frames++
	r.dropped += uint64(f.Dropped)
	r.newest = f.Time
	r.lastInterface = max(r.lastInterface, f.Interface)

	data := f.Data[:min(len(f.Data), packet.MaxLength)]
	rec, position := r.place(data)
	slot := r.flowOf(p, position)
	fl := &r.flows.slots[slot]
	rec.time, rec.length, rec.dropped, rec.filters = f.Time, f.Length, f.Dropped, f.Filters
	rec.iface, rec.direction, rec.class = f.Interface, f.Direction, classPlain
	rec.slot, rec.number, rec.essential = slot, fl.count, uint16(p.HeaderEnd())
	signal := r.watch(fl, rec, p)
	fl.count++
	fl.last, fl.evicted = f.Time, false
	return signal
}

// AddGap records a stretch in which the source may have lost frames.
func (r *Recorder) AddGap(gap packet.Gap) {
	r.gapEnd = max(r.gapEnd, gap.To)
	r.lastInterface = max(r.lastInterface, gap.Interface)
	var buffer [maxGapBytes]byte
	rec, _ := r.place(appendGap(buffer[:0], gap))
	*rec = record{time: gap.To, size: rec.size, iface: gap.Interface, class: classGap}
}

// EndBatch lets snapshots see what has been added.
func (r *Recorder) EndBatch() {
	r.publish()
	for range r.shared.waiting.Load() {
		select {
		case r.shared.wake <- struct{}{}:
		default:
		}
	}
}

func (r *Recorder) publish() {
	r.shared.lastInterface.Store(uint32(r.lastInterface))
	r.shared.newest.Store(r.newest)
	r.shared.head.Store(r.ring.head)
}

// Stats returns the counts so far.
func (r *Recorder) Stats() Stats {
	s := Stats{Frames: r.frames, Dropped: r.dropped, FlowsEvicted: r.evicted, Flows: r.flows.used, Newest: r.newest}
	if r.frames != 0 {
		s.Oldest = min(max(r.shared.first.Load(), r.shared.overwritten.Load(), r.gapEnd), r.newest)
	}
	return s
}

// Close ends the open snapshots, which can still be read. The memory is freed once they are closed too.
// Only Stats and Close may be called afterwards.
func (r *Recorder) Close() {
	r.publish()
	if !r.shared.closed.Swap(true) {
		r.EndBatch()
		r.leave()
	}
}

func (r *Recorder) leave() {
	if r.shared.users.Add(-1) == 0 {
		release(r.memory)
	}
}
