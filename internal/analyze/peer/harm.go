package peer

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// A capture that cannot state its own loss may lack any frame. A frame that is missing from it is the network's loss
// only if the hosts acted as they would without that frame. This file looks for such harm, in the sender's capture.

// goBack is a request with which its sender returned to an earlier PSN.
type goBack struct {
	at int32
	// refused is set if the responder had that request, and sent a NAK all the same. No loss is needed to explain it.
	refused bool
}

// retries is what the captures show of one flow's requests being sent again.
type retries struct {
	goBacks []goBack
	// notReady has the PSNs that got an RNR NAK.
	notReady map[uint32]bool
}

// harmed reports whether the protocol shows that frame i did not arrive.
func (t *classifier) harmed(fl *flowFrames, i int32, v evidence) bool {
	switch f := &t.here.frames[i]; {
	case f.isRequest():
		return t.requestHarmed(fl, i, v)
	case f.isAnswer():
		return fl.reverse != none && t.answerHarmed(&t.flows[fl.reverse], i, v)
	default: // Of the frames that nothing acknowledges, only CM messages are sent again.
		return t.here.sentAgain[i]
	}
}

func (t *classifier) requestHarmed(fl *flowFrames, i int32, v evidence) bool {
	back, found := t.nextGoBack(fl, i)
	return (t.deliveries[i] == stalled || found && !back.refused && v.copies > 1) && !t.responderHad(fl, i)
}

func (t *classifier) answerHarmed(requests *flowFrames, i int32, v evidence) bool {
	f := &t.here.frames[i]
	back, found := t.nextGoBack(requests, i)
	switch {
	case !found: // A requester that has given up does not go back after the last round of answers.
		return v.later == 0 && requests.stall[1-t.e] == flow.Unanswered
	case f.syndrome.IsACK():
		return true
	}
	// A requester goes back after a NAK too, but without waiting for its time-out. After an RNR NAK it may wait any time.
	const prompt = int64(20 * time.Millisecond)
	return f.syndrome == roce.NAKSequence && !t.retriesOf(requests).notReady[f.psn] && t.here.elapsed(i, back.at) > prompt+2*t.roundTrip
}

// nextGoBack finds where a flow next returned to the PSN of frame i, or to one before it.
func (t *classifier) nextGoBack(requests *flowFrames, i int32) (goBack, bool) {
	// The first frames of a retry may be lost too, so that it seems to start later.
	const lookAhead = 8
	all := t.retriesOf(requests).goBacks
	k, _ := slices.BinarySearchFunc(all, i+1, func(b goBack, at int32) int { return cmp.Compare(b.at, at) })
	for _, back := range all[k:min(k+lookAhead, len(all))] {
		if flow.Distance(t.here.frames[back.at].psn, t.here.frames[i].psn) >= 0 {
			return back, !anyBetween(requests.closedAt[t.e], i, back.at)
		}
	}
	return goBack{}, false
}

func (t *classifier) retriesOf(requests *flowFrames) *retries {
	if r := t.retries[requests]; r != nil {
		return r
	}
	r := &retries{notReady: map[uint32]bool{}}
	t.retries[requests] = r
	// arrived is set for a PSN that got a NAK, while its latest copy is in both captures.
	arrived := map[uint32]bool{}
	for e := range t.ends {
		for _, i := range t.answersTo(requests, e) {
			if f := &t.ends[e].frames[i]; !f.syndrome.IsACK() {
				arrived[f.psn], r.notReady[f.psn] = false, r.notReady[f.psn] || f.syndrome.IsRNR()
			}
		}
	}
	var before, response *frame
	answers := t.answersTo(requests, t.e)
	for _, i := range requests.frames[t.e] {
		f := &t.here.frames[i]
		if !f.isRequest() {
			continue
		}
		unseen := len(answers)
		for ; len(answers) > 0 && answers[0] < i; answers = answers[1:] {
			if a := &t.here.frames[answers[0]]; a.isAnswer() && a.opcode.Family() != roce.FamilyAck {
				response = a
			}
		}
		// A READ that is asked for again from its middle has a later PSN than the first time.
		asksAgain := response != nil && flow.Distance(response.psn, f.psn) <= 0
		if before != nil && (asksAgain || flow.Distance(before.psn, f.psn) <= 0) && (len(answers) < unseen || !f.echoes(before)) {
			r.goBacks = append(r.goBacks, goBack{i, arrived[f.psn] || r.notReady[f.psn]})
		}
		if _, refused := arrived[f.psn]; refused {
			arrived[f.psn] = f.matched()
		}
		before = f
	}
	return r
}

// echoes reports whether a frame repeats the one before it sooner than any time-out, as a mirror's copy does.
func (f *frame) echoes(before *frame) bool {
	return f.psn == before.psn && distance(f.time, before.time) < flow.EchoTime
}

// answersTo returns the frames in capture e that go the other way, among which are the answers.
func (t *classifier) answersTo(requests *flowFrames, e int) []int32 {
	if requests.reverse == none {
		return nil
	}
	return t.flows[requests.reverse].frames[e]
}

// responderHad reports whether the responder's capture shows an answer to request i before a later copy came.
// It was then sent again for want of that answer.
func (t *classifier) responderHad(fl *flowFrames, i int32) bool {
	// Both searches are bounded, so that a flow with nothing but losses takes linear time.
	const lookAhead, lookBack = 1024, 64
	psn, own, until := t.here.frames[i].psn, fl.frames[t.e], int32(len(t.there.frames))
	k, _ := slices.BinarySearch(own, i)
	later := own[k:min(k+lookAhead, len(own))]
	if n := slices.IndexFunc(later, func(j int32) bool {
		f := &t.here.frames[j]
		return f.psn == psn && f.matched() && f.isRequest()
	}); n >= 0 {
		until = t.here.frames[later[n]].partner
	} else if k+lookAhead < len(own) {
		return false
	}
	answers := t.answersTo(fl, 1-t.e)
	k, _ = slices.BinarySearch(answers, until)
	for _, j := range slices.Backward(answers[max(k-lookBack, 0):k]) {
		if f := &t.there.frames[j]; f.isAnswer() {
			ahead := flow.Distance(psn, f.psn)
			perhapsNAK := f.syndrome == roce.NAKSequence || f.opcode.Family() == roce.FamilyAck && t.flows[f.flow].cut
			return ahead > 0 || ahead == 0 && !perhapsNAK
		}
	}
	return false
}
