package peer

import (
	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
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
	// deliveries has an entry for each of the flow's frames so far.
	deliveries *spill.Array[delivery]
	begun      bool
	// psn is that of the last frame, and expected the first that the responder is not known to have. Both are extended.
	psn, expected int64
	// open has, from oldest on, the unacknowledged PSNs with an unmatched copy, in order. New ones nearly always go last.
	open   *spill.Array[openPSN]
	oldest int64
	// unmatched holds those copies.
	unmatched *spill.Array[unmatchedCopy]
}

type openPSN struct {
	psn int64
	// last is its last copy in unmatched. matchedSince is set if a matched copy came after that.
	last         int64
	matchedSince bool
}

// unmatchedCopy is a request's place in deliveries, and the copy before it in unmatched, or none.
type unmatchedCopy struct{ delivery, before int64 }

func newAcknowledger(store *spill.Store) acknowledger {
	return acknowledger{
		deliveries: spill.NewArray[delivery](store, 0), open: spill.NewArray[openPSN](store, 0), unmatched: spill.NewArray[unmatchedCopy](store, 0),
	}
}

func (d *acknowledger) reset() {
	d.deliveries.Clear()
	d.open.Clear()
	d.unmatched.Clear()
	d.begun, d.psn, d.expected, d.oldest = false, 0, 0, 0
}

// findDeliveries finds the delivery of each unmatched request of a flow whose sender is at this end.
func (t *classifier) findDeliveries(fl *flowFrames) {
	d, c := &t.acknowledger, t.here
	d.reset()
	answers := t.answersTo(fl, t.e)
	answerUpTo := func(index int64) {
		for ; answers.from < answers.to; answers.from++ {
			f := c.frames.At(answers.from)
			if f.index >= index {
				return
			}
			d.answer(&f.header, c.partners.At(answers.from).matched())
		}
	}
	for k := fl.frames[t.e].from; k < fl.frames[t.e].to; k++ {
		d.deliveries.Append(unknown)
		if f := c.frames.At(k); f.isRequest() {
			answerUpTo(f.index)
			d.request(f.psn, c.partners.At(k).matched())
		}
	}
	if d.oldest < d.open.Len() {
		answerUpTo(c.length())
	}
	// If no frame at all came back, the capture may have only one direction.
	if fl.stall[t.e] == flow.Unanswered && fl.route.back.latest[t.e] != nowhere {
		d.stall()
	}
}

// find returns where a PSN is, or belongs, in open.
func (d *acknowledger) find(psn int64) (at int64, found bool) {
	n := d.open.Len()
	if n == d.oldest || d.open.At(n-1).psn < psn {
		return n, false
	}
	at = d.open.Search(d.oldest, n, func(o openPSN) bool { return o.psn >= psn })
	return at, d.open.At(at).psn == psn
}

// request takes the frame that was added to deliveries last.
func (d *acknowledger) request(wire uint32, matched bool) {
	psn := flow.Extend(d.psn, wire)
	// No window reaches so far back: the QPN has been used again.
	const restart = 1 << 20
	if !d.begun || psn < d.expected-restart {
		d.expected = psn
	}
	if d.psn, d.begun = psn, true; psn < d.expected {
		return
	}
	if matched && psn == d.expected {
		d.expected++
	}
	at, found := d.find(psn)
	if !found && matched {
		return
	} else if !found {
		d.insert(at, openPSN{psn: psn, last: none})
	}
	o := d.open.At(at)
	if o.matchedSince = matched; !matched {
		d.unmatched.Append(unmatchedCopy{d.deliveries.Len() - 1, o.last})
		o.last = d.unmatched.Len() - 1
	}
	d.open.Set(at, o)
}

func (d *acknowledger) insert(at int64, o openPSN) {
	d.open.Append(o)
	for k := d.open.Len() - 1; k > at; k-- {
		d.open.Set(k, d.open.At(k-1))
	}
	d.open.Set(at, o)
}

// settle gives the last copy of a PSN its delivery, unless both captures hold that copy.
func (d *acknowledger) settle(o openPSN, delivery delivery) {
	if !o.matchedSince {
		d.deliveries.Set(d.unmatched.At(o.last).delivery, delivery)
	}
}

func (d *acknowledger) answer(f *header, matched bool) {
	if !f.isAnswer() || !d.begun {
		return
	}
	psn := flow.Extend(d.psn, f.psn)
	d.psn = psn
	received := psn
	if f.syndrome == roce.NAKSequence {
		received--
		if at, found := d.find(psn); found && matched {
			d.settle(d.open.At(at), askedAgain)
		}
	}
	for ; d.oldest < d.open.Len() && d.open.At(d.oldest).psn <= received; d.oldest++ {
		// Only the last copy is known to have come: it ended the retries.
		if done := d.open.At(d.oldest); done.psn >= d.expected {
			d.settle(done, arrived)
		}
	}
	if f.syndrome.IsRNR() {
		d.expected = psn // It came, but has to come again.
	} else {
		d.expected = max(d.expected, received+1)
	}
}

// stall marks the copies that are still unacknowledged.
func (d *acknowledger) stall() {
	for at := d.oldest; at < d.open.Len(); at++ {
		for k := d.open.At(at).last; k != none; {
			sent := d.unmatched.At(k)
			if d.deliveries.At(sent.delivery) == unknown {
				d.deliveries.Set(sent.delivery, stalled)
			}
			k = sent.before
		}
	}
}
