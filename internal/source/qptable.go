package source

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// linger is how long a QP that has gone stays in the table, so that its last
// frames and the peer's retries are still selected.
const linger = 2 * time.Second

type qpKey struct {
	device string
	port   int
	lqpn   uint32
}

// Every port has a QP 1, but other numbers belong to the device, and such a QP
// gets its port only once it is set up.
func keyOf(qp *packet.QP) qpKey {
	if qp.LQPN <= 1 {
		return qpKey{qp.Device, qp.Port, qp.LQPN}
	}
	return qpKey{device: qp.Device, lqpn: qp.LQPN}
}

type qpEntry struct {
	qp     packet.QP
	listed time.Time
	// missing is when a listing first lacked it. One listing proves little, as it is no snapshot.
	missing time.Time
}

// qpTable is the QPs that there are, or were a moment ago.
type qpTable struct {
	entries map[qpKey]qpEntry
	// news is what has appeared or changed since takeNews.
	news map[qpKey]packet.QP
}

func newQPTable() *qpTable {
	return &qpTable{entries: map[qpKey]qpEntry{}, news: map[qpKey]packet.QP{}}
}

// update takes a listing, and reports whether the table changed.
func (t *qpTable) update(qps []packet.QP, now time.Time) (changed bool) {
	for _, qp := range qps {
		key := keyOf(&qp)
		old, known := t.entries[key]
		// A cm_id often goes before its QP does.
		if known && !qp.Peer.IsValid() && old.qp.RQPN == qp.RQPN && old.qp.PID == qp.PID && old.qp.Peer.IsValid() {
			qp.Local, qp.Peer, qp.Owner = old.qp.Local, old.qp.Peer, old.qp.Owner
		}
		if !known || !sameQP(&old.qp, &qp) {
			t.news[key], changed = qp, true
		}
		t.entries[key] = qpEntry{qp: qp, listed: now}
	}
	for key, entry := range t.entries {
		switch {
		case entry.listed.Equal(now):
		case entry.missing.IsZero():
			entry.missing = now
			t.entries[key] = entry
		case now.Sub(entry.missing) >= linger:
			delete(t.entries, key)
			changed = true
		}
	}
	return changed
}

func sameQP(a, b *packet.QP) bool {
	return a.Port == b.Port && a.RQPN == b.RQPN && a.Type == b.Type && a.State == b.State &&
		a.Local == b.Local && a.Peer == b.Peer && a.Owner == b.Owner && slices.Equal(a.PortGIDs, b.PortGIDs)
}

func (t *qpTable) all() []packet.QP {
	qps := make([]packet.QP, 0, len(t.entries))
	for _, entry := range t.entries {
		qps = append(qps, entry.qp)
	}
	slices.SortFunc(qps, compareQPs)
	return qps
}

func (t *qpTable) takeNews() []packet.QP {
	news := slices.SortedFunc(maps.Values(t.news), compareQPs)
	clear(t.news)
	return news
}

func compareQPs(a, b packet.QP) int {
	return cmp.Or(cmp.Compare(a.Device, b.Device), cmp.Compare(a.Port, b.Port), cmp.Compare(a.LQPN, b.LQPN))
}
