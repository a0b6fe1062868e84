// Package anonymize writes capture files that do not tell whose they are. docs/sharing.md says what stays in them.
//
// It works from what may stay. Every value is built anew, field by field, and every text from known words. So a field
// or a sentence that is added elsewhere stays out of the file until it is added here.
package anonymize

import (
	"bytes"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/roce"
)

// Anonymizer gives addresses and names their stand-ins. It belongs to one goroutine.
type Anonymizer struct {
	*addresses
	*names
	keyID string
	// portGIDs are the last that a QP had, and standInGIDs theirs. The QPs of a port share both.
	portGIDs, standInGIDs []netip.Addr
}

// New returns an Anonymizer. Those with equal keys give equal stand-ins.
func New(key Key) *Anonymizer {
	return &Anonymizer{addresses: newAddresses(key), names: newNames(key), keyID: key.ID()}
}

// Pair is a stand-in, and what it stands for. Real is not safe to print as it is.
type Pair struct{ Kind, StandIn, Real string }

// Mapping returns every stand-in that was given so far: the addresses first, each kind in the order of the real ones.
func (a *Anonymizer) Mapping() (pairs []Pair) {
	for _, gid := range slices.SortedFunc(maps.Keys(a.gids), func(x, y roce.GID) int { return x.Addr().Compare(y.Addr()) }) {
		pairs = append(pairs, Pair{"address", a.gids[gid].String(), gid.String()})
	}
	for _, prefix := range slices.SortedFunc(maps.Keys(a.prefixes), netip.Prefix.Compare) {
		pairs = append(pairs, Pair{"prefix", prefixText(a.prefixes[prefix]), prefixText(prefix)})
	}
	for _, mac := range slices.SortedFunc(maps.Keys(a.macs), func(x, y roce.MAC) int { return bytes.Compare(x[:], y[:]) }) {
		pairs = append(pairs, Pair{"mac", a.macs[mac].String(), mac.String()})
	}
	for _, guid := range slices.Sorted(maps.Keys(a.guids)) {
		pairs = append(pairs, Pair{"guid", fmt.Sprintf("%#x", a.guids[guid]), fmt.Sprintf("%#x", guid)})
	}
	return append(pairs, slices.SortedFunc(maps.Keys(a.given), func(x, y Pair) int {
		return strings.Compare(x.Kind+" "+x.Real, y.Kind+" "+y.Real)
	})...)
}

func prefixText(p netip.Prefix) string {
	const mappedBits = 96
	if p.Addr().Is4In6() {
		p = netip.PrefixFrom(p.Addr().Unmap(), p.Bits()-mappedBits)
	}
	return p.String()
}

// Table returns pairs as lines that are safe for a terminal.
func Table(pairs []Pair, indent string) string {
	rows := [][]string{{"KIND", "STAND-IN", "REAL"}}
	for _, p := range pairs {
		rows = append(rows, []string{p.Kind, p.StandIn, p.Real})
	}
	var page text.Page
	page.Table(indent, rows)
	return page.String()
}
