package flow

import "time"

const (
	// silenceTime is far longer than any path takes, so a request that has waited for so long is not in flight.
	silenceTime = int64(time.Second)
	// sendingTime is longer than a QP whose requests go unanswered keeps sending new ones, and burstTime than it takes to fill its queue.
	sendingTime, burstTime = int64(5 * time.Second), int64(10 * time.Millisecond)
	// fewFrames are no more than one message or a few.
	fewFrames = 64
)

// noteSilence gives an episode to a flow that is being closed with work undone, though no retry or NAK began one.
func (t *Tracker) noteSilence(f *Flow) {
	if t.hooks.Ended == nil || !f.is(started) || !f.is(reliable) || f.Failed() || f.is(broken) {
		return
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
	silent := max(tried, f.last.time())
	if d != nil {
		silent = max(silent, d.advanced)
	} else if peer := t.Peer(f); peer != nil {
		silent = max(silent, peer.last.time())
	}
	began := last
	if s, ok := t.original(f, f.acked); ok {
		began = s.Time
	} else if f.oldestPSN >= f.acked {
		began = f.oldest.time()
	}
	// A QP that goes on working long after has had its answer, and the capture missed that.
	return (f.is(asking) || e.Refused.Frame != 0) && f.next-f.acked <= Window && last-began <= sendingTime && f.last.time()-tried <= silenceTime &&
		end-silent >= max(silenceTime+int64(f.Timeout()), quietIntervals*e.Interval)
}

// seesAnswers reports whether the stream would hold the answer to a flow's last request, as far as the flow itself shows.
func (t *Tracker) seesAnswers(f *Flow) bool {
	switch {
	case t.Sampled() != 0 || f.is(guessed) || f.paired == Unpaired && t.table.pairs[f.route>>1].samePSNs:
		return false
	case f.is(heard) || f.paired == ByCM:
		return true
	}
	// A flow that went on for a while was being answered, out of sight.
	return t.lastRequest(f).Time-f.first.time() <= burstTime && (f.is(inbound|outbound) || *t.table.delivered(f.route) >= 0 && f.frames <= fewFrames)
}
