package peer

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// fate is what became of a frame that only one capture holds.
type fate uint8

const (
	notCompared fate = iota
	captureMissed
	uncertain
	lost
	lostAfterEnd
	// suspect is lost, unless the other capture turns out to lose frames silently.
	suspect
)

// trial decides the fates of the frames of capture e that the other one lacks.
type trial struct {
	*study
	e           int
	here, there *capture
	answers     []answer
	fates       []fate
	// lastMatch is the last matched frame of capture e.
	lastMatch int32
}

func (s *study) judge() [2][]fate {
	var fates [2][]fate
	for e := range s.ends {
		n := len(s.ends[e].frames)
		t := trial{study: s, e: e, here: &s.ends[e], there: &s.ends[1-e], answers: make([]answer, n), fates: make([]fate, n)}
		for _, r := range s.routes {
			t.lastMatch = max(t.lastMatch, r.last[e])
		}
		for id := range s.flows {
			if fl := &s.flows[id]; fl.route.shared() && fl.src != fl.dst {
				t.flow(fl)
			}
		}
		for i, f := range t.fates {
			if f == suspect {
				t.fates[i] = lost
				if t.there.dropsAnywhere {
					t.fates[i] = uncertain
				}
			}
		}
		fates[e] = t.fates
	}
	return fates
}

func (t *trial) flow(fl *flow) {
	frames, own := t.here.frames, fl.frames[t.e]
	var matches []int32
	sent := map[uint64]tally{} // for each PSN that has an unmatched copy
	for _, i := range own {
		if f := &frames[i]; f.matched() {
			matches = append(matches, f.partner)
		} else {
			sent[copyKey(f)] = tally{}
		}
	}
	if len(sent) == 0 {
		return
	}
	for _, i := range own {
		if n, ok := sent[copyKey(&frames[i])]; ok {
			sent[copyKey(&frames[i])] = tally{n.copies + 1, n.someMatched || frames[i].matched()}
		}
	}
	upstream := fl.route.upstream == t.e
	if upstream {
		t.hearAnswers(fl, t.answers)
	}
	unheard := upstream && len(matches) == 0 && !t.otherFilter() && t.unheard(fl)
	passed := 0
	for _, i := range own {
		f := &frames[i]
		if f.matched() {
			passed++
			continue
		}
		v := vicinity{
			visible: unheard && f.isResponse() || len(matches) > 0 && t.there.kinds&f.kind() != 0 && !t.filteredNAK(f),
			dropped: t.droppedNear(matches, passed),
			tally:   sent[copyKey(f)],
			later:   len(matches) - passed,
		}
		if upstream {
			t.fates[i] = t.sentFate(fl, i, v)
		} else if v.visible && t.begun(fl.route, i) && v.later > 0 {
			t.fates[i] = captureMissed
		}
		// A second copy may be the network's doing, and the first and last frames race with the capture's start and end.
		if t.fates[i] == captureMissed && !v.dropped && (upstream || v.copies == 1) && passed > 0 && v.later > 0 {
			t.there.dropsAnywhere = true
		}
	}
}

// copyKey is the same for a frame and its retransmissions. A repeated READ may
// be answered from the middle, with other opcodes.
func copyKey(f *frame) uint64 {
	key := uint64(f.psn)<<8 | uint64(f.opcode.Family())<<1
	if f.isResponse() {
		key |= 1
	}
	return key
}

// tally describes the copies of one PSN in one capture.
type tally struct {
	copies      int
	someMatched bool
}

// vicinity is what the rest of its flow says of an unmatched frame.
type vicinity struct {
	visible bool // the other capture keeps frames of this flow and kind
	dropped bool // it admits to a loss about where the frame belongs
	tally
	later int // matched frames that follow
}

// filteredNAK reports whether f is a NAK that the other capture's filter may have left out.
func (t *trial) filteredNAK(f *frame) bool {
	return !f.syndrome.IsACK() && t.otherFilter()
}

func (t *trial) otherFilter() bool {
	return t.there.filter != "" && t.there.filter != t.here.filter
}

// droppedNear looks for an admitted loss around the place that follows the
// given number of a flow's matches, with room for reordering.
func (t *trial) droppedNear(matches []int32, passed int) bool {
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

// sentFate judges a frame that passed the upstream capture only.
func (t *trial) sentFate(fl *flow, i int32, v vicinity) fate {
	f, r, answer := &t.here.frames[i], fl.route, t.answers[i]
	begun := t.begun(r, i)
	running := begun && (i < r.last[t.e] || t.stillRunning(i))
	switch {
	case answer == askedAgain && v.visible:
		return lost
	case !begun || !v.visible && (answer != stuck || t.otherFilter()):
		return notCompared
	case !running && (answer != stuck || t.stopped(r)):
		return notCompared
	case answer == arrived && !v.someMatched:
		return captureMissed
	case answer == arrived || v.dropped || !r.oriented:
		return uncertain
	case !running && t.there.dropsAnywhere:
		return uncertain
	case !running:
		return lostAfterEnd
	case f.isResponse() && f.opcode.Family() != roce.FamilyAck && v.copies == 1:
		// A requester asks again for data that it lacks, unless it had no time to.
		const amplyLater = 256
		if v.later >= amplyLater {
			return captureMissed
		}
		return uncertain
	}
	return suspect
}

// begun reports whether the other capture held an earlier frame between the same hosts.
func (t *trial) begun(r *route, i int32) bool {
	out, back := r.first[t.e], r.back.first[t.e]
	return out != none && out < i || back != none && back < i
}

// stillRunning reports whether the other capture has a frame from after the
// time at which frame i was due. Only short spans of each clock count.
func (t *trial) stillRunning(i int32) bool {
	due := t.here.elapsed(t.lastMatch, i)
	const driftShare = 1000
	margin := 2*t.roundTrip + distance(due, 0)/driftShare
	if t.roundTrip == 0 {
		margin += int64(time.Millisecond)
	}
	return due+margin < t.there.elapsed(t.here.frames[t.lastMatch].partner, int32(len(t.there.frames)-1))
}

// stopped reports whether the other host went on sending after its capture's last frame.
func (t *trial) stopped(r *route) bool {
	last := r.back.latest[t.e]
	return last > r.back.last[t.e] && !t.stillRunning(last)
}
