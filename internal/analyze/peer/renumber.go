package peer

import (
	"time"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/flow"
)

// sameMoment is how much the transit times of the copies of one frame may differ.
const sameMoment = int64(10 * time.Millisecond)

// matchRenumbered pairs the frames whose IPv4 identification was changed on the way. The ICRC covers that field, so
// the receiver drops them, and they come again and again. It takes copies that both captures have as often and at the same pace.
func (m *matcher) matchRenumbered() {
	var anchors *spill.Array[match]
	for _, fl := range m.flows {
		if !fl.numbered[local] || !fl.numbered[remote] || min(fl.unmatched(local), fl.unmatched(remote)) < flow.StallTries {
			continue
		}
		for same := range m.common(fl, false) {
			if n := same[local].length(); n != same[remote].length() || n < flow.StallTries {
				continue
			}
			if anchors == nil {
				anchors = spill.NewArray[match](m.store, 0)
				for _, anchor := range m.matches(local) {
					anchors.Append(anchor)
				}
			}
			m.linkInStep(fl, same, anchors)
		}
	}
	if anchors != nil {
		anchors.Free()
	}
}

// linkInStep pairs copies if they keep the clocks' offset. Without matched frames to give that, the clocks must roughly agree.
func (m *matcher) linkInStep(fl *flowFrames, same copies, anchors *spill.Array[match]) {
	copyOf := func(e int, k int64) identified { return m.sorted[e].At(same[e].from + k) }
	first, n := copyOf(local, 0), same[local].length()
	offset, lasted := copyOf(remote, 0).time-first.time, copyOf(local, n-1).time-first.time
	if anchors.Len() > 0 {
		k := anchors.Search(0, anchors.Len(), func(anchor match) bool { return anchor.here.index >= first.index })
		offset = anchors.At(max(k-1, 0)).offset()
	} else if distance(offset, 0) > lasted {
		return
	}
	for k := range n {
		if distance(copyOf(remote, k).time-copyOf(local, k).time, offset) > min(sameMoment, lasted/(2*n)) {
			return
		}
	}
	for k := range n {
		m.link(fl, &[2]identified{copyOf(local, k), copyOf(remote, k)})
	}
	key := lossKey{fl.Key, first.answer}
	if key.answers && fl.reverse == none {
		return
	} else if key.answers {
		key.Key = m.flows[fl.reverse].Key
	}
	if m.renumbered == nil {
		m.renumbered = map[lossKey]bool{}
	}
	m.renumbered[key] = true
}

// Renumbered reports whether the IPv4 identification of a flow's repeated requests, or of the answers to them, changed on the way.
func (c *Comparison) Renumbered(key flow.Key) (requests, answers bool) {
	return c.renumbered[lossKey{key, false}], c.renumbered[lossKey{key, true}]
}
