package peer

import (
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// delivery is what the responder's answers say of a request that its capture lacks.
type delivery uint8

const (
	unknown    delivery = iota
	arrived             // It is the last copy before an acknowledgement.
	askedAgain          // A sequence NAK that both captures hold names it.
	stalled             // It is still unacknowledged at the end, and its flow has stalled.
)

// acknowledger applies a flow's answers to those of its requests that only the sender's capture holds.
type acknowledger struct {
	frames     []frame
	deliveries []delivery
	begun      bool
	// psn is that of the last frame, and expected the first that the responder is not known to have. Both are extended.
	psn, expected int64
	// open holds the unmatched copies of each PSN from expected on, and latest the last copy of those PSNs, matched or not.
	open   map[int64][]int32
	latest map[int64]int32
	// order has the keys of open, sorted. New ones nearly always go last.
	order []int64
}

// findDeliveries fills in the delivery of each unmatched request of a flow.
func (s *comparer) findDeliveries(fl *flowFrames, deliveries []delivery) {
	e := fl.route.upstream
	frames := s.ends[e].frames
	if !slices.ContainsFunc(fl.frames[e], func(i int32) bool { return !frames[i].matched() && frames[i].isRequest() }) {
		return
	}
	d := acknowledger{frames: frames, deliveries: deliveries, open: map[int64][]int32{}, latest: map[int64]int32{}}
	var answers []int32
	if fl.reverse != none {
		answers = s.flows[fl.reverse].frames[e]
	}
	for _, i := range fl.frames[e] {
		for ; len(answers) > 0 && answers[0] < i; answers = answers[1:] {
			d.answer(answers[0])
		}
		d.request(i)
	}
	for _, i := range answers {
		d.answer(i)
	}
	// If no frame at all came back, the capture may have only one direction.
	if fl.stall[e] != flow.Unanswered || fl.route.back.latest[e] == none {
		return
	}
	for _, sent := range d.open {
		for _, i := range sent {
			if deliveries[i] == unknown {
				deliveries[i] = stalled
			}
		}
	}
}

func (d *acknowledger) request(i int32) {
	f := &d.frames[i]
	if !f.isRequest() {
		return
	}
	psn := flow.Extend(d.psn, f.psn)
	// No window reaches so far back: the QPN has been used again.
	const restart = 1 << 20
	if !d.begun || psn < d.expected-restart {
		d.expected = psn
	}
	if d.psn, d.begun = psn, true; psn < d.expected {
		return
	}
	if f.matched() && psn == d.expected {
		d.expected++
	}
	if d.open[psn] == nil {
		if f.matched() {
			return
		}
		at, _ := slices.BinarySearch(d.order, psn)
		d.order = slices.Insert(d.order, at, psn)
	}
	d.latest[psn] = i
	if !f.matched() {
		d.open[psn] = append(d.open[psn], i)
	}
}

func (d *acknowledger) answer(i int32) {
	f := &d.frames[i]
	if !f.isAnswer() || !d.begun {
		return
	}
	psn := flow.Extend(d.psn, f.psn)
	d.psn = psn
	received := psn
	if f.syndrome == roce.NAKSequence {
		received--
		if last, ok := d.latest[psn]; ok && f.matched() && !d.frames[last].matched() {
			d.deliveries[last] = askedAgain
		}
	}
	for len(d.order) > 0 && d.order[0] <= received {
		done := d.order[0]
		d.order = d.order[1:]
		// Only the last copy is known to have come: it ended the retries.
		if last := d.latest[done]; !d.frames[last].matched() && done >= d.expected {
			d.deliveries[last] = arrived
		}
		delete(d.open, done)
		delete(d.latest, done)
	}
	if f.syndrome.IsRNR() {
		d.expected = psn // It came, but has to come again.
	} else {
		d.expected = max(d.expected, received+1)
	}
}
