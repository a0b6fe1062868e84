package filter

import (
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// NeedsQPs reports whether the filter has an lqpn, pid or comm test. Such a
// test holds for no frame until [Filter.Bind] gives it the host's queue pairs.
func (f *Filter) NeedsQPs() bool { return f.Reads(FieldFlow) }

// Bind returns the filter with its lqpn, pid and comm tests resolved against
// qps, in place of any earlier table. It changes neither, and keeps no part of qps.
//
// The warnings tell of tests that select nothing, or more than was meant. Each
// is one line, and its text depends on the filter alone, so that a caller who
// binds again and again can show each once.
func (f *Filter) Bind(qps []packet.QP) (bound *Filter, warnings []string) {
	if !f.NeedsQPs() {
		return f, nil
	}
	b := binder{qps: qps}
	b.listLocals()
	root := f.root.withFlowTests(false, func(n *node, _ bool) { n.test = b.resolve(n.test.owners) })
	return &Filter{text: f.text, root: root, pauses: f.pauses}, b.warnings
}

// Equal reports whether f and g make the same tests in the same order, with
// the same flows bound, and so select the same frames. Either may be nil.
func (f *Filter) Equal(g *Filter) bool {
	if f == nil || g == nil {
		return f == g
	}
	return f.pauses == g.pauses && f.root.equal(g.root)
}

type binder struct {
	qps []packet.QP
	// locals are the distinct lists of local GIDs, in order, and localOf has each QP's.
	locals   [][]roce.GID
	localOf  []int
	warnings []string
}

// wireGID returns zero for an address that no frame carries.
func wireGID(addr netip.Addr) roce.GID {
	gid, _ := qp.WireAddr(addr)
	return roce.GID(gid)
}

func compareLists(a, b []roce.GID) int { return slices.CompareFunc(a, b, compareGIDs) }

// listLocals reads a port's GIDs once, however many QPs share them.
func (b *binder) listLocals() {
	type origin struct {
		own   roce.GID
		port  *netip.Addr
		count int
	}
	var lists [][]roce.GID
	known := map[origin]int{}
	b.localOf = make([]int, len(b.qps))
	for i := range b.qps {
		q := &b.qps[i]
		from := origin{own: wireGID(q.Address())}
		if from.own == (roce.GID{}) && len(q.PortGIDs) > 0 {
			from.port, from.count = &q.PortGIDs[0], len(q.PortGIDs)
		}
		if _, ok := known[from]; !ok {
			known[from], lists = len(lists), append(lists, localGIDs(q))
		}
		b.localOf[i] = known[from]
	}
	b.locals = slices.CompactFunc(slices.SortedFunc(slices.Values(lists), compareLists), slices.Equal)
	places := make([]int, len(lists))
	for i, list := range lists {
		places[i], _ = slices.BinarySearchFunc(b.locals, list, compareLists)
	}
	for i, list := range b.localOf {
		b.localOf[i] = places[list]
	}
}

func localGIDs(q *packet.QP) []roce.GID {
	if own := wireGID(q.Address()); own != (roce.GID{}) {
		return []roce.GID{own}
	}
	var gids []roce.GID
	for _, addr := range q.PortGIDs {
		if gid := roce.GID(addr.As16()); gid != (roce.GID{}) {
			gids = append(gids, gid)
		}
	}
	slices.SortFunc(gids, compareGIDs)
	return slices.Compact(gids)
}

// appendFlows appends the directions of QP i, with Local an index into b.locals.
func (b *binder) appendFlows(flows []Flow, i int) []Flow {
	return appendFlows(flows, &b.qps[i], b.localOf[i])
}

func appendFlows(flows []Flow, q *packet.QP, local int) []Flow {
	const qpnMask = 1<<24 - 1
	flows = append(flows, Flow{Role: RoleIn, QPN: q.LQPN & qpnMask, Local: local})
	switch {
	case q.Type == "UD" || q.Type == "GSI" || q.Type == "SMI":
		return append(flows, Flow{Role: RoleDatagram, QPN: q.LQPN & qpnMask, Local: local})
	case q.RQPN != 0:
		return append(flows, Flow{Role: RoleOut, QPN: q.RQPN & qpnMask, Peer: wireGID(q.PeerAddress()), Local: local})
	}
	return flows
}

func (b *binder) resolve(wanted owners) Test {
	test := Test{Field: FieldFlow, owners: wanted}
	selects := wanted.selector()
	used := make([]bool, len(b.locals))
	var chosen, others []int
	for i := range b.qps {
		if selects(&b.qps[i]) {
			chosen, used[b.localOf[i]] = append(chosen, i), true
		} else {
			others = append(others, i)
		}
	}
	// Lists that only other QPs use are left out, or those QPs would affect Equal.
	places := make([]int, len(b.locals))
	for i, list := range b.locals {
		if used[i] {
			places[i], test.Locals = len(test.Locals), append(test.Locals, list)
		}
	}
	flows := slices.Grow(test.Flows, 2*len(chosen))
	for _, i := range chosen {
		flows = b.appendFlows(flows, i)
	}
	for i := range flows {
		flows[i].Local = places[flows[i].Local]
	}
	slices.SortFunc(flows, compareFlows)
	test.Flows = slices.Compact(flows)
	test.index = indexFlows(test.Flows)

	b.warnOfUnresolved(&wanted, chosen)
	b.warnOfDevices(&wanted, chosen)
	b.warnOfSharing(&test, others)
	return test
}
