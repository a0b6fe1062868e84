package peer

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/roce"
)

// suspect is a frame whose class is one of the kinds of lost.
type suspect struct {
	index int64
	// psn is extended.
	psn    int64
	opcode roce.Opcode
	class  class
}

// count decides on the suspects of each capture, lists the lost frames, and adds up the directions.
func (s *comparer) count(c *Comparison, suspects [2]*spill.Array[suspect]) {
	all := spill.NewArray[loss](s.store, 0)
	c.Lost = make([]Lost, 0, min(MaxLost, suspects[local].Len()+suspects[remote].Len()))
	for e := range s.ends {
		s.ends[e].frames.Free()
		s.ends[e].partners.Free()
		suspects[e].Sort(func(a, b suspect) int { return cmp.Compare(a.index, b.index) })
		for _, f := range suspects[e].Drain() {
			a := s.ends[e].arrivals.At(f.index)
			fl := s.flows[a.flow]
			if f.class == presumedLost && s.ends[1-e].dropsAnywhere {
				fl.route.Uncertain++
				continue
			}
			fl.route.Lost++
			l := loss{number: a.number, psn: f.psn, copies: 1, flow: a.flow, end: uint8(e), opcode: f.opcode, afterEnd: f.class == lostAfterEnd}
			if all.Append(l); len(c.Lost) < MaxLost {
				c.Lost = append(c.Lost, l.expand(fl.Key))
			}
			if l.afterEnd {
				c.afterEnd[e]++
			}
			if l.isAnswer() && fl.reverse != none {
				c.losses.answeredBy[s.flows[fl.reverse].Key] = fl.Key
			}
		}
	}
	c.losses.keep(all, s.flows)
	for _, r := range s.routes {
		if r.shared() && r.latest != [2]moment{nowhere, nowhere} {
			c.Directions = append(c.Directions, r.Direction)
		}
	}
	slices.SortStableFunc(c.Directions, func(a, b Direction) int { return cmp.Compare(b.Lost, a.Lost) })
}
