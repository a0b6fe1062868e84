package flow

import "slices"

// holes are the PSNs that were passed over and have not turned up.
type holes struct {
	open []hole
	// forgotten counts the PSNs of holes for which there was no more room.
	forgotten uint64
}

type hole struct{ from, to int32 }

const maxHoles = 64

func (h *holes) add(from, to int32) {
	if len(h.open) >= maxHoles {
		h.forgotten += uint64(h.open[0].to - h.open[0].from)
		h.open = slices.Delete(h.open, 0, 1)
	}
	i := len(h.open)
	for i > 0 && h.open[i-1].from > from {
		i--
	}
	h.open = slices.Insert(h.open, i, hole{from, to})
}

// fill takes span PSNs from psn on out of the hole that holds psn, and reports whether there was one.
func (h *holes) fill(psn, span int32) bool {
	for i := len(h.open) - 1; i >= 0 && psn < h.open[i].to; i-- {
		old := h.open[i]
		if psn < old.from {
			continue
		}
		h.open = slices.Delete(h.open, i, i+1)
		if psn+span < old.to && len(h.open) < 2*maxHoles {
			h.open = slices.Insert(h.open, i, hole{psn + span, old.to})
		}
		if old.from < psn {
			h.open = slices.Insert(h.open, i, hole{old.from, psn})
		}
		return true
	}
	return false
}

// take removes up to n PSNs from the hole that begins at psn, and returns how many.
func (h *holes) take(psn, n int32) int32 {
	i := slices.IndexFunc(h.open, func(o hole) bool { return o.from == psn })
	if i < 0 || n <= 0 {
		return 0
	}
	n = min(n, h.open[i].to-psn)
	h.fill(psn, n)
	return n
}

func (h *holes) has(psn int32) bool {
	return slices.ContainsFunc(h.open, func(o hole) bool { return o.from <= psn && psn < o.to })
}

// below counts the missing PSNs that are less than limit.
func (h *holes) below(limit int32) uint64 {
	n := h.forgotten
	for _, o := range h.open {
		n += uint64(max(0, min(o.to, limit)-o.from))
	}
	return n
}

// first returns the lowest missing PSN, or nil if that is not known.
func (h *holes) first() *uint32 {
	if len(h.open) == 0 || h.forgotten != 0 {
		return nil
	}
	return new(Wire(h.open[0].from))
}

// rebase shifts the holes down, and forgets those that it would push out of range.
func (h *holes) rebase() {
	for len(h.open) != 0 && h.open[0].from < rebaseBy+lowestPSN {
		h.forgotten += uint64(h.open[0].to - h.open[0].from)
		h.open = h.open[1:]
	}
	for i := range h.open {
		lower(&h.open[i].from, &h.open[i].to)
	}
}
