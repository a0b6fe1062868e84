package analysis

import "github.com/rocecap/rocecap/roce"

// responseSequence follows the READ responses of one end, which needs no knowledge of the requests.
type responseSequence struct {
	started bool
	// within is set until the last frame of a response.
	within       bool
	next, cursor int64
	// skipped are the PSNs between responses, most of which belong to other requests; holes are those within one.
	skipped, holes holes
}

// add reports whether the response's PSN is new, and whether the responder went back to send it.
func (s *responseSequence) add(fr *frame) (fresh, wentBack bool) {
	psn, op := extend(s.next, fr.psn), fr.opcode.Operation()
	if !s.started || psn < s.next-1<<22 {
		*s = responseSequence{started: true, next: psn, holes: holes{forgotten: s.holes.below(s.next)}}
		s.skipped.add(psn-maxWindow, psn)
	}
	opens := op == roce.OpReadResponseFirst || op == roce.OpReadResponseOnly
	if psn >= s.next {
		switch {
		case psn == s.next:
		case s.within && !opens && psn < s.next+maxWindow:
			s.holes.add(s.next, psn)
		default:
			s.skipped.add(s.next, psn)
		}
		fresh, s.next = true, psn+1
		s.within = op == roce.OpReadResponseFirst || op == roce.OpReadResponseMiddle
	} else {
		fresh = s.holes.fill(psn, 1) || s.skipped.fill(psn, 1)
		wentBack = psn < s.cursor && opens && !fresh
	}
	s.cursor = psn + 1
	return fresh, wentBack
}

// answer is a frame that answers a request.
type answer struct {
	frame
	// again is set on the first frame of a READ response that was sent before.
	again bool
}

// answerFrom follows an answer that f sent, and reports whether it is a READ response with a new PSN.
func (a *Analyzer) answerFrom(f *flow, fr *frame) bool {
	ans, fresh := answer{frame: *fr}, false
	switch {
	case fr.isReadResponse():
		fresh, ans.again = f.responses.add(fr)
		if fresh && len(f.responses.holes.open) != 0 && f.responses.holes.open[len(f.responses.holes.open)-1].to == f.responses.next-1 {
			f.noted().afterHoles.add(fr.frame)
		}
	case fr.syndrome.IsRNR():
		f.stats.RNRs++
	case fr.syndrome.IsNAK():
		f.stats.NAKs++
	default:
		f.stats.ACKs++
	}
	if f.conn.Paired == "" {
		a.court(f, &ans)
	} else {
		a.answered(f.peer(), &ans)
	}
	return fresh
}

// answered applies an answer to the requests of f.
func (a *Analyzer) answered(f *flow, ans *answer) {
	if !f.heard && !f.started {
		f.acked = int64(ans.psn)
	}
	psn := extend(f.acked, ans.psn)
	if f.started && (psn < f.acked-maxWindow || psn > max(f.next+f.slack, f.acked)+maxWindow) {
		return
	}
	if !f.heard && ans.syndrome == roce.NAKSequence {
		f.acked = min(f.acked, psn)
	}
	f.heard = true
	if f.slack != 0 && psn >= f.next && psn < f.next+f.slack {
		f.slack -= psn + 1 - f.next
		f.next = psn + 1
	}
	if ans.syndrome.IsNAK() || ans.syndrome.IsRNR() {
		a.acknowledge(f, psn, nil)
		a.refused(f, psn, ans)
		return
	}
	if ans.isReadResponse() {
		a.readAnswered(f, psn, ans)
	}
	if e := f.episode; e != nil {
		e.hear(psn, ans)
	}
	if psn >= f.acked {
		if ans.opcode.Operation() == roce.OpAck {
			f.msn = ans.msn
		}
		a.acknowledge(f, psn+1, ans)
	}
}

func (a *Analyzer) readAnswered(f *flow, psn int64, ans *answer) {
	if ans.again && !f.started {
		// The repeated request is not in the capture, but there must have been one.
		a.retry(f, &sent{moment: ans.moment, psn: psn, opcode: roce.OpReadRequest})
	}
	if f.outbound || f.episode == nil {
		f.back.delivered = max(f.back.delivered, int64(ans.size))
	}
	op := ans.opcode.Operation()
	if op != roce.OpReadResponseLast && op != roce.OpReadResponseOnly || psn < f.acked || psn < f.timedFrom {
		return
	}
	if s := f.history.find(psn); s != nil && s.isRead() && s.psn >= f.timedFrom &&
		(f.conn.MTU == 0 || psn == s.psn+framesFor(s.size, f.conn.MTU)-1) {
		f.readLatency.add(ans.time - s.time)
	}
}

// acknowledge notes that all PSNs below end have arrived. The request that ans names is timed.
func (a *Analyzer) acknowledge(f *flow, end int64, ans *answer) {
	if end <= f.acked {
		return
	}
	f.acked = end
	for h := &f.history; h.open < h.total; h.open++ {
		s := h.at(h.open)
		if s.psn >= end {
			break
		}
		if s.isRead() {
			f.route.delivered = max(f.route.delivered, 0)
			continue
		}
		f.route.delivered = max(f.route.delivered, int64(s.size))
		if ans != nil && s.psn == end-1 && s.psn >= f.timedFrom {
			f.ackLatency.add(ans.time - s.time)
		}
	}
}

// refused follows a NAK of any kind.
func (a *Analyzer) refused(f *flow, psn int64, ans *answer) {
	rnr := ans.syndrome.IsRNR()
	if rnr {
		a.mark(f, MarkRNR, psn, ans.moment)
	} else {
		a.mark(f, MarkNAK, psn, ans.moment)
	}
	if f.failed {
		return
	}
	if !rnr && ans.syndrome != roce.NAKSequence {
		if e := f.episode; e != nil {
			e.answered = true
			a.endEpisode(f, false)
		}
		a.fatal(f, psn, ans)
		f.failed = true
		return
	}
	e := f.episode
	if e != nil && psn < e.psn {
		return // overtaken by later events
	}
	if e == nil || psn > e.psn {
		if e != nil {
			e.answered = true
		}
		e = a.beginEpisode(f, psn)
		e.overtaken = f.late.frame != 0 && f.late.psn == psn
	}
	e.refuse(ans)
}
