package recorder

import "github.com/rocecap/rocecap/internal/flow/offheap"

const (
	// A block is a 64th of the ring, up to largestBlock. A larger one is denser, but takes longer to clear.
	blockShare, largestBlock = 64, 128 << 10
	// lookahead is how many records ahead of those that leave the ring their flows are fetched into the cache.
	lookahead = 32
)

// ring holds records end to end, in blocks. A position counts all the bytes so far and is never 0, so no two records share one.
// The tail is always at the start of a block, or at the head.
type ring struct {
	bytes                  []byte
	head, tail             uint64
	headOffset, tailOffset int
	// blockEnd is the position from which the next record begins a block.
	blockEnd uint64
	// writer follows the head, and eraser the tail.
	writer, eraser codec
	leaving        [lookahead]leaving
}

// leaving is a record that is about to be overwritten. Its frame is start, and then rest.
type leaving struct {
	record
	position uint64
	start    frameStart
	rest     []byte
}

// place appends a record and its frame to the ring.
func (r *shard) place(rec *record, data []byte) {
	g := &r.ring
	need := 1 + mostCoded + len(data)
	if toEnd := len(g.bytes) - g.headOffset; need > toEnd {
		r.clear(toEnd)
		g.bytes[g.headOffset] = padMark
		g.head, g.headOffset, g.blockEnd = g.head+uint64(toEnd), 0, 0
	}
	if int(g.head-g.tail)+need > len(g.bytes) {
		r.clear(need)
	}
	size := 0
	if g.head >= g.blockEnd || g.head == g.tail {
		g.bytes[g.headOffset], g.blockEnd, size = restartMark, g.head+uint64(min(len(g.bytes)/blockShare, largestBlock)), 1
		g.writer.restart()
	}
	size += g.writer.encode(g.bytes[g.headOffset+size:], rec, data)
	g.head += uint64(size)
	g.headOffset += size
}

// clear makes room for need bytes by whole blocks, and rescues what the flows still want of their frames.
func (r *shard) clear(need int) {
	g := &r.ring
	if int(g.head-g.tail)+need <= len(g.bytes) {
		return
	}
	overwritten := r.shared.overwritten.Load()
	for until := g.head + uint64(need) - uint64(len(g.bytes)); ; {
		records := r.takeOldest(until)
		if len(records) == 0 {
			break
		}
		for i := range records {
			if l := &records[i]; l.class != classGap {
				if k := &r.flows[l.slot]; k.cells != 0 || k.wants(&l.record) {
					r.rescue(k, l, overwritten)
				}
			}
		}
		overwritten = records[len(records)-1].time
	}
	if g.tail > r.shared.head.Load() {
		r.shared.head.Store(g.head)
	}
	r.shared.overwritten.Store(overwritten)
	r.shared.tail.Swap(g.tail) // unlike a store, a swap also holds back the writes that follow
}

// takeOldest moves the tail past some records and returns them. It stops at the first block that begins at until or later.
func (r *shard) takeOldest(until uint64) []leaving {
	g, n := &r.ring, 0
	crowded := r.tracker.OutgrowsCache()
	for n < lookahead && g.tail < g.head {
		size := 1
		switch rest := g.bytes[g.tailOffset:]; rest[0] {
		case restartMark:
			if g.tail >= until {
				return g.leaving[:n]
			}
			g.eraser.restart()
		case padMark:
			size = len(rest)
		default:
			l := &g.leaving[n]
			size, l.rest = g.eraser.decode(rest, &l.record)
			l.start = *g.eraser.frameStart()
			l.position = g.tail
			n++
			if crowded {
				offheap.Prefetch(&r.flows[l.slot])
			}
		}
		g.tail += uint64(size)
		if g.tailOffset += size; g.tailOffset == len(g.bytes) {
			g.tailOffset = 0
		}
	}
	return g.leaving[:n]
}
