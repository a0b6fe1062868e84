package roce_test

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"testing"

	"github.com/rocecap/rocecap/roce"
)

func seeded() *rand.Rand { return rand.New(rand.NewPCG(4791, 0x8915)) }

func gid(text string) roce.GID { return roce.GIDFrom(netip.MustParseAddr(text)) }

func randomBytes(r *rand.Rand, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(r.Uint32())
	}
	return b
}

func randomGID(r *rand.Rand, ipv4 bool) roce.GID {
	if ipv4 {
		return roce.GIDFrom(netip.AddrFrom4([4]byte(randomBytes(r, 4))))
	}
	return roce.GID(randomBytes(r, 16))
}

// randomBuilder fills every field, whatever the opcode needs.
func randomBuilder(r *rand.Rand, opcode roce.Opcode) roce.Builder {
	flip := func() bool { return r.IntN(2) == 0 }
	ipv4 := flip()
	b := roce.Builder{
		Version: roce.Version(1 + r.IntN(2)), SrcMAC: [6]byte{2, 5: 1}, DstMAC: [6]byte{2, 5: 2},
		Src: randomGID(r, ipv4), Dst: randomGID(r, ipv4),
		TrafficClass: uint8(r.Uint32()), SourcePort: 0xc000 | uint16(r.Uint32()),
		Opcode: opcode, PKey: uint16(r.Uint32()), QPN: 2 + r.Uint32N(1<<24-2), PSN: r.Uint32N(1 << 24),
		Flags:     roce.Flags{Solicited: flip(), Migrated: flip(), FECN: flip(), BECN: flip(), AckRequest: flip()},
		AETH:      roce.AETH{Syndrome: roce.Syndrome(r.Uint32()), MSN: r.Uint32N(1 << 24)},
		DETH:      roce.DETH{QKey: r.Uint32(), SourceQPN: 2 + r.Uint32N(1<<24-2)},
		RETH:      roce.RETH{Address: r.Uint64(), RKey: r.Uint32(), Length: r.Uint32()},
		FETH:      roce.FETH{Selectivity: uint8(r.IntN(4)), Placement: uint8(r.IntN(16))},
		AtomicETH: roce.AtomicETH{Address: r.Uint64(), RKey: r.Uint32(), SwapOrAdd: r.Uint64(), Compare: r.Uint64()},
		AtomicAck: r.Uint64(), Immediate: r.Uint32(), InvalidateKey: r.Uint32(), SRQN: r.Uint32N(1 << 24),
		Payload: randomBytes(r, r.IntN(70)),
	}
	for range r.IntN(3) {
		b.VLANs = append(b.VLANs, uint16(r.Uint32()))
	}
	return b
}

// randomCM fills exactly the fields that the kind carries.
func randomCM(r *rand.Rand, kind roce.CMKind) roce.CM {
	bits := func(n int) uint8 { return uint8(r.IntN(1 << n)) }
	timeout := func() roce.Timeout { return roce.Timeout(bits(5)) }
	cm := roce.CM{Kind: kind, TransactionID: r.Uint64(), LocalID: r.Uint32(), RemoteID: r.Uint32()}
	qpn, service := r.Uint32N(1<<24), roce.ServiceID(r.Uint64())
	if kind == roce.CMReq || kind == roce.CMRep {
		cm.QPN, cm.PSN, cm.QKey, cm.GUID = qpn, r.Uint32N(1<<24), r.Uint32(), r.Uint64()
		cm.ResponderResources, cm.InitiatorDepth, cm.RNRRetries = bits(8), bits(8), bits(3)
	}
	switch kind {
	case roce.CMReq:
		cm.RemoteID, cm.ServiceID, cm.PKey = 0, service, uint16(r.Uint32())
		cm.Transport = []roce.Opcode{roce.RC, roce.UC, roce.XRC}[r.IntN(3)]
		cm.MTU, cm.Retries, cm.CMRetries = roce.MTU(bits(4)), bits(3), bits(4)
		cm.AckTimeout, cm.LocalCMTimeout, cm.RemoteCMTimeout = timeout(), timeout(), timeout()
		cm.LocalGID, cm.RemoteGID = randomGID(r, false), randomGID(r, false)
		cm.TrafficClass, cm.HopLimit = bits(8), bits(8)
	case roce.CMMRA:
		cm.Subject, cm.ServiceTimeout = bits(2), timeout()
	case roce.CMRej:
		cm.Subject, cm.Reason = bits(2), roce.RejectReason(r.Uint32())
	case roce.CMDReq, roce.CMLAP:
		cm.QPN = qpn
	case roce.CMSIDRReq:
		cm.RemoteID, cm.ServiceID, cm.PKey = 0, service, uint16(r.Uint32())
	case roce.CMSIDRRep:
		cm.RemoteID, cm.ServiceID, cm.QPN, cm.QKey, cm.Status = 0, service, qpn, r.Uint32(), bits(8)
	case roce.CMAPR:
		cm.Status = bits(8)
	}
	cm.PrivateData = randomBytes(r, map[roce.CMKind]int{
		roce.CMReq: 92, roce.CMMRA: 222, roce.CMRej: 148, roce.CMRep: 196, roce.CMRTU: 224, roce.CMDReq: 220,
		roce.CMDRep: 224, roce.CMSIDRReq: 216, roce.CMSIDRRep: 136, roce.CMLAP: 168, roce.CMAPR: 148,
	}[kind])
	return cm
}

func cmFrame(r *rand.Rand, cm roce.CM) []byte {
	b := randomBuilder(r, 0)
	b.SetCM(cm)
	return b.Append(nil)
}

// everyKindOfFrame returns a frame of each opcode and of each CM message.
func everyKindOfFrame(r *rand.Rand) (frames [][]byte) {
	for opcode := range 256 {
		b := randomBuilder(r, roce.Opcode(opcode))
		frames = append(frames, b.Append(nil))
	}
	for kind := roce.CMReq; kind <= roce.CMAPR; kind++ {
		frames = append(frames, cmFrame(r, randomCM(r, kind)))
	}
	return frames
}

func parse(t testing.TB, frame []byte) *roce.Packet {
	t.Helper()
	var p roce.Packet
	if !p.Parse(frame) {
		t.Fatalf("not RoCE: %x", frame)
	}
	return &p
}

// readInto sets a builder's field from an accessor, and counts the header's bytes.
func readInto[T any](field *T, read func() (T, bool), length int) int {
	value, ok := read()
	if !ok {
		return 0
	}
	*field = value
	return length
}

func TestBuiltFramesParseBack(t *testing.T) {
	r := seeded()
	var p roce.Packet // shared, so that anything left from the last frame shows
	for i := range 256 * 40 {
		want := randomBuilder(r, roce.Opcode(i))
		prefix := randomBytes(r, r.IntN(4))
		out := want.Append(bytes.Clone(prefix))
		frame, ok := bytes.CutPrefix(out, prefix)
		if !ok || !p.Parse(frame) {
			t.Fatalf("%+v gave %x after %x", want, out, prefix)
		}
		got := want
		got.Version, got.Src, got.Dst, got.TrafficClass = p.Version, p.Src, p.Dst, p.TrafficClass
		got.Opcode, got.Flags, got.PKey, got.QPN, got.PSN = p.Opcode, p.Flags(), p.PKey, p.QPN, p.PSN
		got.VLANs = append([]uint16(nil), p.VLANs[:p.VLANCount]...)
		readInto(&got.SourcePort, p.SourcePort, 2)
		headers := readInto(&got.AETH, p.AETH, 4) + readInto(&got.DETH, p.DETH, 8) +
			readInto(&got.RETH, p.RETH, 16) + readInto(&got.FETH, p.FETH, 4) +
			readInto(&got.AtomicETH, p.AtomicETH, 28) + readInto(&got.AtomicAck, p.AtomicAck, 8) +
			readInto(&got.Immediate, p.Immediate, 4) + readInto(&got.InvalidateKey, p.InvalidateKey, 4) +
			readInto(&got.SRQN, p.SRQN, 4)
		payload, length := p.Payload()
		got.Payload = append([]byte{}, payload...)
		switch {
		case !reflect.DeepEqual(got, want):
			t.Fatalf("\n got %+v\nwant %+v", got, want)
		case headers != p.Opcode.HeaderLen() && !p.Opcode.IsCNP():
			t.Fatalf("%v: the accessors cover %d of %d bytes", p.Opcode, headers, p.Opcode.HeaderLen())
		case length != len(want.Payload) || len(frame) != p.HeaderEnd()+(length+3)/4*4+4:
			t.Fatalf("%v: payload of %d at %d in a frame of %d", p.Opcode, length, p.HeaderEnd(), len(frame))
		case p.CheckICRC() != roce.ICRCGood:
			t.Fatalf("ICRC %v: %x", p.CheckICRC(), frame)
		case p.VLANCount < 2 && p.VLANs[1] != 0, p.VLANCount < 1 && p.VLANs[0] != 0:
			t.Fatalf("stale tags %v with a count of %d", p.VLANs, p.VLANCount)
		}
	}
}

func TestBuiltCMMessagesParseBack(t *testing.T) {
	r := seeded()
	for kind := roce.CMReq; kind <= roce.CMAPR; kind++ {
		for range 100 {
			want := randomCM(r, kind)
			if got, ok := parse(t, cmFrame(r, want)).CM(); !ok || !reflect.DeepEqual(got, want) {
				t.Fatalf("\n got %+v, %v\nwant %+v", got, ok, want)
			}
		}
	}
}

func TestAddressesParseBack(t *testing.T) {
	for _, pair := range [][2]string{{"192.0.2.1:50000", "192.0.2.2:4420"}, {"[2001:db8::1]:1", "[2001:db8::2]:65535"}} {
		wantSrc, wantDst := netip.MustParseAddrPort(pair[0]), netip.MustParseAddrPort(pair[1])
		cm := roce.CM{Kind: roce.CMReq}
		cm.SetAddresses(wantSrc, wantDst)
		cm, _ = parse(t, cmFrame(seeded(), cm)).CM()
		if src, dst, ok := cm.Addresses(); !ok || src != wantSrc || dst != wantDst {
			t.Errorf("got %v > %v, %v; want %v", src, dst, ok, pair)
		}
		cm.ServiceID = 0x1234 << 32
		if _, _, ok := cm.Addresses(); ok {
			t.Error("found addresses in the private data of a service that is not RDMA-CM's")
		}
	}
}

func TestWideNumbersWrap(t *testing.T) {
	b := roce.Builder{QPN: 0xff000012, PSN: 1<<24 + 0x80000005}
	if p := parse(t, b.Append(nil)); p.QPN != 0x12 || p.PSN != 5 || p.Flags() != (roce.Flags{}) {
		t.Errorf("QPN %#x, PSN %d, %+v", p.QPN, p.PSN, p.Flags())
	}
}

func TestOversizedPayloadPanics(t *testing.T) {
	b := roce.Builder{Opcode: roce.XRC | roce.OpFetchAdd, Src: gid("192.0.2.1"), Dst: gid("192.0.2.2"), Payload: make([]byte, 65000)}
	if frame := b.Append(nil); int(binary.BigEndian.Uint16(frame[16:])) != len(frame)-14 {
		t.Error("wrong length at the documented limit")
	}
	defer func() {
		if recover() == nil {
			t.Error("the length field overflowed silently")
		}
	}()
	b.Payload = make([]byte, 65536)
	b.Append(nil)
}
