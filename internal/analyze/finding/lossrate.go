package finding

import (
	"bytes"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

// fewestForRate losses give a rate over their own span. Fewer are a share of the whole capture's frames.
const fewestForRate = 5

// share is what a finding adds to its group, beside its public fields.
type share struct {
	// last is when its last frame passed. It is zero unless the finding is about an episode.
	last time.Time
	// answered marks a stall whose answers were seen, which is another problem than one without any.
	answered bool
	// ruled is set if its own frames gave the cause.
	ruled bool
	toll  toll
}

// toll counts the frames that were lost between two ports. Its arrays are indexed as those of conn.Progress are.
type toll struct {
	// data and answers are known to have been lost that way. Of requests and reads, it may be the answer that was lost.
	data, answers, requests, reads [2]uint64
	// hidden is set if go-back-N sent frames again of which nothing shows whether they had arrived.
	hidden bool
	// overtaken and late count the findings whose frame, or whose answer, may have arrived after all.
	overtaken, late uint64

	total *[2]conn.Sent
	// remote is set if the counts are those of the other end's capture.
	remote bool
	// first and last are the progress at the earliest and the latest of so many retries.
	first, last     [2]conn.Sent
	firstAt, lastAt int64
	retries         uint64
}

func wayOf(r flow.Route) int {
	if bytes.Compare(r.Src[:], r.Dst[:]) > 0 {
		return 1
	}
	return 0
}

// shareOf takes from an observation what the finding that was made of it will add to a group.
func shareOf(o *conn.Observation, f *Finding) share {
	s := share{ruled: f.why != nil}
	if o.Event != conn.EpisodeEnded {
		return s
	}
	e, t := o.Episode, &s.toll
	s.last = time.Unix(0, o.Flow.WallTime(max(e.Start.Time, e.LastTry.Time, e.Refused.Time, e.AnsweredAt.Time))).UTC()
	s.answered = o.Outcome == flow.AnswersLost
	_, way := o.Flow.Ports()
	lost := max(e.Tries, 2) - 1
	switch read := e.Request.IsRead(); {
	case e.NAKs > 0:
		t.data[way], t.overtaken = lost, 1
	case read && (e.Replay || !o.Flow.Started()):
		t.data[1-way] = lost
	case read:
		t.reads[way] = lost
	case e.Replay:
		t.answers[1-way], t.late = lost, 1
	default:
		t.requests[way] = lost
	}
	t.hidden, t.total = e.Resent > lost || e.NAKs > 0, o.Progress.Total
	if o.Progress.Retried {
		t.first, t.last, t.retries = o.Progress.Then, o.Progress.Then, 1
		t.firstAt = o.Flow.WallTime(e.LastTry.Time)
		t.lastAt = t.firstAt
	}
	return s
}

// tollOf returns a finding's toll, with what the other end's capture shows of the direction.
func tollOf(f *Finding) toll {
	t, way := f.share.toll, wayOf(f.Key().Route)
	t.remote = f.Side != ""
	switch f.BothEnds.Shows {
	case RequestLost, NoneArrived:
		t.data[way] += t.requests[way] + t.reads[way]
	case AnswerLost:
		t.answers[1-way] += t.requests[way]
		t.data[1-way] += t.reads[way]
	default:
		return t
	}
	t.requests[way], t.reads[way], t.overtaken, t.late = 0, 0, 0, 0
	return t
}

func (t *toll) add(u *toll) {
	for way := range 2 {
		t.data[way] += u.data[way]
		t.answers[way] += u.answers[way]
		t.requests[way] += u.requests[way]
		t.reads[way] += u.reads[way]
	}
	t.hidden, t.overtaken, t.late = t.hidden || u.hidden, t.overtaken+u.overtaken, t.late+u.late
	if u.total != t.total {
		if u.total == nil || t.total != nil && (!t.remote || u.remote) {
			return
		}
		t.total, t.remote, t.retries = u.total, u.remote, 0
	}
	if u.retries == 0 {
		return
	}
	if t.retries == 0 || u.firstAt < t.firstAt {
		t.first, t.firstAt = u.first, u.firstAt
	}
	if t.retries == 0 || u.lastAt > t.lastAt {
		t.last, t.lastAt = u.last, u.lastAt
	}
	t.retries += u.retries
}

// LossRate is the frames that were lost in one direction.
type LossRate struct {
	// Src or Dst is absent if there are several.
	Src  flow.Addr `json:"src,omitzero"`
	Dst  flow.Addr `json:"dst,omitzero"`
	Lost uint64    `json:"lost"`
	// Unsure are those among Lost of which the other direction may have lost the answer or the request instead.
	Unsure uint64 `json:"unsure,omitzero"`
	// Sent leaves out what go-back-N sent again behind a lost frame. It and Rate are 0 if they are not known.
	Sent uint64  `json:"sent,omitzero"`
	Rate float64 `json:"rate,omitzero"`
	// AtLeast is set if more may have been lost unseen, and WholeCapture if Sent is not only that of the group's span.
	AtLeast      bool `json:"at_least,omitzero"`
	WholeCapture bool `json:"whole_capture,omitzero"`

	// sentInAll is Sent for the whole capture.
	sentInAll uint64
}

// rates returns what each way lost in a span. Only the first frame that a window loses shows, so the frames behind it count
// neither as lost nor as sent: each PSN counts once, and once more for each time that it was lost.
func (t *toll) rates(span time.Duration) (rates [2]LossRate) {
	data, unsure := t.data, t.requests
	for way := range 2 {
		data[way] += t.requests[way]
		likelier := way
		if t.data[1-way] > t.data[way] {
			likelier = 1 - way
		}
		data[likelier] += t.reads[way]
		unsure[likelier] += t.reads[way]
	}
	// Retries that come all at once follow an outage, and what passed between them is no measure of it.
	steady := t.retries >= fewestForRate && time.Duration(t.lastAt-t.firstAt) >= span/2
	for way := range rates {
		r := &rates[way]
		r.Lost, r.Unsure, r.AtLeast = data[way], unsure[way], t.hidden
		count := func(s *[2]conn.Sent) uint64 { return s[way].Data }
		// The next ACK makes up for most that are lost, so ACKs give the rate only where they are most of what is known.
		if t.answers[way] > 2*data[way] {
			r.Lost, r.AtLeast = r.Lost+t.answers[way], true
			count = func(s *[2]conn.Sent) uint64 { return s[way].Data + s[way].Answers }
		}
		if r.Lost == 0 || t.total == nil || count(t.total) == 0 {
			continue
		}
		r.sentInAll = count(t.total) + data[way]
		r.Sent, r.WholeCapture = r.sentInAll, true
		if steady && r.Lost >= fewestForRate && count(&t.last) > count(&t.first) {
			// So many retries have one interval fewer between them.
			between := float64(count(&t.last)-count(&t.first)) * float64(t.retries) / float64(t.retries-1)
			r.Sent, r.WholeCapture = min(uint64(between)+data[way], r.sentInAll), false
		}
	}
	return rates
}

// sumRates joins the rates of several routes. It is over their spans if nearly all that was lost has such a rate.
func sumRates(rates []LossRate) (sum LossRate) {
	var lostInSpans, sentInSpans, lostOfKnown uint64
	for _, r := range rates {
		sum.Lost, sum.Unsure, sum.AtLeast = sum.Lost+r.Lost, sum.Unsure+r.Unsure, sum.AtLeast || r.AtLeast && r.Lost > 0
		if r.Sent == 0 {
			continue
		}
		if sum.sentInAll, lostOfKnown = sum.sentInAll+r.sentInAll, lostOfKnown+r.Lost; !r.WholeCapture {
			lostInSpans, sentInSpans = lostInSpans+r.Lost, sentInSpans+r.Sent
		}
	}
	nearlyAll := func(part uint64) bool { return part > 0 && 10*part >= 9*sum.Lost }
	switch {
	case nearlyAll(lostInSpans):
		sum.Sent = uint64(float64(sentInSpans) * float64(sum.Lost) / float64(lostInSpans))
	case nearlyAll(lostOfKnown):
		sum.Sent, sum.WholeCapture = sum.sentInAll, true
	default:
		return sum
	}
	sum.Rate = min(float64(sum.Lost)/float64(sum.Sent), 1)
	return sum
}
