package anonymize

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

func keyOf(seed uint64) Key { return Key{binary.BigEndian.AppendUint64(nil, seed)} }

// Flips that went together would show the runs in an address.
func TestNeighbouringBitsFlipIndependently(t *testing.T) {
	flipped, changes := 0, 0
	for seed := range uint64(500) {
		flips := newCryptoPAn(keyOf(seed).derive("test")).flips(0xc0000201<<32, 64)
		flipped, changes = flipped+bits.OnesCount64(flips), changes+bits.OnesCount64(flips^bits.RotateLeft64(flips, 1))
	}
	if half := 500 * 32; min(flipped, changes) < half*97/100 || max(flipped, changes) > half*103/100 {
		t.Errorf("%d flips and %d changes, where %d are due", flipped, changes, half)
	}
}

func shared(a, b []byte) (n int) {
	for i := range a {
		if n += bits.LeadingZeros8(a[i] ^ b[i]); a[i] != b[i] {
			break
		}
	}
	return n
}

// near returns bytes that have some of the first bits of the given ones.
func near(r *rand.Rand, b []byte) []byte {
	b = slices.Clone(b)
	for range 1 + r.IntN(3) {
		b[r.IntN(len(b))] ^= 1 << r.IntN(8)
	}
	return b
}

func meaning(gid roce.GID) (classes []bool) {
	ip := gid.Addr()
	_, isLID := flow.Addr(gid).LID()
	classes = []bool{ip.Is4(), ip.IsMulticast(), ip.IsLoopback(), ip.IsUnspecified(), ip.IsLinkLocalUnicast(), ip.IsGlobalUnicast()}
	for _, prefix := range []string{"0.0.0.0/8", "240.0.0.0/4", "fe80::/64", "fe80::/128", "100::/64", "ff02::/16", "ff12::/16"} {
		classes = append(classes, netip.MustParsePrefix(prefix).Contains(ip))
	}
	return append(classes, isLID && !classes[10])
}

func TestGIDsKeepTheirPrefixesAndClasses(t *testing.T) {
	seeds := append([]roce.GID{
		gidOf("10.1.2.3"), gidOf("169.254.1.1"), gidOf("224.0.0.1"), gidOf("192.168.0.1"), gidOf("2001:db8::1"), gidOf("100::5"), gidOf("ff12:401b:ffff::1"),
		gidOf("ff02::1"), gidOf("fe80::e42:a1ff:fe12:3456"), gidOf("fec0::c42:a103:12:3456"),
	}, fixedGIDs...)
	for seed := range uint64(10) {
		r, a := rand.New(rand.NewPCG(seed, 1)), newAddresses(keyOf(seed))
		back := map[roce.GID]roce.GID{}
		for range 1000 {
			x := seeds[r.IntN(len(seeds))]
			if r.IntN(2) == 0 {
				x = roce.GID(near(r, x[:]))
			}
			y := roce.GID(near(r, x[:]))
			toX, toY := a.GID(x), a.GID(y)
			if other, taken := back[toX]; taken && other != x || !slices.Equal(meaning(x), meaning(toX)) || toX != x && slices.Contains(fixedGIDs, x) {
				t.Fatalf("%s became %s", x, toX)
			}
			back[toX] = x
			if empty := gidOf("fe80::"); x != empty && y != empty && shared(x[:], y[:]) != shared(toX[:], toY[:]) {
				t.Fatalf("%s and %s became %s and %s", x, y, toX, toY)
			}
		}
	}
}

func TestNothingLandsOnAFixedValue(t *testing.T) {
	known := map[int]int{}
	for from, want := range []int{0, 2, 4, 3, 1} {
		if got := standIn(known, from, func(n int) int { return (n + 1) % 5 }, 0, 3); got != want {
			t.Errorf("%d became %d, not %d", from, got, want)
		}
	}
}

func TestGIDsAndGUIDsFollowTheirMACs(t *testing.T) {
	guids := func(m roce.MAC) [3]uint64 {
		return [3]uint64{
			binary.BigEndian.Uint64([]byte{m[0] ^ 2, m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}),
			binary.BigEndian.Uint64([]byte{m[0], m[1], m[2], 0xff, 0xfe, m[3], m[4], m[5]}),
			binary.BigEndian.Uint64([]byte{m[0], m[1], m[2], 0x03, 0x00, m[3], m[4], m[5]}),
		}
	}
	for seed := range uint64(200) {
		r, a := rand.New(rand.NewPCG(seed, 2)), newAddresses(keyOf(seed))
		mac := roce.MAC(binary.BigEndian.AppendUint64(nil, r.Uint64()))
		other := roce.MAC(near(r, mac[:]))
		to, toOther := a.MAC(mac), a.MAC(other)
		if to == mac || to[0]&3 != mac[0]&3 || shared(mac[:], other[:]) != shared(to[:], toOther[:]) {
			t.Fatalf("%s and %s became %s and %s", mac, other, to, toOther)
		}
		for i, guid := range guids(mac) {
			want := guids(to)[i]
			for _, gid := range []roce.GID{gidOf("fe80::"), gidOf("2001:db8::")} {
				binary.BigEndian.PutUint64(gid[8:], guid)
				if gid = a.GID(gid); a.GUID(guid) != want || binary.BigEndian.Uint64(gid[8:]) != want {
					t.Fatalf("%s became %s, but %#x became %#x and %s", mac, to, guid, a.GUID(guid), gid)
				}
			}
		}
	}
}

// Two ends may run different versions, so a key must give these for ever.
func TestAKeyKeepsItsMapping(t *testing.T) {
	a := New(Key{[]byte("000102030405060708090a0b0c0d0e0f")})
	got := []string{a.keyID, a.GID(gidOf("192.0.2.1")).String(), a.GID(gidOf("2001:db8::1")).String(), a.MAC(roce.MAC{0, 0, 0x5e, 0, 0x53, 1}).String(), a.port("mlx5_0:1")}
	if want := []string{"c1d0dd39", "192.86.126.9", "3d42:bce5:e246:b1e5:48c3:c301:949d:6943", "48:c3:84:54:04:8c", "device-Ksmgmcr:1"}; !slices.Equal(got, want) {
		t.Errorf("got %#v", got)
	}
}
