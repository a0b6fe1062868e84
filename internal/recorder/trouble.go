package recorder

import (
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Trouble returns "a fatal NAK" or "an unanswered retry" if one of the QP's two flows lately had that, and otherwise "".
func (r *Recorder) Trouble(qp *packet.QP) string {
	if r.marks.until == 0 || r.newest >= r.marks.until {
		return ""
	}
	found := ""
	for i := range r.marks.buckets {
		for _, m := range &r.marks.buckets[i] {
			if m.tag == 0 {
				continue
			}
			f := &r.flows.slots[m.slot]
			if f.qpn != qp.LQPN && f.qpn != qp.RQPN || f.last < r.newest-lately || !f.fatal && f.pinned != byRequests {
				continue
			}
			switch opposite, ok := r.belongs(f, qp); {
			case !ok:
			case f.fatal:
				return "a fatal NAK"
			case f.unanswered(opposite):
				found = "an unanswered retry"
			}
		}
	}
	return found
}

// belongs reports whether f is a flow of the QP, and returns the other one if that is known.
func (r *Recorder) belongs(f *flow, qp *packet.QP) (opposite *flow, ok bool) {
	if f.qpn == qp.LQPN && isLocal(qp, f.dst) && mayBe(qp.Peer, f.src) {
		return r.flows.find(&f.dst, &f.src, qp.RQPN), true
	}
	if f.qpn != qp.RQPN || qp.RQPN == 0 || !isLocal(qp, f.src) || !mayBe(qp.Peer, f.dst) {
		return nil, false
	}
	opposite = r.flows.find(&f.dst, &f.src, qp.LQPN)
	if opposite != nil || known(qp.Peer) {
		return opposite, true
	}
	// Many peers have a QP of that number. This one is not the QP's if the QP hears from another.
	for i := range r.flows.slots {
		if in := &r.flows.slots[i]; in.qpn == qp.LQPN && in.dst == f.src && in.last >= r.newest-lately {
			return nil, false
		}
	}
	return nil, true
}

// unanswered reports whether the last retry of f has had no answer from the opposite flow, which may be nil.
func (f *flow) unanswered(opposite *flow) bool {
	e := &f.episode
	if opposite == nil || !opposite.answers {
		// With no answers to go by, a sender that went on has had one.
		return !e.answered && (e.fresh == 0 || e.signalled)
	}
	past := distance(e.psn, opposite.answerPSN)
	return past < 0 || past == 0 && opposite.refused
}

func known(end netip.AddrPort) bool { return end.Addr().IsValid() && !end.Addr().IsUnspecified() }

func mayBe(end netip.AddrPort, gid roce.GID) bool {
	return !known(end) || roce.GIDFrom(end.Addr()) == gid
}

func isLocal(qp *packet.QP, gid roce.GID) bool {
	if known(qp.Local) || len(qp.PortGIDs) == 0 {
		return mayBe(qp.Local, gid)
	}
	return slices.ContainsFunc(qp.PortGIDs, func(addr netip.Addr) bool { return roce.GIDFrom(addr) == gid })
}
