package flow

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/roce"
)

// A frame names only its destination QP, so without CM the two directions have to be matched by their PSNs.
// A wrong match would raise false alarms. So a flow first has a candidate, and its answers are held back.
const (
	// An answer that fits one flow alone scores soleFit, and one that fits it first in line 1.
	soleFit, enoughFit = 4, 12
	maxHeld            = 32
	// After eagerMisses answers in a row that fit nothing, only one in retryMisses is tried.
	eagerMisses, retryMisses = 16, 32
)

// candidate returns the flow that an unpaired one is most likely to be paired with, if each is the other's choice.
func (t *Tracker) candidate(f *Flow) *Flow {
	if f.paired != Unpaired || f.peer == 0 || f.is(unseen) {
		return nil
	}
	if other := &t.table.flows[f.peer]; other.peer == t.table.id(f) && other.paired == Unpaired {
		return other
	}
	return nil
}

// match looks for the flow that f answers.
func (t *Tracker) match(f *Flow, ans *Frame) {
	t.hold(f, ans)
	if f.misses++; f.misses == 2*retryMisses {
		f.misses = retryMisses
	}
	if f.misses > eagerMisses && f.misses != retryMisses && !ans.Syndrome.IsNAK() {
		return
	}
	if other := t.tablePartner(f); other != nil && other.is(started) && !t.isFar(other, Extend(other.next, ans.PSN)) {
		t.pair(other, f, ByQPTable)
		return
	}
	best, score := t.bestFit(f, ans)
	if best == nil {
		return
	}
	if best != t.candidate(f) {
		f.peer, f.score, best.peer, best.score = t.table.id(best), 0, t.table.id(f), 0
	}
	f.misses, f.score = 0, uint8(int(f.score)+score)
	if f.flags &^= contested; score < soleFit {
		f.flags, best.flags = f.flags|contested|guessed, best.flags|guessed
		t.table.pairs[f.route>>1].samePSNs = true
	}
	if f.score >= enoughFit {
		t.pair(best, f, ByPSN)
		return
	}
	psn := Extend(best.next, ans.PSN)
	if !ans.Refuses() {
		psn++
	}
	if psn > best.acked {
		t.notePassed(best, psn)
		if best.acked = psn; ans.Opcode.Operation() == roce.OpAck {
			best.msn = ans.MSN
		}
		t.enqueue(best, true)
	}
}

// bestFit returns the unpaired flow that an answer most likely belongs to, and what that adds to its score.
func (t *Tracker) bestFit(f *Flow, ans *Frame) (*Flow, int) {
	fits, current, currentFits := t.fits(f, ans), t.candidate(f), false
	if current != nil {
		var at int64
		if at, currentFits = t.fit(current, f, ans); currentFits && !slices.ContainsFunc(fits, func(c fit) bool { return c.flow == current }) {
			fits = append(fits, fit{flow: current, time: at})
		}
	}
	unanswered := func(f *Flow) bool { return Extend(f.next, ans.PSN) >= f.acked }
	var best, samePort *fit
	samePorts := 0
	for i := range fits {
		c := &fits[i]
		if portsProve(c.flow, f) {
			return c.flow, enoughFit
		}
		if c.flow.port == f.port {
			samePort = c
			samePorts++
		}
		// Answers keep the order of their requests.
		switch {
		case best == nil:
			best = c
		case unanswered(c.flow) != unanswered(best.flow):
			if unanswered(c.flow) {
				best = c
			}
		case c.passed != best.passed:
			if best.passed {
				best = c
			}
		case c.flow.queue != best.flow.queue && waitedFarLonger(ans, min(c.time, best.time), max(c.time, best.time)):
			if c.time > best.time {
				best = c
			}
		case c.time < best.time || c.time == best.time && c.flow.oldest.frame < best.flow.oldest.frame:
			best = c
		}
	}
	switch {
	case best == nil:
		return nil, 0
	case samePorts == 1 && len(fits) > 1:
		return samePort.flow, soleFit
	case currentFits && best.flow != current && f.score > 1 && (unanswered(current) || !f.is(contested)):
		return current, -1 // One answer out of turn does not outweigh several in turn.
	case t.claim(best.flow, ans.PSN) || len(fits) > 1:
		return best.flow, 1
	default:
		return best.flow, soleFit
	}
}

// claim notes that a PSN of f has been matched, and reports whether the same PSN of another unpaired flow lately was.
func (t *Tracker) claim(f *Flow, psn uint32) bool {
	last := &t.queues.claims[spread(mix(uint64(f.route), uint64(psn)), len(t.queues.claims))]
	other := &t.table.flows[*last]
	*last = t.table.id(f)
	at := Extend(other.next, psn)
	return other != f && other.route == f.route && other.paired == Unpaired && other.is(started) && at >= other.floor && at < other.acked
}

// hold keeps an unpaired flow's answer. Without a detail, the highest PSN stands for all its plain acknowledgements.
func (t *Tracker) hold(f *Flow, ans *Frame) {
	d := t.detailOf(f)
	// An ACK that comes again though nothing was ever received may be all that shows a mismatch of PSNs.
	if d == nil && (ans.Refuses() || t.step.Behind && ans.MSN == 0 && ans.Opcode.Operation() == roce.OpAck) {
		if d = t.earn(f); d == nil {
			t.unfollow(f)
		}
	}
	if d == nil {
		return
	}
	t.forgetNAK(f, d)
	if len(d.held) == maxHeld {
		for i := range d.held[:maxHeld/2] {
			t.answered(t.standInFor(f, d), &d.held[i])
		}
		d.held = slices.Delete(d.held, 0, maxHeld/2)
	}
	if d.held = append(d.held, *ans); ans.Refuses() {
		if t.queues.naks == nil {
			t.queues.naks = map[routePSN]ID{}
		}
		t.queues.naks[routePSN{f.route, ans.PSN}] = t.table.id(f)
	}
}

// heldNAK returns the last answer held, if that is a NAK of any kind. The detail may be nil.
func (d *detail) heldNAK() *Frame {
	if d == nil || len(d.held) == 0 || !d.held[len(d.held)-1].Refuses() {
		return nil
	}
	return &d.held[len(d.held)-1]
}

func (t *Tracker) forgetNAK(f *Flow, d *detail) {
	if nak := d.heldNAK(); nak != nil && t.queues.naks[routePSN{f.route, nak.PSN}] == t.table.id(f) {
		delete(t.queues.naks, routePSN{f.route, nak.PSN})
	}
}

// lastAnswer returns the last answer that an unpaired flow has sent. If only its PSN is known, its Role is Other.
func (t *Tracker) lastAnswer(f *Flow) (Frame, bool) {
	if d := t.detailOf(f); d != nil && len(d.held) != 0 {
		return d.held[len(d.held)-1], true
	}
	return Frame{Moment: t.Last(f), PSN: f.top, Opcode: roce.OpAtomicAck}, f.is(hasTop) && f.is(reliable)
}

// releaseHeld applies the answers that a flow sent while it was unpaired: to its peer, or else to a stand-in.
func (t *Tracker) releaseHeld(f *Flow) {
	to, d := t.Peer(f), t.detailOf(f)
	if d == nil || len(d.held) == 0 {
		if last, ok := t.lastAnswer(f); ok && to != nil {
			t.held = last
			t.answered(to, &t.held)
		}
		return
	}
	if to == nil {
		to = t.standInFor(f, d)
	}
	t.forgetNAK(f, d)
	held := d.held
	d.held = nil
	for i := range held {
		t.answered(to, &held[i])
	}
}

// pairOnRetry settles the other direction of f if it can, so that a retry is judged with the answers before it.
func (t *Tracker) pairOnRetry(f *Flow, psn int32, fresh bool) {
	other := t.candidate(f)
	var nak *Frame
	if other != nil {
		nak = t.detailOf(other).heldNAK()
	}
	refuser := t.queues.naks[routePSN{t.table.back(f.route), Wire(psn)}]
	switch {
	case nak != nil && nak.PSN == Wire(psn):
		t.pair(f, other, ByPSN)
	case refuser != 0 && refuser != t.table.id(f) && !t.refusedAnother(&t.table.flows[refuser], f):
		t.pair(f, &t.table.flows[refuser], ByPSN)
	case other != nil && !other.is(contested) && other.is(hasTop):
		t.pair(f, other, ByPSN)
	case psn < f.acked && !fresh:
		// The answer that was matched to this PSN may have been another flow's.
		f.acked = max(psn, f.floor)
		t.enqueue(f, true)
	}
}

// refusedAnother reports whether a flow's NAK was matched with a request before f began.
func (t *Tracker) refusedAnother(refuser, f *Flow) bool {
	return t.candidate(refuser) != nil && t.Last(refuser).Frame < t.First(f).Frame
}

// pair joins two unpaired flows in one connection, of which the older is end 0.
func (t *Tracker) pair(x, y *Flow, how Pairing) {
	if t.First(y).Frame < t.First(x).Frame {
		x, y = y, x
	}
	for _, two := range [][2]*Flow{{x, y}, {y, x}} {
		f, other := two[0], two[1]
		if d := t.detailOf(f); d != nil && d.standIn != nil {
			if t.Episode(other) == nil {
				t.endEpisode(&d.standIn.Flow, false)
			}
			d.standIn = nil
		}
	}
	var doubt flags
	if how == ByPSN && !portsProve(x, y) && (x.is(guessed) || y.is(guessed) || t.candidate(x) != y) {
		doubt = guessed
	}
	for _, two := range [][2]*Flow{{x, y}, {y, x}} {
		f, other := two[0], two[1]
		t.dequeue(f)
		f.flags = f.flags&^guessed | doubt
		f.peer, f.paired, f.mtu, f.acked = t.table.id(other), how, cmp.Or(f.mtu, other.mtu), f.floor
		if !f.is(typed) && other.is(typed) {
			f.setTransport(other.transport)
		}
	}
	if y.flags |= secondEnd; t.hooks.Paired != nil {
		t.hooks.Paired(x, y)
	}
	t.releaseHeld(x)
	t.releaseHeld(y)
}
