// Package filtertest makes random filters and frames for property tests. Both
// draw on the same few values, so that a test often holds and often does not.
package filtertest

import (
	"fmt"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"strings"
)

// Most values lie at a power of two, where a range that is cut into prefixes or
// table rows goes wrong first.
var (
	qpns    = []uint32{0, 1, 2, 0x11, 0x12, 0x13, 0xff, 0x100, 0xfff, 0x1000, 0xffff, 0x10000, 0x120000, 0x7fffff, 0x800000, 0xffffff}
	opcodes = []uint32{0x00, 0x04, 0x0a, 0x0c, 0x10, 0x11, 0x12, 0x14, 0x1d, 0x24, 0x51, 0x64, 0x65, 0x80, 0x81, 0xb1, 0xff}
	vlans   = []uint32{0, 1, 100, 0xff, 0x100, 0x800, 0xfff}
	dscps   = []uint32{0, 1, 26, 31, 32, 48, 63}
	pkeys   = []uint32{0, 0xff, 0x7fff, 0x8000, 0x8001, 0xff00, 0xffff}

	ipv4s = addresses("192.0.2.1", "192.0.2.2", "192.0.2.129", "192.0.3.1", "198.51.100.7", "0.0.0.0")
	gids  = addresses("fe80::1", "fe80::2", "fe80:0:0:1::1", "2001:db8::1", "2001:db8:8000::1", "::", "::192.0.2.1",
		"::ffff:192.0.2.1", "::ffff:198.51.100.7", "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff")
)

func addresses(texts ...string) []netip.Addr {
	var all []netip.Addr
	for _, text := range texts {
		all = append(all, netip.MustParseAddr(text))
	}
	return all
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

func oneIn(r *rand.Rand, n int) bool { return r.IntN(n) == 0 }

// near returns a value of the pool or, less often, a neighbour or any value of
// the field, whose width is that of the pool's last value.
func near(r *rand.Rand, pool []uint32) uint32 {
	mask := uint32(1)<<bits.Len32(pool[len(pool)-1]) - 1
	value := pick(r, pool...)
	if oneIn(r, 4) {
		value = pick(r, value-1, value+1, r.Uint32())
	}
	return value & mask
}

// Filter returns a valid filter, now and then the empty one. It has at most 8
// tests, so that as many filters as a source takes fit in one program.
func Filter(r *rand.Rand) string {
	if oneIn(r, 50) {
		return ""
	}
	return expression(r, pick(r, 1, 1, 2, 2, 3, 4, 6, 8))
}

func expression(r *rand.Rand, tests int) string {
	not := pick(r, "", "", "", "", "", "not ", "!", "NOT not ")
	if tests == 1 {
		return not + test(r)
	}
	if tests == 2 && oneIn(r, 3) {
		return not + twoTests(r)
	}
	var operands []string
	for left := tests; left > 0; {
		n := 1 + r.IntN(min(left, tests-1))
		operands = append(operands, expression(r, n))
		left -= n
	}
	return not + "(" + strings.Join(operands, pick(r, " and ", " or ", " && ", "||")) + ")"
}

// twoTests returns one of tcpdump's forms that take two steps.
func twoTests(r *rand.Rand) string {
	return pick(r, "ip", "ip6", "ip proto 17", "ether proto 0x86dd", "src and dst net "+prefix(r),
		"("+pick(r, "host ", "src ", "dst net ")+prefix(r)+pick(r, " or ", " and ", " and not ")+prefix(r)+")")
}

func test(r *rand.Rand) string {
	switch r.IntN(20) {
	case 18:
		return pick(r, "udp", "port 4791", "udp port 4791", "udp dst port 4791", "ether proto 0x8915")
	case 19:
		return pick(r, "", "src ", "dst ", "src or dst ") + "net " + pick(r, prefix(r), "192.0.2", "192.0.2.0 mask 255.255.255.128")
	case 14:
		return "pfc"
	case 15:
		return pick(r, "", "src ", "dst ") + "lid " + list(r, func() string { return numbers(r, pkeys) })
	case 16, 17:
		return "psn " + list(r, func() string { return pick(r, numbers(r, qpns), numbers(r, qpns), "0xfffffe-0x12") })
	case 12, 13:
		return OwnerTest(r)
	case 0, 1, 2:
		return pick(r, "qpn ", "QPN ") + list(r, func() string { return numbers(r, qpns) })
	case 3, 4, 5:
		return pick(r, "", "src ", "dst ") + pick(r, "gid ", "host ") + list(r, func() string { return prefix(r) })
	case 6:
		return "op " + list(r, func() string { return pick(r, "send", "write", "read", "atomic", "ack", numbers(r, opcodes)) })
	case 7:
		return "vlan " + list(r, func() string { return numbers(r, vlans) })
	case 8:
		return pick(r, "dscp "+numbers(r, dscps), "pkey "+list(r, func() string { return numbers(r, pkeys) }))
	default:
		return pick(r, "nak", "rnr", "cnp", "cm", "ce", "v1", "v2", "vlan")
	}
}

func list(r *rand.Rand, item func() string) string {
	items := make([]string, pick(r, 1, 1, 2, 3, 6))
	for i := range items {
		items[i] = item()
	}
	return strings.Join(items, pick(r, ",", ", "))
}

func numbers(r *rand.Rand, pool []uint32) string {
	format := pick(r, "%d", "%#x", "%06d", "0X%04X")
	a, b := near(r, pool), near(r, pool)
	if oneIn(r, 3) {
		return fmt.Sprintf(format+"-"+format, min(a, b), max(a, b))
	}
	return fmt.Sprintf(format, a)
}

func prefix(r *rand.Rand) string {
	if oneIn(r, 2) {
		return pick(r, ipv4s...).String() + pick(r, "", "", "", "/0", "/8", "/23", "/24", "/25", "/30", "/31", "/32")
	}
	gid := pick(r, gids...)
	length := pick(r, "", "", "", "/33", "/63", "/64", "/65", "/95", "/96", "/120", "/126", "/127", "/128")
	if !gid.Is4In6() && oneIn(r, 5) {
		length = pick(r, "/0", "/1", "/10", "/32")
	}
	return pick(r, gid.String(), gid.StringExpanded()) + length
}
