package recordings

import (
	"cmp"
	"net/netip"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// FlowMatcher applies a filter where there is no frame: to a flow, a route or a QP.
type FlowMatcher struct{ filter *filter.Filter }

// NewFlowMatcher takes the QPs for the filter's lqpn, pid and comm tests.
func NewFlowMatcher(f *filter.Filter, qps []packet.QP) FlowMatcher {
	bound, _ := f.Bind(qps)
	return FlowMatcher{bound}
}

// Decides reports whether the filter tests only addresses, QPNs and owners. If not, only a frame can tell.
func (m FlowMatcher) Decides() bool {
	return !m.filter.MatchesPauses() && !m.filter.Reads(filter.FieldOpcode, filter.FieldSyndrome, filter.FieldTrafficClass, filter.FieldVersion,
		filter.FieldVLAN, filter.FieldPKey, filter.FieldCM, filter.FieldPSN)
}

// Flow reports whether the filter selects the flow's frames.
func (m FlowMatcher) Flow(key flow.Key) bool {
	b := flow.Headers{}.Builder(key.Route)
	b.QPN = key.QPN
	link, frame := packet.LinkEthernet, b.Append(nil)
	if slid, ok := key.Src.LID(); ok {
		dlid, _ := key.Dst.LID()
		link, frame = packet.LinkInfiniBand, b.AppendInfiniBand(nil, roce.LRH{SLID: slid, DLID: dlid})
	}
	var p roce.Packet
	return p.ParseLink(link, frame) && m.filter.Match(&p)
}

// Route reports whether the filter may select a flow between two ports, in either direction.
func (m FlowMatcher) Route(r flow.Route) bool {
	return m.filter.Reads(filter.FieldQPN, filter.FieldFlow) || m.Flow(flow.Key{Route: r}) || m.Flow(flow.Key{Route: r.Reverse()})
}

// QP reports whether the filter selects what the QP receives or sends.
func (m FlowMatcher) QP(q *packet.QP) bool {
	own := q.PortGIDs
	if q.Address().IsValid() || len(own) == 0 {
		own = []netip.Addr{q.Address()}
	}
	for _, addr := range own {
		in := flow.Route{Src: cmp.Or(q.PeerAddress(), netip.IPv6Unspecified()).As16(), Dst: cmp.Or(addr, netip.IPv6Unspecified()).As16()}
		if m.Flow(flow.Key{Route: in, QPN: q.LQPN}) || q.RQPN != 0 && m.Flow(flow.Key{Route: in.Reverse(), QPN: q.RQPN}) {
			return true
		}
	}
	return false
}
