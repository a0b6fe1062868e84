package flow

import (
	"slices"

	"github.com/rocecap/rocecap/roce"
)

// pairMisfits pairs the flows whose answers name no PSN that was seen: in a sample, or where the two ends disagree on PSNs.
func (t *Tracker) pairMisfits() {
	const mostTried = 64
	sampled, unanswered := t.Sampled() != 0, map[uint32][]*Flow{}
	var answerers []*Flow
	for f := range t.All() {
		if f.paired != Unpaired || !f.is(reliable) || !f.is(hasTop) {
			continue
		}
		if d := t.detailOf(f); sampled || d != nil && len(d.held) != 0 && neverAdvance(d.held) {
			answerers, unanswered[t.table.back(f.route)] = append(answerers, f), nil
		}
	}
	if len(answerers) == 0 {
		return
	}
	for f := range t.All() {
		if others, wanted := unanswered[f.route]; wanted && f.paired == Unpaired && f.is(started) && f.is(reliable) {
			unanswered[f.route] = append(others, f)
		}
	}
	for _, f := range answerers {
		route := t.table.back(f.route)
		for len(unanswered[route]) != 0 && unanswered[route][0].paired != Unpaired {
			unanswered[route] = unanswered[route][1:]
		}
		others := slices.Clone(unanswered[route][:min(len(unanswered[route]), mostTried)])
		others = slices.DeleteFunc(others, func(other *Flow) bool { return other == f || other.paired != Unpaired })
		last, _ := t.lastAnswer(f)
		var other *Flow
		switch i := slices.IndexFunc(others, func(other *Flow) bool { return portsProve(other, f) }); {
		case f.paired != Unpaired:
		case i >= 0:
			other = others[i]
		case sampled:
			other = t.nearestSample(others, &last)
		case last.MSN == 0:
			other = t.sendingThen(others, &last, t.detailOf(f).held[0].Time)
		}
		if other != nil {
			other.peer, f.peer = t.table.id(f), t.table.id(other)
			t.pair(other, f, ByPSN)
		}
	}
}

// pairLateAnswers pairs the flows that gave up with answers to their last PSN which came soon after, and fit nothing else.
func (t *Tracker) pairLateAnswers() {
	gaveUp := map[routePSN]*Flow{}
	for f := range t.All() {
		if f.paired == Unpaired && f.is(started) && t.Episode(f) != nil {
			gaveUp[routePSN{f.route, Wire(f.next - 1)}] = f
		}
	}
	if len(gaveUp) == 0 {
		return
	}
	t.pairAnswerers(func(f *Flow, last *Frame) *Flow {
		other := gaveUp[routePSN{t.table.back(f.route), last.PSN}]
		if other == nil || other == f || other.paired != Unpaired || f.frames < 2 || last.Time < other.last.time() || last.Time-other.last.time() > silenceTime {
			return nil
		}
		other.peer, f.peer = t.table.id(f), t.table.id(other)
		return other
	})
}

// neverAdvance reports whether answers are a sequence NAK, or ACKs again and again, all for one PSN.
func neverAdvance(answers []Frame) bool {
	return (len(answers) > 1 || answers[0].Syndrome == roce.NAKSequence) && !slices.ContainsFunc(answers, func(a Frame) bool {
		return a.PSN != answers[0].PSN || a.Opcode.Operation() != roce.OpAck
	})
}

// sendingThen returns the first flow that was sending when the answers came, from the time since on.
func (t *Tracker) sendingThen(requesters []*Flow, last *Frame, since int64) *Flow {
	for _, f := range requesters {
		if f.first.time() <= since && last.Time-f.last.time() <= stallTime && (since-f.first.time() <= stallTime || t.Episode(f) != nil) {
			return f
		}
	}
	return nil
}
