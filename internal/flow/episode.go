package flow

import "github.com/rocecap/rocecap/roce"

// Episode is the trouble that one PSN has: every NAK for it, and every go-back
// to it. It stays open after an answer, since that answer may yet be lost.
type Episode struct {
	psn int32
	// elsewhere is where the last retry began, if that was above psn.
	elsewhere int32
	// awaits is the PSN whose answer would end the last retry.
	awaits uint32
	// Request is a transmission of the PSN: the first, if that is still known.
	Request Sent
	Frames  Frames
	// Tries counts the transmissions, and Silent those since the last answer or RNR NAK.
	Tries, Silent uint64
	// Resent counts all the frames sent again, and seen the retries that held the PSN itself.
	Resent, seen uint64
	NAKs, RNRs   uint64
	// answers counts the tries that were answered.
	answers uint64
	// Corrupt counts the transmissions of the PSN that had a bad ICRC.
	Corrupt uint64
	// Bypassed counts the waits between two tries during which another flow got a frame as large through on the same route.
	Bypassed uint64
	// LastPSN is the highest that was sent, and Waited the time since the last try, when the episode ended.
	LastPSN uint32
	Waited  int64
	// Interval is the time between the last two tries.
	Interval       int64
	Start, LastTry Moment
	// Refused is the last NAK of any kind, and lastFresh the flow's last new request.
	Refused, AnsweredAt, lastFresh Moment
	// Mismatch is how the two ends disagree, if the frames show that. It is set when the episode ends.
	Mismatch Mismatch
	pace     pace
	copies   copies
	// overlaps is set if another episode sent the PSN again too, so that its answers cannot be counted.
	overlaps bool
	// wentBelow is set if a retry began at an earlier PSN, so that the sender had another reason to repeat this one.
	wentBelow bool
	// crowded is set if other flows on the route had their answers lost too.
	crowded bool
	// WentOn is set at the end if a new request followed the last try, and any wait that an RNR NAK asked for.
	WentOn bool
	// seenAt is the last frame that had the PSN itself.
	seenAt uint64
	// filled counts the frames in Resent that were seen for the first time.
	filled uint64
	// unseen is set if the PSN was in a hole at its first NAK, and skipID is the IPv4 identification of the frame after that hole.
	unseen bool
	skipID uint16
	// Syndrome is that of the last RNR NAK.
	Syndrome roce.Syndrome
	// Answered is set if the last try was.
	Answered bool
	// Replay is set if the PSN had been answered before it was sent again, and Overtaken if it came late and drew a NAK.
	Replay, Overtaken bool
	// LaterPassed is set if a later frame arrived while this one did not, and Tail if that was the end of a message.
	LaterPassed, Tail bool
	// First is set if the PSN is the flow's very first.
	First bool
	// SmallToo is set if a frame that every network carries was sent again behind the PSN.
	SmallToo bool
	// Stalled is set once the flow has stalled on this PSN, whatever came of it.
	Stalled bool
	// retriedClosed is set if CM had closed the connection by the first retry, and sentClosed if by the first transmission.
	retriedClosed, sentClosed bool
}

// PSN returns the PSN that the episode is about.
func (e *Episode) PSN() uint32 { return Wire(e.psn) }

// Episode returns a flow's latest episode, or nil.
func (t *Tracker) Episode(f *Flow) *Episode {
	if d := t.detailOf(f); d != nil {
		return d.episode
	}
	return nil
}

// beginEpisode ends the one before, which the flow must have got over to come this far.
func (t *Tracker) beginEpisode(f *Flow, d *detail, psn int32) *Episode {
	e := d.episode
	if e == nil {
		e = new(Episode)
	} else {
		if e.Answered = true; t.endEpisode(f, false) {
			e = new(Episode)
		}
	}
	*e = Episode{psn: psn, Tries: 1, Silent: 1, Frames: e.Frames[:0], overlaps: psn < d.timedFrom, First: f.is(started) && psn == f.firstPSN,
		retriedClosed: f.is(disconnected), sentClosed: f.is(disconnected) && (!d.closedInFlight || psn >= d.closedAt)}
	// A late frame that has turned out to be the retry is no earlier try.
	if s, ok := t.original(f, psn); ok && s.Frame != t.retried.Frame {
		e.Request, e.Start, e.LastTry, e.pace.since = s, s.Moment, s.Moment, s.Time
		if e.Frames.Add(s.Frame); s.corrupt {
			e.Corrupt++
		}
	}
	d.episode = e
	return e
}

// endEpisode passes judgement, unless more answers must come first: then it reports that it keeps the episode.
// With final, nothing more of the flow will be seen.
func (t *Tracker) endEpisode(f *Flow, final bool) (kept bool) {
	d := t.detailOf(f)
	if d == nil || d.episode == nil {
		return false
	}
	e := d.episode
	outcome := t.outcome(f, e, final)
	if e.Mismatch = t.mismatch(f, d, e, final); e.Mismatch.Kind != NoMismatch {
		if t.renumber(f, e); !outcome.Stalled() && !e.Mismatch.Survived {
			outcome = Broken
		}
		f.flags |= broken
	}
	if outcome.Stalled() && !e.Stalled && !t.onlyRepeats(d, e) {
		t.markStalled(f, e)
	}
	e.WentOn = e.lastFresh.Frame > e.LastTry.Frame && (e.RNRs == 0 || e.lastFresh.Time-e.Refused.Time > int64(e.Syndrome.RNRDelay())+burstTime)
	if e.Waited = t.latest - max(e.LastTry.Time, e.Start.Time); f.is(started) {
		e.LastPSN = Wire(f.next - 1)
	}
	t.tellBefore(f, d)
	if kept = t.deferEpisode(f, d, e, outcome) || !final && t.keepBefore(d, e, outcome); !kept {
		t.tell(f, e, outcome)
	}
	d.episode = nil
	return kept
}

func (t *Tracker) tell(f *Flow, e *Episode, outcome Outcome) {
	if t.detailOf(f).lossy = true; t.hooks.Ended != nil {
		t.hooks.Ended(f, e, outcome)
	}
}

// retry notes that the sender went back to the request from.
func (t *Tracker) retry(f *Flow, d *detail, from *Sent) {
	interval := int64(-1)
	if !f.is(failed) {
		e := t.episodeOf(f, d, from)
		if from.psn <= e.psn {
			e.elsewhere, e.wentBelow = 0, e.wentBelow || from.psn < e.psn
		}
		for other := range d.episodes() {
			other.overlaps = other.overlaps || other != e && from.psn <= other.psn
		}
		if from.psn == e.psn {
			e.sawPSN(*from)
		}
		interval = t.try(f, e, from.Moment)
		if e.copies.next = f.next + f.slack; e.Tries == 2 {
			e.copies.retried, e.copies.usual = from.Time, d.roundTrip
		}
		if f.uncertain() {
			t.awaitShared(f, e)
		}
	}
	if t.hooks.Retried != nil {
		t.hooks.Retried(f, from, interval)
	}
}

// try counts another transmission, and returns the time since the one before, or -1.
func (t *Tracker) try(f *Flow, e *Episode, at Moment) (interval int64) {
	if interval = -1; e.LastTry.Frame != 0 {
		interval = at.Time - e.LastTry.Time
		if e.Refused.Frame < e.LastTry.Frame && !t.untimed {
			e.pace.add(interval, e.Interval)
			t.checkNeighbours(f, e)
		}
		e.Interval = interval
	}
	if e.Start.Frame == 0 {
		e.Start = at
	}
	if e.Silent == 0 || e.LastTry.Frame == 0 {
		e.pace.since = at.Time
	}
	e.Tries++
	e.Silent++
	e.Replay = e.Replay || e.Answered && e.Refused.Frame == 0
	e.LastTry, e.Answered = at, false
	return interval
}

// episodeOf returns the episode that a go-back belongs to.
func (t *Tracker) episodeOf(f *Flow, d *detail, from *Sent) *Episode {
	e := d.episode
	switch {
	case e == nil || from.psn > e.psn && t.movedOn(f, e, from.psn):
		e = t.beginEpisode(f, d, from.psn)
		if e.Replay = f.is(heard) && from.psn < f.acked; e.Replay {
			e.answers = 1
		}
		if e.Replay && !from.IsRead() {
			t.watchReplay(f, e)
		}
		return e
	case from.psn > e.psn:
		e.elsewhere = from.psn
		e.Tail = from.Opcode.Operation() == roce.OpSendLast || from.Opcode.Operation() == roce.OpWriteLast
		e.Frames.Add(from.Frame)
	case from.psn < e.psn && !e.Answered && e.Refused.Frame == 0 && (from.psn >= f.acked || !f.is(heard) && from.psn >= f.floor):
		// The capture missed the start of the earlier retries.
		e.psn, e.Request, e.First = from.psn, *from, from.psn == f.firstPSN
	}
	t.takeShared(f, e)
	// The sender would not try again had the last try been answered in time.
	t.checkStall(f, e, from.Time-e.LastTry.Time)
	return e
}

// movedOn reports whether a go-back to a PSN above the episode's shows that the episode is over.
// The alternative is that the first frames of the retry did not reach the capture.
func (t *Tracker) movedOn(f *Flow, e *Episode, psn int32) bool {
	// Its answers may have gone to another flow with the same PSNs, so the sender's own progress counts too.
	if t.guessed(f) && (e.lastFresh.Frame > max(e.LastTry.Frame, e.Refused.Frame) || e.elsewhere != 0 && psn > e.elsewhere) {
		return true
	}
	if e.seen == 0 && e.elsewhere != 0 && psn > e.elsewhere && e.lastFresh.Frame > e.LastTry.Frame {
		return true // It has never gone back to the PSN, and makes progress, so the NAK was another flow's.
	}
	if t.detailOf(f).reordered > 0 && !e.Answered && e.lastFresh.Frame < e.LastTry.Frame {
		return false // Any frame of a retry may be the first to arrive.
	}
	// With no answers to go by, or only ones that are lost further on, a retry that keeps the timer's pace
	// is one whose first frames the capture lacks.
	wait := t.now.Time - e.LastTry.Time
	inStep := e.pace.even > 0 && 4*wait >= 3*e.Interval && e.lastFresh.Frame < e.LastTry.Frame && e.elsewhere != psn
	if inStep && e.Replay && e.Tries >= StallTries {
		return false
	}
	return e.Answered || !f.is(heard) && !inStep || e.Request.IsRead() && f.acked > psn ||
		e.seen > 0 && e.elsewhere == psn || f.acked > e.psn && f.acked >= psn && e.Tries > 1 && !e.Replay
}

func (e *Episode) sawPSN(s Sent) {
	// An RNR NAK names a request's own PSN, so a READ before it was only thought to reach so far.
	if e.Request.Frame == 0 || e.RNRs > 0 && e.Request.psn != e.psn && s.psn == e.psn {
		e.Request = s
	}
	e.Frames.Add(s.Frame)
	e.seenAt = s.Frame
	if e.seen++; s.corrupt {
		e.Corrupt++
	}
}

// repeat counts a frame that is sent again, and reports whether it has the episode's PSN.
func (e *Episode) repeat(fr *Frame, psn, span int32) bool {
	if e.Resent++; fr.asks {
		e.copies.resend(psn)
	}
	e.SmallToo = e.SmallToo || psn > e.psn && fr.Size < EthernetPayload
	holds := psn <= e.psn && e.psn < psn+span
	if holds && fr.Frame != e.LastTry.Frame {
		e.sawPSN(fr.asSent(psn))
	}
	return holds
}

func (e *Episode) refuse(nak *Frame) {
	if e.Start.Frame == 0 {
		e.Start = nak.Moment
	}
	e.Frames.Add(nak.Frame)
	e.Refused, e.Answered = nak.Moment, false
	if nak.Syndrome.IsRNR() {
		e.RNRs++
		e.Silent, e.Syndrome = 0, nak.Syndrome
	} else {
		e.NAKs++
		e.LaterPassed = true
	}
}

// hear notes a positive answer. One that was held back since before the last try does not answer that.
func (e *Episode) hear(psn int32, ans *Frame) {
	if e.Answered || psn < e.psn {
		return
	}
	if ans.Frame < e.LastTry.Frame {
		e.Replay = e.Replay || e.Refused.Frame == 0
		return
	}
	if e.Request.IsRead() && psn != e.psn && e.Refused.Frame == 0 {
		// The later responses of a READ do not make up for this one.
		e.LaterPassed = true
		return
	}
	e.Answered, e.AnsweredAt, e.Silent = true, ans.Moment, 0
	if e.answers++; e.copies.first == 0 {
		e.copies.first = ans.Time
	}
}
