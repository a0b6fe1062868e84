package recorder

import (
	"cmp"
	"io"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// Snapshot reads a recorder's past, and then its new frames, while the recorder goes on.
type Snapshot struct {
	r       *Recorder
	cursors []*cursor
	// Everything from the time from is wanted.
	from int64
	// ended is set by End. endTime is the time of the last frame before that, and endPauses the count of pause frames.
	ended             atomic.Bool
	endTime, spanFrom atomic.Int64
	endPauses         atomic.Uint64
	// fence orders a copy before the check that it was not disturbed.
	fence atomic.Uint32

	// mutex keeps Close from freeing memory under Read. The recorder never takes it.
	mutex  sync.Mutex
	closed bool

	// holes are those that the cursors have just found, and told is the last unbroken stretch of those before them.
	holes []stretch
	told  *stretch

	// waiting are the frames of fromShards that are yet to be merged with the pause frames.
	fromShards packet.Batch
	waiting    []packet.Frame
	pauses     pauseCursor
}

type stretch struct{ from, to int64 }

// Snapshot opens a cursor on every frame from the given time on. Ahead of those come the older frames that are kept
// for the flows that are in trouble or were active since, and the pause frames of a storm that was going on. It must be closed.
func (r *Recorder) Snapshot(from int64) *Snapshot {
	r.publish()
	r.shared.users.Add(1)
	s := &Snapshot{r: r, from: max(from, math.MinInt64+flow.TroubleLasts)}
	spanFrom := max(s.from, r.shared.first.Load(), r.shared.divided.Load())
	for _, shard := range r.stillShards() {
		shard.shared.users.Add(1)
		s.cursors = append(s.cursors, &cursor{Snapshot: s, shard: shard, opened: shard.ring.head, next: uint64(len(shard.ring.bytes)), lost: s.from})
		spanFrom = max(spanFrom, shard.shared.overwritten.Load())
	}
	s.pauses.next = r.pauses.from(s.from)
	s.endPauses.Store(math.MaxUint64)
	s.spanFrom.Store(spanFrom)
	return s
}

// End makes the frames added so far the snapshot's last. It counts as a method of the recorder.
func (s *Snapshot) End() {
	if s.ended.Load() {
		return
	}
	s.r.publish()
	s.r.stillShards()
	for _, c := range s.cursors {
		c.end = c.shard.ring.head
	}
	s.endTime.Store(s.r.counts.Newest)
	s.endPauses.Store(s.r.pauses.count.Load())
	s.ended.Store(true)
	s.r.shared.announce()
}

// Span returns the time in which the snapshot has every frame that the recorder was given. It is final once Read
// has returned io.EOF. Any goroutine may call it.
func (s *Snapshot) Span() (from, to int64) {
	to = s.r.shared.newest.Load()
	if s.ended.Load() {
		to = s.endTime.Load()
	}
	from = s.spanFrom.Load()
	return from, max(from, to)
}

// Close releases the snapshot. Any goroutine may call it.
func (s *Snapshot) Close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.closed {
		return
	}
	s.closed, s.fromShards, s.waiting = true, packet.Batch{}, nil
	for _, c := range s.cursors {
		c.chunk, c.frames, c.items, c.all = nil, nil, nil, nil
		c.shard.leave()
	}
	s.r.shared.users.Add(-1)
}

// Read replaces the batch's contents with the next frames, in the order in which they were added, and the gaps that
// belong ahead of them. The batch is empty if nothing came within packet.MaxWait, and when the error is io.EOF.
func (s *Snapshot) Read(batch *packet.Batch) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	batch.Reset()
	if s.closed {
		return os.ErrClosed
	}
	if len(s.waiting) > 0 {
		s.mergePauses(batch, s.r.pauses.count.Load(), false)
		return nil
	}
	s.fromShards.Reset()
	caughtUpWith, err := s.readShards(&s.fromShards)
	batch.Gaps, s.waiting = append(batch.Gaps, s.fromShards.Gaps...), s.fromShards.Frames
	if len(s.waiting) > 0 || err != nil {
		s.mergePauses(batch, s.r.pauses.count.Load(), err != nil)
	} else {
		s.mergePauses(batch, caughtUpWith, true)
	}
	if len(batch.Frames) > 0 {
		return nil
	}
	return err
}

// readShards is Read without the pause frames. It does not wait while there are some that no other frame can come
// before, and then returns the number at which those end.
func (s *Snapshot) readShards(batch *packet.Batch) (pauses uint64, err error) {
	shared := &s.r.shared
	for deadline := time.Now().Add(packet.MaxWait); time.Now().Before(deadline); {
		// In this order, every frame that came before one of these pause frames has that order or a lower one.
		changes, pauses, order := shared.changes.Load(), shared.pauses.Load(), shared.order.Load()
		progress, done, reached := false, true, uint64(math.MaxUint64)
		for _, c := range s.cursors {
			if len(c.items) == 0 && !c.done && c.fill() {
				progress = true
			}
			if done = done && c.done; len(c.items) == 0 {
				reached = min(reached, c.reached)
			}
		}
		s.tellHoles(batch)
		switch s.merge(batch, reached); {
		case len(batch.Frames)+len(batch.Gaps) > 0:
			return 0, nil
		case done:
			return 0, io.EOF
		case reached >= order && s.pauses.next < min(pauses, s.endPauses.Load()):
			return pauses, nil
		case !progress:
			s.wait(changes, deadline)
		}
	}
	return 0, nil
}

// tellHoles reports the new holes on every interface. Those of several shards overlap, and what is on record is left out.
func (s *Snapshot) tellHoles(batch *packet.Batch) {
	tell := func(from, to int64) {
		for index := range s.r.shared.lastInterface.Load() + 1 {
			batch.Gaps = append(batch.Gaps, packet.Gap{From: from, To: to, Reason: packet.HoleReason, Interface: uint16(index)})
		}
	}
	slices.SortStableFunc(s.holes, func(a, b stretch) int { return cmp.Compare(a.from, b.from) })
	for _, h := range s.holes {
		if len(s.cursors) == 1 || s.told == nil || h.from > s.told.to || h.to < s.told.from {
			s.told = new(h)
			tell(h.from, h.to)
			continue
		}
		if h.from < s.told.from {
			tell(h.from, s.told.from)
		}
		if h.to > s.told.to {
			tell(s.told.to, h.to)
		}
		*s.told = stretch{min(h.from, s.told.from), max(h.to, s.told.to)}
	}
	s.holes = s.holes[:0]
}

// merge delivers the cursors' items up to an order. It stops when one has no more, since its next would overwrite these.
func (s *Snapshot) merge(batch *packet.Batch, upTo uint64) {
	for {
		var first *cursor
		for _, c := range s.cursors {
			if len(c.items) > 0 && c.items[0].order <= upTo && (first == nil || c.items[0].order < first.items[0].order) {
				first = c
			}
		}
		if first == nil {
			return
		}
		switch it := &first.items[0]; {
		case it.class != classGap:
			batch.Frames = append(batch.Frames, it.frame(it.data))
		case len(batch.Frames) == 0:
			batch.Gaps = append(batch.Gaps, it.gap(it.data))
		default:
			return
		}
		if first.items = first.items[1:]; len(first.items) == 0 {
			return
		}
	}
}

func (s *Snapshot) wait(changes uint64, deadline time.Time) {
	shared := &s.r.shared
	shared.waiting.Add(1)
	defer shared.waiting.Add(-1)
	if shared.changes.Load() == changes {
		select {
		case <-shared.wake:
		case <-time.After(time.Until(deadline)):
		}
	}
}
