package recorder

import (
	"math"

	"github.com/rocecap/rocecap/packet"
)

const (
	// chunkSize holds the longest record twice, so that at least half of each copy can be used.
	chunkSize, longestRecord = 2 * longestRecord, 1 + mostCoded + packet.MaxLength
	// A cursor reads up to itemsAtATime, and stops when their frames have itemBytes.
	itemsAtATime, itemBytes = 4096, 128 << 10
	// rescuedSteps bounds the work between two looks at the clock.
	rescuedSteps = 1 << 14
)

// item is a frame or a gap that a cursor has read.
type item struct {
	record
	data []byte
}

// cursor reads one shard for a snapshot.
type cursor struct {
	*Snapshot
	shard *shard
	// Everything from the position opened is wanted, and nothing from the position end. That is set before the snapshot's ended.
	opened, end uint64
	// next is the position before which everything has been read or passed over, and reached an order up to which that is so.
	next, reached uint64
	done          bool

	// items are yet to be delivered. They lie in all, and their bytes in frames.
	items, all []item
	frames     []byte

	// chunk is a copy of the ring from chunkAt on, of which the part from the position intact on was not overwritten meanwhile.
	// Its records that begin before the position usable are whole.
	chunk                   []byte
	chunkAt, intact, usable uint64
	codec                   codec
	bookmark                bookmark

	// whole is set from the first frame of the time asked for, and started from the first frame read.
	whole, started bool
	// hole is set if frames may be missing after the time covered. None is missing after both that and the time lost.
	hole          bool
	covered, lost int64
}

// fill reads the next items in place of the last, and gives the snapshot the holes that lie among them.
// It reports false if it has to wait for the recorder.
func (c *cursor) fill() bool {
	if c.chunk == nil {
		c.chunk, c.all, c.frames = make([]byte, 0, chunkSize+mostCoded), make([]item, itemsAtATime), make([]byte, 0, itemBytes+longestRecord)
	}
	c.items, c.frames = c.all[:0], c.frames[:0]
	// In this order, a head that is past the end is never seen without the end.
	closed, reached, head := c.r.shared.closed.Load(), c.shard.shared.reached.Load(), c.shard.shared.head.Load()
	end := uint64(math.MaxUint64)
	if c.ended.Load() {
		end = c.end
	} else if closed {
		end = head
	}
	switch {
	case c.next >= end:
		c.endHole()
		c.done, c.reached = true, math.MaxUint64
	case c.next < c.intact:
		c.readRescued(min(c.intact, end))
		c.coverItems()
	case c.next >= head:
		c.endHole()
		c.reached = max(c.reached, reached)
		return false
	case c.next < c.usable:
		c.readChunk(min(c.usable, end))
	default:
		c.copyChunk()
	}
	return true
}

// copyChunk copies the next piece of the ring. What was overwritten before the copy ended has to come from the rescued frames.
func (c *cursor) copyChunk() {
	shared, bytes := &c.shard.shared, c.shard.ring.bytes
	c.chunkAt = max(c.next, shared.tail.Load())
	rest := bytes[c.chunkAt%uint64(len(bytes)):]
	size := min(uint64(len(rest)), shared.head.Load()-c.chunkAt)
	if c.usable = c.chunkAt + size; size > chunkSize {
		size, c.usable = chunkSize, c.chunkAt+chunkSize-longestRecord
	}
	c.chunk = append(c.chunk[:0], rest[:size]...)
	c.fence.Add(1)
	c.intact = shared.tail.Load()
	if overwritten := shared.overwritten.Load(); c.next < c.intact {
		if c.ended.Load() {
			overwritten = min(overwritten, c.endTime.Load())
		}
		c.lost = max(c.lost, overwritten)
		c.spanFrom.Store(max(c.spanFrom.Load(), overwritten))
		if !c.started && !c.hole {
			c.covered = max(c.from, c.r.shared.first.Load())
		}
		c.hole = c.hole || c.started || overwritten >= c.from || c.intact > c.opened
	}
}

func (c *cursor) hasRoom() bool { return len(c.items) < itemsAtATime && len(c.frames) < itemBytes }

// readChunk reads the chunk's records that begin before end.
func (c *cursor) readChunk(end uint64) {
	ringSize := uint64(len(c.shard.ring.bytes))
	for c.next < end && c.hasRoom() {
		switch rest := c.chunk[c.next-c.chunkAt : cap(c.chunk)]; rest[0] {
		case restartMark:
			c.codec.restart()
			c.next++
		case padMark:
			c.next += ringSize - c.next%ringSize
		default:
			var rec record
			size, tail := c.codec.decode(rest, &rec)
			if c.wants(&rec) {
				used := len(c.frames)
				c.frames = c.codec.frameStart().appendFrame(c.frames, rec.size, tail)
				c.items = append(c.items, item{rec, c.frames[used:len(c.frames):len(c.frames)]})
			}
			c.next, c.reached = c.next+uint64(size), rec.order
		}
	}
	if !c.whole {
		c.coverItems()
	}
}

// wants reports whether the record at c.next is to be delivered.
func (c *cursor) wants(rec *record) bool {
	if !c.whole && rec.time < c.from && c.next < c.opened {
		k := &c.shard.flows[rec.slot]
		if rec.class == classGap || !k.wants(rec) || !c.includes(k) {
			return false
		}
		c.takeSparse(rec)
		return true
	}
	if rec.class == classGap && rec.time < c.from { // It was told of late.
		return false
	}
	c.closeHole(min(rec.time, max(c.lost, c.covered)))
	c.whole, c.started, c.covered = true, true, rec.time
	return true
}

// includes reports whether a flow's older frames belong in the snapshot. The flow may be changing: the worst that
// comes of it is a frame more or less, in a stretch that is marked as a gap.
func (c *cursor) includes(k *retention) bool {
	return k.last >= c.from || k.troubled(c.from)
}

// readRescued reads the rescued frames from before the position limit.
func (c *cursor) readRescued(limit uint64) {
	store := &c.shard.rescued
	for step := 0; step < rescuedSteps && c.hasRoom(); step++ {
		b, ok := store.after(c.bookmark)
		if ok && (b.index == 0 || b.position >= limit) {
			c.next = limit
			return
		}
		if ok && b.position >= c.next {
			cell := &store.cells[b.index]
			rec, used := cell.record, len(c.frames)
			if c.fence.Add(1); cell.position.Load() != b.position {
				continue
			}
			if rec.time >= c.from || b.position >= c.opened || c.includes(&c.shard.flows[rec.slot]) {
				data := c.frames[used : used+int(rec.size) : used+int(rec.size)]
				store.copyOut(b.index, data)
				if c.fence.Add(1); cell.position.Load() != b.position {
					continue
				}
				c.takeSparse(&rec)
				c.frames, c.items = c.frames[:used+len(data)], append(c.items, item{rec, data})
			}
			c.next, c.reached = b.position+1, rec.order
		}
		c.bookmark = b
	}
}

// takeSparse prepares for a frame whose neighbours may be missing.
func (c *cursor) takeSparse(rec *record) {
	if !c.started && (!c.hole || rec.time < c.covered) {
		c.covered = rec.time
	}
	if c.started, c.hole = true, true; rec.time < c.from {
		rec.dropped = 0 // Those were lost outside the span.
	}
}

// coverItems marks the time up to the last item as a gap, and leaves the hole open.
func (c *cursor) coverItems() {
	if n := len(c.items); n != 0 {
		c.closeHole(c.items[n-1].time)
		c.hole = true
	}
}

// endHole closes the open hole when the shard has no more. Other shards may have had all of their frames since.
func (c *cursor) endHole() {
	_, to := c.Span()
	c.closeHole(min(to, max(c.lost, c.covered)))
}

// closeHole reports the open hole, if any.
func (c *cursor) closeHole(to int64) {
	if c.hole {
		c.holes = append(c.holes, stretch{min(c.covered, to), max(c.covered, to)})
		c.hole, c.covered = false, to
	}
}
