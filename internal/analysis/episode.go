package analysis

import "github.com/rocecap/rocecap/roce"

// episode is the trouble that one PSN has: every NAK for it, and every go-back
// to it. It stays open after an answer, since that answer may yet be lost.
type episode struct {
	psn int64
	// request is the frame with that PSN, if its frame is not 0, and original tells that it is the first transmission.
	request  sent
	original bool
	frames   frameList
	// tries counts the transmissions, and silent those since the last answer or RNR NAK.
	tries, silent uint64
	// seen counts the retries that held the PSN itself, and resent all the frames sent again.
	seen, resent uint64
	naks, rnrs   uint64
	// answers counts the tries that were answered.
	answers uint64
	// elsewhere is where the last retry began, if that was above psn.
	elsewhere         int64
	start, lastTry    moment
	interval          int64
	refused           moment
	syndrome          roce.Syndrome
	answered          bool
	answeredAt        moment
	replay, overtaken bool
	// smallerPassed is set if a later frame arrived while this one did not; tail if that was the end of a message.
	smallerPassed, tail bool
}

func (a *Analyzer) beginEpisode(f *flow, psn int64) *episode {
	e := f.episode
	if e == nil {
		e = &episode{}
	} else {
		a.judge(f, false)
	}
	*e = episode{psn: psn, tries: 1, silent: 1, frames: frameList{e.frames.numbers[:0]}}
	if s := f.history.find(psn); s != nil {
		e.request, e.original, e.start, e.lastTry = *s, true, s.moment, s.moment
		e.frames.add(s.frame)
	}
	f.episode = e
	return e
}

// endEpisode passes judgement. With final, nothing more of the flow will be seen.
func (a *Analyzer) endEpisode(f *flow, final bool) {
	if f.episode != nil {
		a.judge(f, final)
		f.episode = nil
	}
}

// retry notes that the sender went back to the request from.
func (a *Analyzer) retry(f *flow, from *sent) {
	a.mark(f, MarkRetransmission, from.psn, from.moment)
	if f.failed {
		return
	}
	e := f.episode
	switch {
	case e == nil || from.psn > e.psn && f.movedOn(from.psn):
		if e != nil {
			e.answered = true
		}
		e = a.beginEpisode(f, from.psn)
		if e.replay = f.heard && from.psn < f.acked; e.replay && !from.isRead() {
			e.answers = 1
			f.route.watchReplay(f)
		}
	case from.psn > e.psn:
		e.elsewhere = from.psn
		e.tail = from.opcode.Operation() == roce.OpSendLast || from.opcode.Operation() == roce.OpWriteLast
		e.frames.add(from.frame)
	case from.psn < e.psn && !e.answered && e.refused.frame == 0 && from.psn >= f.acked:
		// The capture missed the start of the earlier retries.
		e.psn, e.request, e.original = from.psn, *from, false
	}
	if from.psn <= e.psn {
		e.elsewhere = 0
	}
	if from.psn == e.psn {
		if e.request.frame == 0 {
			e.request = *from
		}
		e.frames.add(from.frame)
		e.seen++
	}
	if e.lastTry.frame != 0 {
		e.interval = from.time - e.lastTry.time
		f.retryInterval.add(e.interval)
	}
	if e.start.frame == 0 {
		e.start = from.moment
	}
	e.tries++
	e.silent++
	e.lastTry, e.answered = from.moment, false
}

// movedOn reports whether a go-back to a PSN above the episode's shows that the episode is over.
// The alternative is that the first frames of the retry did not reach the capture.
func (f *flow) movedOn(psn int64) bool {
	e := f.episode
	switch {
	case e.answered:
		return true
	case !f.heard:
		return true
	case e.request.isRead() && f.acked > psn:
		return true
	default:
		return e.seen > 0 && e.elsewhere == psn || f.acked > e.psn && f.acked >= psn && e.tries > 1 && !e.replay
	}
}

func (e *episode) repeat(fr *frame, psn, span int64) {
	e.resent++
	if psn <= e.psn && e.psn < psn+span && fr.frame != e.lastTry.frame {
		if e.request.frame == 0 {
			e.request = fr.asSent(psn)
		}
		e.frames.add(fr.frame)
		e.seen++
	}
}

func (e *episode) refuse(ans *answer) {
	if e.start.frame == 0 {
		e.start = ans.moment
	}
	e.frames.add(ans.frame.frame)
	e.refused, e.answered = ans.moment, false
	if ans.syndrome.IsRNR() {
		e.rnrs++
		e.silent, e.syndrome = 0, ans.syndrome
	} else {
		e.naks++
		e.smallerPassed = true
	}
}

// hear notes a positive answer.
func (e *episode) hear(psn int64, ans *answer) {
	if e.answered || psn < e.psn {
		return
	}
	if e.request.isRead() && psn != e.psn && e.refused.frame == 0 {
		// The later responses of a READ do not make up for this one.
		e.smallerPassed = true
		return
	}
	e.answered, e.answeredAt, e.silent = true, ans.moment, 0
	e.answers++
}

// frameList holds the first frames of something, and the last.
type frameList struct{ numbers []uint64 }

const maxFrames = 32

func (l *frameList) add(frame uint64) {
	if len(l.numbers) == maxFrames {
		l.numbers = l.numbers[:maxFrames-1]
	}
	l.numbers = append(l.numbers, frame)
}
