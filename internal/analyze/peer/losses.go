package peer

import (
	"cmp"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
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
	flow     int32
	end      uint8
	opcode   roce.Opcode
	afterEnd bool
}

// losses has every lost PSN. Of each it keeps the first copy in the latest lap.
type losses struct {
	store *spill.Store
	// list has a stretch for each key, sorted by the PSN on the wire.
	list  *spill.Array[loss]
	byKey map[lossKey]stretch
	// answeredBy gives the reverse of each flow that lost answers.
	answeredBy map[flow.Key]flow.Key
	// err is why the list could not be read.
	err error
}

func newLosses(memory int) (losses, error) {
	store, err := spill.NewStore(memory)
	return losses{store: store, list: spill.NewArray[loss](store, 0), byKey: map[lossKey]stretch{}, answeredBy: map[flow.Key]flow.Key{}}, err
}

func (l *loss) isAnswer() bool { return flow.RoleOf(l.opcode) == flow.Answer }

func (l *loss) expand(key flow.Key) Lost {
	return Lost{Src: key.Src, Dst: key.Dst, QPN: key.QPN, PSN: flow.Wire(l.psn), Opcode: uint8(l.opcode), Op: l.opcode.String(),
		Frame: l.number, Side: sides[l.end], AfterEnd: l.afterEnd, Answer: l.isAnswer()}
}

// Culprit returns the lost frame that explains why a flow went back to a PSN. It is the nearest one at or
// after that PSN, among the flow's requests and the answers to them. Of two as near, it is the one lost more often, or else the request.
// All lost frames are searched, not only those in Lost.
func (c *Comparison) Culprit(key flow.Key, psn uint32) (Lost, bool) {
	found := c.losses.nearest(lossKey{key, false}, psn)
	if back, paired := c.losses.answeredBy[key]; paired {
		answer := c.losses.nearest(lossKey{back, true}, psn)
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
func (ls *losses) nearest(key lossKey, psn uint32) *loss {
	own := ls.byKey[key]
	if own.length() == 0 || ls.err != nil {
		return nil
	}
	defer spill.Catch(&ls.err)
	k := ls.list.Search(own.from, own.to, func(l loss) bool { return flow.Wire(l.psn) >= psn })
	if k == own.to {
		k = own.from
	}
	l := ls.list.At(k)
	if ahead := flow.Distance(psn, flow.Wire(l.psn)); ahead < 0 || ahead > nearPSNs {
		return nil
	}
	return &l
}

// Close gives back the room of the lost frames, after which Culprit finds none. An error means that it may have missed some before.
func (c *Comparison) Close() error {
	c.losses.store.Close()
	c.losses.byKey = nil
	return c.losses.err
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
	c.Lost, c.losses.byKey, c.afterEnd = []Lost{}, nil, [2]int{}
	c.describe()
}

func (c *Comparison) applyRanOn(l *Lost) {
	if c.remoteRanOn && l.Side == Local {
		l.AfterEnd = false
	}
}

// keep takes losses in any order, and leaves their array empty.
func (ls *losses) keep(all *spill.Array[loss], flows []*flowFrames) {
	// PSNs of requests sort before those of answers.
	order := func(l loss) int64 {
		sequence := int64(l.flow) << 1
		if l.isAnswer() {
			sequence |= 1
		}
		return sequence*(flow.PSNMask+1) + int64(flow.Wire(l.psn))
	}
	all.Sort(func(a, b loss) int { return cmp.Or(cmp.Compare(order(a), order(b)), cmp.Compare(a.number, b.number)) })
	before := loss{flow: none}
	for _, l := range all.Drain() {
		n := ls.list.Len()
		if order(l) != order(before) {
			key := lossKey{flows[l.flow].Key, l.isAnswer()}
			ls.byKey[key] = stretch{n - ls.byKey[key].length(), n + 1}
			ls.list.Append(l)
			before = l
			continue
		}
		if l.psn == before.psn {
			before.copies++
		} else {
			before = l
		}
		ls.list.Set(n-1, before)
	}
}
