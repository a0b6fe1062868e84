package recorder

import (
	"math"
	"sync/atomic"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/latency"
	"github.com/rocecap/rocecap/internal/flow/offheap"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// shard follows and keeps the frames of some pairs of addresses. It shares no state with the others.
type shard struct {
	memory  []byte
	tracker *flow.Tracker
	// flows is indexed by flow.ID, and from managementSlots on by a hash of the route of a management datagram.
	flows           []retention
	managementSlots uint32
	rescued         rescueStore
	// peers is nil in a recorder that reports no stalls.
	peers *latency.Monitor

	frames, evicted, heldLost uint64
	newest                    int64
	forgotten                 flow.Forgotten
	forgottenAt               int64

	found findings
	// troubledAt is the latest of any flow.
	troubledAt int64
	suspects   *suspects

	ring   ring
	shared shardState
	// worker belongs to the recorder's owner, even while the rest is the worker's.
	worker worker
}

// shardState is what readers learn from the writer, apart from the frames.
type shardState struct {
	_ [64]byte // keeps the readers off the writer's cache lines
	// The ring holds the positions from tail to head, and the shard has no record to add up to the order reached.
	head, tail, reached atomic.Uint64
	// overwritten is the time of the last frame to leave the ring.
	overwritten atomic.Int64
	// users counts the recorder and its open snapshots. The last one frees the memory.
	users atomic.Int32
	_     [64]byte
}

// findings are those that the recorder's owner has yet to take.
type findings struct {
	stalls    []Stall
	slowdowns []capfile.Slowdown
}

func (f *findings) takeFrom(other *findings) {
	f.stalls, other.stalls = append(f.stalls, other.stalls...), other.stalls[:0]
	f.slowdowns, other.slowdowns = append(f.slowdowns, other.slowdowns...), other.slowdowns[:0]
}

func newShard(size, table int, findStalls bool) (r *shard, err error) {
	r = new(shard)
	parts := layoutOf(size, table)
	hooks := flow.Hooks{Closed: r.closed, Paired: func(f, _ *flow.Flow) { r.review(f) }}
	if findStalls {
		hooks.Stalled, hooks.HandshakeStalled = r.stalled, r.handshakeStalled
	}
	limits := limitsFor(parts.flows)
	if r.memory, err = offheap.Reserve(size - limits.Size()); err != nil {
		return nil, err
	}
	if r.tracker, err = flow.NewTracker(limits, hooks); err != nil {
		offheap.Release(r.memory)
		return nil, err
	}
	if findStalls {
		r.peers = latency.NewMonitor(r.tracker)
	}
	offheap.UseHugePages(r.memory)
	rest := r.memory
	r.flows, r.managementSlots = carve[retention](&rest, slotsFor(parts.flows)), uint32(parts.flows+1)
	r.rescued.cells = carve[cell](&rest, parts.cells)
	r.rescued.free = len(r.rescued.cells) - 1
	r.ring.bytes, r.ring.head, r.ring.tail = rest[:parts.ring], uint64(parts.ring), uint64(parts.ring)
	r.shared.head.Store(r.ring.head)
	r.shared.tail.Store(r.ring.tail)
	r.shared.overwritten.Store(math.MinInt64)
	r.shared.users.Store(1)
	return r, nil
}

// prefetch fetches into the cache the state that adding these packets will touch.
func (r *shard) prefetch(packets []roce.Packet) {
	for _, u := range r.tracker.Prefetch(packets) {
		offheap.Prefetch(&r.flows[u.Flow])
		if r.peers != nil {
			r.peers.Prefetch(u)
		}
	}
}

func (r *shard) add(f *packet.Frame, link packet.LinkType, p *roce.Packet, order uint64) roce.ServiceID {
	r.frames++
	r.newest = f.Time
	s := r.tracker.Add(flow.Input{Frame: f, Link: link, Context: f.Filters == 0}, p)
	slot := uint32(s.ID)
	if s.Flow == nil {
		slot = r.managementSlot(flow.RouteOf(p))
	} else if r.peers != nil && !s.Copy {
		r.peers.Add(s, p, f.Length)
	}
	k := &r.flows[slot]
	var rec record
	rec.time, rec.order, rec.length, rec.dropped, rec.filters = f.Time, order, f.Length, f.Dropped, f.Filters
	rec.iface, rec.direction = f.Interface, f.Direction
	rec.slot, rec.number, rec.essential = slot, k.count, uint16(p.HeaderEnd())
	switch {
	case s.Flow == nil:
		if p.IsCM() {
			k.retainManagement(&rec)
		}
	case s.Copy:
	case s.Role == flow.Request:
		r.retainRequest(k, &rec, s)
	case s.Role == flow.Answer:
		r.retainAnswer(k, &rec, s)
	}
	r.place(&rec, f.Data[:min(len(f.Data), packet.MaxLength)])
	k.count++
	k.last, k.evicted = f.Time, false
	if s.Flow != nil && (k.irregular || s.Retransmitted > 0 || s.Refuses()) {
		r.review(s.Flow)
	}
	return s.Service
}

func (r *shard) managementSlot(route flow.Route) uint32 {
	key := flow.ManagementKey(route)
	return r.managementSlots + uint32(key.Hash())%(uint32(len(r.flows))-r.managementSlots)
}

// closed drops the past of a connection for which the tracker has no more room.
func (r *shard) closed(f *flow.Flow, why flow.Closure) {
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

// noteLoss tells the shard that some of its frames may have been lost in that time.
func (r *shard) noteLoss(from, to int64) {
	if r.tracker.AddGap(); r.peers != nil {
		r.peers.AddGap(from, to)
	}
}

func (r *shard) placeGap(gap *packet.Gap, order uint64) {
	var buffer [maxGapBytes]byte
	r.place(&record{time: gap.To, order: order, iface: gap.Interface, class: classGap}, appendGap(buffer[:0], *gap))
}

// publish lets snapshots see what has been added. order and newest are those of the whole recorder.
func (r *shard) publish(order uint64, newest int64) {
	r.newest = newest
	// No stall can be missed on an idle connection.
	now := r.tracker.Forgotten()
	if r.forgotten.Idle = now.Idle; now != r.forgotten {
		r.forgotten, r.forgottenAt = now, newest
	}
	if r.peers != nil {
		r.found.slowdowns = append(r.found.slowdowns, r.peers.Began()...)
	}
	r.shared.head.Store(r.ring.head)
	r.shared.reached.Store(order)
}

// close frees the memory, once no snapshot reads it.
func (r *shard) close() {
	r.worker.stop()
	r.tracker.Release()
	r.leave()
}

func (r *shard) leave() {
	if r.shared.users.Add(-1) == 0 {
		offheap.Release(r.memory)
	}
}
