package roce

import (
	"encoding/binary"
	"net/netip"
)

// GID is the address of an RDMA port. An IPv4 address has the form
// ::ffff:a.b.c.d, in RoCEv1 and RoCEv2 alike.
type GID [16]byte

// GIDFrom returns the GID of an IPv4 or IPv6 address.
func GIDFrom(addr netip.Addr) GID { return addr.As16() }

// Addr returns the GID as an address: plain IPv4 where it holds one. To test it
// against a 128-bit prefix, use netip.AddrFrom16 instead.
func (g GID) Addr() netip.Addr { return netip.AddrFrom16(g).Unmap() }

// String returns the text of [GID.Addr].
func (g GID) String() string { return g.Addr().String() }

func (g *GID) setIPv4(addr []byte) {
	binary.BigEndian.PutUint64(g[:8], 0)
	binary.BigEndian.PutUint64(g[8:], 0xffff<<32|uint64(binary.BigEndian.Uint32(addr)))
}
