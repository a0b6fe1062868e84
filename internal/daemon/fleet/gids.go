package fleet

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"

	"github.com/rocecap/rocecap/filter"
)

// maxAsked is how many addresses an operator's snapshot can name.
const maxAsked = 64

// GIDs is a flag that takes addresses in any form that a filter does.
type GIDs []netip.Addr

func (g *GIDs) String() string { return "" }

// Type names the value in the help.
func (g *GIDs) Type() string { return "ADDRESS" }

// Set adds a comma list.
func (g *GIDs) Set(list string) error {
	for s := range strings.SplitSeq(list, ",") {
		gid, ok := parseGID(strings.TrimSpace(s))
		switch {
		case !ok:
			return fmt.Errorf("%s is not one address: write it like 192.0.2.1 or fe80::1", text.Quote(s))
		case slices.Contains(*g, gid):
		case len(*g) == maxAsked:
			return fmt.Errorf("one snapshot can name at most %d addresses", maxAsked)
		default:
			*g = append(*g, gid)
		}
	}
	return nil
}

func parseGID(text string) (netip.Addr, bool) {
	if strings.ContainsAny(text, " @") { // The filter parser would accept more than an address.
		return netip.Addr{}, false
	}
	f, err := filter.Parse("src gid " + text)
	if err != nil {
		return netip.Addr{}, false
	}
	program, err := filter.Compile([]*filter.Filter{f})
	if err != nil || len(program.Tests) != 1 || len(program.Tests[0].Prefixes) != 1 {
		return netip.Addr{}, false
	}
	prefix := program.Tests[0].Prefixes[0]
	return prefix.Addr().Unmap(), prefix.IsSingleIP()
}
