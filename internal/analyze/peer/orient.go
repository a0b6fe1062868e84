package peer

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// path is what the matched frames show of the way between the two places of capture.
type path struct {
	// crossed is set if a frame left at one place and entered at the other, or its TTL changed.
	crossed bool
	// unmarked is set if a capture does not give a frame's direction, and sent if a frame went out at the local end.
	unmarked, sent bool
	// least and most are the extremes of the remote time less the local one.
	least, most int64
}

// weigh gathers what a new match, local frame first, shows of the path and of which capture is upstream of its route.
func (s *comparer) weigh(r *route, f, g *identified) {
	p, offset := &s.path, g.time-f.time
	if s.matched == 0 {
		p.least, p.most = offset, offset
	}
	p.least, p.most = min(p.least, offset), max(p.most, offset)
	here, there := outward(f.direction), outward(g.direction)
	p.crossed = p.crossed || here*there < 0 || f.ttl != g.ttl
	p.unmarked, p.sent = p.unmarked || here*there == 0, p.sent || here > 0
	r.byFlags += here - there
	r.byTTL += cmp.Compare(f.ttl, g.ttl)
}

func outward(direction packet.Direction) int {
	switch direction {
	case packet.DirectionOut:
		return 1
	case packet.DirectionIn:
		return -1
	default:
		return 0
	}
}

// samePlace reports whether no path lies between the captures: frames leave
// or enter at both, or take no time from one to the other.
func (s *comparer) samePlace() bool {
	p := s.path
	// A mirror port takes everything in, so only frames that go out tell.
	if p.crossed || !p.unmarked && p.sent {
		return !p.crossed
	}
	var first int64
	for _, m := range s.matches(local) {
		first = m.offset()
		break
	}
	// A copy in another format may have been rounded to microseconds.
	constant := max(distance(p.least, first), distance(p.most, first)) < int64(time.Microsecond)
	bothWays := slices.ContainsFunc(s.routes, func(r *route) bool { return r.Matched > 0 && r.back.Matched > 0 })
	return constant && (bothWays || distance(first, 0) < int64(time.Microsecond))
}

// lead is positive if the evidence shows the local capture to be upstream, and 0 if there is none.
func (r *route) lead() int {
	// A flag that is the same both ways, as on a mirror port, cancels out.
	return cmp.Or(r.byTTL-r.back.byTTL, cmp.Compare(r.byFlags, 0)-cmp.Compare(r.back.byFlags, 0), cmp.Compare(r.byTiming, r.back.byTiming))
}

// countSurplus weighs a flow's unmatched frames within the matched stretch of its route.
func (s *comparer) countSurplus(fl *flowFrames) {
	for e, sign := range [2]int{local: 1, remote: -1} {
		c, r := &s.ends[e], fl.route
		for k := fl.frames[e].from; k < fl.frames[e].to; k++ {
			if c.partners.At(k).matched() {
				continue
			}
			if i := c.frames.At(k).index; r.first[e].index < i && i < r.last[e].index {
				r.bySurplus += sign
			}
		}
	}
}

// orient decides which capture is upstream on each route, by the best evidence there is.
func (s *comparer) orient() {
	for _, fl := range s.flows {
		if fl.route.Matched > 0 && fl.route.lead() == 0 {
			s.countSurplus(fl)
		}
	}
	for _, r := range s.routes {
		lead := r.lead()
		if r.oriented = lead != 0; !r.oriented {
			lead = cmp.Or(r.bySurplus-r.back.bySurplus, slices.Compare(r.Src[:], r.Dst[:]))
		}
		if lead < 0 {
			r.upstream = remote
		}
		if r.oriented {
			r.Upstream = sides[r.upstream]
		}
	}
}
