package flow

import "github.com/rocecap/rocecap/roce"

// Of DC, only the BTH is public. A host's initiators share the target's QPN, each with PSNs of its own, and the answers go to QPNs that
// no request shows. So holes and go-backs mean nothing. All that can be followed is one request that is sent again and again,
// while nothing on the way back names its PSN.

const (
	// coalesced is how many earlier PSNs a DC answer is taken to cover.
	coalesced = 16
	// dcWait is how long a request keeps its place against others.
	dcWait = longestTimeout / 4
)

// dcRequests holds the requests that await an answer, by a hash of their route and PSN.
type dcRequests [1 << 12]dcRequest

type dcRequest struct {
	Sent
	flow  ID
	route uint32
}

func (r *dcRequests) place(route, psn uint32) *dcRequest {
	return &r[spread(mix(uint64(route), uint64(psn)), len(r))]
}

// dynamic follows a DC frame.
func (t *Tracker) dynamic(f *Flow, fr *Frame) {
	if t.dc == nil {
		t.dc = new(dcRequests)
	}
	if !f.is(typed) {
		f.setTransport(roce.DC)
	}
	if op := fr.Opcode.Operation(); op >= roce.OpReadResponseFirst && op <= roce.OpAtomicAck {
		t.dynamicAnswer(t.table.back(f.route), fr)
	} else if fr.asks && f.transport == roce.DC {
		t.dynamicRequest(f, fr)
	}
}

func (t *Tracker) dynamicAnswer(route uint32, ans *Frame) {
	t.table.deliver(route, 0)
	for back := range uint32(coalesced) {
		psn := (ans.PSN - back) & PSNMask
		r := t.dc.place(route, psn)
		if r.flow == 0 || r.route != route || r.PSN() != psn {
			continue
		}
		if f := &t.table.flows[r.flow]; f.transport == roce.DC && f.route == route {
			if e := t.Episode(f); e != nil && e.PSN() == psn {
				e.Answered, e.AnsweredAt, e.Silent = true, ans.Moment, 0
				t.endEpisode(f, false)
			}
		}
		r.flow = 0
	}
}

func (t *Tracker) dynamicRequest(f *Flow, fr *Frame) {
	r, id, sent := t.dc.place(f.route, fr.PSN), t.table.id(f), fr.asSent(int32(fr.PSN))
	sent.Size = fr.Size
	e := t.Episode(f)
	if r.flow != id || r.route != f.route || r.psn != sent.psn || r.Opcode != sent.Opcode || r.Size != sent.Size || fr.Time-r.Time > longestTimeout {
		if r.flow == 0 || fr.Time-r.Time > dcWait {
			*r = dcRequest{sent, id, f.route}
		}
		if e != nil {
			e.lastFresh = fr.Moment
		}
		return
	}
	first := r.Sent
	r.Moment = fr.Moment
	switch {
	case e != nil && e.psn == sent.psn:
		t.checkStall(f, e, fr.Time-e.LastTry.Time)
	case e != nil && (e.Stalled || fr.Time-e.LastTry.Time <= overdueIntervals*e.Interval):
		return // One is followed at a time.
	default:
		d := t.earn(f)
		if d == nil {
			t.unfollow(f)
			return
		}
		e = t.beginEpisode(f, d, sent.psn)
		e.First, e.Start, e.LastTry, e.pace.since = first.Frame == t.First(f).Frame, first.Moment, first.Moment, first.Time
		e.sawPSN(first)
	}
	e.sawPSN(sent)
	t.try(f, e, fr.Moment)
}

// dynamicOutcome knows only stalls. Other initiators may use the same PSN, but not at the even pace of one timer.
func (t *Tracker) dynamicOutcome(f *Flow, e *Episode) Outcome {
	// Where no answers are seen at all, new requests show that they are out of sight.
	wentOn := *t.table.delivered(f.route) < 0 && e.lastFresh.Time > e.Start.Time+e.pace.shortest
	switch {
	case e.Answered && e.Stalled:
		return Recovered
	case e.Answered || wentOn || e.Silent < sureTries || e.pace.even < StallTries || !t.waitedEnough(f, e):
		return Harmless
	default:
		return Unanswered
	}
}
