package recorder

import "sync/atomic"

const (
	cellBytes = 96
	// trimEvery so many of a flow's frames leave the ring, those that it no longer wants leave the shelf.
	trimEvery = 32
	// patience is how many protected frames a healthy flow looks past for room.
	patience = 64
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

// shelf holds the frames rescued from the ring. They arrive in order, and cell 0 is both ends of their list.
type shelf struct {
	cells []cell
	// Cells above touched have never been used, and spare heads the other free ones.
	touched, spare uint32
	free, frames   int
	// hand is where the search for a flow to evict goes on. It has passed skipped frames in a row, in rounds searches.
	hand            uint32
	skipped, rounds int
}

func cellsFor(size int) int { return max(1, (size+cellBytes-1)/cellBytes) }

// rescue sees to the frame at the ring's tail, which is about to be overwritten.
func (r *Recorder) rescue(f *flow, rec *record, data []byte) {
	s := &r.shelf
	if rec.number%trimEvery == 0 && f.trimmed != f.count {
		s.trim(f)
	}
	if !f.wants(rec) {
		return
	}
	// Payload must not cost another flow its headers.
	if need := cellsFor(len(data)); need > 1 && (int(f.shelved)+need > len(s.cells)/8 ||
		s.free-need < len(s.cells)/2 && !f.troubled(r.newest-lately)) {
		data = data[:min(len(data), max(int(rec.essential), cellBytes))]
	}
	if need := cellsFor(len(data)); s.free < need && !r.makeRoom(f, need) {
		r.countEviction(f)
		return
	}
	s.put(f, rec, data, r.ring.tail)
}

// makeRoom evicts flows until need cells are free: healthy ones, oldest frame first, and the others only for their like.
func (r *Recorder) makeRoom(asker *flow, need int) bool {
	s, since := &r.shelf, r.newest-lately
	if s.rounds++; s.rounds > len(s.cells)/4 {
		s.rounds, s.skipped, s.hand = 0, 0, 0 // those that were passed over may have recovered
	}
	for looked := 0; s.free < need; looked++ {
		exhausted := s.skipped >= s.frames
		if s.frames == 0 || (exhausted || looked == patience) && r.worth(asker, since) == healthy {
			return false
		}
		if exhausted || s.hand == 0 {
			s.hand = s.cells[0].later.Load()
		}
		c := &s.cells[s.hand]
		f := &r.flows.slots[c.record.slot]
		switch {
		case exhausted:
			r.evict(f)
		case r.worth(f, since) == healthy:
			r.evict(f)
			s.skipped = 0
		default:
			s.hand = c.later.Load()
			s.skipped++
		}
	}
	return true
}

// evict drops a flow's rescued frames.
func (r *Recorder) evict(f *flow) {
	for index := f.oldestCell; index != 0; {
		index = r.shelf.remove(f, index)
	}
	f.oldestCell, f.newestCell = 0, 0
	r.countEviction(f)
}

// countEviction counts a flow once, until it sends again.
func (r *Recorder) countEviction(f *flow) {
	if !f.evicted {
		f.evicted = true
		r.evicted++
	}
}

func (s *shelf) trim(f *flow) {
	f.trimmed, f.newestCell = f.count, 0
	for link := &f.oldestCell; *link != 0; {
		if c := &s.cells[*link]; f.wants(&c.record) {
			f.newestCell, link = *link, &c.sibling
		} else {
			*link = s.remove(f, *link)
		}
	}
}

func (s *shelf) take(f *flow) uint32 {
	s.free--
	f.shelved++
	index := s.spare
	if index == 0 {
		s.touched++
		return s.touched
	}
	s.spare = s.cells[index].more
	return index
}

func (s *shelf) put(f *flow, rec *record, data []byte, position uint64) {
	index := s.take(f)
	first := &s.cells[index]
	first.record = *rec
	first.record.size = uint32(len(data))
	for c := first; ; c = &s.cells[c.more] {
		if data = data[copy(c.data[:], data):]; len(data) == 0 {
			c.more = 0
			break
		}
		c.more = s.take(f)
	}
	if f.newestCell == 0 {
		f.oldestCell = index
	} else {
		s.cells[f.newestCell].sibling = index
	}
	f.newestCell, first.sibling = index, 0
	first.earlier, s.cells[0].earlier = s.cells[0].earlier, index
	first.later.Store(0)
	first.position.Store(position)
	s.cells[first.earlier].later.Store(index)
	s.frames++
}

// remove frees a frame, and returns its sibling. The caller mends the flow's list.
func (s *shelf) remove(f *flow, index uint32) uint32 {
	first := &s.cells[index]
	later := first.later.Load()
	s.cells[first.earlier].later.Store(later)
	s.cells[later].earlier = first.earlier
	first.position.Swap(0) // unlike a store, a swap also holds back the writes that follow
	if s.hand == index {
		s.hand = later
	}
	s.frames--
	for index != 0 {
		c := &s.cells[index]
		index, c.more, s.spare = c.more, s.spare, index
		s.free++
		f.shelved--
	}
	return first.sibling
}

// bookmark is a reader's place on the shelf. Its zero value is before the first frame.
type bookmark struct {
	index    uint32
	position uint64
}

// after returns the frame that follows a bookmark, or the zero bookmark at the end. It fails if the bookmark's own
// frame has gone. Readers call it while the shelf changes.
func (s *shelf) after(b bookmark) (bookmark, bool) {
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
func (s *shelf) copyOut(index uint32, data []byte) {
	for len(data) != 0 {
		c := &s.cells[index]
		data, index = data[copy(data, c.data[:]):], c.more
	}
}
