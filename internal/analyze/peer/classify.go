package peer

import (
	"time"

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
	deliveries  []delivery
	classes     []class
	// lastMatch is the last matched frame of capture e.
	lastMatch int32
	// overtaking is the most by which a matched frame took longer than a later one on its route.
	overtaking int64
	retries    map[*flowFrames]*retries
}

func (s *comparer) classify() [2][]class {
	var classes [2][]class
	for e := range s.ends {
		n := len(s.ends[e].frames)
		t := classifier{comparer: s, e: e, here: &s.ends[e], there: &s.ends[1-e], deliveries: make([]delivery, n), classes: make([]class, n),
			retries: map[*flowFrames]*retries{}}
		for _, r := range s.routes {
			t.lastMatch = max(t.lastMatch, r.last[e])
		}
		t.measureOvertaking()
		for id := range s.flows {
			if fl := &s.flows[id]; fl.route.shared() && fl.Src != fl.Dst {
				t.flow(fl)
			}
		}
		for i, f := range t.classes {
			if f == presumedLost {
				t.classes[i] = lost
				if t.there.dropsAnywhere {
					t.classes[i] = uncertain
				}
			}
		}
		classes[e] = t.classes
	}
	return classes
}

func (t *classifier) measureOvertaking() {
	// More than this is rather a wrong match among a frame's copies.
	const most = int64(10 * time.Millisecond)
	slowest := map[*route]int32{}
	for n := range t.here.frames {
		i, f := int32(n), &t.here.frames[n]
		r := t.flows[f.flow].route
		if !f.matched() || r.upstream != t.e {
			continue
		}
		if j, ok := slowest[r]; !ok || t.here.frames[j].partner < f.partner {
			slowest[r] = i
		} else if by := t.here.elapsed(j, i) + t.there.elapsed(f.partner, t.here.frames[j].partner); by < most {
			t.overtaking = max(t.overtaking, by)
		}
	}
}

func (t *classifier) flow(fl *flowFrames) {
	frames, own := t.here.frames, fl.frames[t.e]
	var matches []int32
	sent := map[uint64]copyCount{} // for each PSN that has an unmatched copy
	for _, i := range own {
		if f := &frames[i]; f.matched() {
			matches = append(matches, f.partner)
		} else {
			sent[copyKey(f)] = copyCount{}
		}
	}
	if len(sent) == 0 {
		return
	}
	for _, i := range own {
		if n, ok := sent[copyKey(&frames[i])]; ok {
			sent[copyKey(&frames[i])] = copyCount{n.copies + 1, n.someMatched || frames[i].matched()}
		}
	}
	upstream := fl.route.upstream == t.e
	if upstream {
		t.findDeliveries(fl, t.deliveries)
	}
	// A flow with no match may have been filtered out, unless the requester acts as if it had none of its answers.
	allLost := upstream && len(matches) == 0 && !t.otherFilter() && fl.reverse != none && t.flows[fl.reverse].stall[t.e] == flow.AnswersLost
	passed := 0
	for _, i := range own {
		f := &frames[i]
		if f.matched() {
			passed++
			continue
		}
		v := evidence{
			visible:   allLost && f.isAnswer() || len(matches) > 0 && t.there.kinds&f.kind() != 0 && !t.filteredNAK(f),
			dropped:   t.droppedNear(matches, passed),
			copyCount: sent[copyKey(f)],
			later:     len(matches) - passed,
		}
		if upstream {
			t.classes[i] = t.classifySent(fl, i, v)
		} else if v.visible && t.begun(fl.route, i) && v.later > 0 {
			t.classes[i] = captureMissed
		}
		// A second copy may be the network's doing, and the first and last frames race with the capture's start and end.
		if t.classes[i] == captureMissed && !v.dropped && (upstream || v.copies == 1) && passed > 0 && v.later > 0 {
			t.there.dropsAnywhere = true
		}
	}
}

// copyKey is the same for a frame and its retransmissions. A repeated READ may
// be answered from the middle, with other opcodes.
func copyKey(f *frame) uint64 {
	key := uint64(f.psn)<<8 | uint64(f.opcode.Family())<<1
	if f.isAnswer() {
		key |= 1
	}
	return key
}

// copyCount describes the copies of one PSN in one capture.
type copyCount struct {
	copies      int
	someMatched bool
}

// evidence is what the rest of its flow says of an unmatched frame.
type evidence struct {
	visible bool // the other capture keeps frames of this flow and kind
	dropped bool // it records a loss about where the frame belongs
	copyCount
	later int // matched frames that follow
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
func (t *classifier) droppedNear(matches []int32, passed int) bool {
	const room = 3
	from, to := int32(none), int32(len(t.there.frames))
	if len(t.there.drops) == 0 {
		return false
	}
	if passed > 0 {
		from = matches[max(passed-room, 0)]
	}
	if passed+room <= len(matches) {
		to = matches[passed+room-1]
	}
	return t.there.droppedBetween(min(from, to), max(from, to))
}

// classifySent classifies a frame that passed the upstream capture only.
func (t *classifier) classifySent(fl *flowFrames, i int32, v evidence) class {
	f, r, delivery := &t.here.frames[i], fl.route, t.deliveries[i]
	begun := t.begun(r, i)
	running := begun && (t.followed(r, i) || t.stillRunning(i, t.ranOn(r)))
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
	case f.isAnswer() && f.opcode.Family() != roce.FamilyAck && v.copies == 1:
		// A requester asks again for data that it lacks, unless it had no time to.
		const amplyLater = 256
		if v.later >= amplyLater {
			return captureMissed
		}
		return uncertain
	}
	if !t.there.statesLoss && !t.harmed(fl, i, v) {
		t.there.unharmed++
		return uncertain
	}
	return presumedLost
}

// begun reports whether the other capture held an earlier frame between the same hosts.
func (t *classifier) begun(r *route, i int32) bool {
	out, back := r.first[t.e], r.back.first[t.e]
	return out != none && out < i || back != none && back < i
}

// followed reports whether a frame arrived that was sent so long after frame i that it cannot just have overtaken it.
func (t *classifier) followed(r *route, i int32) bool {
	return i < r.last[t.e] && (t.overtaking == 0 || t.here.elapsed(i, r.last[t.e]) > 2*t.overtaking)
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
// time at which frame i was due. Only short spans of each clock count.
func (t *classifier) stillRunning(i int32, later int64) bool {
	due := t.here.elapsed(t.lastMatch, i)
	const driftShare = 1000
	margin := 2*(t.roundTrip+t.overtaking) + distance(due, 0)/driftShare
	if t.roundTrip == 0 {
		margin += int64(time.Millisecond)
	}
	return due+margin < t.there.elapsed(t.here.frames[t.lastMatch].partner, int32(len(t.there.frames)-1))+later
}

// stopped reports whether the other host went on sending after its capture's last frame.
func (t *classifier) stopped(r *route) bool {
	last := r.back.latest[t.e]
	return last > r.back.last[t.e] && !t.stillRunning(last, 0)
}
