package flow

import "time"

const (
	// silenceTime is far longer than any path takes, so a request that has waited for so long is not in flight.
	silenceTime = int64(time.Second)
	// burstTime is longer than a QP takes to fill its queue, and startTime than it goes on posting if nothing is ever answered.
	burstTime, startTime = int64(10 * time.Millisecond), int64(200 * time.Millisecond)
	// fullQueue is more PSNs than a QP leaves unanswered. A flow that gets further has answers that are out of sight.
	fullQueue = longestHistory
)

// noteSilence gives an episode to a flow that is being closed with work undone, though no retry or NAK began one.
func (t *Tracker) noteSilence(f *Flow) {
	if t.hooks.Ended == nil || !f.is(started) || !f.is(reliable) || f.Failed() || f.is(broken) {
		return
	}
	if f.slack != 0 && f.mtu != 0 {
		t.settleRead(f)
	}
	d, e := t.detailOf(f), t.Episode(f)
	if e != nil && (t.outcome(f, e, true) >= Open || e.Mismatch.Kind != NoMismatch) {
		return
	}
	psn := min(f.acked, f.next-1)
	switch odd := d.oddity(); {
	case t.stoppedBySegment(f):
		psn = odd.segmentPSN
	case e != nil && odd.stray.Count > 0:
		return
	case odd.stray.Count > 0 && t.mismatch(f, d, &Episode{Tries: 1}, true).Kind != NoMismatch:
		psn = f.firstPSN
	case !t.abandoned(f, &Episode{Tries: 1}):
		return
	}
	if d = t.earn(f); d == nil {
		t.unfollow(f)
		return
	}
	if e = t.beginEpisode(f, d, psn); e.Start.Frame == 0 {
		e.Request = t.lastRequest(f)
		e.Start, e.LastTry = e.Request.Moment, e.Request.Moment
		e.Frames.Add(e.Start.Frame)
	}
	e.Frames.Add(t.lastRequest(f).Frame)
}

// lastRequest returns the latest new request that is known.
func (t *Tracker) lastRequest(f *Flow) Sent {
	if d := t.detailOf(f); d != nil && d.history.total != 0 {
		return *d.history.at(d.history.total - 1)
	}
	return t.oldest(f)
}

// abandoned reports whether a flow has left requests unanswered for good, as one with no retries left does.
func (t *Tracker) abandoned(f *Flow, e *Episode) bool {
	if !f.Outstanding() || f.Failed() || e.RNRs > 0 || !t.seesAnswers(f) {
		return false
	}
	d, last := t.detailOf(f), t.lastRequest(f).Time
	if stuck := d.oddity().stuck; stuck.count >= StallTries && stuck.last-stuck.first >= stallTime && t.latest-stuck.first >= silenceTime {
		return true
	}
	tried, end := max(last, e.LastTry.Time), t.latest
	if f.is(disconnected) {
		if d == nil || !d.closedInFlight {
			return false
		}
		end = d.closedTime
	}
	// A QP that goes on working long after has had its answer, and the capture missed that. So has one that outlasts its timer.
	asked, timeout := t.firstAsked(f, last), int64(f.Timeout())
	if !f.is(asking) && e.Refused.Frame == 0 || f.last.time()-tried > silenceTime || timeout != 0 && e.Tries == 1 && last-asked > silenceTime+2*timeout {
		return false
	}
	since := max(tried, f.last.time())
	if e.Tries == 1 && f.next-f.acked <= fullQueue {
		since = asked
	} else if last-asked > silenceTime+timeout && e.Tries == 1 {
		return false
	}
	if d != nil {
		since = max(since, d.advanced)
	} else if peer := t.Peer(f); peer != nil {
		since = max(since, peer.last.time())
	}
	return end-since >= max(silenceTime+timeout, quietIntervals*e.Interval)
}

// firstAsked returns when a flow sent the oldest unanswered request that asked for an answer, or else the time given.
func (t *Tracker) firstAsked(f *Flow, otherwise int64) int64 {
	d := t.detailOf(f)
	for i := 0; d != nil && d.history.open+i < d.history.total; i++ {
		if s := d.history.at(d.history.open + i); s.asks {
			return s.Time
		}
	}
	return otherwise
}

// seesAnswers reports whether the stream would hold the answer to a flow's last request, as far as the flow itself shows.
func (t *Tracker) seesAnswers(f *Flow) bool {
	switch {
	case t.Sampled() != 0 || t.mayBeMispaired(f) && !f.is(unmatched):
		return false
	case f.is(heard) || f.paired == ByCM:
		return true
	}
	return t.lastRequest(f).Time-f.first.time() <= startTime && f.next-f.floor <= fullQueue && (f.is(inbound|outbound) || *t.table.delivered(f.route) >= 0)
}

func (t *Tracker) mayBeMispaired(f *Flow) bool {
	return f.is(guessed) || f.paired == Unpaired && t.table.pairs[f.route>>1].samePSNs
}

// markUnmatched finds the flows whose last request no answer on the route can be for, however the flows should be paired.
func (t *Tracker) markUnmatched() {
	last := func(f *Flow) routePSN { return routePSN{f.route, Wire(f.next - 1)} }
	waiting := func(f *Flow) bool {
		return f.Outstanding() && t.mayBeMispaired(f) && t.latest-f.last.time() >= silenceTime
	}
	unanswered := map[routePSN]int{}
	for f := range t.All() {
		if waiting(f) && len(unanswered) < t.limits.Troubled {
			unanswered[last(f)] = 0
		}
	}
	if len(unanswered) == 0 {
		return
	}
	count := func(key routePSN, n int) {
		if _, ok := unanswered[key]; ok {
			unanswered[key] += n
		}
	}
	for f := range t.All() {
		if f.is(started) {
			count(last(f), 1)
		}
		if f.is(hasTop) {
			count(routePSN{t.table.back(f.route), f.top}, -1)
		}
	}
	for f := range t.All() {
		if waiting(f) && unanswered[last(f)] > 0 {
			f.flags |= unmatched
			unanswered[last(f)]--
		}
	}
}
