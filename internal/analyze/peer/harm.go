package peer

import (
	"time"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// A capture that cannot state its own loss may lack any frame. A frame that is missing from it is the network's loss
// only if the hosts acted as they would without that frame. This file looks for such harm, in the sender's capture.

// goBack is a request with which its sender returned to an earlier PSN.
type goBack struct {
	at  moment
	psn uint32
	// refused is set if the responder had that request, and sent a NAK all the same. No loss is needed to explain it.
	refused bool
}

// retries is what the captures show of one flow's requests being sent again.
type retries struct {
	// of is the flow, or nil until they have been looked for.
	of      *flowFrames
	goBacks *spill.Array[goBack]
	naks    psnMarks
}

// The marks of a PSN that got a NAK.
const (
	refused marks = 1 << iota
	// notReady is set if one was an RNR NAK.
	notReady
	// cameThrough is set while its latest copy is in both captures.
	cameThrough
)

func newRetries(store *spill.Store) retries {
	return retries{goBacks: spill.NewArray[goBack](store, 0), naks: newPSNMarks(store, 1)}
}

// harmed reports whether the protocol shows that a frame did not arrive.
func (t *classifier) harmed(fl *flowFrames, f *frame, v evidence) bool {
	switch {
	case f.isRequest():
		return t.requestHarmed(fl, f, v)
	case f.isAnswer():
		return fl.reverse != none && t.answerHarmed(t.flows[fl.reverse], f, v)
	default: // Of the frames that nothing acknowledges, only CM messages are sent again.
		return anyWithin(t.here.sentAgain, f.index, f.index)
	}
}

func (t *classifier) requestHarmed(fl *flowFrames, f *frame, v evidence) bool {
	back, found := t.nextGoBack(t.retriesOf(fl, &t.retries[0]), f)
	return (v.delivery == stalled || found && !back.refused && v.repeated) && !t.responderHad(fl, f, v)
}

func (t *classifier) answerHarmed(requests *flowFrames, f *frame, v evidence) bool {
	retries := t.retriesOf(requests, &t.retries[1])
	back, found := t.nextGoBack(retries, f)
	switch {
	case !found: // A requester that has given up does not go back after the last round of answers.
		return v.later == 0 && requests.stall[1-t.e] == flow.Unanswered
	case f.syndrome.IsACK():
		return true
	}
	// A requester goes back after a NAK too, but without waiting for its time-out. After an RNR NAK it may wait any time.
	const prompt = int64(20 * time.Millisecond)
	return f.syndrome == roce.NAKSequence && retries.naks.get(0, f.psn)&notReady == 0 && t.here.elapsed(f.moment, back.at) > prompt+2*t.roundTrip
}

// nextGoBack finds where a flow next returned to the PSN of f, or to one before it.
func (t *classifier) nextGoBack(r *retries, f *frame) (goBack, bool) {
	// The first frames of a retry may be lost too, so that it seems to start later.
	const lookAhead = 8
	next := r.goBacks.Search(0, r.goBacks.Len(), func(back goBack) bool { return back.at.index > f.index })
	for k := next; k < min(next+lookAhead, r.goBacks.Len()); k++ {
		if back := r.goBacks.At(k); flow.Distance(back.psn, f.psn) >= 0 {
			return back, !t.here.closedBetween(r.of.id, f.index, back.at.index)
		}
	}
	return goBack{}, false
}

// retriesOf fills r with the retries of a flow, unless it has them already.
func (t *classifier) retriesOf(requests *flowFrames, r *retries) *retries {
	if r.of == requests {
		return r
	}
	r.of = requests
	r.goBacks.Clear()
	own := requests.frames[t.e]
	if own.length() == 0 {
		return r
	}
	r.naks.reset(t.here.frames.At(own.from).psn)
	for e := range t.ends {
		for answers := t.answersTo(requests, e); answers.from < answers.to; answers.from++ {
			if f := t.ends[e].frames.At(answers.from); f.syndrome.IsRNR() {
				r.naks.set(0, f.psn, refused|notReady)
			} else if !f.syndrome.IsACK() {
				r.naks.set(0, f.psn, refused|r.naks.get(0, f.psn))
			}
		}
	}
	before, response := frame{moment: nowhere}, frame{moment: nowhere}
	answers := t.answersTo(requests, t.e)
	for k := own.from; k < own.to; k++ {
		f := t.here.frames.At(k)
		if !f.isRequest() {
			continue
		}
		unseen := answers.from
		for ; answers.from < answers.to; answers.from++ {
			if a := t.here.frames.At(answers.from); a.index >= f.index {
				break
			} else if a.isAnswer() && a.opcode.Family() != roce.FamilyAck {
				response = a
			}
		}
		naks := r.naks.get(0, f.psn)
		// A READ that is asked for again from its middle has a later PSN than the first time.
		asksAgain := response.moment != nowhere && flow.Distance(response.psn, f.psn) <= 0
		if before.moment != nowhere && (asksAgain || flow.Distance(before.psn, f.psn) <= 0) && (answers.from > unseen || !f.echoes(&before)) {
			r.goBacks.Append(goBack{f.moment, f.psn, naks&(cameThrough|notReady) != 0})
		}
		if naks != 0 && t.here.partners.At(k).matched() {
			r.naks.set(0, f.psn, naks|cameThrough)
		} else if naks != 0 {
			r.naks.set(0, f.psn, naks&^cameThrough)
		}
		before = f
	}
	return r
}

// echoes reports whether a frame repeats the one before it sooner than any time-out, as a mirror's copy does.
func (f *frame) echoes(before *frame) bool {
	return f.psn == before.psn && distance(f.time, before.time) < flow.EchoTime
}

// responderHad reports whether the responder's capture shows an answer to a request before a later copy came.
// It was then sent again for want of that answer.
func (t *classifier) responderHad(fl *flowFrames, request *frame, v evidence) bool {
	// Both searches are bounded, so that a flow with nothing but losses takes linear time.
	const lookAhead, lookBack = 1024, 64
	until, found := t.nextArrival(request.psn, v.earlier, v.position+lookAhead)
	if !found && v.position+lookAhead < fl.frames[t.e].to {
		return false
	}
	answers := t.answersTo(fl, 1-t.e)
	end := t.there.frames.Search(answers.from, answers.to, func(f frame) bool { return f.index >= until })
	for k := end - 1; k >= max(end-lookBack, answers.from); k-- {
		if f := t.there.frames.At(k); f.isAnswer() {
			ahead := flow.Distance(request.psn, f.psn)
			perhapsNAK := f.syndrome == roce.NAKSequence || f.opcode.Family() == roce.FamilyAck && t.flows[fl.reverse].cut
			return ahead > 0 || ahead == 0 && !perhapsNAK
		}
	}
	return false
}

// nextArrival looks for a request with a PSN, after so many of the flow's matches and before a position.
// It returns its index in the other capture, or else the end of that.
func (t *classifier) nextArrival(psn uint32, passed, before int64) (index int64, found bool) {
	for ; passed < t.matchedFrames.Len(); passed++ {
		m := t.matchedFrames.At(passed)
		if m.position >= before {
			break
		}
		if f := t.here.frames.At(m.position); f.psn == psn && f.isRequest() {
			return m.partner, true
		}
	}
	return t.there.length(), false
}
