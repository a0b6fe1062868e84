package analysis

import "github.com/rocecap/rocecap/roce"

// sequence follows one end's requests. Its PSNs go on counting past 2^24.
type sequence struct {
	started bool
	// heard is set once an answer has been seen, and failed once it was a fatal NAK.
	heard, failed bool
	// first is the first request seen, and floor the lowest PSN.
	first sent
	floor int64
	// next is the lowest PSN above all that were sent. It may be short by slack after a READ, while the MTU is unknown.
	next, slack int64
	// cursor is the PSN after the last frame's: below next while the sender is going over old ground.
	cursor int64
	// resending is set from a go-back until the next new PSN.
	resending bool
	// acked is the lowest PSN above all that were answered.
	acked int64
	// timedFrom is the lowest PSN of which only one transmission can have been answered.
	timedFrom int64
	msn       uint32
	// claimed is the lowest PSN that no unpaired flow's answer has been matched to.
	claimed   int64
	lastFresh moment
	history   history
	holes     holes
	// late is the start of the run of PSNs that filled holes just now, if its frame is not 0.
	late      sent
	lateCount uint64
	episode   *episode
	// lost are the holes of an unreliable connection.
	lost []stretch
}

// span returns how many PSNs a request takes, at the least.
func (c *conn) span(fr *frame) int64 {
	switch {
	case !fr.isRead() || fr.length == unknownLength:
		return 1
	case c.MTU != 0:
		return framesFor(fr.length, c.MTU)
	default:
		return framesFor(fr.length, maxMTU)
	}
}

// expects reports whether a frame is just what the flow would send next.
func (f *flow) expects(fr *frame) bool {
	if fr.role == roleAnswer && fr.isReadResponse() {
		return f.responses.started && fr.psn == wire(f.responses.next)
	}
	return fr.role == roleRequest && f.started && fr.psn == wire(f.cursor)
}

// request follows a request, and reports whether its PSN is new.
func (a *Analyzer) request(f *flow, fr *frame) bool {
	if !f.started {
		f.begin(fr)
	}
	psn, span := extend(f.next, fr.psn), f.conn.span(fr)
	if f.slack != 0 && f.conn.MTU != 0 {
		f.settleRead()
	}
	if psn != f.next && f.isFar(psn) {
		// So much is missing that the order of PSNs across the gap is unknown.
		a.endEpisode(f, false)
		psn = f.next + int64((fr.psn-wire(f.next))&psnMask)
		f.next, f.slack, f.acked, f.floor, f.history.open = psn, 0, psn, psn, f.history.total
		f.topRequest = fr.psn | 1<<24
	}
	f.points.add(Point{fr.time, psn, fr.frame}, f.detail)
	fresh := true
	if psn >= f.next {
		a.advance(f, fr, psn, span)
	} else {
		fresh = a.goBack(f, fr, psn, span)
	}
	f.cursor = psn + span
	if fresh {
		f.countMessage(fr)
	}
	return fresh
}

func (f *flow) begin(fr *frame) {
	psn := int64(fr.psn)
	if f.heard {
		psn = extend(f.acked, fr.psn)
	}
	f.started, f.first = true, fr.asSent(psn)
	f.next = psn
	if h := f.conn.handshake; h != nil && !h.context {
		if missed := distance(h.startPSN[f.end], fr.psn); missed > 0 && missed < maxWindow {
			f.next -= missed
		}
	}
	f.floor, f.cursor, f.claimed, f.timedFrom = f.next, f.next, f.next, f.next
	if !f.heard {
		f.acked = f.next
	}
}

func (fr *frame) asSent(psn int64) sent {
	s := sent{moment: fr.moment, psn: psn, size: fr.size, rkey: fr.rkey, opcode: fr.opcode, asksAck: fr.asksAck}
	if fr.isRead() {
		s.size = fr.length
	}
	return s
}

// settleRead gives the last READ its true span, now that the MTU is known.
func (f *flow) settleRead() {
	if last := f.history.at(f.history.total - 1); last.size != unknownLength {
		end := max(f.next, last.psn+framesFor(last.size, f.conn.MTU))
		if f.cursor == f.next {
			f.cursor = end
		}
		f.next, f.slack = end, 0
	}
}

// isFar reports whether a PSN cannot belong with those before it.
func (f *flow) isFar(psn int64) bool {
	low := f.next
	if h := &f.history; h.total != 0 {
		low = h.at(h.oldest).psn
	}
	if f.heard {
		low = min(low, f.acked)
	}
	return psn > max(f.next+f.slack, f.acked)+maxWindow || psn < max(low-maxWindow, f.floor-longestHistory)
}

func (a *Analyzer) advance(f *flow, fr *frame, psn, span int64) {
	if psn > f.next+f.slack {
		f.holes.add(f.next+f.slack, psn)
		f.noted().afterHoles.add(fr.frame)
		if !f.conn.reliable && len(f.lost) < maxHoles {
			f.lost = append(f.lost, stretch{f.lastFresh.time - a.skew, fr.time - a.skew})
		}
	}
	f.next, f.slack = psn+span, 0
	if fr.isRead() && (f.conn.MTU == 0 || fr.length == unknownLength) {
		f.slack = min(framesFor(fr.length, minMTU)-span, 1<<22)
	}
	f.resending, f.late.frame, f.lastFresh = false, 0, fr.moment
	if f.history.total < unheardHistory && f.conn.reliable && f.waiting() {
		a.openings.add(f, fr.psn)
	}
	limit := freeHistory
	if f.heard {
		limit = longestHistory
	} else if f.conn.reliable {
		limit = unheardHistory
	}
	*f.history.push(limit, &a.spareHistory) = fr.asSent(psn)
}

// goBack follows a request whose PSN is below the highest so far, and reports whether it is new all the same.
func (a *Analyzer) goBack(f *flow, fr *frame, psn, span int64) bool {
	unseen := f.holes.fill(psn, span)
	if psn < f.floor {
		if psn+span < f.floor {
			f.holes.open = append([]hole{{psn + span, f.floor}}, f.holes.open[:min(len(f.holes.open), maxHoles)]...)
		}
		f.floor, unseen = psn, true
	}
	if !f.conn.reliable {
		if unseen {
			f.stats.Reordered++
		}
		return unseen
	}
	if f.waiting() && (psn < f.cursor || !f.resending) {
		a.pairOnRetry(f, psn)
	}
	follows := f.resending && psn >= f.cursor
	asked := f.episode != nil && !f.episode.answered && f.episode.refused.frame != 0 && psn <= f.episode.psn
	if unseen && !follows && !asked {
		// Overtaken on the way, or sent again after a loss upstream: what follows will tell.
		if f.late.frame == 0 || psn < f.cursor {
			f.late, f.lateCount = fr.asSent(psn), 0
		}
		f.lateCount++
		f.stats.Reordered++
		return true
	}
	if !follows {
		start := fr.asSent(psn)
		if f.late.frame != 0 && psn == f.cursor {
			start = f.late
			f.stats.Reordered -= f.lateCount
			f.stats.Retransmissions += f.lateCount
		}
		a.retry(f, &start)
		f.resending, f.late.frame, f.timedFrom = true, 0, f.next
	}
	f.stats.Retransmissions++
	if e := f.episode; e != nil {
		e.repeat(fr, psn, span)
	}
	return unseen
}

func (f *flow) countMessage(fr *frame) {
	ops := &f.stats.Operations
	switch fr.opcode.Operation() {
	case roce.OpSendFirst, roce.OpSendMiddle, roce.OpWriteFirst, roce.OpWriteMiddle:
	case roce.OpSendLast, roce.OpSendLastImmediate, roce.OpSendOnly, roce.OpSendOnlyImmediate,
		roce.OpSendLastInvalidate, roce.OpSendOnlyInvalidate:
		ops.Send++
	case roce.OpWriteLast, roce.OpWriteLastImmediate, roce.OpWriteOnly, roce.OpWriteOnlyImmediate:
		ops.Write++
	case roce.OpReadRequest:
		ops.Read++
	case roce.OpCompareSwap, roce.OpFetchAdd, roce.OpAtomicWrite:
		ops.Atomic++
	default:
		ops.Other++
	}
}
