package peer

import (
	"cmp"
	"iter"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/packet"
)

// identified is a frame with the identity that its copies share.
type identified struct {
	identity   uint64
	extensions uint32
	direction  packet.Direction
	ttl        uint8
	answer     bool
	position   int64
	moment
}

func compareIdentity(a, b *identified) int {
	if a.identity != b.identity {
		return cmp.Compare(a.identity, b.identity)
	}
	return cmp.Compare(a.extensions, b.extensions)
}

// copies are where a list of each capture has the frames of one identity, in frame order.
type copies [2]stretch

// matcher gives frames their partners.
type matcher struct {
	*comparer
	// sorted has one flow's frames in each capture, by identity.
	sorted [2]*spill.Array[identified]
	// links and partners are on their way to those of each capture.
	links    [2]*spill.Batch[link]
	partners [2]*spill.Batch[partner]
}

// match gives frames their partners. Frames that occur once in each capture come first.
// They give the clock offset, by which the others choose among identical copies.
func (s *comparer) match() {
	m := &matcher{comparer: s}
	for e := range s.ends {
		c := &s.ends[e]
		c.links, c.partners = spill.NewArray[link](s.store, c.length()), spill.NewArray[partner](s.store, c.length())
		m.sorted[e], m.links[e], m.partners[e] = spill.NewArray[identified](s.store, 0), spill.NewBatch(c.links), spill.NewBatch(c.partners)
	}
	choices := newChooser(m)
	for _, fl := range s.flows {
		if fl.frames[local].length() == 0 || fl.frames[remote].length() == 0 {
			continue
		}
		for same, first := range m.common(fl, fl.numbered[local] && fl.numbered[remote]) {
			if same[local].length() == 1 && same[remote].length() == 1 {
				m.link(fl, first)
			} else {
				choices.add(fl, same)
			}
		}
	}
	m.flush()
	choices.choose()
	m.flush()
	m.matchRenumbered()
	m.flush()
}

// flush lets the captures show the matches so far.
func (m *matcher) flush() {
	for e := range m.ends {
		m.sorted[e].Free()
		m.links[e].Flush()
		m.partners[e].Flush()
	}
}

// common sorts a flow's unmatched frames, of which each capture must have some.
// It yields the copies of each identity that both captures have, and the first of them.
func (m *matcher) common(fl *flowFrames, byIPID bool) iter.Seq2[copies, *[2]identified] {
	return func(yield func(copies, *[2]identified) bool) {
		a, b := cursor{list: m.identify(fl, local, byIPID)}, cursor{list: m.identify(fl, remote, byIPID)}
		var first [2]identified
		for a.head, b.head = a.list.At(0), b.list.At(0); a.at < a.list.Len() && b.at < b.list.Len(); {
			switch order := compareIdentity(&a.head, &b.head); {
			case order < 0:
				a.pass(&first[local])
			case order > 0:
				b.pass(&first[remote])
			case !yield(copies{a.pass(&first[local]), b.pass(&first[remote])}, &first):
				return
			}
		}
	}
}

// cursor is a place in a sorted list, and the frame there.
type cursor struct {
	list *spill.Array[identified]
	at   int64
	head identified
}

// pass moves on to the next identity. It returns where the copies of this one are, and gives the first.
func (c *cursor) pass(first *identified) stretch {
	from := c.at
	*first = c.head
	for c.at++; c.at < c.list.Len(); c.at++ {
		if c.head = c.list.At(c.at); compareIdentity(first, &c.head) != 0 {
			break
		}
	}
	return stretch{from, c.at}
}

// identify returns a flow's unmatched frames in capture e, sorted by identity. A field
// is part of that only if both captures have it.
func (m *matcher) identify(fl *flowFrames, e int, byIPID bool) *spill.Array[identified] {
	c, list := &m.ends[e], m.sorted[e]
	list.Clear()
	var before identified
	inOrder := true
	for k := fl.frames[e].from; k < fl.frames[e].to; k++ {
		if c.partners.At(k).matched() {
			continue
		}
		f := c.frames.At(k)
		one := identified{
			identity:  uint64(f.psn)<<40 | uint64(f.opcode)<<32 | uint64(f.length)<<16,
			direction: f.direction, ttl: f.ttl, answer: f.isAnswer(), position: k, moment: f.moment,
		}
		if byIPID {
			one.identity |= uint64(f.ipID)
		}
		if !fl.cut {
			one.extensions = f.extensions
		}
		list.Append(one)
		inOrder, before = inOrder && compareIdentity(&before, &one) <= 0, one
	}
	if inOrder {
		return list
	}
	list.Sort(func(a, b identified) int {
		if order := compareIdentity(&a, &b); order != 0 {
			return order
		}
		return cmp.Compare(a.position, b.position)
	})
	return list
}

// link makes partners of a frame of each capture.
func (m *matcher) link(fl *flowFrames, pair *[2]identified) {
	r := fl.route
	for e := range pair {
		f, g := &pair[e], &pair[1-e]
		m.links[e].Set(f.index, link{partnerAt(g.index), g.time - f.time})
		m.partners[e].Set(f.position, partnerAt(g.index))
		if r.Matched == 0 || f.index < r.first[e].index {
			r.first[e] = f.moment
		}
		if f.index > r.last[e].index {
			r.last[e] = f.moment
		}
		if last := &m.ends[e].lastMatch; f.index >= last.here.index {
			*last = match{f.moment, g.moment}
		}
	}
	m.weigh(r, &pair[local], &pair[remote])
	fl.matched++
	r.Matched++
	m.matched++
}

// match is a frame in one capture, and in the other.
type match struct{ here, there moment }

// offset returns the other capture's time less this one's.
func (m match) offset() int64 { return m.there.time - m.here.time }

// matchAt returns the frame of capture e with an index, and its route, or nil if it has no partner.
func (s *comparer) matchAt(e int, i int64) (*route, match) {
	l := s.ends[e].links.At(i)
	if !l.partner.matched() {
		return nil, match{}
	}
	a := s.ends[e].arrivals.At(i)
	return s.flows[a.flow].route, match{moment{i, a.time}, moment{l.partner.index(), a.time + l.offset}}
}

// matches yields the matched frames of capture e in order, with their routes.
func (s *comparer) matches(e int) iter.Seq2[*route, match] {
	return func(yield func(*route, match) bool) {
		for i := range s.ends[e].length() {
			if r, m := s.matchAt(e, i); r != nil && !yield(r, m) {
				return
			}
		}
	}
}
