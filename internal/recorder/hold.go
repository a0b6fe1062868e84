package recorder

import (
	"math"

	"github.com/rocecap/rocecap/internal/flow"
)

// Hold keeps the last frames of some connections, as they were when each was added, for an incident that is put off.
// Those frames outlast recovery, later traffic and the reuse of a QPN. Its methods count as the recorder's.
type Hold struct {
	r *Recorder
	// slots has those of each shard. It is nil once the hold is released.
	slots map[*shard][]uint32
	// lostBefore is the recorder's count when the hold began.
	lostBefore uint64
}

// NewHold returns an empty hold, which must be released.
func (r *Recorder) NewHold() *Hold {
	r.shared.users.Add(1)
	return &Hold{r: r, slots: map[*shard][]uint32{}, lostBefore: r.heldLost()}
}

func (r *Recorder) heldLost() (lost uint64) {
	for _, s := range r.stillShards() {
		lost += s.heldLost
	}
	return lost
}

// Add holds both directions of a flow's connection, or of its CM messages.
func (h *Hold) Add(key flow.Key) {
	h.r.stillShards()
	s := h.r.shardOfGroup(groupOf(&key.Route))
	if key.QPN <= 1 {
		h.add(s, s.managementSlot(key.Route))
		h.add(s, s.managementSlot(key.Reverse()))
	} else if f := s.tracker.Find(key); f != nil {
		h.add(s, uint32(s.tracker.ID(f)))
		h.add(s, uint32(s.tracker.ID(s.tracker.LikelyPeer(f))))
	}
}

func (h *Hold) add(s *shard, slot uint32) {
	k := &s.flows[slot]
	if slot == 0 || k.holds == math.MaxUint8 {
		return
	}
	if k.pinned == unpinned {
		k.pinned, k.pin, k.original = byHold, k.count, k.count
	}
	k.holds++
	h.slots[s] = append(h.slots[s], slot)
}

// Len returns how many flows are held.
func (h *Hold) Len() (n int) {
	for _, slots := range h.slots {
		n += len(slots)
	}
	return n
}

// Crowded reports whether the held frames take half of the room for rescued ones, so that they may soon evict one another.
func (h *Hold) Crowded() bool {
	for _, s := range h.r.stillShards() {
		cells := 0
		for _, slot := range h.slots[s] {
			cells += int(s.flows[slot].cells)
		}
		if cells > len(s.rescued.cells)/2 {
			return true
		}
	}
	return false
}

// Lost counts the held flows that have lost their frames all the same.
func (h *Hold) Lost() uint64 { return h.r.heldLost() - h.lostBefore }

// Release lets the frames age as usual.
func (h *Hold) Release() {
	if h.slots == nil {
		return
	}
	for _, s := range h.r.stillShards() {
		for _, slot := range h.slots[s] {
			k := &s.flows[slot]
			// The count is 0 already if the flow was evicted.
			if k.holds = max(k.holds, 1) - 1; k.holds == 0 && k.pinned == byHold {
				k.pinned = unpinned
			}
		}
	}
	h.slots = nil
	h.r.shared.users.Add(-1)
}
