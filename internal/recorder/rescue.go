package recorder

import "sync/atomic"

const (
	// cellBytes holds the headers of most frames.
	cellBytes = 96
	// A flow's rescued frames are checked for unwanted ones each time that trimEvery of its frames have left the ring.
	trimEvery = 32
	// healthySteps bounds the search for room for a frame of a healthy flow.
	healthySteps = 64
)

// cell holds the start of a rescued frame, or only more of its bytes. Index 0 means no cell.
type cell struct {
	// position is where the frame was in the ring. It is 0 unless the cell starts a frame.
	position atomic.Uint64
	// later and earlier link all frames in order, and sibling those of one flow.
	later            atomic.Uint32
	earlier, sibling uint32
	// more links the cells of one frame, or the free ones.
	more   uint32
	record record
	data   [cellBytes]byte
}

// rescueStore holds the frames rescued from the ring, in a circular list in order of arrival. Cell 0 is its head.
type rescueStore struct {
	cells []cell
	// Cells above touched have never been used, and spare heads the other free ones.
	touched, spare uint32
	free           int
	// passed has, for each priority, the frame up to which all belong to flows of a higher one.
	passed [troubled + 1]uint32
	// searches counts the calls of makeRoom since passed was cleared.
	searches int
	// frame holds the one that is being rescued.
	frame []byte
}

func cellsFor(size int) int { return max(1, (size+cellBytes-1)/cellBytes) }

// rescue keeps a frame that is about to be overwritten, if its flow wants it. oldest is about the time of the ring's tail.
func (r *shard) rescue(k *retention, l *leaving, oldest int64) {
	s, rec := &r.rescued, &l.record
	if rec.number%trimEvery == 0 && k.trimmed != k.count {
		s.trim(k)
	}
	if !k.wants(rec) {
		return
	}
	// Payload must not cost another flow its headers.
	size := int(rec.size)
	if need := cellsFor(size); need > 1 && (int(k.cells)+need > len(s.cells)/8 ||
		s.free-need < len(s.cells)/2 && !k.troubled(r.newest)) {
		size = min(size, max(int(rec.essential), cellBytes))
	}
	if need := cellsFor(size); s.free < need && (k.goesOn(oldest+(r.newest-oldest)/2) || !r.makeRoom(rec.slot, need)) {
		r.countEviction(k)
		return
	}
	s.frame = l.start.appendFrame(s.frame[:0], rec.size, l.rest)
	s.put(k, rec, s.frame[:size], l.position)
}

// makeRoom evicts flows until need cells are free: by priority, up to that of the flow in the slot, and then oldest frame first.
func (r *shard) makeRoom(slot uint32, need int) bool {
	s := &r.rescued
	if s.searches++; s.searches > len(s.cells)/4 {
		s.searches, s.passed = 0, [len(s.passed)]uint32{} // The flows that were passed over may have recovered.
	}
	for level, steps := healthy, 0; s.free < need; steps++ {
		next := s.cells[s.passed[level]].later.Load()
		switch {
		case (next == 0 || steps == healthySteps) && r.priority(slot) <= level && (next == 0 || level == healthy):
			return false
		case next == 0:
			level++
		case r.priority(s.cells[next].record.slot) <= level:
			r.evict(&r.flows[s.cells[next].record.slot])
		default:
			s.passed[level] = next
		}
	}
	return true
}

// evict drops a flow's rescued frames.
func (r *shard) evict(k *retention) {
	for index := k.oldestCell; index != 0; {
		index = r.rescued.remove(k, index)
	}
	k.oldestCell, k.newestCell = 0, 0
	r.countEviction(k)
}

// countEviction counts a flow once, until it sends again.
func (r *shard) countEviction(k *retention) {
	if !k.evicted {
		k.evicted = true
		r.evicted++
		r.heldLost += uint64(min(k.holds, 1))
	}
}

func (s *rescueStore) trim(k *retention) {
	k.trimmed, k.newestCell = k.count, 0
	for link := &k.oldestCell; *link != 0; {
		if c := &s.cells[*link]; k.wants(&c.record) {
			k.newestCell, link = *link, &c.sibling
		} else {
			*link = s.remove(k, *link)
		}
	}
}

func (s *rescueStore) take(k *retention) uint32 {
	s.free--
	k.cells++
	index := s.spare
	if index == 0 {
		s.touched++
		return s.touched
	}
	s.spare = s.cells[index].more
	return index
}

func (s *rescueStore) put(k *retention, rec *record, data []byte, position uint64) {
	index := s.take(k)
	first := &s.cells[index]
	first.record = *rec
	first.record.size = uint32(len(data))
	for c := first; ; c = &s.cells[c.more] {
		if data = data[copy(c.data[:], data):]; len(data) == 0 {
			c.more = 0
			break
		}
		c.more = s.take(k)
	}
	if k.newestCell == 0 {
		k.oldestCell = index
	} else {
		s.cells[k.newestCell].sibling = index
	}
	k.newestCell, first.sibling = index, 0
	first.earlier, s.cells[0].earlier = s.cells[0].earlier, index
	first.later.Store(0)
	first.position.Store(position)
	s.cells[first.earlier].later.Store(index)
}

// remove frees a frame, and returns its sibling. The caller updates the flow's list.
func (s *rescueStore) remove(k *retention, index uint32) uint32 {
	first := &s.cells[index]
	later := first.later.Load()
	s.cells[first.earlier].later.Store(later)
	s.cells[later].earlier = first.earlier
	first.position.Swap(0) // unlike a store, a swap also holds back the writes that follow
	for level, passed := range s.passed {
		if passed == index {
			s.passed[level] = first.earlier
		}
	}
	for index != 0 {
		c := &s.cells[index]
		index, c.more, s.spare = c.more, s.spare, index
		s.free++
		k.cells--
	}
	return first.sibling
}

// bookmark is a reader's place among the rescued frames. Its zero value is before the first frame.
type bookmark struct {
	index    uint32
	position uint64
}

// after returns the frame that follows a bookmark, or the zero bookmark at the end. It fails if the bookmark's own
// frame has gone. Readers call it while the list changes.
func (s *rescueStore) after(b bookmark) (bookmark, bool) {
	c := &s.cells[b.index]
	for {
		index := c.later.Load()
		position := s.cells[index].position.Load()
		linked := c.later.Load() == index && s.cells[index].position.Load() == position
		if c.position.Load() != b.position {
			return bookmark{}, false
		}
		if linked && (index == 0 || position != 0) {
			return bookmark{index, position}, true
		}
	}
}

// copyOut fills data from a frame's cells. The result is garbage if the frame is removed meanwhile.
func (s *rescueStore) copyOut(index uint32, data []byte) {
	for len(data) != 0 {
		c := &s.cells[index]
		data, index = data[copy(data, c.data[:]):], c.more
	}
}
