package flow

import "time"

// Frames may overtake each other, as under adaptive routing. A hole is no loss, and the frame that fills it is no retry.

const (
	// idReach is how far apart the IPv4 identifications of two frames may be, and still show which was sent first.
	idReach = 256
	// nakTrip is longer than a NAK takes to bring a retry within a data center, and shorter than the timers in use.
	nakTrip = int64(500 * time.Microsecond)
	// scatterTime is longer than the frames of one burst are apart, on paths of unequal length.
	scatterTime = int64(200 * time.Microsecond)
)

// skip follows a new request that leaves out PSNs, unless the READ before it took them.
func (t *Tracker) skip(f *Flow, s *Step, psn int32) {
	from, d := f.next+f.slack, t.earn(f)
	if d != nil {
		if d.skipID = s.ipID; f.slack != 0 {
			d.unsure.add(f.next, min(psn, from))
		}
	}
	if psn <= from {
		return
	}
	s.Skips, s.Breaks = true, true
	if t.sampling.skip(psn - from); d != nil {
		d.holes.add(from, psn)
	} else {
		t.missing(f, uint64(psn-from), nil)
	}
}

// fill reports whether a request below the highest so far is seen for the first time.
func (t *Tracker) fill(f *Flow, d *detail, fr *Frame, psn, span int32) bool {
	switch {
	case psn < f.floor:
		if psn+span < f.floor {
			d.holes.open = append([]hole{{psn + span, f.floor}}, d.holes.open[:min(len(d.holes.open), maxHoles)]...)
		}
		f.floor = psn
	case d.holes.fill(psn, span):
		t.sampling.fill(span)
	case len(d.unsure.open) == 0 || t.resumesRead(f, fr, psn) || !d.unsure.fill(psn, span):
		return false
	}
	if isRead(fr.Opcode) && (f.mtu == 0 || fr.Length == UnknownLength) {
		// The PSNs after it are missing only if it turns out not to have taken them.
		if taken := d.holes.take(psn+span, min(framesFor(fr.Length, minMTU)-span, 1<<22)); taken != 0 {
			d.unsure.add(psn+span, psn+span+taken)
			t.sampling.lacking -= int64(taken)
		}
	}
	return true
}

// resumesRead reports whether a READ asks for the rest of an earlier one.
func (t *Tracker) resumesRead(f *Flow, fr *Frame, psn int32) bool {
	read, known := t.original(f, psn)
	if !known || !read.IsRead() || !isRead(fr.Opcode) || fr.Length == UnknownLength {
		return false
	}
	for mtu := int64(minMTU); mtu <= maxMTU; mtu *= 2 {
		if int64(read.Size)-int64(psn-read.psn)*mtu == int64(fr.Length) {
			return true
		}
	}
	return false
}

// scattered reports whether a frame that is sent again belongs to the retry before it, on a path that is known to reorder.
func (t *Tracker) scattered(f *Flow, d *detail, fr *Frame, psn int32) bool {
	e := d.episode
	if e == nil || e.Tries < 2 || e.Refused.Frame > e.LastTry.Frame || fr.Time-d.requested >= scatterTime {
		return false
	}
	// Without a NAK, nothing else makes a sender go further back so soon after a long wait.
	if d.reordered == 0 && psn < e.psn && e.Refused.Frame == 0 && !fetches(fr.Opcode) && e.Interval >= shortestTimeout && fr.Time-e.LastTry.Time < scatterTime {
		d.reordered++
	}
	if d.reordered == 0 {
		return false
	}
	if psn < e.psn && e.Refused.Frame == 0 && psn >= f.floor && (psn >= f.acked || e.Replay || !f.is(heard)) {
		e.psn, e.Request, e.First, e.seenAt = psn, fr.asSent(psn), psn == f.firstPSN, 0
		t.rejoin(f, d)
	}
	return psn != e.psn || d.episode.seenAt < e.LastTry.Frame
}

// rejoin makes the current episode one more try of the one before, if its retry has turned out to go back as far.
func (t *Tracker) rejoin(f *Flow, d *detail) {
	e, r := d.episode, d.retries
	if r == nil || len(r.deferred) == 0 || e.Tries != 2 || r.deferred[len(r.deferred)-1].psn < e.psn {
		return
	}
	before := r.deferred[len(r.deferred)-1].Episode
	r.deferred, r.repeats = r.deferred[:len(r.deferred)-1], max(r.repeats-1, 0)
	t.try(f, before, e.LastTry)
	before.Frames.Add(e.LastTry.Frame)
	before.psn, before.Request, before.Resent, before.overlaps = e.psn, e.Request, before.Resent+e.Resent, true
	before.copies.next, before.copies.complete, d.episode = e.copies.next, false, before
}

// wasOvertaken looks at a frame with the PSN that a NAK asked for, for a sign that the network had only delayed that PSN.
// It reports whether the frame is itself the first transmission.
func (t *Tracker) wasOvertaken(f *Flow, d *detail, s *Step) bool {
	e := d.episode
	if e.Overtaken {
		return false
	}
	if e.unseen && f.is(countsIDs) && e.skipID-s.ipID-1 < idReach {
		e.Overtaken, s.Retransmitted, s.Reordered = true, 0, 1
		e.Frames.Add(s.Frame.Frame)
		return true
	}
	if s.Fresh || !d.arrivesTwice(e, s.Time) {
		return false
	}
	if e.Overtaken = true; e.filled != e.Resent {
		s.Retransmitted, s.Reordered = 0, 1
		e.Frames.Add(s.Frame.Frame)
		return true
	}
	// What looked like the retry only filled holes.
	s.Retransmitted, s.Reordered = 1-int32(e.filled), int32(e.filled)
	e.Tries, e.Silent, e.Resent, e.filled, d.resending = 1, 1, 0, 0, false
	return false
}

// arrivesTwice reports whether another copy of an episode's PSN, at a time, means that the first transmission has arrived too.
// One NAK brings one retry, and it is too soon for a timer to have sent the other.
func (d *detail) arrivesTwice(e *Episode, at int64) bool {
	soon := nakTrip
	if e.Tries <= 2 && e.LastTry.Time-e.Refused.Time < heldTime {
		soon = max(soon, 4*(e.LastTry.Time-e.Refused.Time))
	}
	return e.awaitsOriginal() && !e.wentBelow && at-e.Refused.Time < soon && (d.retries == nil || d.retries.early.Episodes == 0)
}

// awaitsOriginal reports whether the PSN was missing at its one NAK, and has come once since.
func (e *Episode) awaitsOriginal() bool {
	return e.unseen && e.seen == 1 && e.NAKs == 1 && !e.Overtaken
}

// keepBefore reports whether it keeps an episode that has ended, as the next may belong to it.
func (*Tracker) keepBefore(d *detail, e *Episode, outcome Outcome) bool {
	if outcome == Recovered && e.awaitsOriginal() || outcome == Harmless && e.Overtaken {
		d.before = e
	}
	return d.before == e
}

func (t *Tracker) tellBefore(f *Flow, d *detail) {
	if e := d.before; e != nil {
		if d.before = nil; e.Mismatch.Kind == NoMismatch {
			e.Mismatch = t.survivedMismatch(f, e)
		}
		t.tell(f, e, t.outcome(f, e, false))
	}
}

// recallBefore looks at a frame with the PSN of the episode before. A responder discards the frame that came early,
// and asks for that one too, so both NAKs may be about one reordering.
func (t *Tracker) recallBefore(f *Flow, d *detail, s *Step) {
	before, e := d.before, d.episode
	if before.Overtaken = before.Overtaken || d.arrivesTwice(before, s.Time); !before.Overtaken || e == nil || e.unseen || e.NAKs == 0 || e.Tries > 1 ||
		before.filled != before.Resent {
		t.tellBefore(f, d)
		return
	}
	for _, frame := range e.Frames {
		before.Frames.Add(frame)
	}
	before.NAKs, before.Refused, before.Answered = before.NAKs+e.NAKs, e.Refused, false
	before.Tries, before.Silent, before.Resent, before.filled = 1, 1, 0, 0
	*e, d.before, d.resending = *before, nil, false
}

// answeredUnsent reports whether the answer came too soon after a NAK for any retry to have drawn it, and none was seen.
func (e *Episode) answeredUnsent() bool {
	return e.Answered && e.NAKs == 1 && e.Tries == 1 && e.Request.Frame != 0 && e.AnsweredAt.Frame != 0 &&
		2*(e.AnsweredAt.Time-e.Refused.Time) < min(e.Refused.Time-e.Request.Time, nakTrip)
}
