package recorder

import (
	"math"

	"github.com/rocecap/rocecap/internal/flow"
)

// Hold keeps the last frames of some connections, as they were when each was added, for an incident that is put off.
// Those frames outlast recovery, later traffic and the reuse of a QPN. Its methods count as the recorder's.
type Hold struct {
	r     *Recorder
	slots []uint32
	// lostBefore is the recorder's count when the hold began.
	lostBefore uint64
}

// NewHold returns an empty hold, which must be released.
func (r *Recorder) NewHold() *Hold { return &Hold{r: r, lostBefore: r.heldLost} }

// Add holds both directions of a flow's connection, or of its CM messages.
func (h *Hold) Add(key flow.Key) {
	r := h.r
	if key.QPN <= 1 {
		h.add(r.managementSlot(key.Route))
		h.add(r.managementSlot(key.Reverse()))
	} else if f := r.tracker.Find(key); f != nil {
		h.add(uint32(r.tracker.ID(f)))
		h.add(uint32(r.tracker.ID(r.tracker.LikelyPeer(f))))
	}
}

func (h *Hold) add(slot uint32) {
	k := &h.r.flows[slot]
	if slot == 0 || k.holds == math.MaxUint8 {
		return
	}
	if k.pinned == unpinned {
		k.pinned, k.pin, k.original = byHold, k.count, k.count
	}
	k.holds++
	h.slots = append(h.slots, slot)
}

// Len returns how many flows are held.
func (h *Hold) Len() int { return len(h.slots) }

// Crowded reports whether the held frames take half of the room for rescued ones, so that they may soon evict one another.
func (h *Hold) Crowded() bool {
	cells := 0
	for _, slot := range h.slots {
		cells += int(h.r.flows[slot].cells)
	}
	return cells > len(h.r.rescued.cells)/2
}

// Lost counts the held flows that have lost their frames all the same.
func (h *Hold) Lost() uint64 { return h.r.heldLost - h.lostBefore }

// Release lets the frames age as usual.
func (h *Hold) Release() {
	for _, slot := range h.slots {
		k := &h.r.flows[slot]
		// The count is 0 already if the flow was evicted.
		if k.holds = max(k.holds, 1) - 1; k.holds == 0 && k.pinned == byHold {
			k.pinned = unpinned
		}
	}
	h.slots = nil
}
