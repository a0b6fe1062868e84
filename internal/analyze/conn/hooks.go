package conn

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

func (a *Analyzer) hooks() flow.Hooks {
	return flow.Hooks{PeerQPN: a.peerQPN, Paired: a.paired, Closed: a.close, Connected: a.connected,
		Retried: a.retried, Refused: a.refused, Withdrawn: a.withdrawn, Timed: a.timed, Missing: a.missed,
		Ended: a.ended, RetriedEarly: a.retriedEarly, HandshakeEnded: a.handshakeEnded, Failed: a.failed}
}

func (a *Analyzer) failed(f *flow.Flow, nak *flow.Frame, request flow.Sent) {
	a.observe(Observation{Event: FatalNAK, Flow: Flow{f, a}, Frame: nak, Request: request})
}

func (a *Analyzer) paired(first, second *flow.Flow) {
	for _, d := range a.Decoders {
		d.Merged(a.tracker.ID(first), a.tracker.ID(second))
	}
}

func (a *Analyzer) connected(f *flow.Flow, h *flow.Handshake, reply *roce.CM) {
	id := a.tracker.ID(f)
	a.counts[id].port, _ = h.Request.ServiceID.Port()
	if m := a.management(f); m != nil {
		m.Connected = a.message(h.Dst)
	}
	for _, d := range a.Decoders {
		d.Connected(id, h.Request, reply, Flow{f, a}.Sender)
	}
}

func (a *Analyzer) handshakeEnded(f *flow.Flow, h *flow.Handshake) {
	a.observe(Observation{Event: HandshakeEnded, Flow: Flow{f, a}, Handshake: h, unborn: unborn(h.Route, h.Request)})
}

func (a *Analyzer) ended(f *flow.Flow, e *flow.Episode, outcome flow.Outcome) {
	if a.stalled[f.End()] = 0; outcome >= flow.Abandoned {
		a.stalled[f.End()] = a.tracker.ID(f)
	}
	a.observe(Observation{Event: EpisodeEnded, Flow: Flow{f, a}, Episode: e, Outcome: outcome, Progress: a.routes.take(f, a.tracker.ID(f))})
}

func (a *Analyzer) retriedEarly(f *flow.Flow, retries *flow.EarlyRetries) {
	a.observe(Observation{Event: RetriedEarly, Flow: Flow{f, a}, Early: retries})
}

func (a *Analyzer) retried(f *flow.Flow, from *flow.Sent, interval int64) {
	if s := a.markTrouble(f, MarkRetransmission, from.PSN(), from.Moment); s != nil {
		s.retryInterval.Add(time.Duration(interval))
	}
}

func (a *Analyzer) refused(f *flow.Flow, nak *flow.Frame) {
	kind := MarkNAK
	if nak.Syndrome.IsRNR() {
		kind = MarkRNR
	}
	a.markTrouble(f, kind, nak.PSN, nak.Moment)
}

func (a *Analyzer) withdrawn(f *flow.Flow, e *flow.Episode) {
	id := a.tracker.ID(f)
	d := a.direction(id)
	a.recount(id, nRetransmissions, -int64(min(d.Retransmissions, e.Resent)))
	if s := a.seriesOf(id, nil); s != nil {
		s.marks = slices.DeleteFunc(s.marks, func(m Mark) bool { return m.Frame == e.LastTry.Frame })
		if d.Retransmissions <= e.Resent {
			s.retryInterval = flow.Histogram{}
		}
	}
}

func (a *Analyzer) missed(f *flow.Flow, count uint64, first *uint32) {
	id := a.tracker.ID(f)
	if a.missing[id] == 0 && first != nil {
		a.notes(id).MissingPSN = first
	}
	a.missing[id] += count
}

// close shows a connection to all who want it, and clears what was kept for its flows.
func (a *Analyzer) close(f *flow.Flow, why flow.Closure) {
	ends, ending := [2]*flow.Flow{f, a.tracker.Peer(f)}, Ending{Reused: why == flow.Reused}
	a.closing = [2]Direction{a.direction(a.tracker.ID(f)), a.direction(a.tracker.ID(ends[1]))}
	for i, end := range ends {
		if end == nil {
			continue
		}
		id := a.tracker.ID(end)
		ending.Failed, ending.Stalled[i], ending.Incomplete[i] = ending.Failed || end.Failed(), a.stalled[i] == id, a.missing[id] != 0
		a.observe(Observation{Event: FlowClosed, Flow: Flow{end, a}, Counts: &a.closing[i], PeerCounts: &a.closing[1-i]})
	}
	for _, d := range a.Decoders {
		d.Closed(a.tracker.ID(f), ending)
	}
	a.closed(f, why)
	for _, end := range ends {
		id := a.tracker.ID(end)
		a.freeSeriesOf(id)
		a.counts[id] = counts{}
		delete(a.wide, id)
		delete(a.missing, id)
		delete(a.managed, id)
	}
	a.stalled = [2]flow.ID{}
}
