package peer

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

// sameMoment is how much the transit times of the copies of one frame may differ.
const sameMoment = int64(10 * time.Millisecond)

// matchRenumbered pairs the frames whose IPv4 identification was changed on the way. The ICRC covers that field, so
// the receiver drops them, and they come again and again. It takes copies that both captures have as often and at the same pace.
func (s *comparer) matchRenumbered() {
	var near []int32
	for id := range s.flows {
		fl := &s.flows[id]
		if !fl.numbered[local] || !fl.numbered[remote] {
			continue
		}
		var left [2][]identified
		for e := range left {
			if e == local || len(left[local]) > 1 {
				left[e] = s.leftOver(fl, e)
			}
		}
		for a, b := left[local], left[remote]; len(a) > 0 && len(b) > 0; {
			n, m, order := runLength(a), runLength(b), compareIdentity(a[0], b[0])
			if order == 0 && n == m && n >= flow.StallTries {
				if near == nil {
					near = append([]int32{}, s.anchors(local).all...)
				}
				s.linkInStep(fl, copies{a[:n], b[:m]}, near)
			}
			if order <= 0 {
				a = a[n:]
			}
			if order >= 0 {
				b = b[m:]
			}
		}
	}
}

// leftOver returns a flow's unmatched frames in capture e, sorted by an identity without the IPv4 identification.
func (s *comparer) leftOver(fl *flowFrames, e int) []identified {
	rest := flowFrames{cut: fl.cut}
	for _, i := range fl.frames[e] {
		if !s.ends[e].frames[i].matched() {
			rest.frames[e] = append(rest.frames[e], i)
		}
	}
	return s.identify(&rest, e)
}

// linkInStep pairs copies if they keep the clocks' offset. Without matched frames to give that, the clocks must roughly agree.
func (s *comparer) linkInStep(fl *flowFrames, c copies, anchors []int32) {
	timeOf := func(e, k int) int64 { return s.ends[e].frames[c[e][k].index].time }
	offset := timeOf(remote, 0) - timeOf(local, 0)
	if k, _ := slices.BinarySearch(anchors, c[local][0].index); len(anchors) > 0 {
		offset = s.offset(local, anchors[max(k-1, 0)])
	} else if distance(offset, 0) > timeOf(local, len(c[local])-1)-timeOf(local, 0) {
		return
	}
	for k := range c[local] {
		if distance(timeOf(remote, k)-timeOf(local, k), offset) > min(sameMoment, (timeOf(local, len(c[local])-1)-timeOf(local, 0))/int64(2*len(c[local]))) {
			return
		}
	}
	for k := range c[local] {
		s.link(local, c[local][k].index, c[remote][k].index)
	}
	key := lossKey{fl.Key, s.ends[local].frames[c[local][0].index].isAnswer()}
	if key.answers && fl.reverse == none {
		return
	} else if key.answers {
		key.Key = s.flows[fl.reverse].Key
	}
	if s.renumbered == nil {
		s.renumbered = map[lossKey]bool{}
	}
	s.renumbered[key] = true
}

// Renumbered reports whether the IPv4 identification of a flow's repeated requests, or of the answers to them, changed on the way.
func (c *Comparison) Renumbered(key flow.Key) (requests, answers bool) {
	return c.renumbered[lossKey{key, false}], c.renumbered[lossKey{key, true}]
}
