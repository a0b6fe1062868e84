package peer

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rocecap/rocecap/roce"
)

// pairFlows finds the two directions of each connection. Every response votes
// for the flow that last sent its PSN the other way.
func (s *study) pairFlows() {
	type request struct {
		route *route
		psn   uint32
	}
	const remembered = 1 << 16
	votes := map[[2]int32]int{}
	for e := range s.ends {
		recent, older := map[request]int32{}, map[request]int32{}
		for i := range s.ends[e].frames {
			f := &s.ends[e].frames[i]
			r := s.flows[f.flow].route
			if f.isRequest() {
				if len(recent) == remembered {
					recent, older = older, recent
					clear(recent)
				}
				recent[request{r, f.psn}] = f.flow
			} else if f.isResponse() {
				asker, ok := recent[request{r.back, f.psn}]
				if !ok {
					asker, ok = older[request{r.back, f.psn}]
				}
				if ok {
					votes[[2]int32{min(asker, f.flow), max(asker, f.flow)}]++
				}
			}
		}
	}
	for _, pair := range slices.SortedFunc(maps.Keys(votes), func(a, b [2]int32) int {
		return cmp.Or(votes[b]-votes[a], slices.Compare(a[:], b[:]))
	}) {
		if a, b := &s.flows[pair[0]], &s.flows[pair[1]]; a.reverse == none && b.reverse == none {
			a.reverse, b.reverse = pair[1], pair[0]
		}
	}
}

// answer is what the responder's replies say of a request that its capture lacks.
type answer uint8

const (
	noAnswer   answer = iota
	arrived           // the last copy before an acknowledgement
	askedAgain        // named by a sequence NAK that both captures hold
	stuck             // still unacknowledged when the capture ends, in a flow that keeps retrying
)

// stuckCopies is how often one PSN must go unanswered to show that a flow is
// stuck. Two copies can come from one NAK, without any wait.
const stuckCopies = 3

// psnLine unwraps PSNs.
type psnLine struct {
	last  int64
	begun bool
}

func (l *psnLine) place(psn uint32) int64 {
	if !l.begun {
		l.last, l.begun = int64(psn), true
	}
	l.last += int64(int32((psn-uint32(l.last))<<8) >> 8)
	return l.last
}

// dialogue follows one flow's requests and their responses, in the sender's capture.
type dialogue struct {
	frames  []frame
	answers []answer
	line    psnLine
	// expected is the first PSN that the responder is not known to have.
	expected int64
	// open holds the unmatched copies of each PSN from expected on, and
	// latest the last copy of those PSNs, matched or not.
	open   map[int64][]int32
	latest map[int64]int32
	order  []int64 // the keys of open, sorted. New ones nearly always go last.
}

// hearAnswers fills in the answer to each unmatched request of a flow.
func (s *study) hearAnswers(fl *flow, answers []answer) {
	e := fl.route.upstream
	frames := s.ends[e].frames
	if !slices.ContainsFunc(fl.frames[e], func(i int32) bool { return !frames[i].matched() && frames[i].isRequest() }) {
		return
	}
	d := dialogue{frames: frames, answers: answers, open: map[int64][]int32{}, latest: map[int64]int32{}}
	var responses []int32
	if fl.reverse != none {
		responses = s.flows[fl.reverse].frames[e]
	}
	for _, i := range fl.frames[e] {
		for ; len(responses) > 0 && responses[0] < i; responses = responses[1:] {
			d.response(responses[0])
		}
		d.request(i)
	}
	for _, i := range responses {
		d.response(i)
	}
	// Without any frame coming back, silence may be only the capture's.
	if fl.route.back.latest[e] != none {
		d.finish(s.lastHeard(fl))
	}
}

// lastHeard returns the sender's last frame from the other end of the connection.
func (s *study) lastHeard(fl *flow) int32 {
	if fl.reverse != none {
		if heard := s.flows[fl.reverse].frames[fl.route.upstream]; len(heard) > 0 {
			return heard[len(heard)-1]
		}
	}
	return none
}

func (d *dialogue) request(i int32) {
	f := &d.frames[i]
	if !f.isRequest() {
		return
	}
	first := !d.line.begun
	psn := d.line.place(f.psn)
	// No window reaches so far back: the QPN has been used again.
	const restart = 1 << 20
	if first || psn < d.expected-restart {
		d.expected = psn
	}
	if psn < d.expected {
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

func (d *dialogue) response(i int32) {
	f := &d.frames[i]
	if !f.isResponse() || !d.line.begun {
		return
	}
	psn := d.line.place(f.psn)
	received := psn
	if f.syndrome == roce.NAKSequence {
		received--
		if last, ok := d.latest[psn]; ok && f.matched() && !d.frames[last].matched() {
			d.answers[last] = askedAgain
		}
	}
	for len(d.order) > 0 && d.order[0] <= received {
		done := d.order[0]
		d.order = d.order[1:]
		// Only the last copy is known to have come: it ended the retries.
		if last := d.latest[done]; !d.frames[last].matched() && done >= d.expected {
			d.answers[last] = arrived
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

func (d *dialogue) finish(lastHeard int32) {
	retrying := false
	for _, sent := range d.open {
		retrying = retrying || len(sent) >= stuckCopies && sent[len(sent)-stuckCopies] > lastHeard
	}
	if !retrying {
		return
	}
	for _, sent := range d.open {
		for _, i := range sent {
			if d.answers[i] == noAnswer {
				d.answers[i] = stuck
			}
		}
	}
}

// unheard reports whether the requester acts as if no response of the flow ever
// came: from first to last it repeats itself, although nothing asks it to.
func (s *study) unheard(fl *flow) bool {
	frames := s.ends[fl.route.upstream].frames
	refuses := func(i int32) bool { return !frames[i].syndrome.IsACK() }
	if fl.reverse == none || slices.ContainsFunc(fl.frames[fl.route.upstream], refuses) {
		return false
	}
	var psns []uint32
	for _, i := range s.flows[fl.reverse].frames[fl.route.upstream] {
		if frames[i].isRequest() {
			psns = append(psns, frames[i].psn)
		}
	}
	first, last := 0, 0
	for _, psn := range psns {
		if psn == psns[0] {
			first++
		}
		if psn == psns[len(psns)-1] {
			last++
		}
	}
	return min(first, last) >= stuckCopies
}
