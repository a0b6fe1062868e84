package flow

import "github.com/rocecap/rocecap/roce"

// raiseTop reports whether the PSN is the highest so far.
func (f *Flow) raiseTop(psn uint32) bool {
	if ahead := Distance(f.top, psn); f.is(hasTop) && ahead <= 0 && ahead >= -Window {
		return false
	}
	f.top, f.flags = psn, f.flags|hasTop
	return true
}

// answer follows an answer that f sent.
func (t *Tracker) answer(f *Flow, s *Step) {
	if s.IsReadResponse() {
		t.response(f, s)
	}
	switch {
	case s.Fatal():
		f.flags |= refusedFatally
	case s.Fresh || Distance(f.top, s.PSN) > 0:
		f.flags &^= refusedFatally // A failed QP answers nothing new, so this is another.
	}
	if f.uncertain() {
		t.share(f, &s.Frame)
	}
	s.Behind = !f.raiseTop(s.PSN)
	if f.paired == Unpaired {
		t.match(f, &s.Frame)
		return
	}
	to := &t.table.flows[f.peer]
	if !s.Behind && !s.Refuses() {
		to.flags &^= failed // Only a new connection with the same QPNs gets past a fatal NAK.
	}
	t.answered(to, &s.Frame)
}

// answered applies an answer to the requests of f.
func (t *Tracker) answered(f *Flow, ans *Frame) {
	if !f.is(heard | started) {
		f.acked = int32(ans.PSN)
	} else if f.acked > rebaseAt {
		t.rebase(f)
	}
	psn := Extend(f.acked, ans.PSN)
	if !f.is(heard) && f.is(started) {
		psn = Extend(f.next, ans.PSN)
	}
	if psn < f.acked || psn >= f.next+f.slack || ans.Refuses() || f.msn == 0 || t.detailOf(f).isWatchful() {
		t.weighAnswer(f, psn, ans)
	}
	if f.is(started) && (psn < f.acked-Window || psn > max(f.next+f.slack, f.acked)+Window) {
		return
	}
	if !f.is(heard) && ans.Syndrome == roce.NAKSequence {
		f.acked = min(f.acked, psn)
	}
	f.flags |= heard
	if f.slack != 0 && psn >= f.next && psn < f.next+f.slack {
		f.slack -= psn + 1 - f.next
		f.next = psn + 1
	}
	if ans.Refuses() {
		t.acknowledge(f, psn, nil)
		t.refused(f, psn, ans)
		return
	}
	if ans.IsReadResponse() {
		t.readAnswered(f, psn, ans)
	}
	if e := t.Episode(f); e != nil {
		e.hear(psn, ans)
	}
	if psn >= f.acked {
		if ans.Opcode.Operation() == roce.OpAck {
			f.msn = ans.MSN
		}
		t.acknowledge(f, psn+1, ans)
	}
}

func (t *Tracker) readAnswered(f *Flow, psn int32, ans *Frame) {
	if ans.again && !f.is(started) {
		// The repeated request is not in the capture, but there must have been one.
		if d := t.earn(f); d != nil {
			t.retry(f, d, &Sent{Moment: ans.Moment, psn: psn, Opcode: roce.OpReadRequest})
		}
	}
	if f.is(outbound) || t.Episode(f) == nil {
		t.table.deliver(t.table.back(f.route), ans.Size)
	}
	t.checkSegment(f, psn, ans)
	t.timeRead(f, psn, ans)
}

// isWatchful reports whether even an ordinary answer may settle something. The detail may be nil.
func (d *detail) isWatchful() bool {
	return d != nil && (d.oddities != nil || d.episode != nil && !d.episode.copies.complete || d.retries != nil && len(d.retries.deferred) != 0)
}

// weighAnswer shows an answer to all that looks out for odd ones, before the flow takes it.
func (t *Tracker) weighAnswer(f *Flow, psn int32, ans *Frame) {
	if f.is(started) {
		t.checkStray(f, psn, ans)
	}
	if d := t.detailOf(f); d != nil && (d.episode != nil || d.retries != nil) && !ans.Refuses() {
		t.countCopy(f, d, psn, ans)
	}
}

// acknowledge notes that all PSNs below end have arrived. The request that ans names is timed.
func (t *Tracker) acknowledge(f *Flow, end int32, ans *Frame) {
	if end <= f.acked {
		return
	}
	if ans != nil {
		t.timeAck(f, end, ans)
	}
	if f.is(started) && f.largestPSN < end {
		t.table.deliver(f.route, uint32(f.largestSize))
	} else if f.is(started) && f.oldestPSN < end && !isRead(f.oldestOp) {
		t.table.deliver(f.route, f.oldestSize)
	}
	t.notePassed(f, end)
	f.acked = end
	d := t.detailOf(f)
	if d == nil {
		return
	}
	d.advanced = t.now.Time
	for h := &d.history; h.open < h.total && h.at(h.open).psn < end; h.open++ {
		s := h.at(h.open)
		if s.IsRead() {
			t.table.deliver(f.route, 0)
			continue
		}
		t.table.deliver(f.route, s.Size)
	}
}

// refused follows a NAK of any kind.
func (t *Tracker) refused(f *Flow, psn int32, nak *Frame) {
	if t.hooks.Refused != nil {
		t.hooks.Refused(f, nak)
	}
	if f.is(failed) {
		return
	}
	e := t.Episode(f)
	if nak.Fatal() {
		if e != nil {
			e.Answered = true
			t.endEpisode(f, false)
		}
		if f.flags |= failed; t.hooks.Failed != nil {
			request, _ := t.original(f, psn)
			t.hooks.Failed(f, nak, request)
		}
		return
	}
	if e != nil {
		t.detailOf(f).lossy = true
	}
	if e != nil && psn < e.psn {
		return // It was overtaken by later events.
	}
	if e == nil || psn > e.psn {
		d := t.earn(f)
		if d == nil {
			t.unfollow(f)
			return
		}
		// A responder discards the frame that came early, and may ask for it only after the retry has brought it again.
		discarded := e != nil && e.Overtaken && e.Resent > 0 && psn < d.cursor && nak.Time-e.LastTry.Time < stallTime && f.is(inbound) && !d.holes.has(psn)
		e, d.lossy = t.beginEpisode(f, d, psn), true
		e.Overtaken = discarded || d.late.Frame != 0 && d.late.psn <= psn && psn < d.late.psn+d.lateCount
		e.unseen, e.skipID = f.is(started) && (psn < f.floor || d.holes.has(psn) || d.unsure.has(psn)), d.skipID
	}
	e.refuse(nak)
}
