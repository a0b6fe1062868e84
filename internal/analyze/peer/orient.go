package peer

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// scanMatches finds each route's matched stretch, gathers the evidence on which
// capture is upstream of it, and returns the number of matches.
func (s *comparer) scanMatches() (matches int) {
	for e := range s.ends {
		for i := range s.ends[e].frames {
			f := &s.ends[e].frames[i]
			r := s.flows[f.flow].route
			r.latest[e] = int32(i)
			if !f.matched() {
				continue
			}
			if r.first[e] == none {
				r.first[e] = int32(i)
			}
			r.last[e] = int32(i)
			if e == local {
				g := &s.ends[remote].frames[f.partner]
				matches++
				r.Matched++
				r.byFlags += outward(f) - outward(g)
				r.byTTL += cmp.Compare(f.ttl, g.ttl)
			}
		}
	}
	for e, sign := range [2]int{local: 1, remote: -1} {
		for i := range s.ends[e].frames {
			f := &s.ends[e].frames[i]
			if r := s.flows[f.flow].route; !f.matched() && r.first[e] < int32(i) && int32(i) < r.last[e] {
				r.bySurplus += sign
			}
		}
	}
	return matches
}

func outward(f *frame) int {
	switch f.direction {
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
	alike, constant, bothWays := true, true, false
	first := int32(none)
	for i := range s.ends[local].frames {
		f := &s.ends[local].frames[i]
		if !f.matched() {
			continue
		}
		g := &s.ends[remote].frames[f.partner]
		if outward(f)*outward(g) < 0 || f.ttl != g.ttl {
			return false
		}
		if first == none {
			first = int32(i)
		}
		alike = alike && outward(f)*outward(g) > 0
		r := s.flows[f.flow].route
		bothWays = bothWays || r.back.Matched > 0
		// A copy in another format may have been rounded to microseconds.
		constant = constant && distance(s.offset(local, int32(i)), s.offset(local, first)) < int64(time.Microsecond)
	}
	// A mirror port takes everything in, so only frames that go out tell.
	if alike && slices.ContainsFunc(s.ends[local].frames, func(f frame) bool { return f.matched() && outward(&f) > 0 }) {
		return true
	}
	return constant && (bothWays || distance(s.offset(local, first), 0) < int64(time.Microsecond))
}

// measureClocks finds the clock offset and the round trip. Of two frames that go
// opposite ways, the one that left the local end is later at the remote end
// by the offset plus the delay, and the other by the offset less the delay.
func (s *comparer) measureClocks(c *Comparison) {
	var offsets, oneWay, trips []int64
	previous := map[*route]int32{}
	for n := range s.ends[local].frames {
		i, f := int32(n), &s.ends[local].frames[n]
		if !f.matched() {
			continue
		}
		r, here := s.flows[f.flow].route, s.offset(local, i)
		if len(offsets) == 0 {
			oneWay = append(oneWay, here)
		}
		if j, ok := previous[r.back]; ok {
			there := s.offset(local, j)
			// The closer the two frames, the less the clocks drifted in between.
			apart := distance(f.time, s.ends[local].frames[j].time) + distance(here, there)
			r.byTiming += float64(cmp.Compare(here, there)) / float64(apart+int64(100*time.Microsecond))
			offsets = append(offsets, there+(here-there)/2)
			trips = append(trips, distance(here, there))
			delete(previous, r.back)
		}
		previous[r] = i
	}
	if len(offsets) == 0 {
		offsets = oneWay
	} else {
		s.roundTrip = median(trips)
	}
	n := min(9, (len(offsets)+1)/2)
	c.ClockOffset = time.Duration(median(offsets[:n]))
	c.ClockChange = time.Duration(median(offsets[len(offsets)-n:])) - c.ClockOffset
	c.RoundTrip = time.Duration(s.roundTrip)
}

func median(values []int64) int64 {
	sorted := slices.Clone(values)
	slices.Sort(sorted)
	return sorted[len(sorted)/2]
}

// orient decides which capture is upstream on each route, by the best evidence there is.
func (s *comparer) orient() {
	for _, r := range s.routes {
		// A flag that is the same both ways, as on a mirror port, cancels out.
		lead := cmp.Or(r.byTTL-r.back.byTTL, cmp.Compare(r.byFlags, 0)-cmp.Compare(r.back.byFlags, 0), cmp.Compare(r.byTiming, r.back.byTiming))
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
