package anonymize

import (
	"encoding/binary"
	"net/netip"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

var (
	// These are 0.0.0.0, 127.0.0.1, link-local, multicast and broadcast. Each also keeps every block that it lies in, such as 127.0.0.0/8.
	ipv4Classes = []class{{0, 32}, {0x7f000001 << 32, 32}, {0xa9fe << 48, 16}, {0xe << 60, 4}, {0xffffffff << 32, 32}}
	// These are the upper halves of IPv4-mapped and of link-local addresses, the one that stands for LIDs in a flow.Addr, and multicast.
	subnetClasses = []class{{0, 64}, {0xfe80 << 48, 64}, {0x0100 << 48, 64}, {0xff << 56, 8}}
	// These are the lower halves of :: and of IPv4-mapped addresses. ::1 stays along with the first.
	lowClasses = []class{{0, 64}, {0xffff << 32, 32}}

	// These mean the same everywhere, and stay. fe80:: is an empty entry of a GID table.
	fixedGIDs = []roce.GID{gidOf("::"), gidOf("::1"), gidOf("fe80::"), gidOf("0.0.0.0"), gidOf("127.0.0.1"), gidOf("255.255.255.255")}
	fixedMACs = []roce.MAC{{}, {0xff, 0xff, 0xff, 0xff, 0xff, 0xff}, {0x01, 0x80, 0xc2, 0, 0, 0x01}}
)

const (
	// groupBit and localBit are the flags in the first byte of a MAC or a GUID.
	groupBit, localBit = 1 << 56, 1 << 57
	// A GUID that is made from a MAC has one of these between the MAC's halves: that of EUI-64, or NVIDIA's.
	euiFiller, nvidiaFiller = 0xfffe, 0x0300
	fillerBits              = 0xffff << 24
)

func gidOf(text string) roce.GID { return roce.GIDFrom(netip.MustParseAddr(text)) }

// addresses gives each address a stand-in of its own, and remembers those that it has given. It is a roce.AddressMap.
type addresses struct {
	ipv4, subnets, identifiers *cryptoPAn

	gids  map[roce.GID]roce.GID
	macs  map[roce.MAC]roce.MAC
	guids map[uint64]uint64
	// prefixes are those of filters.
	prefixes map[netip.Prefix]netip.Prefix
}

func newAddresses(key Key) *addresses {
	return &addresses{
		ipv4: newCryptoPAn(key.derive("ipv4")), subnets: newCryptoPAn(key.derive("subnet")), identifiers: newCryptoPAn(key.derive("identifier")),
		gids: map[roce.GID]roce.GID{}, macs: map[roce.MAC]roce.MAC{}, guids: map[uint64]uint64{}, prefixes: map[netip.Prefix]netip.Prefix{},
	}
}

// standIn applies a permutation. A fixed value stays, and the one that would have become it takes the place that it left free.
func standIn[T comparable](known map[T]T, value T, permute func(T) T, fixed ...T) T {
	to, ok := known[value]
	if ok {
		return to
	}
	if slices.Contains(fixed, value) {
		return value
	}
	for to = permute(value); slices.Contains(fixed, to); {
		to = permute(to)
	}
	known[value] = to
	return to
}

func (a *addresses) GID(gid roce.GID) roce.GID {
	return standIn(a.gids, gid, a.permuteGID, fixedGIDs...)
}

func (a *addresses) MAC(mac roce.MAC) roce.MAC {
	return standIn(a.macs, mac, a.permuteMAC, fixedMACs...)
}

func (a *addresses) GUID(guid uint64) uint64 { return standIn(a.guids, guid, a.permuteIdentifier, 0) }

// permuteGID takes the halves apart, since the lower one is a GUID or a MAC, whatever the subnet.
func (a *addresses) permuteGID(gid roce.GID) roce.GID {
	high, low := binary.BigEndian.Uint64(gid[:]), binary.BigEndian.Uint64(gid[8:])
	switch {
	case gid.Addr().Is4():
		low ^= (a.ipv4.flips(low<<32, 32) &^ pinned(low<<32, ipv4Classes...)) >> 32
	case high == 0:
		low ^= (low ^ a.permuteIdentifier(low)) &^ pinned(low, lowClasses...)
	default:
		kept := pinned(high, subnetClasses...)
		if gid[0] == 0xff {
			kept = top(16) // A group keeps its flags and its scope.
		}
		high, low = high^a.subnets.flips(high, 64)&^kept, a.permuteIdentifier(low)
	}
	binary.BigEndian.PutUint64(gid[:], high)
	binary.BigEndian.PutUint64(gid[8:], low)
	return gid
}

// permuteIdentifier flips the same bits in all that is made from one MAC, with either filler and either value of localBit.
func (a *addresses) permuteIdentifier(id uint64) uint64 {
	basis := id &^ localBit
	flips := a.identifiers.flips(basis, 64)
	if basis&fillerBits == nvidiaFiller<<24 {
		flips = a.identifiers.flips(basis&^fillerBits|euiFiller<<24, 64)
	}
	kept := groupBit | localBit | pinned(id<<24, class{euiFiller << 48, 16}, class{nvidiaFiller << 48, 16})>>24
	return id ^ flips&^kept
}

func (a *addresses) permuteMAC(mac roce.MAC) roce.MAC {
	id := [8]byte{mac[0], mac[1], mac[2], euiFiller >> 8, euiFiller & 0xff, mac[3], mac[4], mac[5]}
	binary.BigEndian.PutUint64(id[:], a.permuteIdentifier(binary.BigEndian.Uint64(id[:])))
	return roce.MAC{id[0], id[1], id[2], id[5], id[6], id[7]}
}

// Prefix returns the prefix that holds the stand-ins of a prefix of 128-bit addresses.
func (a *addresses) Prefix(p netip.Prefix) netip.Prefix {
	if p.IsSingleIP() {
		return netip.PrefixFrom(netip.AddrFrom16(a.GID(p.Addr().As16())), p.Bits())
	}
	a.prefixes[p] = netip.PrefixFrom(netip.AddrFrom16(a.permuteGID(p.Addr().As16())), p.Bits()).Masked()
	return a.prefixes[p]
}

// ip keeps the form of an address, but not its zone, which is a netdev's name.
func (a *addresses) ip(ip netip.Addr) netip.Addr {
	switch {
	case !ip.IsValid():
		return ip
	case ip.Is4():
		return a.GID(ip.As16()).Addr()
	}
	return netip.AddrFrom16(a.GID(ip.As16()))
}

func (a *addresses) end(end netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(a.ip(end.Addr()), end.Port())
}

func (a *addresses) flowAddr(addr flow.Addr) flow.Addr {
	if _, isLID := addr.LID(); isLID {
		return addr
	}
	return flow.GIDAddr(a.GID(roce.GID(addr)))
}
