package incident

import (
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

// mostAddresses exceeds the number of peers that the fleet asks, as some addresses are this host's own.
const mostAddresses = 64

// addresses returns the addresses of the hosts that may have seen the failure, likeliest first: those of the faults and the triggers, or
// if there are none, those of the connections that were active last.
func (d *document) addresses() []netip.Addr {
	var found []netip.Addr
	add := func(a netip.Addr) {
		a = a.Unmap().WithZone("")
		if a.IsValid() && !a.IsUnspecified() && !a.IsMulticast() && len(found) < mostAddresses && !slices.Contains(found, a) {
			found = append(found, a)
		}
	}
	for _, f := range d.Triggers {
		add(f.Flow.Src.IP())
		add(f.Flow.Dst.IP())
	}
	if d.Analysis == nil {
		return found
	}
	for _, f := range d.Analysis.Faults() {
		if !f.Earlier {
			add(f.Src.IP())
			add(f.Dst.IP())
		}
	}
	if len(found) > 0 {
		return found
	}
	connections := slices.Clone(d.Analysis.Connections)
	slices.SortStableFunc(connections, func(a, b *conn.Connection) int { return b.End.Compare(a.End) })
	for _, c := range connections {
		add(c.Ends[0].Address.IP())
		add(c.Ends[1].Address.IP())
	}
	return found
}
