// Package recorder keeps the recent past of a stream of frames in fixed memory. A ring holds all frames. Those that
// would explain a flow's failure are rescued before the ring overwrites them. docs/recorder.md says which they are.
//
// The methods of Recorder, and Snapshot.End, must not run at the same time as one another. They never wait for a
// snapshot's reader to copy: it does so without a lock, and then checks that nothing was overwritten meanwhile.
package recorder

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/latency"
	"github.com/rocecap/rocecap/internal/flow/offheap"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The limits of a recorder's memory.
const (
	MinMemory = 1 << 20
	MaxMemory = 1 << 40
)

// Stats describes what a recorder has taken and holds.
type Stats struct {
	// Frames counts those added, and Dropped those that their Dropped fields told of.
	Frames, Dropped uint64
	// FlowsEvicted counts the times that a flow lost its past for want of room.
	FlowsEvicted uint64
	Flows        int
	// Forgotten is what the tracker had no room for. ForgottenAt is when that last may have hidden a fault, or 0.
	Forgotten   flow.Forgotten
	ForgottenAt int64
	// Oldest and Newest bound the span that is held without a gap. Both are 0 before the first frame.
	Oldest, Newest int64
}

// Recorder holds the recent past of one stream of frames.
type Recorder struct {
	memory  []byte
	ring    ring
	tracker *flow.Tracker
	// flows is indexed by flow.ID, and from managementSlots on by a hash of the route of a management datagram.
	flows           []retention
	managementSlots uint32
	rescued         rescueStore
	pauses          pauseStore
	// peers is nil in a recorder that reports no stalls.
	peers *latency.Monitor

	frames, dropped, evicted uint64
	heldLost                 uint64
	newest, gapEnd           int64
	lastInterface            uint16
	forgotten                flow.Forgotten
	forgottenAt              int64

	stalls      []Stall
	waitedUntil int64
	// troubledAt is the latest of any flow.
	troubledAt int64
	suspects   *suspects

	shared shared
}

// shared is what readers learn from the writer, apart from the frames.
type shared struct {
	_ [64]byte // keeps the readers off the writer's cache lines
	// The ring holds the positions from tail to head.
	head, tail atomic.Uint64
	// pauses counts the pause frames that came before head.
	pauses atomic.Uint64
	// first and newest are the times of the first and last frames, and overwritten that of the last to leave the ring.
	first, newest, overwritten atomic.Int64
	lastInterface              atomic.Uint32
	closed                     atomic.Bool
	// users counts the recorder and its open snapshots. The last one frees the memory.
	users, waiting atomic.Int32
	wake           chan struct{}
}

// New returns a recorder that uses the given number of bytes. Its owner must call Stalls regularly.
func New(memory int64) (*Recorder, error) { return open(memory, true) }

// NewHistory returns a recorder that reports no stalls, and has no Slowdowns or Past. It follows fewer flows, which leaves more memory for the ring.
func NewHistory(memory int64) (*Recorder, error) { return open(memory, false) }

func open(memory int64, findStalls bool) (*Recorder, error) {
	if memory < MinMemory || memory > min(MaxMemory, math.MaxInt) {
		return nil, fmt.Errorf("a recorder cannot have %d bytes of memory: give it from 1MiB to 1TiB", memory)
	}
	r, size := new(Recorder), int(memory)
	parts := layoutOf(size, findStalls)
	hooks := flow.Hooks{Closed: r.closed, Paired: func(f, _ *flow.Flow) { r.review(f) }}
	if findStalls {
		hooks.Stalled, hooks.HandshakeStalled = r.stalled, r.handshakeStalled
	}
	limits := limitsFor(parts.flows)
	var err error
	if r.memory, err = offheap.Reserve(size - limits.Size()); err == nil {
		if r.tracker, err = flow.NewTracker(limits, hooks); err != nil {
			offheap.Release(r.memory)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot reserve %d bytes for the recorder: %w: give it less memory", memory, err)
	}
	if r.pauses.limit = size / pauseShare; findStalls {
		r.peers = latency.NewMonitor(r.tracker)
	}
	offheap.UseHugePages(r.memory)
	rest := r.memory
	r.flows, r.managementSlots = carve[retention](&rest, slotsFor(parts.flows)), uint32(parts.flows+1)
	r.rescued.cells = carve[cell](&rest, parts.cells)
	r.rescued.free = len(r.rescued.cells) - 1
	r.ring = newRing(rest[:parts.ring])
	r.shared.tail.Store(r.ring.tail)
	r.shared.overwritten.Store(math.MinInt64)
	r.shared.users.Store(1)
	r.shared.wake = make(chan struct{}, 8)
	r.publish()
	return r, nil
}

// Mappings returns the recorder's memory, for a caller that says where its pages come from.
func (r *Recorder) Mappings() [][]byte { return [][]byte{r.memory, r.tracker.Mapping()} }

// AddContext tells of the CM messages from before the first frame, which are not kept. Later calls do nothing.
func (r *Recorder) AddContext(messages []packet.Frame, link packet.LinkType) {
	if r.tracker.Now().Frame != 0 {
		return
	}
	var p roce.Packet
	for i := range messages {
		if p.ParseWrapped(link, messages[i].Data) {
			r.tracker.Add(flow.Input{Frame: &messages[i], Link: link, Context: true}, &p)
		}
	}
}

// Add copies a frame in. p is the frame as parsed, before or after it was cut. One that matched no filter is context.
// If the frame is a CM reject of a request that was seen, Add returns the service that it refuses, and otherwise 0.
func (r *Recorder) Add(f *packet.Frame, link packet.LinkType, p *roce.Packet) roce.ServiceID {
	if r.frames == 0 {
		r.shared.first.Store(f.Time)
	}
	r.frames++
	if f.Dropped != 0 {
		r.dropped += uint64(f.Dropped)
		r.noteDrops(f.Time)
	}
	r.newest = f.Time
	r.lastInterface = max(r.lastInterface, f.Interface)

	rec := r.place(f.Data[:min(len(f.Data), packet.MaxLength)])
	s := r.tracker.Add(flow.Input{Frame: f, Link: link, Context: f.Filters == 0}, p)
	slot := uint32(s.ID)
	if s.Flow == nil {
		slot = r.managementSlot(flow.RouteOf(p))
	} else if r.peers != nil && !s.Copy {
		r.peers.Add(s, p, f.Length)
	}
	k := &r.flows[slot]
	rec.time, rec.length, rec.dropped, rec.filters = f.Time, f.Length, f.Dropped, f.Filters
	rec.iface, rec.direction, rec.class = f.Interface, f.Direction, classPlain
	rec.slot, rec.number, rec.essential = slot, k.count, uint16(p.HeaderEnd())
	switch {
	case s.Flow == nil:
		if p.IsCM() {
			k.retainManagement(rec)
		}
	case s.Copy:
	case s.Role == flow.Request:
		r.retainRequest(k, rec, s)
	case s.Role == flow.Answer:
		r.retainAnswer(k, rec, s)
	}
	k.count++
	k.last, k.evicted = f.Time, false
	if s.Flow != nil && (k.irregular || s.Retransmitted > 0 || s.Refuses()) {
		r.review(s.Flow)
	}
	return s.Service
}

func (r *Recorder) managementSlot(route flow.Route) uint32 {
	key := flow.ManagementKey(route)
	return r.managementSlots + uint32(key.Hash())%(uint32(len(r.flows))-r.managementSlots)
}

// closed drops the past of a connection for which the tracker has no more room.
func (r *Recorder) closed(f *flow.Flow, why flow.Closure) {
	if why != flow.Evicted {
		return
	}
	for _, end := range []*flow.Flow{f, r.tracker.Peer(f)} {
		if end != nil {
			k := &r.flows[r.tracker.ID(end)]
			r.evict(k)
			k.reset()
		}
	}
}

// AddGap records a stretch in which the source may have lost frames.
func (r *Recorder) AddGap(gap packet.Gap) {
	r.gapEnd = max(r.gapEnd, gap.To)
	r.lastInterface = max(r.lastInterface, gap.Interface)
	if r.tracker.AddGap(); r.peers != nil {
		r.peers.AddGap(gap.From, gap.To)
	}
	var buffer [maxGapBytes]byte
	rec := r.place(appendGap(buffer[:0], gap))
	*rec = record{time: gap.To, size: rec.size, iface: gap.Interface, class: classGap}
}

// EndBatch lets snapshots see what has been added.
func (r *Recorder) EndBatch() {
	r.noteForgotten()
	r.publish()
	for range r.shared.waiting.Load() {
		select {
		case r.shared.wake <- struct{}{}:
		default:
		}
	}
}

// noteForgotten passes over idle connections, on which no stall can be missed.
func (r *Recorder) noteForgotten() {
	now := r.tracker.Forgotten()
	if r.forgotten.Idle = now.Idle; now != r.forgotten {
		r.forgotten, r.forgottenAt = now, r.newest
	}
}

func (r *Recorder) publish() {
	r.shared.lastInterface.Store(uint32(r.lastInterface))
	r.shared.newest.Store(r.newest)
	r.shared.head.Store(r.ring.head)
	r.shared.pauses.Store(r.pauses.count.Load())
}

// Stats returns the counts so far.
func (r *Recorder) Stats() Stats {
	r.noteForgotten()
	s := Stats{Frames: r.frames, Dropped: r.dropped, FlowsEvicted: r.evicted, Flows: r.tracker.Len(),
		Forgotten: r.forgotten, ForgottenAt: r.forgottenAt, Newest: r.newest}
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
		r.tracker.Release()
		r.leave()
	}
}

func (r *Recorder) leave() {
	if r.shared.users.Add(-1) == 0 {
		offheap.Release(r.memory)
	}
}
