package analysis

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// longestTimeout is more than anybody sets as the time between retries.
const longestTimeout = int64(40 * time.Second)

// isReused reports whether a frame belongs to a new connection that has the QPN of an old one.
func (a *Analyzer) isReused(f *flow, fr *frame, port uint16) bool {
	switch fr.role {
	case roleRequest:
		return f.started && fr.psn != wire(f.cursor) && a.startsAnew(f, fr, port)
	case roleAnswer:
		return a.answersAnew(f, fr)
	default:
		return false
	}
}

func (a *Analyzer) startsAnew(f *flow, fr *frame, port uint16) bool {
	c, psn := f.conn, extend(f.next, fr.psn)
	if f.isFar(psn) {
		// A new connection by CM would have shown its handshake, and a gap in the capture explains any jump.
		return c.disconnected != 0 || c.handshake == nil && a.losses.lastFrame <= f.last.frame
	}
	if psn >= f.next {
		return false
	}
	old := f.history.find(psn)
	if psn == f.first.psn {
		old = &f.first
	}
	if old != nil && old.psn == psn && (old.opcode != fr.opcode || !fr.isRead() && old.size != fr.size) {
		return true // a retransmission is the same request
	}
	idle := fr.time - f.last.time
	if psn != f.first.psn || c.handshake != nil && c.disconnected == 0 || f.heard && f.acked <= psn && !f.failed {
		return false
	}
	return idle > handoverTime && (port != f.port || f.failed || !c.reliable || f.next-psn > longestHistory && !fr.isRead()) ||
		idle > longestTimeout && f.next-psn > 1
}

// answersAnew looks for the signs of reuse that only answers give. It may close a connection other than that of f.
func (a *Analyzer) answersAnew(f *flow, fr *frame) bool {
	c := f.conn
	if c.Paired == "" {
		// Requests that looked like repeats are answered to another QP.
		for _, old := range f.back.replaying {
			if old.replayOf(fr) && (f.born == 0 || f.born > old.episode.lastTry.frame) && old.conn.last.frame == old.last.frame &&
				old.peer().last.frame < old.episode.lastTry.frame && !a.othersFit(f, fr, 0) {
				old.forgetReplay()
				a.close(old.conn)
				break
			}
		}
		return false
	}
	to := f.peer()
	psn := extend(to.acked, fr.psn)
	if psn >= to.acked && psn < to.next+to.slack || c.handshake != nil && c.disconnected == 0 {
		return false
	}
	// The count of messages never goes down within a connection.
	if fr.opcode.Operation() == roce.OpAck && fr.syndrome.IsACK() && fr.msn <= 1+uint32(psn-to.first.psn) &&
		distance(to.msn, fr.msn) < 0 && to.replayOf(fr) && to.episode.psn == to.first.psn && to.acked >= to.next {
		to.forgetReplay()
		return true
	}
	return to.started && to.acked >= to.next && (to.episode == nil || to.episode.answered) && psn < to.acked &&
		a.othersFit(f, fr, max(to.last.frame, f.last.frame))
}

// othersFit reports whether an unpaired flow that began after the given frame has the request for this answer.
func (a *Analyzer) othersFit(f *flow, fr *frame, after uint64) bool {
	ans := answer{frame: *fr}
	for _, other := range slices.Backward(f.back.waiting) {
		if a.spareSearch--; other.born <= after || a.spareSearch < 0 {
			break
		}
		if _, ok := other.fit(f, &ans); ok {
			return true
		}
	}
	return false
}

// replayOf reports whether the flow is going over answered PSNs again, and has reached this one.
func (f *flow) replayOf(fr *frame) bool {
	e := f.episode
	if f.conn.closed || e == nil || !e.replay || e.answered {
		return false
	}
	psn := extend(f.next, fr.psn)
	return psn >= e.psn && psn < f.cursor
}

func (f *flow) forgetReplay() {
	f.stats.Retransmissions -= min(f.stats.Retransmissions, f.episode.resent)
	f.stats.Marks = slices.DeleteFunc(f.stats.Marks, func(m Mark) bool { return m.Frame == f.episode.lastTry.frame })
	if f.stats.Retransmissions == 0 {
		f.retryInterval = histogram{}
	}
	f.episode = nil
}

func (r *route) watchReplay(f *flow) {
	const most = 16
	if f.conn.handshake != nil || f.episode.psn != f.first.psn {
		return
	}
	if len(r.replaying) == most {
		r.replaying = slices.Delete(r.replaying, 0, 1)
	}
	r.replaying = append(r.replaying, f)
}
