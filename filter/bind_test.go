package filter

import (
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	here, alsoHere   = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("fe80::1")
	there, elsewhere = netip.MustParseAddr("192.0.2.2"), netip.MustParseAddr("192.0.2.3")
)

func hostQPs() []packet.QP {
	qps := []packet.QP{
		{LQPN: 10, RQPN: 20, Type: "RC", Owner: packet.Owner{PID: 100, Command: "ib_write_bw"}},
		{LQPN: 11, RQPN: 21, Type: "RC", Owner: packet.Owner{Command: "nvme_rdma", Kernel: true},
			Local: netip.AddrPortFrom(here, 1), Peer: netip.AddrPortFrom(there, 4420)},
		{LQPN: 12, Type: "UD", Owner: packet.Owner{PID: 101, Command: "ibv_ud_pingpong"}},
		{LQPN: 13, RQPN: 23, Type: "RC", Owner: packet.Owner{PID: 102, Command: "a (b), and c"}, Local: netip.MustParseAddrPort("0.0.0.0:1")},
		{LQPN: 14, Type: "RC", Owner: packet.Owner{PID: 103, Command: "cm"}},
	}
	for i := range qps {
		qps[i].Device, qps[i].PortGIDs = "mlx5_0", []netip.Addr{here, alsoHere}
	}
	return qps
}

func bound(t *testing.T, text string, qps []packet.QP) *Filter {
	t.Helper()
	f, _ := mustParse(t, text).Bind(qps)
	return f
}

func connected(src, dst netip.Addr, qpn uint32) *roce.Packet {
	return &roce.Packet{Version: roce.V2, Src: roce.GIDFrom(src), Dst: roce.GIDFrom(dst), QPN: qpn}
}

func datagram(t *testing.T, src netip.Addr, sourceQPN uint32) *roce.Packet {
	t.Helper()
	const grh, bth, deth = 14, 54, 66
	frame := make([]byte, 80)
	binary.BigEndian.PutUint16(frame[grh-2:], roce.EtherType)
	*(*roce.GID)(frame[grh+8:]) = roce.GIDFrom(src)
	frame[bth] = 0x64
	binary.BigEndian.PutUint32(frame[deth+4:], sourceQPN)
	p := new(roce.Packet)
	if !p.Parse(frame) {
		t.Fatalf("%x is not RoCE", frame)
	}
	return p
}

func TestOwnersMatchBothDirections(t *testing.T) {
	onInfiniBand := func(qpn uint32) *roce.Packet { return &roce.Packet{Version: roce.IB, QPN: qpn} }
	for i, c := range []struct {
		text string
		p    *roce.Packet
		want bool
	}{
		{"pid 100", connected(there, here, 10), true},
		{"pid 100", connected(there, alsoHere, 10), true},
		{"pid 100", connected(alsoHere, elsewhere, 20), true},
		{"pid 100", connected(here, there, 10), false},
		{"pid 100", connected(there, here, 20), false},
		{"pid 100", connected(there, elsewhere, 10), false},
		{"pid 100", datagram(t, here, 10), false},
		{"not pid 100", connected(there, here, 10), false},
		{"pid 100 and lqpn 11", connected(there, here, 10), false},
		{"pid 100 or lqpn 11", connected(there, here, 11), true},
		{"lqpn 11", connected(there, alsoHere, 11), false},
		{"lqpn 11", connected(here, there, 21), true},
		{"lqpn 11", connected(here, elsewhere, 21), false},
		{"lqpn 12", connected(there, here, 12), true},
		{"lqpn 12", datagram(t, here, 12), true},
		{"lqpn 12", datagram(t, there, 12), false},
		{"lqpn 13", connected(alsoHere, there, 23), true},
		{"lqpn 14", connected(here, there, 0), false},
		{"lqpn 11", onInfiniBand(11), true},
		{"lqpn 11", onInfiniBand(21), true},
		{"lqpn 11", onInfiniBand(10), false},
		{"v1 or v2 or vlan or dscp 0 or gid ::/0 or src gid :: or dst gid ::", onInfiniBand(10), false},
		{"gid fe80::1", &roce.Packet{Version: roce.IB, Src: roce.GIDFrom(alsoHere)}, true},
	} {
		if got := bound(t, c.text, hostQPs()).Match(c.p); got != c.want {
			t.Errorf("case %d, %q: got %v", i, c.text, got)
		}
	}
}

func TestOwnerSpellings(t *testing.T) {
	for want, texts := range map[string][]string{
		"lqpn 10":    {"PID 100", "comm ib_write_bw", `comm 'ib_write_bw'`, "lqpn 0xa", "pid=100"},
		"lqpn 11":    {"comm nvme_rdma", "comm [nvme_rdma]", `comm "[nvme_rdma]"`, "comm nvme-rdma", "pid 0"},
		"lqpn 12":    {"comm ibv_ud_pingpong", "comm ibv_ud_pingpong_longer"},
		"lqpn 13,14": {`comm "a (b), and c",cm`, `(comm ['a (b), and c', 'cm'])`, "pid 102-999", "comm cm or pid 102"},
		"lqpn 99":    {"comm ib_write", "comm IB_WRITE_BW", "comm ib-write-bw", "pid 10"},
	} {
		for _, text := range texts {
			if !bound(t, text, hostQPs()).Equal(bound(t, want, hostQPs())) {
				t.Errorf("%q is not %q", text, want)
			}
		}
	}
}

func TestBindWarns(t *testing.T) {
	twin := func(of int, change func(*packet.QP)) []packet.QP {
		qp := hostQPs()[of]
		qp.LQPN, qp.Owner = 50, packet.Owner{PID: 500}
		change(&qp)
		return append(hostQPs(), qp)
	}
	otherDevice := func(qp *packet.QP) { qp.Device, qp.LQPN, qp.PortGIDs = "mlx5_1", 10, []netip.Addr{elsewhere} }
	for _, c := range []struct {
		text string
		qps  []packet.QP
		want string
	}{
		{"pid 100 or comm nvme_rdma", hostQPs(), ""},
		{"pid 7,100", hostQPs(), "pid 7 has no queue pair"},
		{"comm \"a\x1b\" and not comm \"a\x1b\"", nil, `comm "a\x1b" has no queue pair`},
		{"pid 100", twin(0, func(*packet.QP) {}), "same remote QPN"},
		{"pid 100,500", twin(0, func(*packet.QP) {}), ""},
		{"lqpn 11", twin(1, func(qp *packet.QP) { qp.Peer = netip.AddrPort{} }), "same remote QPN"},
		{"lqpn 11", twin(1, func(qp *packet.QP) { qp.Peer = netip.AddrPortFrom(elsewhere, 1) }), ""},
		{"pid 100", twin(0, otherDevice), ""},
		{"lqpn 10", twin(0, otherDevice), "several devices"},
		{"pid 101", twin(2, func(qp *packet.QP) { qp.Device, qp.LQPN = "mlx5_1", 12 }), "same address and QPN"},
	} {
		_, got := mustParse(t, c.text).Bind(c.qps)
		if len(got) != min(len(c.want), 1) || !strings.Contains(strings.Join(got, ""), c.want) {
			t.Errorf("%q: got %q, want %q", c.text, got, c.want)
		}
	}
}

func TestBindingAgain(t *testing.T) {
	f, in := mustParse(t, "v2 and pid 100"), connected(there, here, 10)
	first, _ := f.Bind(hostQPs())
	if !f.NeedsQPs() || !first.NeedsQPs() || f.Match(in) || !first.Match(in) || f.Equal(first) || first.String() != f.String() {
		t.Error("Bind must give a new filter that matches, and leave the old one as it was")
	}
	if others, _ := first.Bind(hostQPs()[:1]); !others.Equal(first) {
		t.Error("other owners' QPs changed the filter")
	}
	if gone, _ := first.Bind(hostQPs()[1:]); gone.Match(in) || gone.Equal(first) {
		t.Error("a QP outlived its table")
	}
	moved := hostQPs()
	moved[0].PortGIDs = []netip.Addr{here, elsewhere}
	if bound(t, f.String(), moved).Equal(first) {
		t.Error("a new GID did not change the filter")
	}
	for _, plain := range []*Filter{nil, {}, mustParse(t, "qpn 1")} {
		if same, warnings := plain.Bind(hostQPs()); plain.NeedsQPs() || !same.Equal(plain) || warnings != nil || plain.Equal(first) {
			t.Errorf("binding changed %#v", plain)
		}
	}
}

func TestOrderOfQPsDoesNotMatter(t *testing.T) {
	r := rand.New(rand.NewPCG(7, 8))
	for range 200 {
		text, qps := filtertest.OwnerTest(r), filtertest.QPs(r)
		forwards := bound(t, text, qps)
		if slices.Reverse(qps); !bound(t, text, qps).Equal(forwards) {
			t.Fatalf("%q on %+v", text, qps)
		}
	}
}
