// Package flow is the one model of a connection. It names flows, does PSN
// arithmetic, follows each flow's sequence, pairs the two directions and says
// when a flow has stalled. The recorder, top and the analysis all build on it.
package flow

import (
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"regexp"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/roce"
)

// Addr is a port's address: its GID, or its LID on InfiniBand without a GRH.
// A LID is kept under the prefix 100::/64, which IPv6 reserves for discarding.
type Addr [16]byte

// GIDAddr returns the address of a port that is known by its GID.
func GIDAddr(gid roce.GID) Addr { return Addr(gid) }

// LIDAddr returns the address of a port that is known only by its LID.
func LIDAddr(lid uint16) Addr { return Addr{0: 1, 14: byte(lid >> 8), 15: byte(lid)} }

// LID returns the LID, if that is what the address is.
func (a Addr) LID() (uint16, bool) {
	return binary.BigEndian.Uint16(a[14:]), [14]byte(a[:14]) == [14]byte{1}
}

// IP returns the GID, with IPv4 in its plain form. It is not valid for a LID.
func (a Addr) IP() netip.Addr {
	if _, ok := a.LID(); ok {
		return netip.Addr{}
	}
	return roce.GID(a).Addr()
}

// String returns the GID, or "LID 5".
func (a Addr) String() string {
	if lid, ok := a.LID(); ok {
		return "LID " + strconv.Itoa(int(lid))
	}
	return roce.GID(a).String()
}

// MarshalText gives the same as String.
func (a Addr) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText reads what MarshalText wrote.
func (a *Addr) UnmarshalText(text []byte) error {
	if *a = parseAddr(string(text)); *a == (Addr{}) && string(text) != a.String() {
		return fmt.Errorf("%q is neither a GID nor a LID", text)
	}
	return nil
}

// Route is one direction between two ports.
type Route struct{ Src, Dst Addr }

// RouteOf returns the route that a packet takes.
func RouteOf(p *roce.Packet) Route {
	if p.Version == roce.IB {
		if lrh, ok := p.LRH(); ok && !lrh.Global {
			return Route{LIDAddr(lrh.SLID), LIDAddr(lrh.DLID)}
		}
	}
	return Route{Addr(p.Src), Addr(p.Dst)}
}

// Reverse returns the way back.
func (r Route) Reverse() Route { return Route{r.Dst, r.Src} }

// PairHash returns 64 well-mixed bits that the route has in common with the way back.
func (r *Route) PairHash() uint64 { return pairHash(&r.Src, &r.Dst) }

// PairHashOf returns the PairHash of a packet's route.
func PairHashOf(p *roce.Packet) uint64 {
	if p.Version == roce.IB {
		return new(RouteOf(p)).PairHash()
	}
	return pairHash((*Addr)(&p.Src), (*Addr)(&p.Dst))
}

func pairHash(a, b *Addr) uint64 { return mix(a.fold(), odd) + mix(b.fold(), odd) }

// String returns "192.0.2.1 -> 192.0.2.2".
func (r Route) String() string { return r.Src.String() + " -> " + r.Dst.String() }

// ParseRoute reads what String writes, and nothing else.
func ParseRoute(text string) (Route, bool) {
	src, dst, _ := strings.Cut(text, " -> ")
	route := Route{parseAddr(src), parseAddr(dst)}
	return route, route.String() == text
}

// Key names a flow: all that one queue pair sends to another.
type Key struct {
	Route
	// QPN is the destination's. Only a datagram carries the sender's.
	QPN uint32
	// Source is 1 + the sender's QPN for a datagram, and otherwise 0.
	Source uint32
}

// String returns "192.0.2.1 -> 192.0.2.2 QP 0x12".
func (k Key) String() string { return fmt.Sprintf("%s QP %#x", k.Route, k.QPN) }

var keyPattern = regexp.MustCompile(`(LID \d+|[0-9a-f.:]+) -> (LID \d+|[0-9a-f.:]+) QP 0x([0-9a-f]{1,6})\b`)

// FindKey returns the first key that a text has in the form of String, or the zero Key.
func FindKey(text string) Key {
	match := keyPattern.FindStringSubmatch(text)
	if match == nil {
		return Key{}
	}
	qpn, _ := strconv.ParseUint(match[3], 16, 24) // The pattern allows nothing else.
	return Key{Route: Route{parseAddr(match[1]), parseAddr(match[2])}, QPN: uint32(qpn)}
}

// parseAddr returns the zero Addr for a text that is none.
func parseAddr(text string) Addr {
	if digits, ok := strings.CutPrefix(text, "LID "); ok {
		lid, _ := strconv.ParseUint(digits, 10, 16)
		return LIDAddr(uint16(lid))
	}
	ip, _ := netip.ParseAddr(text)
	return ip.As16()
}

// ManagementKey returns the key of the CM messages on a route.
func ManagementKey(r Route) Key { return Key{Route: r, QPN: 1, Source: 1 + 1} }

// KeyOf returns the flow that a packet belongs to.
func KeyOf(p *roce.Packet) (k Key) {
	k.read(p)
	return k
}

// read fills a zero Key.
func (k *Key) read(p *roce.Packet) {
	if k.QPN = p.QPN; p.Version == roce.IB {
		k.Route = RouteOf(p)
	} else {
		k.Src, k.Dst = Addr(p.Src), Addr(p.Dst)
	}
	if RoleOf(p.Opcode) == Datagram {
		deth, _ := p.DETH()
		k.Source = deth.SourceQPN + 1
	}
}

// Hash returns 64 well-mixed bits of the key.
func (k *Key) Hash() uint64 {
	return mix(k.Src.fold()+uint64(k.Source)<<32+uint64(k.QPN)*odd, k.Dst.fold())
}

// odd spreads the low bits of a number that it multiplies over all the others.
const odd = 0xbf58476d1ce4e5b9

func (a *Addr) fold() uint64 {
	return bits.ReverseBytes64(binary.LittleEndian.Uint64(a[:])*odd) ^ binary.LittleEndian.Uint64(a[8:])
}

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xd6e8feb86659fd93)
	return high ^ low
}
