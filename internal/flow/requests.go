package flow

import "github.com/rocecap/rocecap/roce"

// span returns how many PSNs a request takes, at the least. length is that of a READ.
func (f *Flow) span(op roce.Opcode, length uint32) int32 {
	switch {
	case !isRead(op) || length == UnknownLength:
		return 1
	case f.mtu != 0:
		return framesFor(length, f.MTU())
	default:
		return framesFor(length, maxMTU)
	}
}

// cursor returns the PSN after that of the flow's last request.
func (t *Tracker) cursor(f *Flow) int32 {
	if d := t.detailOf(f); d != nil {
		return d.cursor
	}
	return f.next
}

// expects reports whether a frame is just what the flow would send next.
func (t *Tracker) expects(f *Flow, fr *Frame) bool {
	if fr.Role == Answer && fr.IsReadResponse() {
		return f.is(responding) && fr.PSN == f.nextResponse
	}
	return fr.Role == Request && f.is(started) && fr.PSN == Wire(t.cursor(f))
}

// repeatsUnanswered reports whether a frame has the PSN that a retry would start at.
func (t *Tracker) repeatsUnanswered(f *Flow, fr *Frame) bool {
	e := t.Episode(f)
	return fr.Role == Request && f.Outstanding() && (fr.PSN == Wire(f.acked) || e != nil && fr.PSN == e.PSN())
}

func (t *Tracker) request(f *Flow, s *Step) {
	psn, span := f.next, int32(1)
	if s.PSN != Wire(psn) || f.slack != 0 || isRead(s.Opcode) || !f.is(started) || psn > rebaseAt {
		psn, span = t.locate(f, s)
	}
	if psn >= f.next {
		t.advance(f, s, psn, span)
	} else {
		t.goBack(f, s, psn, span)
	}
	if d := t.detailOf(f); d != nil {
		if d.strides.read != 0 || isRead(s.Opcode) {
			d.strides.add(psn, s)
		}
		if d.cursor = psn + span; s.Fresh {
			d.afterFresh = d.cursor
		}
	}
	if f.paired == Unpaired && !f.queueReaches() {
		t.enqueue(f, false)
	}
}

// locate returns the extended PSN of a request, and how many it takes.
func (t *Tracker) locate(f *Flow, s *Step) (psn, span int32) {
	if !f.is(started) {
		t.begin(f, &s.Frame)
	} else if f.next > rebaseAt {
		t.rebase(f)
	}
	psn, span = Extend(f.next, s.PSN), f.span(s.Opcode, s.Length)
	if f.slack != 0 && f.mtu != 0 {
		t.settleRead(f)
	}
	if psn != f.next && t.isFar(f, psn) {
		// So much is missing that the order of PSNs across the gap is unknown.
		t.endEpisode(f, false)
		psn = f.next + int32((s.PSN-Wire(f.next))&PSNMask)
		t.sampling.skip(psn - f.next)
		f.next, f.slack, f.acked, f.floor, s.Breaks = psn, 0, psn, psn, true
		f.flags |= jumped
		if d := t.detailOf(f); d != nil {
			d.history.open = d.history.total
		}
	}
	return psn, span
}

func (t *Tracker) begin(f *Flow, fr *Frame) {
	t.checkAgreed(f, fr)
	psn := int32(fr.PSN)
	if f.is(heard) {
		psn = Extend(f.acked, fr.PSN)
	}
	missed := Distance(Wire(f.next), fr.PSN)
	if f.next = psn; f.is(announced) && missed > 0 && missed < Window {
		f.next -= missed
	}
	f.flags |= started
	f.floor, f.firstPSN, f.firstOp, f.firstSize, f.largestPSN = f.next, psn, fr.Opcode, uint16(fr.Size), psn
	if !f.is(heard) {
		f.acked = f.next
	}
	if d := t.detailOf(f); d != nil {
		d.cursor, d.afterFresh, d.timedFrom = f.next, f.next, f.next
	}
}

// settleRead gives the last READ its true span, now that the MTU is known.
func (t *Tracker) settleRead(f *Flow) {
	last, d := t.oldest(f), t.detailOf(f)
	if d != nil && d.history.total != 0 {
		last = *d.history.at(d.history.total - 1)
	}
	// Only the last READ's slack ends where it would at the smallest MTU.
	if !last.IsRead() || last.Size == UnknownLength || last.psn+framesFor(last.Size, minMTU) < f.next+f.slack {
		return
	}
	end := max(f.next, last.psn+framesFor(last.Size, f.MTU()))
	if d != nil && d.cursor == f.next {
		d.cursor, d.afterFresh = end, end
	}
	f.next, f.slack = end, 0
}

// isFar reports whether a PSN cannot belong with those before it.
func (t *Tracker) isFar(f *Flow, psn int32) bool {
	low := f.next
	if d := t.detailOf(f); d != nil && d.history.total != 0 {
		low = d.history.at(d.history.oldest).psn
	} else if isRead(f.oldestOp) {
		low = max(f.oldestPSN, f.next-PSNMask/2)
	}
	if f.is(heard) {
		low = min(low, f.acked)
	}
	return psn > max(f.next+f.slack, f.acked)+Window || psn < max(low-Window, f.floor-longestHistory)
}

// advance follows a request whose PSN is above all before it.
func (t *Tracker) advance(f *Flow, s *Step, psn, span int32) {
	fr := &s.Frame
	if s.Fresh = true; f.uncertain() && t.table.pairs[f.route>>1].sharing {
		t.stopSharing(f, fr.PSN)
	}
	t.sampling.requests++
	follows := psn == f.next && !f.is(jumped) && f.oldest != (stamp{})
	if f.flags &^= asking | consecutive | jumped; follows {
		f.flags |= consecutive
	} else if psn > f.next {
		t.skip(f, s, psn)
	}
	if fr.asks {
		f.flags |= asking
	}
	f.next, f.slack = psn+span, 0
	if isRead(fr.Opcode) && (f.mtu == 0 || fr.Length == UnknownLength) {
		f.slack = min(framesFor(fr.Length, minMTU)-span, 1<<22)
	}
	if f.oldestPSN < f.acked || f.oldest == (stamp{}) {
		f.oldest, f.oldestPSN, f.oldestSize, f.oldestOp = stampOf(fr.Moment), psn, fr.requestSize(), fr.Opcode
	}
	if uint16(fr.Size) > f.largestSize {
		f.largestSize, f.largestPSN = uint16(fr.Size), psn
	}

	d := t.detailOf(f)
	if d == nil {
		return
	}
	if d.history.total != 0 && d.afterFresh <= d.history.at(d.history.total-1).psn {
		s.Breaks = true // The last fresh frame filled a hole.
	}
	if d.resending, d.late.Frame = false, 0; d.episode != nil {
		d.episode.lastFresh = fr.Moment
	}
	*d.history.push(f.historyLimit(), &t.details.history) = fr.asSent(psn)
}

// goBack follows a request whose PSN is below the highest so far.
func (t *Tracker) goBack(f *Flow, s *Step, psn, span int32) {
	fr, d := &s.Frame, t.earn(f)
	if d == nil {
		if f.is(reliable) {
			s.Retransmitted = 1
			t.unfollow(f)
		}
		return
	}
	if t.reusesRead(f, fr, psn) {
		t.beginReuse(f, d, fr, psn)
		return
	}
	d.clearStray(fr.PSN)
	s.Fresh = t.fill(f, d, fr, psn, span)
	s.Breaks = s.Fresh && psn != d.afterFresh
	if !f.is(reliable) {
		if s.Fresh {
			s.Reordered = 1
		}
		return
	}
	if f.paired == Unpaired && (psn < d.cursor || !d.resending) {
		t.pairOnRetry(f, psn, s.Fresh)
	}
	follows := d.resending && psn >= d.cursor && (d.reordered == 0 || fr.Time-d.requested < scatterTime) || t.scattered(f, d, fr, psn)
	e := d.episode
	d.requested = fr.Time
	asked := e != nil && !e.Answered && e.Refused.Frame != 0 && psn <= e.psn
	if s.Fresh && !follows && !asked {
		d.history.insert(fr.asSent(psn), f.historyLimit(), &t.details.history)
		// Overtaken on the way, or sent again after a loss upstream: what follows will tell.
		if d.late.Frame == 0 || psn < d.cursor {
			d.late, d.lateCount = fr.asSent(psn), 0
		}
		if d.lateCount++; e != nil && !e.Answered && e.Tries > 1 && psn < e.psn {
			e.filled++ // This is what the retries were for.
		}
		d.reordered++
		s.Reordered = 1
		return
	}
	if d.before != nil && psn == d.before.psn && !s.Fresh {
		t.recallBefore(f, d, s)
	}
	if s.Retransmitted = 1; e != nil && e.NAKs > 0 && psn == e.psn && t.wasOvertaken(f, d, s) {
		return
	}
	if !follows {
		start := fr.asSent(psn)
		if d.late.Frame != 0 && psn == d.cursor {
			start, s.Reordered = d.late, -d.lateCount
			s.Retransmitted += d.lateCount
			d.reordered -= d.lateCount
		}
		t.retried = start
		t.retry(f, d, &t.retried)
		d.resending, d.late.Frame, d.timedFrom = true, 0, f.next
	}
	if e := d.episode; e != nil {
		if s.Repeats = e.repeat(fr, psn, span); s.Fresh {
			e.filled++
		}
	}
}
