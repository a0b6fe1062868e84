package incident

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/analysis"
)

// mostAddresses leaves room for this host's own among the most peers that are asked.
const mostAddresses = 64

// addresses returns the ends that may know more, likeliest first: those of the faults and the triggers, or
// if there are none, those of the connections that were active last.
func (d *document) addresses() []netip.Addr {
	var found []netip.Addr
	add := func(a netip.Addr) {
		a = a.Unmap().WithZone("")
		if a.IsValid() && !a.IsUnspecified() && !a.IsMulticast() && len(found) < mostAddresses && !slices.Contains(found, a) {
			found = append(found, a)
		}
	}
	addText := func(texts ...string) {
		for _, text := range texts {
			a, _ := netip.ParseAddr(text) // an InfiniBand LID is no address
			add(a)
		}
	}
	for _, f := range d.Triggers {
		add(f.Src)
		add(f.Dst)
	}
	if d.Analysis == nil {
		return found
	}
	faults := slices.DeleteFunc(slices.Clone(d.Analysis.Findings), func(f analysis.Finding) bool { return f.Severity == analysis.Info })
	slices.SortStableFunc(faults, func(a, b analysis.Finding) int {
		switch {
		case a.Severity == b.Severity:
			return cmp.Compare(a.Time.Sub(d.Time).Abs(), b.Time.Sub(d.Time).Abs())
		case a.Severity.Worse(b.Severity):
			return -1
		}
		return 1
	})
	for _, f := range faults {
		addText(f.Src, f.Dst)
	}
	if len(found) > 0 {
		return found
	}
	connections := slices.Clone(d.Analysis.Connections)
	slices.SortStableFunc(connections, func(a, b *analysis.Connection) int { return b.End.Compare(a.End) })
	for _, c := range connections {
		addText(c.Ends[0].Address, c.Ends[1].Address)
	}
	return found
}
