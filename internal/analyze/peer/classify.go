package peer

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// class says what became of a frame that only one capture holds.
type class uint8

const (
	notCompared class = iota
	captureMissed
	uncertain
	lost
	lostAfterEnd
	// presumedLost is lost, unless the other capture turns out to lose frames silently.
	presumedLost
)

// classifier decides the classes of the frames of capture e that the other one lacks.
type classifier struct {
	*comparer
	e           int
	here, there *capture
	// overtaking is the most by which a matched frame took longer than a later one on its route.
	overtaking int64
	// suspects gathers the frames that are lost, or presumed to be.
	suspects *spill.Array[suspect]

	// The rest is about one flow at a time.
	matchedFrames *spill.Array[matchedFrame]
	copies        psnMarks
	acknowledger  acknowledger
	// retries are those of the flow, and of its reverse.
	retries [2]retries
}

// matchedFrame is the position of a frame that has a partner, and the index of that.
type matchedFrame struct{ position, partner int64 }

// classify counts on each route the unmatched frames that are not lost, and returns the others of each capture.
func (s *comparer) classify() (suspects [2]*spill.Array[suspect]) {
	t := classifier{
		comparer: s, matchedFrames: spill.NewArray[matchedFrame](s.store, 0), copies: newPSNMarks(s.store, copySequences),
		acknowledger: newAcknowledger(s.store), retries: [2]retries{newRetries(s.store), newRetries(s.store)},
	}
	for e := range s.ends {
		suspects[e] = spill.NewArray[suspect](s.store, 0)
		t.e, t.here, t.there, t.suspects = e, &s.ends[e], &s.ends[1-e], suspects[e]
		if t.overtaking = 0; t.here.length() > int64(s.matched) {
			t.measureOvertaking()
		}
		t.here.links.Free()
		for _, fl := range s.flows {
			if n := fl.unmatched(e); n > 0 && fl.route.shared() && fl.Src != fl.Dst {
				t.flow(fl)
			} else {
				fl.route.NotCompared += int(n)
			}
		}
	}
	return suspects
}

func (t *classifier) measureOvertaking() {
	// More than this is rather a wrong match among a frame's copies.
	const most = int64(10 * time.Millisecond)
	slowest := slices.Repeat([]match{{there: nowhere}}, len(t.routes))
	for r, m := range t.matches(t.e) {
		if r.upstream != t.e {
			continue
		}
		if slow := &slowest[r.id]; slow.there.index < m.there.index {
			*slow = m
		} else if by := t.here.elapsed(slow.here, m.here) + t.there.elapsed(m.there, slow.there); by < most {
			t.overtaking = max(t.overtaking, by)
		}
	}
}

// The marks of the copies of one PSN in one capture.
const (
	seen marks = 1 << iota
	repeated
	someMatched
)

// copySequences has room for the requests and the answers of each kind of frame.
const copySequences = 2 * 32

// copySequence is the same for a frame and its retransmissions. A repeated READ may
// be answered from the middle, with other opcodes.
func copySequence(f *frame) int64 {
	sequence := int64(f.opcode.Family()) << 1
	if f.isAnswer() {
		sequence |= 1
	}
	return sequence
}

// survey finds a flow's matched frames, and marks its copies.
func (t *classifier) survey(own stretch) {
	t.matchedFrames.Clear()
	t.copies.reset(t.here.frames.At(own.from).psn)
	for k := own.from; k < own.to; k++ {
		f, mark := t.here.frames.At(k), seen
		if p := t.here.partners.At(k); p.matched() {
			t.matchedFrames.Append(matchedFrame{k, p.index()})
			mark |= someMatched
		}
		sequence := copySequence(&f)
		if before := t.copies.get(sequence, f.psn); before != 0 {
			mark |= before | repeated
		}
		t.copies.set(sequence, f.psn, mark)
	}
}

func (t *classifier) flow(fl *flowFrames) {
	own, r := fl.frames[t.e], fl.route
	t.survey(own)
	t.retries[0].of, t.retries[1].of = nil, nil
	upstream := r.upstream == t.e
	if upstream {
		t.findDeliveries(fl)
	}
	// A flow with no match may have been filtered out, unless the requester acts as if it had none of its answers.
	allLost := upstream && fl.matched == 0 && !t.otherFilter() && fl.reverse != none && t.flows[fl.reverse].stall[t.e] == flow.AnswersLost
	// The requests and the answers have a PSN sequence each.
	var passed, requestPSN, answerPSN int64
	for k := own.from; k < own.to; k++ {
		f, psn := t.here.frames.At(k), &requestPSN
		if f.isAnswer() {
			psn = &answerPSN
		}
		if *psn = flow.Extend(*psn, f.psn); t.here.partners.At(k).matched() {
			passed++
			continue
		}
		copies := t.copies.get(copySequence(&f), f.psn)
		v := evidence{
			position:    k,
			visible:     allLost && f.isAnswer() || fl.matched > 0 && t.there.kinds&f.kind() != 0 && !t.filteredNAK(&f),
			dropped:     t.droppedNear(passed),
			repeated:    copies&repeated != 0,
			someMatched: copies&someMatched != 0,
			earlier:     passed,
			later:       fl.matched - passed,
		}
		class := notCompared
		if upstream {
			v.delivery = t.acknowledger.deliveries.At(k - own.from)
			class = t.classifySent(fl, &f, v)
		} else if v.visible && t.begun(r, &f) && v.later > 0 {
			class = captureMissed
		}
		switch class {
		case notCompared:
			r.NotCompared++
		case captureMissed:
			r.CaptureMissed++
		case uncertain:
			r.Uncertain++
		case lost, lostAfterEnd, presumedLost:
			t.suspects.Append(suspect{index: f.index, psn: *psn, opcode: f.opcode, class: class})
		}
		// A second copy may be the network's doing, and the first and last frames race with the capture's start and end.
		if class == captureMissed && !v.dropped && (upstream || !v.repeated) && passed > 0 && v.later > 0 {
			t.there.dropsAnywhere = true
		}
	}
}

// evidence is what the rest of its flow says of an unmatched frame.
type evidence struct {
	position int64
	visible  bool // the other capture keeps frames of this flow and kind
	dropped  bool // it records a loss about where the frame belongs
	delivery delivery
	// This capture has several copies of its PSN, or one that is matched.
	repeated, someMatched bool
	earlier, later        int64 // matched frames before and after it
}

// filteredNAK reports whether f is a NAK that the other capture's filter may have left out.
func (t *classifier) filteredNAK(f *frame) bool {
	return !f.syndrome.IsACK() && t.otherFilter()
}

// otherFilter reports whether the other capture may leave out whole flows or kinds of frame, by its filter or its snap length.
func (t *classifier) otherFilter() bool {
	return t.there.filter != "" && t.there.filter != t.here.filter || t.there.cut.Count() > 0
}

// droppedNear looks for a recorded loss around the place that follows the
// given number of a flow's matches, with room for reordering.
func (t *classifier) droppedNear(passed int64) bool {
	const room = 3
	from, to := int64(none), t.there.length()
	if t.there.drops.Len() == 0 {
		return false
	}
	if passed > 0 {
		from = t.matchedFrames.At(max(passed-room, 0)).partner
	}
	if passed+room <= t.matchedFrames.Len() {
		to = t.matchedFrames.At(passed + room - 1).partner
	}
	return t.there.droppedBetween(min(from, to), max(from, to))
}

// classifySent classifies a frame that passed the upstream capture only.
func (t *classifier) classifySent(fl *flowFrames, f *frame, v evidence) class {
	r, delivery := fl.route, v.delivery
	begun := t.begun(r, f)
	running := begun && (t.followed(r, f) || t.stillRunning(f.moment, t.ranOn(r)))
	switch {
	case delivery == askedAgain && v.visible:
		return lost
	case !begun || !v.visible && (delivery != stalled || t.otherFilter()):
		return notCompared
	case !running && (delivery != stalled || t.stopped(r)):
		return notCompared
	case delivery == arrived && !v.someMatched:
		return captureMissed
	case delivery == arrived || v.dropped || !r.oriented:
		return uncertain
	case !running && t.there.dropsAnywhere:
		return uncertain
	case !running:
		return lostAfterEnd
	case f.isAnswer() && f.opcode.Family() != roce.FamilyAck && !v.repeated:
		// A requester asks again for data that it lacks, unless it had no time to.
		const amplyLater = 256
		if v.later >= amplyLater {
			return captureMissed
		}
		return uncertain
	}
	if !t.there.statesLoss && !t.harmed(fl, f, v) {
		t.there.unharmed++
		return uncertain
	}
	return presumedLost
}

// begun reports whether the other capture held an earlier frame between the same hosts.
func (t *classifier) begun(r *route, f *frame) bool {
	out, back := r.first[t.e].index, r.back.first[t.e].index
	return out != none && out < f.index || back != none && back < f.index
}

// followed reports whether a frame arrived that was sent so long after f that it cannot just have overtaken it.
func (t *classifier) followed(r *route, f *frame) bool {
	return f.index < r.last[t.e].index && (t.overtaking == 0 || t.here.elapsed(f.moment, r.last[t.e]) > 2*t.overtaking)
}

// ranOn returns how long the other capture ran after its last frame, unless it lacks what its host sent meanwhile.
func (t *classifier) ranOn(r *route) int64 {
	// No frame of that time shows how long the path then took.
	const longestPath = int64(250 * time.Millisecond)
	if t.stopped(r) {
		return 0
	}
	return max(0, t.there.ranOn-longestPath)
}

// stillRunning reports whether the other capture's last frame, or a time so much later, is from after the
// time at which a frame was due. Only short spans of each clock count.
func (t *classifier) stillRunning(sent moment, later int64) bool {
	due := t.here.elapsed(t.here.lastMatch.here, sent)
	const driftShare = 1000
	margin := 2*(t.roundTrip+t.overtaking) + distance(due, 0)/driftShare
	if t.roundTrip == 0 {
		margin += int64(time.Millisecond)
	}
	return due+margin < t.there.elapsed(t.here.lastMatch.there, t.there.last)+later
}

// stopped reports whether the other host went on sending after its capture's last frame.
func (t *classifier) stopped(r *route) bool {
	last := r.back.latest[t.e]
	return last.index > r.back.last[t.e].index && !t.stillRunning(last, 0)
}
