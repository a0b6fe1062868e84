package capfile

import (
	"cmp"
	"math"
	"slices"

	"github.com/rocecap/rocecap/packet"
)

// maxStretches is how many of the latest are kept. Forgetting one only leaves a gap that was not needed.
const maxStretches = 1024

// holes are the times that an incident lacks only because the recorder had no room. Another file may well have
// them, so each waits until the merge has reached its end.
type holes struct {
	// waiting is in the order of their ends.
	waiting []stretch
	// settled are times that a file has whole, or for which there is a gap already.
	settled []stretch
}

// stretch is a time on an interface, for the frames that a filter selects.
type stretch struct {
	packet.Gap
	filter string
}

func (h *holes) settle(stretches ...stretch) {
	h.settled = append(h.settled[max(len(h.settled)-maxStretches, 0):], stretches...)
}

// wholeUntil returns what f has had of each interface since its last hole.
func (f *file) wholeUntil(to int64) (whole []stretch) {
	for _, l := range f.links {
		if from := max(f.earliest, f.holesEnd); f.frames > 0 && from < to {
			whole = append(whole, stretch{packet.Gap{From: from, To: to, Interface: l.index}, f.filter})
		}
	}
	return whole
}

func (h *holes) add(f *file, hole packet.Gap) {
	h.settle(f.wholeUntil(hole.From)...)
	f.holesEnd = max(f.holesEnd, hole.To)
	hole.To = min(hole.To, cmp.Or(f.part().Recorded, hole.To))
	at, _ := slices.BinarySearchFunc(h.waiting, hole.To, func(s stretch, to int64) int { return cmp.Compare(s.To, to) })
	h.waiting = slices.Insert(h.waiting, at, stretch{hole, f.filter})
}

// closeHoles makes gaps of what no file has of the holes that have ended by a time.
func (r *Reader) closeHoles(now int64) {
	for h := &r.holes; len(h.waiting) > 0 && h.waiting[0].To <= now; h.waiting = h.waiting[1:] {
		known := slices.Clip(h.settled)
		for _, f := range r.active {
			if f.part().Incident {
				known = append(known, f.wholeUntil(math.MaxInt64)...)
			}
		}
		for _, gap := range h.waiting[0].without(known) {
			h.settle(stretch{gap, h.waiting[0].filter})
			r.move(&r.info.Trailing, &Metadata{Gaps: []packet.Gap{gap}})
			r.addGap(gap)
		}
	}
}

func (hole stretch) without(known []stretch) []packet.Gap {
	left := []packet.Gap{hole.Gap}
	for _, s := range known {
		if s.Interface != hole.Interface || s.filter != "" && s.filter != hole.filter {
			continue
		}
		for i := len(left) - 1; i >= 0; i-- {
			if before, after := left[i], left[i]; s.From < before.To && s.To > before.From {
				before.To, after.From = s.From, s.To
				left = slices.Replace(left, i, i+1, before, after)
			}
		}
		left = slices.DeleteFunc(left, func(gap packet.Gap) bool { return gap.From >= gap.To })
	}
	return slices.DeleteFunc(left, func(gap packet.Gap) bool { return gap.From > gap.To })
}
