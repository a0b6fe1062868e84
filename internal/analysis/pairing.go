package analysis

import (
	"slices"

	"github.com/rocecap/rocecap/roce"
)

const (
	// An answer that fits one flow alone scores soleFit, and one that fits it first in line 1.
	soleFit, enoughFit = 4, 12
	maxHeld            = 32
)

// suitor is the search of an unpaired flow for the requests that it answers.
// A wrong match would raise false alarms, so its answers are held back until the evidence is good.
type suitor struct {
	held      []answer
	favourite *flow
	score     int
	contested bool
	// misses counts the answers in a row that fitted nothing.
	misses uint32
}

// court looks for the flow that f answers.
func (a *Analyzer) court(f *flow, ans *answer) {
	s := &f.suitor
	if len(s.held) == maxHeld {
		for i := range s.held[:maxHeld/2] {
			a.answered(f.peer(), &s.held[i])
		}
		s.held = slices.Delete(s.held, 0, maxHeld/2)
	}
	s.held = append(s.held, *ans)
	if s.misses++; s.misses > 16 && s.misses%32 != 0 && !ans.syndrome.IsNAK() {
		return
	}
	if other := a.tablePartner(f); other != nil && other.started && !other.isFar(extend(other.next, ans.psn)) {
		a.pair(other, f, "qp-table")
		return
	}
	best, fits, certain := a.bestFit(f, ans)
	if best == nil {
		return
	}
	if best != s.favourite {
		s.favourite, s.score = best, 0
	}
	s.misses, s.contested = 0, fits > 1
	best.claimed = max(best.claimed, extend(best.next, ans.psn)+1)
	if s.contested {
		s.score++
	} else {
		s.score += soleFit
	}
	if certain || s.score >= enoughFit {
		a.pair(best, f, "psn")
	}
}

// bestFit returns the unpaired flow that an answer most likely belongs to, and how many it could.
func (a *Analyzer) bestFit(f *flow, ans *answer) (best *flow, fits int, certain bool) {
	if a.spareSearch < 0 {
		return nil, 0, false
	}
	for len(f.back.waiting) != 0 && !f.back.waiting[0].waiting() {
		f.back.waiting = f.back.waiting[1:]
	}
	candidates := a.openings.candidates(f.back, ans.psn)
	a.spareSearch -= len(candidates)
	var bestAt int64
	var bestFree bool
	var samePort *flow
	samePorts := 0
	for _, other := range candidates {
		request, ok := other.fit(f, ans)
		if !ok {
			continue
		}
		if portsProve(other, f) {
			return other, 1, true
		}
		if other.port == f.port {
			samePort = other
			samePorts++
		}
		fits++
		// Answers keep the order of their requests, but one that has waited far longer than another is not in that queue.
		free := extend(other.next, ans.psn) >= other.claimed
		at := request.time
		older, younger := ans.time-min(at, bestAt), ans.time-max(at, bestAt)
		inTurn := free && older < 16*younger+handoverTime
		if best == nil || free && !bestFree || free == bestFree && inTurn == (at < bestAt) && at != bestAt {
			best, bestAt, bestFree = other, at, free
		}
	}
	if samePorts == 1 {
		return samePort, 1, false
	}
	return best, fits, false
}

// fit returns the request of f that an answer of the flow from could be for.
func (f *flow) fit(from *flow, ans *answer) (sent, bool) {
	if !f.started || f == from {
		return sent{}, false
	}
	psn := extend(f.next, ans.psn)
	floor := f.floor
	if ans.syndrome == roce.NAKSequence {
		floor -= freeHistory // the very first frames may be the lost ones
	}
	if psn < floor || psn >= f.next+f.slack || !f.waiting() || !f.conn.reliable {
		return sent{}, false
	}
	s := f.history.find(psn)
	if s == nil {
		// A sequence NAK names the very frame that is missing, and a long burst outruns the history.
		oldest := f.history.at(f.history.oldest)
		return *oldest, ans.syndrome == roce.NAKSequence || psn < oldest.psn && psn > oldest.psn-longestHistory
	}
	if ans.syndrome.IsACK() && s.isRead() != ans.isReadResponse() && s.opcode.Family() != roce.FamilyNone &&
		s.opcode.Operation() != roce.OpAtomicWrite {
		return sent{}, false
	}
	return *s, true
}

// portsProve reports whether the UDP source ports of two flows are those that Linux derives from their QPNs.
func portsProve(x, y *flow) bool {
	softRoCE := func(qpn uint32) uint16 { return 0xc000 | uint16(qpn*0x61c88647>>18) }
	if x.port == softRoCE(y.key.qpn) && y.port == softRoCE(x.key.qpn) {
		return true
	}
	label := uint64(x.key.qpn) * uint64(y.key.qpn)
	label ^= label >> 20
	label ^= label >> 40
	port := 0xc000 | uint16(label&0x3fff^label&0xfc000>>14)
	return x.port == port && y.port == port
}

// portPartner returns the other direction of a UC flow, which has no answers to be known by.
func (a *Analyzer) portPartner(f *flow) *flow {
	if f.conn.reliable || f.key.source != 0 || a.spareSearch < 0 {
		return nil
	}
	a.spareSearch -= len(f.back.waiting)
	for _, other := range f.back.waiting {
		if other != f && other.waiting() && !other.conn.reliable && portsProve(f, other) {
			return other
		}
	}
	return nil
}

// refusal returns the unpaired flow whose latest answer was a NAK for this PSN of f, or for any if psn is negative.
func (f *flow) refusal(psn int64) *flow {
	var found *flow
	for _, other := range f.back.waiting[:min(len(f.back.waiting), 1024)] {
		held := other.suitor.held
		if len(held) == 0 || other == f || !other.waiting() {
			continue
		}
		last := &held[len(held)-1]
		if last.syndrome.IsACK() || psn >= 0 && last.psn != wire(psn) {
			continue
		}
		if other.suitor.favourite == f {
			return other
		}
		if found == nil && psn >= 0 {
			found = other
		}
	}
	return found
}

// pairOnRetry settles the other direction of f if it can, so that a retry is judged with the answers before it.
func (a *Analyzer) pairOnRetry(f *flow, psn int64) {
	if a.spareSearch < 0 {
		return
	}
	a.spareSearch -= len(f.back.waiting)
	if other := f.refusal(int64(wire(psn))); other != nil {
		a.pair(f, other, "psn")
		return
	}
	for _, other := range f.back.waiting {
		if other.suitor.favourite == f && !other.suitor.contested && other.waiting() {
			a.pair(f, other, "psn")
			return
		}
	}
}

// pairTheRest matches, on the best evidence that there is, the flows that are still unpaired at the end.
func (a *Analyzer) pairTheRest() {
	a.spareSearch = 1 << 26
	passes := []func(f, other *flow, last *answer) bool{
		func(f, other *flow, _ *answer) bool { return f.suitor.favourite == other && !f.suitor.contested },
		func(f, other *flow, last *answer) bool { return f.suitor.favourite == other && other.endsWith(last) },
		func(_, other *flow, last *answer) bool { return other.endsWith(last) },
		func(f, other *flow, _ *answer) bool { return f.suitor.favourite == other },
		func(f, _ *flow, _ *answer) bool { return f.suitor.favourite != nil },
	}
	for _, c := range a.flows.live {
		if f := c.flows[0]; !c.closed && f.waiting() {
			if other := a.tablePartner(f); other != nil {
				a.pair(f, other, "qp-table")
			} else if other := a.portPartner(f); other != nil {
				a.pair(f, other, "udp-port")
			}
		}
	}
	for _, suits := range passes {
		for _, c := range a.flows.live {
			f := c.flows[0]
			if c.closed || !f.waiting() || len(f.suitor.held) == 0 || a.spareSearch < 0 {
				continue
			}
			last := &f.suitor.held[len(f.suitor.held)-1]
			for _, other := range f.back.waiting {
				a.spareSearch--
				if !other.waiting() || other == f || !suits(f, other, last) {
					continue
				}
				if _, ok := other.fit(f, last); ok || f.suitor.favourite == other && !f.suitor.contested {
					a.pair(other, f, "psn")
					break
				}
			}
		}
	}
}

// endsWith reports whether the answer would leave the flow untroubled, with nothing outstanding.
func (f *flow) endsWith(ans *answer) bool {
	return f.started && wire(f.next-1) == ans.psn && (f.episode == nil || f.episode.lastTry.frame < ans.frame.frame)
}

// pair joins two unpaired flows in the older of their connections.
func (a *Analyzer) pair(x, y *flow, how string) {
	if y.conn.ID < x.conn.ID {
		x, y = y, x
	}
	kept, gone := x.conn, y.conn
	for _, two := range [][2]*flow{{kept.flows[1], y}, {gone.flows[1], x}} {
		if standIn := two[0]; standIn != nil {
			if two[1].stats.Retransmissions == 0 {
				a.endEpisode(standIn, false)
			}
			standIn.successor = two[1]
		}
	}
	kept.flows[1], y.conn, y.end = y, kept, 1
	kept.Paired, kept.Ends[0].QPN = how, gone.Ends[1].QPN
	kept.MTU = max(kept.MTU, gone.MTU)
	if !kept.typed {
		kept.Transport, kept.typed, kept.reliable = gone.Transport, gone.typed, gone.reliable
	}
	if gone.last.frame > kept.last.frame {
		kept.last = gone.last
	}
	gone.closed = true
	a.flows.open--
	for _, t := range a.trackers {
		t.Merged(kept.Connection, gone.Connection)
	}
	a.releaseHeld(x)
	a.releaseHeld(y)
}

func (a *Analyzer) releaseHeld(f *flow) {
	for i := range f.suitor.held {
		a.answered(f.peer(), &f.suitor.held[i])
	}
	f.suitor = suitor{}
}
