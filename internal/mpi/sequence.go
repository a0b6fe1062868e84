package mpi

import "slices"

const maxHoles = 16

// sequence lets each send through once. The analysis calls a frame fresh a
// second time when it first came ahead of a hole that the sender went back to fill.
type sequence struct {
	started, afterHole bool
	// next follows the highest PSN of a send. Like holes, it counts on past 2^24.
	next  int64
	holes []hole
}

type hole struct{ from, to int64 }

func (s *sequence) isNew(wire uint32) bool {
	if !s.started {
		s.started, s.afterHole, s.next = true, false, int64(wire)
	}
	psn := s.next + int64(int32((wire-uint32(s.next))<<8)>>8)
	if psn >= s.next {
		if s.afterHole && psn > s.next {
			if len(s.holes) == maxHoles {
				s.holes = slices.Delete(s.holes, 0, 1)
			}
			s.holes = append(s.holes, hole{s.next, psn})
		}
		s.afterHole, s.next = false, psn+1
		return true
	}
	s.afterHole = false
	i := slices.IndexFunc(s.holes, func(h hole) bool { return h.from <= psn && psn < h.to })
	if i < 0 {
		return false
	}
	if s.holes[i].from = psn + 1; s.holes[i].from == s.holes[i].to {
		s.holes = slices.Delete(s.holes, i, i+1)
	}
	return true
}
