package filter

import (
	"cmp"
	"maps"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// clockError is how far a frame's time may be from the host's clock.
const clockError = int64(10 * time.Millisecond)

// Follower is a filter whose lqpn, pid and comm tests learn of QPs one by one, and hold for a frame only within a
// QP's lifetime. Unlike Bind, a change costs the same however many QPs there are. It belongs to one goroutine.
type Follower struct {
	root  *node
	tests []*followed
	// ports numbers the ports from 1, by each of their addresses.
	ports map[netip.Addr]int
	// now is the time of the frame that is being matched.
	now int64
}

// Follow returns a Follower that knows no QPs yet.
func (f *Filter) Follow() *Follower {
	w := &Follower{ports: map[netip.Addr]int{}}
	if f.root != nil {
		w.root = f.root.withFlowTests(false, func(n *node, _ bool) {
			t := &followed{selects: n.test.owners.selector(), now: &w.now, last: map[place]*tenure{}, byFlow: map[Flow][]*tenure{}}
			n.test, w.tests = Test{Field: FieldFlow, owners: n.test.owners, followed: t}, append(w.tests, t)
		})
	}
	return w
}

// Loosened returns a filter without lqpn, pid and comm tests, which selects all that f could under any QPs.
func (f *Filter) Loosened() *Filter {
	if !f.NeedsQPs() {
		return f
	}
	return &Filter{text: f.text, pauses: f.pauses, root: f.root.withFlowTests(false, func(n *node, inverted bool) {
		n.test, n.negated = Test{Field: FieldOpcode, Ranges: []Range{{0, math.MaxUint8}}}, inverted
	})}
}

// withFlowTests copies a tree, and lets change alter its flow tests. inverted tells if the nodes above negate a test.
func (n *node) withFlowTests(inverted bool, change func(test *node, inverted bool)) *node {
	c := &node{kind: n.kind, negated: n.negated, test: n.test, at: n.at}
	for _, operand := range n.operands {
		c.operands = append(c.operands, operand.withFlowTests(inverted != n.negated, change))
	}
	if n.kind == leaf && n.test.Field == FieldFlow {
		change(c, inverted)
	}
	return c
}

// Add takes QPs that have appeared, changed or gone, in that order, as learned at a time in Unix nanoseconds.
func (w *Follower) Add(qps []packet.QP, at int64) {
	for i := range qps {
		where := place{w.portOf(&qps[i]), qp.NameOf(&qps[i])}
		for _, t := range w.tests {
			t.add(&qps[i], where, at)
		}
	}
}

// place is where one QP follows another. Hosts that are alike have the same names, so the port is part of it.
type place struct {
	port int
	name qp.Name
}

// portOf knows a port by any address that it has had, as those change while QPs live. It gives 0 if there is none.
func (w *Follower) portOf(q *packet.QP) int {
	addrs := q.PortGIDs
	if len(addrs) == 0 {
		own, known := qp.WireAddr(q.Address())
		if !known {
			return 0
		}
		addrs = []netip.Addr{own.IP()}
	}
	port := len(w.ports) + 1
	if i := slices.IndexFunc(addrs, func(addr netip.Addr) bool { return w.ports[addr] != 0 }); i >= 0 {
		port = w.ports[addrs[i]]
	}
	for _, addr := range addrs {
		w.ports[addr] = cmp.Or(w.ports[addr], port)
	}
	return port
}

// Forget lets go of the QPs that went before a time. Over many calls, it takes little time for each QP.
func (w *Follower) Forget(before int64) {
	for _, t := range w.tests {
		if t.added > t.kept+64 {
			t.forget(before)
		}
	}
}

// Match is Filter.Match for a frame of that time.
func (w *Follower) Match(p *roce.Packet, at int64) bool {
	w.now = at
	return w.root == nil || w.root.match(p)
}

// followed is one test's knowledge of QPs.
type followed struct {
	selects func(*packet.QP) bool
	now     *int64
	// last has the latest QP of each place, selected or not. byFlow has the selected ones, with Flow.Local 0.
	last   map[place]*tenure
	byFlow map[Flow][]*tenure
	// added counts the changes since forget, which left kept QPs.
	added, kept int
}

// tenure is the time for which a connection had its QP's number.
type tenure struct {
	// created is 0 if unknown. The QP sends nothing after destroyed, and frames to it are another's after until.
	created, from, destroyed, until int64
	rqpn, pid                       uint32
	flows                           []Flow
	locals                          []roce.GID
}

func (t *followed) add(q *packet.QP, where place, at int64) {
	last, next := t.last[where], &tenure{from: math.MinInt64, destroyed: math.MaxInt64, until: math.MaxInt64, rqpn: q.RQPN, pid: uint32(q.PID)}
	if !q.Created.IsZero() {
		next.created = q.Created.UnixNano()
		next.from = next.created - clockError
	}
	// A QP gets its port only as it is set up.
	if nowhere := (place{name: where.name}); last == nil && t.last[nowhere] != nil && t.last[nowhere].isContinuedBy(next) {
		last = t.last[nowhere]
		delete(t.last, nowhere)
	}
	switch {
	case last == nil:
	case next.created < last.created && (next.created != 0 || !q.Destroyed.IsZero()):
		return // A file may tell of a QP again after its successor.
	case last.isContinuedBy(next):
		next.from = last.from
		t.unindex(last)
	case next.created > last.created:
		last.until = min(last.until, next.created)
	default:
		next.from = connectedAt(q, at)
		last.until = min(last.until, next.from)
	}
	if !q.Destroyed.IsZero() {
		next.destroyed, next.until = q.Destroyed.UnixNano()+clockError, q.Destroyed.Add(qp.Linger).UnixNano()
	}
	if t.last[where] = next; t.selects(q) {
		next.flows, next.locals = appendFlows(nil, q, 0), localGIDs(q)
		for _, f := range next.flows {
			t.byFlow[f] = append(t.byFlow[f], next)
		}
	}
	t.added++
}

func (t *tenure) isContinuedBy(next *tenure) bool {
	sameQP := t.created == next.created && (t.created != 0 || t.pid == next.pid || t.pid == 0)
	return sameQP && (t.rqpn == 0 || t.rqpn == next.rqpn)
}

func connectedAt(q *packet.QP, otherwise int64) int64 {
	for _, change := range slices.Backward(q.States) {
		if change.State == "RTR" {
			return change.Time.UnixNano() - clockError
		}
	}
	return otherwise
}

func (t *followed) unindex(old *tenure) {
	for _, f := range old.flows {
		list := t.byFlow[f]
		for i, candidate := range slices.Backward(list) { // It is among the latest.
			if candidate == old {
				list = slices.Delete(list, i, i+1)
				break
			}
		}
		if t.byFlow[f] = list; len(list) == 0 {
			delete(t.byFlow, f)
		}
	}
}

func (t *followed) forget(before int64) {
	isOver := func(one *tenure) bool { return one.until < before }
	maps.DeleteFunc(t.last, func(_ place, one *tenure) bool { return isOver(one) })
	for f, list := range t.byFlow {
		if t.byFlow[f] = slices.DeleteFunc(list, isOver); len(t.byFlow[f]) == 0 {
			delete(t.byFlow, f)
		}
	}
	t.added, t.kept = 0, len(t.last)
}

func (t *followed) hasRole(p *roce.Packet, role Role, qpn uint32, local *roce.GID) bool {
	f := Flow{Role: role, QPN: qpn}
	if t.has(f, p, local) {
		return true
	}
	f.Peer = p.Dst
	return role == RoleOut && f.Peer != roce.GID{} && t.has(f, p, local)
}

func (t *followed) has(f Flow, p *roce.Packet, local *roce.GID) bool {
	now := *t.now
	for _, one := range slices.Backward(t.byFlow[f]) {
		lives := one.from <= now && now < one.until && (f.Role == RoleIn || now < one.destroyed)
		if lives && (p.Version == roce.IB || slices.Contains(one.locals, *local)) {
			return true
		}
	}
	return false
}
