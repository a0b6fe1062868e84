package peer

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// nearPSNs is how far past a retry's PSN the lost frame may be: a time-out goes back to the start of a message.
const nearPSNs = 64

// lossKey names the requests of a flow, or its answers.
type lossKey struct {
	flow.Key
	answers bool
}

// loss is a lost frame in compact form.
type loss struct {
	number uint64
	// psn is extended, so that it tells the laps of the 24 bits apart.
	psn int64
	// copies is how often it was lost in that lap.
	copies   int32
	end      uint8
	opcode   roce.Opcode
	afterEnd bool
}

func (l *loss) expand(key flow.Key) Lost {
	return Lost{Src: key.Src, Dst: key.Dst, QPN: key.QPN, PSN: flow.Wire(l.psn), Opcode: uint8(l.opcode), Op: l.opcode.String(),
		Frame: l.number, Side: sides[l.end], AfterEnd: l.afterEnd, Answer: flow.RoleOf(l.opcode) == flow.Answer}
}

// Culprit returns the lost frame that explains why a flow went back to a PSN. It is the nearest one at or
// after that PSN, among the flow's requests and the answers to them. Of two as near, it is the one lost more often, or else the request.
// All lost frames are searched, not only those in Lost.
func (c *Comparison) Culprit(key flow.Key, psn uint32) (Lost, bool) {
	found := c.nearest(lossKey{key, false}, psn)
	if back, paired := c.answeredBy[key]; paired {
		answer := c.nearest(lossKey{back, true}, psn)
		if answer != nil && (found == nil ||
			cmp.Or(flow.Distance(flow.Wire(answer.psn), flow.Wire(found.psn)), answer.copies-found.copies) > 0) {
			found, key = answer, back
		}
	}
	if found == nil {
		return Lost{}, false
	}
	l := found.expand(key)
	c.applyRanOn(&l)
	return l, true
}

// nearest returns the first loss within nearPSNs at or after a PSN, or nil.
func (c *Comparison) nearest(key lossKey, psn uint32) *loss {
	list := c.losses[key]
	if len(list) == 0 {
		return nil
	}
	i, _ := slices.BinarySearchFunc(list, psn, func(l loss, psn uint32) int { return cmp.Compare(flow.Wire(l.psn), psn) })
	l := &list[i%len(list)]
	if ahead := flow.Distance(psn, flow.Wire(l.psn)); ahead < 0 || ahead > nearPSNs {
		return nil
	}
	return l
}

// RemoteRanOn states that the remote capture outlasted the local one, so that loss after its last frame is certain.
func (c *Comparison) RemoteRanOn() {
	c.remoteRanOn, c.afterEnd[local] = true, 0
	for i := range c.Lost {
		c.applyRanOn(&c.Lost[i])
	}
	c.describe()
}

// Sampled states that a capture holds only a sample of the frames, so that one which it lacks proves nothing.
func (c *Comparison) Sampled() {
	for i := range c.Directions {
		d := &c.Directions[i]
		d.Uncertain, d.Lost = d.Uncertain+d.Lost, 0
	}
	c.Lost, c.losses, c.afterEnd = []Lost{}, nil, [2]int{}
	c.describe()
}

func (c *Comparison) applyRanOn(l *Lost) {
	if c.remoteRanOn && l.Side == Local {
		l.AfterEnd = false
	}
}

// count adds up the unmatched frames by direction, and lists the lost ones.
func (s *comparer) count(c *Comparison, classes [2][]class) {
	c.losses, c.answeredBy = map[lossKey][]loss{}, map[flow.Key]flow.Key{}
	for e := range s.ends {
		// Each flow's requests and its answers have a PSN sequence of their own.
		psns := make([][2]int64, len(s.flows))
		for i, class := range classes[e] {
			f := &s.ends[e].frames[i]
			psn := &psns[f.flow][0]
			if f.isAnswer() {
				psn = &psns[f.flow][1]
			}
			if *psn = flow.Extend(*psn, f.psn); f.matched() {
				continue
			}
			fl := &s.flows[f.flow]
			switch r := fl.route; class {
			case notCompared:
				r.NotCompared++
			case captureMissed:
				r.CaptureMissed++
			case uncertain, presumedLost:
				r.Uncertain++
			case lost, lostAfterEnd:
				r.Lost++
				c.addLoss(fl.Key, loss{f.number, *psn, 1, uint8(e), f.opcode, class == lostAfterEnd})
				if f.isAnswer() && fl.reverse != none {
					c.answeredBy[s.flows[fl.reverse].Key] = fl.Key
				}
			}
		}
	}
	for key, list := range c.losses {
		c.losses[key] = byPSN(list)
	}
	for _, r := range s.routes {
		if r.shared() && r.latest != [2]int32{none, none} {
			c.Directions = append(c.Directions, r.Direction)
		}
	}
	slices.SortStableFunc(c.Directions, func(a, b Direction) int { return cmp.Compare(b.Lost, a.Lost) })
}

func (c *Comparison) addLoss(key flow.Key, l loss) {
	if len(c.Lost) < MaxLost {
		c.Lost = append(c.Lost, l.expand(key))
	}
	if l.afterEnd {
		c.afterEnd[l.end]++
	}
	at := lossKey{key, flow.RoleOf(l.opcode) == flow.Answer}
	c.losses[at] = append(c.losses[at], l)
}

// byPSN sorts losses by their PSN on the wire. Of each PSN it keeps the first copy in the latest lap.
func byPSN(list []loss) []loss {
	slices.SortFunc(list, func(a, b loss) int {
		return cmp.Or(cmp.Compare(flow.Wire(a.psn), flow.Wire(b.psn)), cmp.Compare(a.number, b.number))
	})
	kept := list[:1]
	for _, l := range list[1:] {
		switch before := &kept[len(kept)-1]; {
		case l.psn == before.psn:
			before.copies++
		case flow.Wire(l.psn) == flow.Wire(before.psn):
			*before = l
		default:
			kept = append(kept, l)
		}
	}
	return kept
}
