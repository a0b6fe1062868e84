package analysis

import (
	"slices"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	maxQPEntries = 1 << 17
	// maxNamesakes is how many entries are kept for one QPN: other devices and hosts, and earlier users.
	maxNamesakes = 64
)

type qpEntry struct {
	packet.QP
	frame uint64
}

// qpTable is what the capture says of its hosts' queue pairs.
type qpTable struct {
	byLocal, byRemote map[uint32][]*qpEntry
	size              int
}

func (t *qpTable) add(qp *packet.QP, frame uint64) {
	if t.byLocal == nil {
		t.byLocal, t.byRemote = map[uint32][]*qpEntry{}, map[uint32][]*qpEntry{}
	}
	known := slices.ContainsFunc(t.byLocal[qp.LQPN], func(e *qpEntry) bool {
		return e.Device == qp.Device && e.RQPN == qp.RQPN && e.Owner == qp.Owner && e.Peer == qp.Peer &&
			slices.Equal(e.PortGIDs, qp.PortGIDs)
	})
	if known || t.size >= maxQPEntries {
		return
	}
	entry := &qpEntry{*qp, frame}
	push := func(list []*qpEntry) []*qpEntry { return append(list[max(0, len(list)+1-maxNamesakes):], entry) }
	t.size++
	t.byLocal[qp.LQPN] = push(t.byLocal[qp.LQPN])
	if qp.RQPN != 0 {
		t.byRemote[qp.RQPN] = push(t.byRemote[qp.RQPN])
	}
}

// endQuery describes one end of a connection. A QPN is nil if unknown.
type endQuery struct {
	address, peer roce.GID
	qpn, peerQPN  *uint32
	// local and remote tell where the frames' direction flags put this end, which is all that there is without GIDs.
	local, remote bool
	// frame is the last of the connection.
	frame uint64
}

func (e *qpEntry) matches(q *endQuery) bool {
	if q.qpn != nil && e.LQPN != *q.qpn || q.peerQPN != nil && e.RQPN != 0 && e.RQPN != *q.peerQPN {
		return false
	}
	if isLID(q.address) || len(e.PortGIDs) == 0 && !e.Local.IsValid() {
		return q.local || !q.remote && q.qpn != nil && q.peerQPN != nil && e.RQPN != 0 && e.RQPN != e.LQPN
	}
	if e.Peer.IsValid() && !e.Peer.Addr().IsUnspecified() && roce.GIDFrom(e.Peer.Addr()) != q.peer {
		return false
	}
	return e.Local.IsValid() && roce.GIDFrom(e.Local.Addr()) == q.address || slices.Contains(e.PortGIDs, q.address.Addr())
}

// find returns the entry for an end, or nil if there is none or it could be several QPs.
func (t *qpTable) find(q *endQuery) *qpEntry {
	var list []*qpEntry
	if q.qpn != nil {
		list = t.byLocal[*q.qpn]
	} else if q.peerQPN != nil {
		list = t.byRemote[*q.peerQPN]
	}
	var found *qpEntry
	for _, e := range list {
		switch {
		case !e.matches(q):
		case found == nil:
			found = e
		case e.frame > q.frame && found.RQPN != 0:
			// A later user of the number.
		case e.LQPN != found.LQPN:
			return nil
		default:
			found = e
		}
	}
	return found
}

// tablePartner returns the unpaired flow that the QP table gives as the other direction of f.
func (a *Analyzer) tablePartner(f *flow) *flow {
	if a.qps.size == 0 || f.key.source != 0 {
		return nil
	}
	k := &f.key
	var qpn uint32
	if e := a.qps.find(&endQuery{k.dst, k.src, &k.qpn, nil, f.inbound, f.outbound, a.now.frame}); e != nil && e.RQPN != 0 {
		qpn = e.RQPN
	} else if e := a.qps.find(&endQuery{k.src, k.dst, nil, &k.qpn, f.outbound, f.inbound, a.now.frame}); e != nil {
		qpn = e.LQPN
	} else {
		return nil
	}
	if other := a.flows.byKey[flowKey{routeKey: k.reverse(), qpn: qpn}]; other != nil && other != f && other.waiting() {
		return other
	}
	return nil
}

// name fills in the owners of a connection, and a QPN that no frame showed.
func (t *qpTable) name(c *conn) {
	if t.size == 0 {
		return
	}
	for _, i := range []int{1, 0} {
		end, peer := &c.Ends[i], &c.Ends[1-i]
		e := t.find(&endQuery{c.addresses[i], c.addresses[1-i], end.QPN, peer.QPN, c.local[i], c.remote[i], c.last.frame})
		if e == nil {
			continue
		}
		end.QPN = new(e.LQPN)
		if e.Owner != (packet.Owner{}) {
			end.Owner = new(e.Owner)
		}
		if peer.QPN == nil && e.RQPN != 0 {
			peer.QPN = new(e.RQPN)
		}
	}
}
