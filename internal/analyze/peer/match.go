package peer

import (
	"cmp"
	"slices"
)

// identified is a frame with the identity that its copies share.
type identified struct {
	identity uint64
	headers  uint32
	index    int32
}

func compareIdentity(a, b identified) int {
	return cmp.Or(cmp.Compare(a.identity, b.identity), cmp.Compare(a.headers, b.headers))
}

// copies are the frames of one identity in each capture, in frame order.
type copies [2][]identified

// match gives frames their partners. Frames that occur once in each capture come first.
// They give the clock offset, by which the others choose among identical copies.
func (s *comparer) match() {
	defer s.matchRenumbered()
	var choices []copies
	for id := range s.flows {
		fl := &s.flows[id]
		a, b := s.identify(fl, local), s.identify(fl, remote)
		for len(a) > 0 && len(b) > 0 {
			switch order := compareIdentity(a[0], b[0]); {
			case order < 0:
				a = a[1:]
			case order > 0:
				b = b[1:]
			default:
				n, m := runLength(a), runLength(b)
				if n == 1 && m == 1 {
					s.link(local, a[0].index, b[0].index)
				} else {
					choices = append(choices, copies{a[:n], b[:m]})
				}
				a, b = a[n:], b[m:]
			}
		}
	}
	if len(choices) == 0 {
		return
	}
	anchors := [2]anchors{s.anchors(local), s.anchors(remote)}
	for _, c := range choices {
		fewer := local
		if len(c[remote]) < len(c[local]) {
			fewer = remote
		}
		s.choose(fewer, c[fewer], c[1-fewer], anchors[fewer])
	}
}

// identify returns a flow's frames in capture e, sorted by identity. A field
// is part of that only if both captures have it.
func (s *comparer) identify(fl *flowFrames, e int) []identified {
	list := make([]identified, len(fl.frames[e]))
	for k, i := range fl.frames[e] {
		f := &s.ends[e].frames[i]
		list[k] = identified{identity: uint64(f.psn)<<40 | uint64(f.opcode)<<32 | uint64(f.length)<<16, index: i}
		if fl.numbered[local] && fl.numbered[remote] {
			list[k].identity |= uint64(f.ipID)
		}
		if !fl.cut {
			list[k].headers = f.headers
		}
	}
	slices.SortFunc(list, func(a, b identified) int { return cmp.Or(compareIdentity(a, b), cmp.Compare(a.index, b.index)) })
	return list
}

func runLength(list []identified) int {
	n := 1
	for n < len(list) && compareIdentity(list[0], list[n]) == 0 {
		n++
	}
	return n
}

func (s *comparer) link(e int, i, partner int32) {
	s.ends[e].frames[i].partner = partner
	s.ends[1-e].frames[partner].partner = i
}

// anchors are the frames of one capture that were matched without a choice.
type anchors struct {
	all     []int32
	byRoute map[*route][]int32
}

func (s *comparer) anchors(e int) anchors {
	a := anchors{byRoute: map[*route][]int32{}}
	for i := range s.ends[e].frames {
		if f := &s.ends[e].frames[i]; f.matched() {
			r := s.flows[f.flow].route
			a.all = append(a.all, int32(i))
			a.byRoute[r] = append(a.byRoute[r], int32(i))
		}
	}
	return a
}

// choose pairs each of the few copies in capture e with one of the many in the
// other, in order. None is left over, so a wrong choice never adds to the loss.
func (s *comparer) choose(e int, few, many []identified, a anchors) {
	near := a.byRoute[s.flows[s.ends[e].frames[few[0].index].flow].route]
	if len(near) == 0 {
		near = a.all
	}
	for k, one := range few {
		if spare := len(many) - (len(few) - k); spare > 0 && len(near) > 0 {
			many = many[s.closest(e, one.index, many[:spare+1], near):]
		}
		s.link(e, one.index, many[0].index)
		many = many[1:]
	}
}

// closest returns which candidate has the time that frame i should have in the
// other capture. If a clock jumped, one of the anchors around i still holds.
func (s *comparer) closest(e int, i int32, candidates []identified, anchors []int32) int {
	k, _ := slices.BinarySearch(anchors, i)
	now := s.ends[e].frames[i].time
	byEarlier, byLater := now+s.offset(e, anchors[max(k-1, 0)]), now+s.offset(e, anchors[min(k, len(anchors)-1)])
	miss := func(n int) int64 {
		t := s.ends[1-e].frames[candidates[n].index].time
		return min(distance(t, byEarlier), distance(t, byLater))
	}
	// Looking a few copies past the best so far gets over a jump, in linear time.
	const lookAhead = 16
	best := 0
	for n := 1; n < len(candidates) && n <= best+lookAhead; n++ {
		if miss(n) < miss(best) {
			best = n
		}
	}
	return best
}
