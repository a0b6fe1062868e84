package conn

import (
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

// QPs returns the file's QP table, which is whole once the Analyzer has finished.
func (a *Analyzer) QPs() *qp.Table { return &a.qps }

// places returns whether the frames' direction flags put each end on the capturing host, or off it. End 0 sends f.
func (a *Analyzer) places(f *flow.Flow) (local, remote [2]bool) {
	for end, f := range [2]*flow.Flow{f, a.tracker.Peer(f)} {
		switch {
		case f == nil:
		case f.Outbound():
			local[end], remote[1-end] = true, true
		case f.Inbound():
			remote[end], local[1-end] = true, true
		}
	}
	return local, remote
}

// lastOf returns the last frame of a flow's connection.
func (a *Analyzer) lastOf(f *flow.Flow) flow.Moment {
	last := a.tracker.Last(f)
	if peer := a.tracker.Peer(f); peer != nil && a.tracker.Last(peer).Frame > last.Frame {
		return a.tracker.Last(peer)
	}
	return last
}

// ends returns the sender and the receiver of a flow, and whether the QP table has either.
func (a *Analyzer) ends(f *flow.Flow) (ends [2]End, known bool) {
	key := a.tracker.Key(f)
	ends = [2]End{{Address: key.Src}, {Address: key.Dst, QPN: new(key.QPN)}}
	if peer := a.tracker.Peer(f); peer != nil {
		ends[0].QPN = new(a.tracker.Key(peer).QPN)
	} else if key.Source != 0 {
		ends[0].QPN = new(key.Source - 1)
	}
	local, remote := a.places(f)
	return ends, a.name(&ends, local, remote, a.lastOf(f), a.portName(f))
}

// name fills in the owners, and a QPN that no frame showed. It reports whether the QP table has either end.
func (a *Analyzer) name(ends *[2]End, local, remote [2]bool, at flow.Moment, port string) (known bool) {
	for _, i := range []int{1, 0} {
		end, peer := &ends[i], &ends[1-i]
		e := a.qps.Find(qp.End{Addr: end.Address, Peer: peer.Address, QPN: end.QPN, PeerQPN: peer.QPN, Local: local[i], Remote: remote[i], Port: port, At: int64(at.Frame), Time: a.WallTime(at.Time)})
		if e == nil {
			continue
		}
		known, end.QPN = true, new(e.LQPN)
		if owner := e.Owner(); owner != (packet.Owner{}) {
			end.Owner = new(owner)
		}
		if peer.QPN == nil && e.RQPN != 0 {
			peer.QPN = new(e.RQPN)
		}
	}
	return known
}

// peerQPN returns the number of the QP that sends a flow, if the QP table has it.
func (a *Analyzer) peerQPN(f *flow.Flow) (uint32, bool) {
	if a.qps.Len() == 0 {
		return 0, false
	}
	key := a.tracker.Key(f)
	find := func(end qp.End, local, remote bool) *qp.Entry {
		now := a.tracker.Now()
		end.Local, end.Remote, end.At, end.Time = local, remote, int64(now.Frame), a.WallTime(now.Time)
		end.Port = a.portName(f)
		return a.qps.Find(end)
	}
	if e := find(qp.Receiver(&key), f.Inbound(), f.Outbound()); e != nil && e.RQPN != 0 {
		return e.RQPN, true
	}
	if e := find(qp.Sender(&key), f.Outbound(), f.Inbound()); e != nil {
		return e.LQPN, true
	}
	return 0, false
}
