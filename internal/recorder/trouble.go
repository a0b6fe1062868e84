package recorder

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// waitInterval is how often the tracker is asked for the stalls that only silence shows.
const waitInterval = int64(250 * time.Millisecond)

// Stall is a request that was sent again and again with no progress.
type Stall struct {
	flow.Key
	// Time is when that became certain.
	Time   int64
	PSN    uint32
	Opcode roce.Opcode
	// Message is set, in place of PSN and Opcode, if the request is a CM message.
	Message roce.CMKind
	Service roce.ServiceID
}

func (r *shard) stalled(f *flow.Flow, e *flow.Episode) {
	r.found.stalls = append(r.found.stalls, Stall{Key: r.tracker.Key(f), Time: r.tracker.WallTime(r.tracker.Latest()), PSN: e.PSN(), Opcode: e.Request.Opcode})
	if !f.Unseen() {
		r.review(f)
	}
}

func (r *shard) handshakeStalled(h *flow.Handshake, by int) {
	r.found.stalls = append(r.found.stalls, Stall{Key: flow.ManagementKey([2]flow.Route{h.Route, h.Reverse()}[by]),
		Time: r.tracker.WallTime(r.tracker.Latest()), Message: [2]roce.CMKind{roce.CMReq, roce.CMRep}[by], Service: h.Request.ServiceID})
}

// Stalls returns those found since the last call, one for each episode.
// Every frame up to the time delivered must have been added.
func (r *Recorder) Stalls(delivered int64) []Stall {
	if since := delivered - r.waitedUntil; since >= waitInterval || since < -waitInterval {
		r.waitedUntil = delivered
		for _, s := range r.stillShards() {
			s.suspects = nil
			s.tracker.Wait(delivered)
		}
	}
	r.collect()
	stalls := r.found.stalls
	r.found.stalls = nil
	if len(r.shards) > 1 {
		slices.SortStableFunc(stalls, func(a, b Stall) int { return cmp.Compare(a.Time, b.Time) })
	}
	return stalls
}

// suspects holds the ends of the connections in trouble, so that thousands of QPs can be looked up after one scan of the flows.
type suspects struct {
	// byPeerQPN has the ends whose own QPN is unknown.
	byQPN, byPeerQPN map[uint32][]suspect
	// frames is the shard's count at the scan.
	frames uint64
}

type suspect struct {
	qp.End
	trouble Trouble
}

// Trouble is the sign that a QP has failed. The zero Trouble is none.
type Trouble struct {
	// What is such as "a fatal NAK", and Flow the flow that sent that.
	What string
	Flow flow.Key
	NAK  bool
}

// Trouble returns the fatal NAK or the unanswered retry that one of the QP's two flows lately had.
func (r *Recorder) Trouble(q *packet.QP) Trouble {
	for _, s := range r.stillShards() {
		if !s.updateSuspects() {
			continue
		}
		entry := qp.NewEntry(q)
		for _, list := range [][]suspect{s.suspects.byQPN[q.LQPN], s.suspects.byPeerQPN[q.RQPN]} {
			for i := range list {
				if entry.Matches(list[i].End) {
					return list[i].trouble
				}
			}
		}
	}
	return Trouble{}
}

// TroubledEnds returns both ends of each connection that Trouble would report.
func (r *Recorder) TroubledEnds() (ends []qp.End) {
	for _, s := range r.stillShards() {
		if s.updateSuspects() {
			ends = appendEnds(appendEnds(ends, s.suspects.byQPN), s.suspects.byPeerQPN)
		}
	}
	return ends
}

func appendEnds(ends []qp.End, index map[uint32][]suspect) []qp.End {
	for _, list := range index {
		for i := range list {
			if list[i].trouble.What != "" {
				ends = append(ends, list[i].End)
			}
		}
	}
	return ends
}

// hasTrouble reports whether some connection is troubled now.
func (r *shard) hasTrouble() bool {
	return r.mayHaveTrouble() && slices.ContainsFunc(r.flows, func(k retention) bool { return k.troubled(r.newest) })
}

func (r *shard) mayHaveTrouble() bool {
	return r.troubledAt != 0 && r.newest-r.troubledAt <= flow.TroubleLasts
}

// updateSuspects reports whether there may be any.
func (r *shard) updateSuspects() bool {
	if !r.mayHaveTrouble() {
		return false
	}
	if r.suspects == nil || r.suspects.frames != r.frames {
		r.suspects = r.findSuspects()
	}
	return true
}

func (r *shard) findSuspects() *suspects {
	s, t := &suspects{byQPN: map[uint32][]suspect{}, byPeerQPN: map[uint32][]suspect{}, frames: r.frames}, r.tracker
	for f := range t.All() {
		if f.Failed() && t.Troubled(f) {
			refuser := f
			if peer := t.Peer(f); peer != nil && !f.Refused() {
				refuser = peer
			}
			s.add(t, f, Trouble{"a fatal NAK", t.Key(refuser), true})
		} else if t.Retrying(f) {
			s.add(t, f, Trouble{"an unanswered retry", t.Key(f), false})
		}
	}
	if len(s.byPeerQPN) == 0 {
		return s
	}
	// Many peers have a QP of the same number. A QP that is known to talk to another of them is not the one in trouble.
	for f := range t.All() {
		if s.byPeerQPN[t.Key(f).QPN] != nil && t.LikelyPeer(f) != nil && t.Latest()-t.Last(f).Time <= flow.TroubleLasts {
			s.add(t, f, Trouble{})
		}
	}
	return s
}

func (s *suspects) add(t *flow.Tracker, f *flow.Flow, trouble Trouble) {
	key := t.Key(f)
	sender, receiver := qp.Sender(&key), qp.Receiver(&key)
	sender.Local, sender.Remote, receiver.Local, receiver.Remote = f.Outbound(), f.Inbound(), f.Inbound(), f.Outbound()
	if peer := t.LikelyPeer(f); peer != nil {
		qpn := t.Key(peer).QPN
		sender.QPN, receiver.PeerQPN = &qpn, &qpn
		s.byQPN[qpn] = append(s.byQPN[qpn], suspect{sender, trouble})
	} else {
		s.byPeerQPN[key.QPN] = append(s.byPeerQPN[key.QPN], suspect{sender, trouble})
	}
	s.byQPN[key.QPN] = append(s.byQPN[key.QPN], suspect{receiver, trouble})
}
