package recorder

import (
	"io"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

const (
	// chunkSize holds the longest record.
	chunkSize = packet.MaxLength + 4096
	// rescuedSteps bounds the work between two looks at the clock.
	rescuedSteps = 1 << 14
)

// Snapshot reads a recorder's past, and then its new frames, while the recorder goes on.
type Snapshot struct {
	r *Recorder
	// Everything from the time from, or the position opened, is wanted.
	from   int64
	opened uint64
	// end is the position at which End was called, and endTime the time of the last frame before it.
	end               atomic.Uint64
	endTime, spanFrom atomic.Int64
	// endPauses is the count of pause frames then.
	endPauses atomic.Uint64
	// fence orders a copy before the check that it was not disturbed.
	fence atomic.Uint32

	// mutex keeps Close from freeing memory under Read. The recorder never takes it.
	mutex  sync.Mutex
	closed bool
	// next is the position before which everything has been delivered or passed over.
	next uint64
	// chunk is a copy of the ring from chunkAt on, of which the part from the position intact on was not overwritten meanwhile.
	chunk           []byte
	chunkAt, intact uint64
	// rescued holds the bytes of the batch's rescued frames.
	rescued  []byte
	bookmark bookmark
	// whole is set from the first frame of the time asked for, and started from the first frame delivered.
	whole, started bool
	// hole is set if frames may be missing after the time covered.
	hole    bool
	covered int64

	// waiting are the frames of fromRing that are yet to be merged with the pause frames.
	fromRing packet.Batch
	waiting  []packet.Frame
	pauses   pauseCursor
}

// Snapshot opens a cursor on every frame from the given time on. Ahead of those come the older frames that are kept
// for the flows that are in trouble or were active since, and the pause frames of a storm that was going on. It must be closed.
func (r *Recorder) Snapshot(from int64) *Snapshot {
	r.publish()
	r.shared.users.Add(1)
	from = max(from, math.MinInt64+flow.TroubleLasts)
	s := &Snapshot{r: r, from: from, opened: r.ring.head, next: uint64(len(r.ring.bytes))}
	s.pauses.next = r.pauses.from(from)
	s.end.Store(math.MaxUint64)
	s.endPauses.Store(math.MaxUint64)
	s.spanFrom.Store(max(from, r.shared.first.Load(), r.shared.overwritten.Load()))
	return s
}

// End makes the frames added so far the snapshot's last. It counts as a method of the recorder.
func (s *Snapshot) End() {
	if s.end.Load() == math.MaxUint64 {
		s.endTime.Store(s.r.newest)
		s.endPauses.Store(s.r.pauses.count.Load())
		s.end.Store(s.r.ring.head)
		s.r.EndBatch()
	}
}

// Span returns the time in which the snapshot has every frame that the recorder was given. It is final once Read
// has returned io.EOF. Any goroutine may call it.
func (s *Snapshot) Span() (from, to int64) {
	to = s.r.shared.newest.Load()
	if s.end.Load() != math.MaxUint64 {
		to = s.endTime.Load()
	}
	from = s.spanFrom.Load()
	return from, max(from, to)
}

// Close releases the snapshot. Any goroutine may call it.
func (s *Snapshot) Close() {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if !s.closed {
		s.closed, s.chunk, s.rescued, s.fromRing, s.waiting = true, nil, nil, packet.Batch{}, nil
		s.r.leave()
	}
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
	if s.chunk == nil {
		s.chunk, s.rescued = make([]byte, 0, chunkSize), make([]byte, 0, chunkSize)
	}
	if len(s.waiting) > 0 {
		s.mergePauses(batch, s.r.pauses.count.Load(), false)
		return nil
	}
	// In this order, every frame that came before one of these pause frames is before head.
	pauses, head := s.r.shared.pauses.Load(), s.r.shared.head.Load()
	s.fromRing.Reset()
	err := s.readRing(&s.fromRing)
	batch.Gaps, s.waiting = append(batch.Gaps, s.fromRing.Gaps...), s.fromRing.Frames
	if len(s.waiting) > 0 || err != nil {
		pauses = s.r.pauses.count.Load()
	}
	if s.mergePauses(batch, pauses, err != nil || len(s.waiting) == 0 && s.next >= head); len(batch.Frames) > 0 {
		return nil
	}
	return err
}

// readRing is Read without the pause frames. It does not wait while there are some to deliver.
func (s *Snapshot) readRing(batch *packet.Batch) error {
	shared := &s.r.shared
	for deadline := time.Now().Add(packet.MaxWait); len(batch.Frames)+len(batch.Gaps) == 0 && time.Now().Before(deadline); {
		// In this order, a head that is past the end is never seen without the end.
		closed, head := shared.closed.Load(), shared.head.Load()
		end := s.end.Load()
		if closed {
			end = min(end, head)
		}
		switch {
		case s.next >= end:
			_, to := s.Span()
			if s.closeHole(batch, to); len(batch.Gaps) == 0 {
				return io.EOF
			}
		case s.next < s.intact:
			s.readRescued(batch, min(s.intact, end))
		case s.next >= head && s.pauses.next < min(shared.pauses.Load(), s.endPauses.Load()):
			return nil
		case s.next >= head:
			s.wait(head, deadline)
		case !s.readChunk(batch, end):
			s.copyChunk()
		}
	}
	return nil
}

func (s *Snapshot) wait(head uint64, deadline time.Time) {
	shared := &s.r.shared
	shared.waiting.Add(1)
	defer shared.waiting.Add(-1)
	if shared.head.Load() == head && s.end.Load() > head && !shared.closed.Load() {
		select {
		case <-shared.wake:
		case <-time.After(time.Until(deadline)):
		}
	}
}

// copyChunk copies the next piece of the ring. What was overwritten before the copy ended has to come from the rescued frames.
func (s *Snapshot) copyChunk() {
	shared, bytes := &s.r.shared, s.r.ring.bytes
	s.chunkAt = max(s.next, shared.tail.Load())
	rest := bytes[s.chunkAt%uint64(len(bytes)):]
	s.chunk = append(s.chunk[:0], rest[:min(uint64(len(rest)), chunkSize, shared.head.Load()-s.chunkAt)]...)
	s.fence.Add(1)
	s.intact = shared.tail.Load()
	if overwritten := shared.overwritten.Load(); s.next < s.intact {
		if s.end.Load() != math.MaxUint64 {
			overwritten = min(overwritten, s.endTime.Load())
		}
		s.spanFrom.Store(max(s.spanFrom.Load(), overwritten))
		if !s.started && !s.hole {
			s.covered = max(s.from, shared.first.Load())
		}
		s.hole = s.hole || s.started || overwritten >= s.from || s.intact > s.opened
	}
}

// readChunk delivers the chunk's records up to end, and reports whether it had any.
func (s *Snapshot) readChunk(batch *packet.Batch, end uint64) bool {
	start, ringSize := s.next, uint64(len(s.r.ring.bytes))
	toEnd := int(ringSize - s.chunkAt%ringSize)
	for s.next < min(end, s.chunkAt+uint64(len(s.chunk))) {
		offset := int(s.next - s.chunkAt)
		rest := s.chunk[offset:]
		if len(rest) < min(recordSize, toEnd-offset) {
			break
		}
		rec, size := next(rest, toEnd-offset)
		if rec != nil && (size > len(rest) || !s.take(batch, rec, rest[recordSize:][:rec.size])) {
			break
		}
		s.next += uint64(size)
	}
	if !s.whole {
		s.coverFrames(batch)
	}
	return s.next != start
}

// take delivers or passes over the record at s.next. It reports false if that has to wait for the next batch.
func (s *Snapshot) take(batch *packet.Batch, rec *record, data []byte) bool {
	if !s.whole && rec.time < s.from && s.next < s.opened {
		if k := &s.r.flows[rec.slot]; rec.class != classGap && k.wants(rec) && s.includes(k) {
			s.deliverSparse(batch, rec, data)
		}
		return true
	}
	if rec.class == classGap && rec.time < s.from { // It was told of late.
		return true
	}
	if (!s.whole || rec.class == classGap) && len(batch.Frames) != 0 {
		return false
	}
	s.whole = true
	if s.hole {
		s.closeHole(batch, rec.time)
	}
	s.started, s.covered = true, rec.time
	if rec.class == classGap {
		batch.Gaps = append(batch.Gaps, rec.gap(data))
	} else {
		batch.Frames = append(batch.Frames, rec.frame(data))
	}
	return true
}

// includes reports whether a flow's older frames belong in the snapshot. The flow may be changing: the worst that
// comes of it is a frame more or less, in a stretch that is marked as a gap.
func (s *Snapshot) includes(k *retention) bool {
	return k.last >= s.from || k.troubled(s.from)
}

// readRescued delivers the rescued frames from before the position limit.
func (s *Snapshot) readRescued(batch *packet.Batch, limit uint64) {
	defer s.coverFrames(batch)
	store := &s.r.rescued
	s.rescued = s.rescued[:0]
	for range rescuedSteps {
		b, ok := store.after(s.bookmark)
		if ok && (b.index == 0 || b.position >= limit) {
			s.next = limit
			return
		}
		if ok && b.position >= s.next {
			c := &store.cells[b.index]
			rec, used := c.record, len(s.rescued)
			if s.fence.Add(1); c.position.Load() != b.position {
				continue
			}
			if rec.time >= s.from || b.position >= s.opened || s.includes(&s.r.flows[rec.slot]) {
				if used+int(rec.size) > cap(s.rescued) {
					return
				}
				data := s.rescued[used : used+int(rec.size)]
				store.copyOut(b.index, data)
				if s.fence.Add(1); c.position.Load() != b.position {
					continue
				}
				s.rescued = s.rescued[:used+len(data)]
				s.deliverSparse(batch, &rec, data)
			}
			s.next = b.position + 1
		}
		s.bookmark = b
	}
}

// deliverSparse delivers a frame whose neighbours may be missing.
func (s *Snapshot) deliverSparse(batch *packet.Batch, rec *record, data []byte) {
	if !s.started && (!s.hole || rec.time < s.covered) {
		s.covered = rec.time
	}
	s.started, s.hole = true, true
	f := rec.frame(data)
	if f.Time < s.from {
		f.Dropped = 0 // Those were lost outside the span.
	}
	batch.Frames = append(batch.Frames, f)
}

// coverFrames marks the time up to the batch's last frame as a gap, and leaves the hole open.
func (s *Snapshot) coverFrames(batch *packet.Batch) {
	if n := len(batch.Frames); n != 0 {
		s.closeHole(batch, batch.Frames[n-1].Time)
		s.hole = true
	}
}

// closeHole reports the open hole, if any, on every interface.
func (s *Snapshot) closeHole(batch *packet.Batch, to int64) {
	if !s.hole {
		return
	}
	for index := range s.r.shared.lastInterface.Load() + 1 {
		batch.Gaps = append(batch.Gaps, packet.Gap{From: min(s.covered, to), To: max(s.covered, to), Reason: packet.HoleReason, Interface: uint16(index)})
	}
	s.hole, s.covered = false, to
}
