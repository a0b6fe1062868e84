package flow

import (
	"iter"
	"slices"
	"time"
)

// A timer that is shorter than the round trip sends again what was never lost. The answers to the extra copies show that, but they come
// after the sender has moved on. So an episode that a timer began is judged only once the answer to a later request has come.
const (
	mostDeferred = 8
	// sureRepeats episodes in a row, with no request between them that got by on one try, are no chance loss of answers.
	sureRepeats = 5
	// heldTime is longer than a round trip, so an answer that took longer was held up, and the first copy's may have been too.
	heldTime = int64(250 * time.Millisecond)
)

// EarlyRetries sums up the episodes of a flow in which nothing was lost.
type EarlyRetries struct {
	Episodes, Resent uint64
	// PSN and Frames are those of the first.
	PSN         uint32
	Frames      Frames
	First, Last Moment
	// Timer is the shortest time until a retry, and RoundTrip the longest until an answer. Either may be 0, for unknown.
	Timer, RoundTrip int64
	// Adaptive is set if all came sooner than the QP's time-out, as adaptive retransmission sends them.
	Adaptive bool
	// Shown is set if the answers prove it, at least once. Otherwise nothing shows a loss either.
	Shown bool
}

// copies counts the answers that an episode's transmissions drew.
type copies struct {
	// top is the highest PSN sent again that asked for an answer, and asking counts such frames.
	top    int32
	asking uint64
	// next is the first PSN that was sent after the last try.
	next int32
	// own counts the responses with the episode's PSN, and repeated the acknowledgements of top that brought no news.
	own, repeated uint64
	// retried is the time of the first retry, first that of the first answer, and last that of the last repeated one.
	retried, first, last int64
	// usual is the round trip before the episode, or 0.
	usual int64
	// late is set if the first of the own responses was not seen before the retry.
	late bool
	// complete is set once no more can come.
	complete bool
}

func (c *copies) resend(psn int32) {
	if c.asking++; c.asking == 1 || psn > c.top {
		c.top = psn
	}
}

type timerRetries struct {
	deferred []deferred
	// repeats counts the episodes in a row that sent answered requests again, and through is the PSN after them.
	repeats int
	through int32
	early   EarlyRetries
}

type deferred struct {
	*Episode
	outcome Outcome
}

// episodes yields those that are not yet judged.
func (d *detail) episodes() iter.Seq[*Episode] {
	return func(yield func(*Episode) bool) {
		for i := 0; d.retries != nil && i < len(d.retries.deferred); i++ {
			if !yield(d.retries.deferred[i].Episode) {
				return
			}
		}
		if d.before != nil && !yield(d.before) {
			return
		}
		if d.episode != nil {
			yield(d.episode)
		}
	}
}

// countCopy gives an answer to the episode whose copies have drawn it.
func (t *Tracker) countCopy(f *Flow, d *detail, psn int32, ans *Frame) {
	var drawn *Episode
	for e := range d.episodes() {
		switch c := &e.copies; {
		case e.Tries < 2:
		case fetches(e.Request.Opcode) && psn == e.psn && ans.Opcode.Family() == e.Request.Opcode.Family():
			if c.own++; c.own == 1 {
				c.late = t.step.Fresh
			}
			c.last, drawn = ans.Time, nil
		case psn >= f.acked:
			c.complete = c.complete || psn >= c.next
		case drawn != nil && psn >= e.psn && 2*(ans.Time-c.retried) < drawn.copies.first-drawn.LastTry.Time:
			// It comes too soon after this episode's retry to answer that.
		case c.asking != 0 && (psn == c.top || psn > c.top && !ans.IsReadResponse()):
			drawn = e
		case psn >= e.psn:
			drawn = nil
		}
	}
	if drawn != nil {
		drawn.copies.repeated, drawn.copies.last = drawn.copies.repeated+1, ans.Time
	}
	for r := d.retries; r != nil && len(r.deferred) != 0 && r.deferred[0].copies.complete && len(r.deferred) > r.repeats; {
		t.judgeDeferred(f, r)
	}
}

// allAnswered reports whether the answers show that the first transmission arrived, and was answered after the retry.
func (e *Episode) allAnswered() bool {
	c := &e.copies
	// Soft-RoCE acknowledges every frame that it has had before, so one retry may draw many answers at once. So may one
	// that fills a gap, where the responder has kept the frames after it.
	spread, after := e.Interval > 0 && 2*(c.last-c.first) >= e.Interval, c.first-e.LastTry.Time
	switch {
	case e.Replay || c.first == 0 || e.filled > 0:
		return false
	case !spread && after >= 0 && after < min(e.Interval/8, nakTrip):
		return false // The first answer came right after the retry, and not a whole time-out late.
	case fetches(e.Request.Opcode):
		return c.own > 1 && !e.overlaps
	case c.repeated == 0:
		return false
	}
	each := uint64(max(c.top-e.psn, 0)) + 1
	return spread || after >= heldTime || !e.overlaps && (c.repeated >= each*(e.Tries-1) || c.repeated == c.asking && 2*c.repeated < each && e.Resent == each*(e.Tries-1))
}

// responseOvertaken reports whether a response came twice, after later ones had made the requester ask for it again.
func (e *Episode) responseOvertaken() bool {
	c := &e.copies
	return e.Replay && e.Tries == 2 && c.own == 2 && c.late && !e.overlaps && c.last-c.retried < nakTrip
}

// onlyRepeats reports whether an episode is one more of a flow that sends everything several times.
func (*Tracker) onlyRepeats(d *detail, e *Episode) bool {
	return e.Replay && e.Answered && d.retries != nil && d.retries.repeats >= sureRepeats && e.psn <= d.retries.through
}

// deferEpisode takes an episode in which perhaps nothing was lost, and reports whether it did.
func (t *Tracker) deferEpisode(f *Flow, d *detail, e *Episode, outcome Outcome) bool {
	r := d.retries
	if e.Refused.Frame != 0 || e.Tries < 2 || outcome != Recovered && outcome != Open && !t.onlyRepeats(d, e) {
		if r != nil {
			t.judgeAllDeferred(f, r)
			r.repeats = 0
		}
		return false
	}
	if r == nil {
		r = &timerRetries{early: EarlyRetries{Adaptive: true}}
		d.retries = r
	}
	if !e.Replay || e.wentBelow || e.psn > r.through || e.Request.IsRead() && e.Request.psn != e.psn {
		for r.repeats > 0 && len(r.deferred) != 0 {
			t.judgeDeferred(f, r)
		}
		r.repeats = 0
	}
	// At the requester, no timer sends again what has been answered.
	// And a READ that is asked for again at once was prompted by later responses.
	if r.through = e.copies.next; e.Replay && !f.is(outbound) && (!fetches(e.Request.Opcode) || e.Tries >= StallTries || e.Interval >= shortestTimeout) {
		r.repeats++
	}
	if r.deferred = append(r.deferred, deferred{e, outcome}); len(r.deferred) > mostDeferred {
		t.judgeDeferred(f, r)
	}
	return true
}

func (t *Tracker) judgeAllDeferred(f *Flow, r *timerRetries) {
	for len(r.deferred) != 0 {
		t.judgeDeferred(f, r)
	}
}

// judgeDeferred judges the oldest.
func (t *Tracker) judgeDeferred(f *Flow, r *timerRetries) {
	e := r.deferred[0]
	if f.is(broken) {
		r.deferred = slices.Delete(r.deferred, 0, 1) // The mismatch explains it.
		return
	}
	shown := e.allAnswered()
	e.Overtaken = e.responseOvertaken() && f.echoes == 0 && r.early.Episodes == 0
	if !shown && !t.likelyEarly(f, r, e.Episode) {
		r.deferred = slices.Delete(r.deferred, 0, 1)
		t.tell(f, e.Episode, e.outcome)
		return
	}
	r.deferred = slices.Delete(r.deferred, 0, 1)
	sum := &r.early
	if sum.Episodes++; sum.Episodes == 1 {
		sum.PSN, sum.Frames, sum.First = e.PSN(), e.Frames, e.Start
	}
	if sum.Timer == 0 || e.pace.shortest != 0 && e.pace.shortest < sum.Timer {
		sum.Timer = e.pace.shortest
	}
	if shown {
		sum.RoundTrip = max(sum.RoundTrip, e.copies.first-e.Start.Time)
	}
	// Where frames overtake each other, a retry within microseconds may answer a NAK or a response that the capture lacks.
	shown = (shown || e.Replay && r.repeats >= sureRepeats) && (e.pace.shortest >= shortestTimeout || e.pace.backedOff || !t.detailOf(f).lossy)
	sum.Resent, sum.Last, sum.Shown = sum.Resent+e.Resent, e.LastTry, sum.Shown || shown
	sum.Adaptive = sum.Adaptive && (e.pace.adaptive(f) || e.pace.shortest == 0) && e.LastTry.Time-e.Start.Time < stallTime
}

// likelyEarly judges an episode whose own answers do not settle it.
func (t *Tracker) likelyEarly(f *Flow, r *timerRetries, e *Episode) bool {
	c, adaptive := &e.copies, e.pace.adaptive(f) && e.LastTry.Time-e.Start.Time < stallTime
	known := r.early.Shown || slices.ContainsFunc(r.deferred, func(other deferred) bool { return other.allAnswered() })
	inFlight := !c.complete && t.latest-e.LastTry.Time <= 2*max(c.first-e.Start.Time, r.early.RoundTrip)+jitter
	switch {
	case e.Replay:
		// Where the answers are seen leaving, a late one looks like a lost one. A READ is also asked for again without a timer.
		return r.repeats >= sureRepeats || adaptive && (!fetches(e.Request.Opcode) || r.early.Episodes > 0 && c.own > 0)
	case adaptive && e.filled == 0 && (r.early.Episodes >= StallTries || len(r.deferred) >= StallTries):
		return true // The flow sends nearly everything twice, so the copies' answers cannot be told apart.
	case e.LaterPassed:
		return false
	case adaptive && c.first != 0 && 2*(c.first-e.LastTry.Time) < c.usual && c.first-e.Start.Time < 2*c.usual:
		return true // The answer came too soon to be the last copy's, and a responder may send one for all.
	case known:
		return inFlight || c.repeated > 0 || c.own > 1 || c.first != 0 && 4*(c.first-e.Start.Time) <= 5*r.early.RoundTrip
	default:
		// With selective repeat the copies may ask for no answer, but had the PSN been lost, the frames after it would have drawn a NAK.
		selective := e.Answered && c.asking == 0
		return adaptive && (inFlight && (f.is(heard) || e.First) || f.is(heard) && (selective || t.lastLoss >= e.Start.Frame))
	}
}

// judgeRetries ends all that a flow's timer began.
func (t *Tracker) judgeRetries(f *Flow) {
	d := t.detailOf(f)
	if d.retries == nil {
		return
	}
	if t.judgeAllDeferred(f, d.retries); d.retries.early.Episodes != 0 && t.hooks.RetriedEarly != nil {
		t.hooks.RetriedEarly(f, &d.retries.early)
	}
	d.retries = nil
}
