package flow

import (
	"slices"

	"github.com/rocecap/rocecap/roce"
)

// isReused reports whether a frame belongs to a new connection that has the QPN of an old one.
func (t *Tracker) isReused(f *Flow, fr *Frame, port uint16) bool {
	switch fr.Role {
	case Request:
		return f.is(started) && fr.PSN != Wire(t.cursor(f)) && t.startsAnew(f, fr, port)
	case Answer:
		return t.answersAnew(f, fr)
	default:
		return false
	}
}

// managed reports whether CM set the connection up and has not closed it, so that a new one would show its handshake.
func (f *Flow) managed() bool { return f.paired == ByCM && !f.is(disconnected) }

func (t *Tracker) startsAnew(f *Flow, fr *Frame, port uint16) bool {
	psn := Extend(f.next, fr.PSN)
	if t.isFar(f, psn) {
		// A gap in the capture explains any jump.
		return f.is(disconnected) || f.paired != ByCM && t.lastLoss <= t.Last(f).Frame && !t.isSample(f, fr, port)
	}
	if psn >= f.next || port == f.port && t.reusesRead(f, fr, psn) {
		return false
	}
	old, known := t.original(f, psn)
	if psn == f.firstPSN {
		old, known = Sent{psn: psn, Size: uint32(f.firstSize), Opcode: f.firstOp}, true
	}
	if known && old.psn == psn && (old.Opcode != fr.Opcode || !old.IsRead() && uint16(old.Size) != uint16(fr.Size)) {
		return true // A retransmission would be the same request.
	}
	if psn != f.firstPSN || f.managed() || f.is(heard) && f.acked <= psn && !f.is(failed) {
		return false
	}
	idle := fr.Time - f.last.time()
	return idle > handoverTime && (port != f.port || f.is(failed) || !f.is(reliable) || f.is(heard) && f.next-psn > longestHistory && !isRead(fr.Opcode)) ||
		idle > longestTimeout && f.next-psn > 1
}

// answersAnew looks for the signs of reuse that only answers give. It may close a connection other than that of f.
func (t *Tracker) answersAnew(f *Flow, fr *Frame) bool {
	if f.paired == Unpaired {
		t.closeReplayed(f, fr)
		return false
	}
	to := &t.table.flows[f.peer]
	psn := Extend(to.acked, fr.PSN)
	if psn >= to.acked && psn < to.next+to.slack || f.managed() {
		return false
	}
	// The count of messages never goes down within a connection.
	if fr.Opcode.Operation() == roce.OpAck && fr.Syndrome.IsACK() && fr.MSN <= 1+uint32(psn-min(to.firstPSN, to.floor)) &&
		Distance(to.msn, fr.MSN) < 0 && t.replays(to, fr) && t.Episode(to).psn <= to.firstPSN && to.acked >= to.next {
		t.withdraw(to)
		return true
	}
	e := t.Episode(to)
	return to.is(started) && to.acked >= to.next && (e == nil || e.Answered) && psn < to.acked &&
		t.othersFit(f, fr, max(t.Last(to).Frame, t.Last(f).Frame))
}

// closeReplayed closes a connection whose requests looked like repeats, if f answers them to another QP.
func (t *Tracker) closeReplayed(f *Flow, fr *Frame) {
	t.replaying = slices.DeleteFunc(t.replaying, func(id ID) bool {
		e := t.Episode(&t.table.flows[id])
		return e == nil || !e.Replay || t.table.flows[id].paired == Unpaired
	})
	for _, id := range t.replaying {
		old := &t.table.flows[id]
		if old.route != t.table.back(f.route) || !t.replays(old, fr) {
			continue
		}
		if tried := t.Episode(old).LastTry.Frame; t.First(f).Frame > tried && t.Last(t.Peer(old)).Frame < tried && !t.othersFit(f, fr, 0) {
			t.withdraw(old)
			t.close(old, Reused)
			return
		}
	}
}

// othersFit reports whether an unpaired flow that began after the given frame has the request for this answer.
func (t *Tracker) othersFit(f *Flow, fr *Frame, after uint64) bool {
	return slices.ContainsFunc(t.fits(f, fr), func(c fit) bool { return t.First(c.flow).Frame > after })
}

// replays reports whether the flow is going over answered PSNs again, and has reached this one.
func (t *Tracker) replays(f *Flow, fr *Frame) bool {
	e, psn := t.Episode(f), Extend(f.next, fr.PSN)
	return e != nil && e.Replay && !e.Answered && psn >= e.psn && psn < t.cursor(f)
}

func (t *Tracker) withdraw(f *Flow) {
	d := t.detailOf(f)
	if t.hooks.Withdrawn != nil {
		t.hooks.Withdrawn(f, d.episode)
	}
	d.episode = nil
}

func (t *Tracker) watchReplay(f *Flow, e *Episode) {
	const most = 64
	if f.paired != ByCM && e.First {
		t.replaying = append(slices.Delete(t.replaying, 0, len(t.replaying)/most), t.table.id(f))
	}
}
