// Package recorder keeps the recent past of a stream of frames in fixed memory. A ring holds all frames. Those that
// would explain a flow's failure are rescued before the ring overwrites them. docs/recorder.md says which they are.
//
// The methods of Recorder, and Snapshot.End, must not run at the same time as one another. They never wait for a
// snapshot's reader to copy: it does so without a lock, and then checks that nothing was overwritten meanwhile.
//
// A recorder has one shard or several, each with a worker. Its methods hide that, and wait for the workers where they must.
package recorder

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/latency"
	"github.com/rocecap/rocecap/internal/source/numa"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The limits of a recorder's memory. Each worker needs MinMemory.
const (
	MinMemory = 1 << 20
	MaxMemory = 1 << 40
)

// AutoWorkers is one worker, and more when the load asks for them.
const AutoWorkers = 0

// Stats describes what a recorder has taken and holds.
type Stats struct {
	// Frames counts those added, and Dropped those that their Dropped fields told of.
	Frames, Dropped uint64
	// FlowsEvicted counts the times that a flow lost its past for want of room.
	FlowsEvicted   uint64
	Flows, Workers int
	// Forgotten is what the tracker had no room for. ForgottenAt is when that last may have hidden a fault, or 0.
	Forgotten   flow.Forgotten
	ForgottenAt int64
	// Oldest and Newest bound the span that is held without a gap. Both are 0 before the first frame.
	Oldest, Newest int64
}

// Recorder holds the recent past of one stream of frames.
type Recorder struct {
	memory     int
	findStalls bool
	shards     []*shard
	steering   steering
	load       load
	// device is the PCI address of the NIC, if known, and node has the CPUs near that.
	device string
	node   *numa.Node
	pauses pauseStore

	// counts has those that are no present shard's, and earlier the peers' traffic as earlier shards saw it.
	counts  Stats
	earlier latency.Past
	// order is that of the last record.
	order         uint64
	gapEnd        int64
	lastInterface uint16
	hasContext    bool
	// sendsItself is set once the port has sent a frame.
	sendsItself bool

	found       findings
	waitedUntil int64

	shared shared
}

// shared is what readers learn from the recorder's owner.
type shared struct {
	_ [64]byte // keeps the readers off the writer's cache lines
	// pauses counts the pause frames that came before the record with that order had a successor.
	order, pauses atomic.Uint64
	// first and newest are the times of the first and last frames, and divided that of the last before the present shards.
	first, newest, divided atomic.Int64
	lastInterface          atomic.Uint32
	closed                 atomic.Bool
	// users counts the open snapshots and holds.
	users atomic.Int32
	// changes counts the times that there was news for the readers, of which waiting are asleep.
	changes atomic.Uint64
	waiting atomic.Int32
	wake    chan struct{}
}

func (s *shared) announce() {
	s.changes.Add(1)
	for range s.waiting.Load() {
		select {
		case s.wake <- struct{}{}:
		default:
		}
	}
}

// New returns a recorder whose workers share the given number of bytes. Its owner must call Stalls regularly.
func New(memory int64, workers int) (*Recorder, error) { return open(memory, workers, true) }

// NewHistory returns a recorder that reports no stalls, and has no Slowdowns or Past. It follows fewer flows, which leaves more memory for the ring.
func NewHistory(memory int64) (*Recorder, error) { return open(memory, 1, false) }

func open(memory int64, workers int, findStalls bool) (*Recorder, error) {
	if memory < MinMemory*int64(max(workers, 1)) || memory > min(MaxMemory, math.MaxInt) {
		return nil, fmt.Errorf("a recorder cannot have %d bytes of memory: give it at least 1MiB for each worker, and at most 1TiB", memory)
	}
	r := &Recorder{memory: int(memory), findStalls: findStalls, load: newLoad(workers, memory)}
	r.pauses.limit, r.shared.wake = r.memory/pauseShare, make(chan struct{}, 8)
	r.shared.divided.Store(math.MinInt64)
	var err error
	r.shards, err = r.newShards(max(workers, 1))
	return r, err
}

func (r *Recorder) newShards(n int) (shards []*shard, err error) {
	table := historyTable
	if r.findStalls {
		table = tableFor(n)
	}
	for range n {
		s, err := newShard(r.memory/n, table, r.findStalls)
		if err != nil {
			for _, made := range shards {
				made.close()
			}
			return nil, fmt.Errorf("cannot reserve %d bytes for the recorder: %w: give it less memory", r.memory, err)
		}
		if shards = append(shards, s); r.sendsItself {
			s.tracker.SendsItself()
		}
	}
	return shards, nil
}

// PlaceNear has the workers run on the NUMA node of a PCI device, and the untouched pages come from there.
func (r *Recorder) PlaceNear(device string) {
	if device != r.device {
		r.device, r.node = device, numa.OfPCI(device)
		r.placeShards()
	}
}

func (r *Recorder) placeShards() {
	for _, s := range r.stillShards() {
		s.worker.stop() // The next one starts on the node.
		numa.Prefer(s.memory, r.device)
		numa.Prefer(s.tracker.Mapping(), r.device)
	}
}

// AddContext tells of the CM messages from before the first frame, which are not kept. Later calls do nothing.
func (r *Recorder) AddContext(messages []packet.Frame, link packet.LinkType) {
	if r.hasContext || r.counts.Frames != 0 {
		return
	}
	r.hasContext = len(messages) > 0
	r.stillShards()
	r.addContext(messages, link)
}

func (r *Recorder) addContext(messages []packet.Frame, link packet.LinkType) {
	var p roce.Packet
	for i := range messages {
		if p.ParseWrapped(link, messages[i].Data) {
			r.shardOf(&p).tracker.Add(flow.Input{Frame: &messages[i], Link: link, Context: true}, &p)
		}
	}
}

// Prefetch takes the packets that are about to be added, up to flow.PrefetchGroup. With many flows, that makes Add faster.
func (r *Recorder) Prefetch(packets []roce.Packet) {
	if !r.load.queues { // Workers do it for themselves.
		for _, s := range r.shards {
			s.prefetch(packets)
		}
	}
}

// Add copies a frame in. p is the frame as parsed, before or after it was cut. One that matched no filter is context.
// If the frame is a CM reject of a request that was seen, Add returns the service that it refuses, and otherwise 0.
func (r *Recorder) Add(f *packet.Frame, link packet.LinkType, p *roce.Packet) roce.ServiceID {
	if r.counts.Frames == 0 {
		r.shared.first.Store(f.Time)
	}
	if f.Dropped != 0 {
		r.noteDrops(f)
	}
	if f.Direction == packet.DirectionOut && !r.sendsItself {
		r.sendsItself = true
		for _, s := range r.stillShards() {
			s.tracker.SendsItself()
		}
	}
	r.counts.Frames++
	r.order++
	r.counts.Newest, r.lastInterface = f.Time, max(r.lastInterface, f.Interface)
	s := r.shardOf(p)
	if r.load.queues {
		if !isReject(p) {
			r.queueFrame(s, f, link, p)
			return 0
		}
		r.drain(s)
	}
	return s.add(f, link, p, r.order)
}

func isReject(p *roce.Packet) bool {
	if p.QPN != 1 {
		return false
	}
	kind, ok := p.CMKind()
	return ok && kind == roce.CMRej
}

// noteDrops takes a frame that tells of drops, which lie between it and the frame before.
func (r *Recorder) noteDrops(f *packet.Frame) {
	r.counts.Dropped += uint64(f.Dropped)
	r.addLoss(loss{from: min(max(r.counts.Newest, r.pauses.newest), f.Time), to: f.Time})
}

// AddGap records a stretch in which the source may have lost frames.
func (r *Recorder) AddGap(gap packet.Gap) {
	r.order++
	r.gapEnd, r.lastInterface = max(r.gapEnd, gap.To), max(r.lastInterface, gap.Interface)
	r.addLoss(loss{from: gap.From, to: gap.To, gap: &gap, order: r.order})
}

// loss is a time in which frames of any shard may have been lost. If it is a gap, the first shard keeps that.
type loss struct {
	from, to int64
	gap      *packet.Gap
	order    uint64
}

func (r *Recorder) addLoss(l loss) {
	for _, s := range r.shards {
		if r.load.queues {
			r.queueLoss(s, l)
		} else {
			l.addTo(s)
		}
		l.gap = nil
	}
}

func (l *loss) addTo(s *shard) {
	if s.noteLoss(l.from, l.to); l.gap != nil {
		s.placeGap(l.gap, l.order)
	}
}

// EndBatch lets snapshots see what has been added. What workers have still to add follows within some milliseconds.
func (r *Recorder) EndBatch() {
	quiet := r.order == r.shared.order.Load()
	r.publish()
	if due := r.pace(time.Now()); !r.load.queues || quiet {
		r.stillShards()
	} else if due {
		for _, s := range r.shards {
			r.handOver(s)
		}
	}
	r.shared.announce()
}

func (r *Recorder) publish() {
	r.shared.lastInterface.Store(uint32(r.lastInterface))
	r.shared.newest.Store(r.counts.Newest)
	r.shared.order.Store(r.order)
	r.shared.pauses.Store(r.pauses.count.Load())
}

// Stats returns the counts so far.
func (r *Recorder) Stats() Stats {
	all, oldest := r.counts, max(r.shared.first.Load(), r.gapEnd)
	for _, s := range r.stillShards() {
		all.addShard(s)
		all.Flows, oldest = all.Flows+s.tracker.Len(), max(oldest, s.shared.overwritten.Load())
	}
	if all.Workers = len(r.shards); all.Frames != 0 {
		all.Oldest = min(oldest, all.Newest)
	}
	return all
}

func (s *Stats) addShard(r *shard) {
	s.FlowsEvicted, s.ForgottenAt = s.FlowsEvicted+r.evicted, max(s.ForgottenAt, r.forgottenAt)
	s.Forgotten.Add(r.forgotten)
}

// Close ends the open snapshots, which can still be read. The memory is freed once they are closed too.
// Only Stats and Close may be called afterwards.
func (r *Recorder) Close() {
	if r.shared.closed.Load() {
		return
	}
	r.publish()
	r.stillShards()
	r.shared.closed.Store(true)
	r.shared.announce()
	for _, s := range r.shards {
		s.close()
	}
}
