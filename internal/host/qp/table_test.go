package qp

import (
	"net/netip"
	"reflect"
	"runtime"
	"testing"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

func ip(host int) netip.Addr { return netip.AddrFrom4([4]byte{10, 0, byte(host >> 8), byte(host)}) }

func addr(host int) flow.Addr { return ip(host).As16() }

func rc(host int, lqpn, rqpn uint32, pid int) *packet.QP {
	return &packet.QP{
		Device: "mlx5_0", Port: 1, LQPN: lqpn, RQPN: rqpn, Type: "RC", State: "RTS",
		PortGIDs: []netip.Addr{ip(host)}, Owner: packet.Owner{PID: pid, Command: "python3"},
	}
}

func withPeer(q *packet.QP, peer int) *packet.QP {
	q.Local, q.Peer = netip.AddrPortFrom(q.PortGIDs[0], 4420), netip.AddrPortFrom(ip(peer), 50000)
	return q
}

func pidOf(e *Entry) int {
	if e == nil {
		return 0
	}
	return e.Owner().PID
}

func TestFind(t *testing.T) {
	var table Table
	table.Add(rc(1, 10, 20, 101), 5)
	table.Add(rc(2, 10, 20, 102), 5)
	table.Add(withPeer(rc(1, 11, 30, 103), 2), 5)
	table.Add(withPeer(rc(1, 12, 30, 104), 3), 5)
	table.Add(rc(1, 13, 40, 105), 5)
	table.Add(rc(1, 14, 40, 106), 5)
	table.Add(rc(1, 15, 0, 107), 5)
	table.Add(rc(1, 16, 0, 108), 5)
	table.Add(rc(1, 10, 20, 109), 50)
	table.Add(rc(1, 16, 60, 110), 50)
	contained := withPeer(rc(1, 17, 70, 111), 2)
	contained.Local = netip.AddrPortFrom(ip(9), 4420)
	table.Add(contained, 5)
	table.Add(&packet.QP{Device: "mlx5_1", LQPN: 13, Type: "RC", State: "RESET", Owner: packet.Owner{PID: 112}}, 6)
	n := func(qpn uint32) *uint32 { return &qpn }
	lid := flow.LIDAddr(7)
	for name, test := range map[string]struct {
		end End
		pid int
	}{
		"by its number":                 {End{Addr: addr(1), QPN: n(10), At: 9}, 101},
		"the same number, another host": {End{Addr: addr(2), QPN: n(10), At: 99}, 102},
		"a host without a table":        {End{Addr: addr(3), QPN: n(10), At: 9}, 0},
		"listed after its frames":       {End{Addr: addr(1), QPN: n(10), At: 1}, 101},
		"a later user of the number":    {End{Addr: addr(1), QPN: n(10), At: 50}, 109},
		"connected elsewhere":           {End{Addr: addr(1), QPN: n(10), PeerQPN: n(21), At: 9}, 0},
		"by its peer":                   {End{Addr: addr(1), Peer: addr(3), PeerQPN: n(30), At: 9}, 104},
		"another peer":                  {End{Addr: addr(1), Peer: addr(4), QPN: n(11), At: 9}, 0},
		"either of two":                 {End{Addr: addr(1), PeerQPN: n(40), At: 9}, 0},
		"either of two, listed later":   {End{Addr: addr(1), PeerQPN: n(40), At: 1}, 0},
		"not connected yet":             {End{Addr: addr(1), QPN: n(15), PeerQPN: n(50), At: 9}, 107},
		"the one that was connected":    {End{Addr: addr(1), QPN: n(16), At: 9}, 110},
		"a LID, and a direction":        {End{Addr: lid, QPN: n(11), Local: true, At: 9}, 103},
		"a LID, and both numbers":       {End{Addr: lid, QPN: n(11), PeerQPN: n(30), At: 9}, 103},
		"a LID, and one number":         {End{Addr: lid, QPN: n(11), At: 9}, 0},
		"a remote LID":                  {End{Addr: lid, QPN: n(11), PeerQPN: n(30), Remote: true, At: 9}, 0},
		"an address that is no GID":     {End{Addr: addr(9), Peer: addr(2), QPN: n(17), At: 9}, 111},
		"not one that never had a port": {End{Addr: addr(1), QPN: n(13), Local: true, At: 9}, 105},
		"no number":                     {End{Addr: addr(1), At: 9}, 0},
	} {
		if got := pidOf(table.Find(test.end)); got != test.pid {
			t.Errorf("%s: found pid %d, want %d", name, got, test.pid)
		}
	}
}

func TestAnEntryIsAnEndOfItsTwoFlows(t *testing.T) {
	e := NewEntry(withPeer(rc(1, 10, 20, 7), 2))
	out := flow.Key{Route: flow.Route{Src: addr(1), Dst: addr(2)}, QPN: 20}
	in := flow.Key{Route: out.Reverse(), QPN: 10}
	if !e.Matches(Sender(&out)) || !e.Matches(Receiver(&in)) || e.Matches(Sender(&in)) || e.Matches(Receiver(&out)) {
		t.Error("the QP must send one flow and receive the other")
	}
	if NewEntry(rc(1, 10, 0, 7)).Matches(Sender(&out)) {
		t.Error("a QP that is not connected was taken for the sender")
	}
}

func TestAnEntryLastsUntilItsNumberIsReused(t *testing.T) {
	var table Table
	first, _ := table.Update(nil, &packet.QP{Device: "mlx5_0", LQPN: 10, State: "RESET", Owner: rc(1, 0, 0, 7).Owner}, 1)
	want := withPeer(rc(1, 10, 20, 7), 2)
	if e, changed := table.Update(first, want, 2); e != first || !changed {
		t.Error("connecting the QP must change its entry")
	}
	if _, changed := table.Update(first, withPeer(rc(1, 10, 20, 7), 2), 3); changed {
		t.Error("the same description counts as a change")
	}
	withoutCM := rc(1, 10, 20, 7)
	withoutCM.State, want.State = "ERR", "ERR"
	table.Add(withoutCM, 4)
	second := table.Add(rc(1, 10, 21, 7), 5)
	if !reflect.DeepEqual(first.QP(), *want) || first.First != 1 || first.Gone != 5 || second.First != 5 || second.Gone != Alive {
		t.Errorf("got %+v, from %d to %d, and then %+v", first.QP(), first.First, first.Gone, second)
	}
	if table.Find(End{Addr: addr(1), Peer: addr(2), PeerQPN: &want.RQPN, At: 3}) != first {
		t.Error("it is not found by the peer that it got later")
	}
	if table.Delete(func(e *Entry) bool { return e.Gone < 6 }); table.Len() != 1 || table.Forgotten() != 0 {
		t.Errorf("%d entries are left, and %d forgotten", table.Len(), table.Forgotten())
	}
}

func TestAFullTableForgetsWhatHasGoneFirstAndCountsIt(t *testing.T) {
	table := Table{Limit: 64}
	lasting := table.Add(rc(1, 9, 9, 1), 0)
	for i := range 1000 {
		table.Add(rc(1, 10, 20, 2+i), int64(i))
	}
	if table.Find(End{Addr: addr(1), QPN: &lasting.LQPN}) != lasting {
		t.Error("a living QP was forgotten before those that had gone")
	}
	for i := range uint32(1000) {
		table.Add(rc(1, 100+i, 20, 1), 1000)
	}
	if table.Len() > table.Limit || table.Len()+int(table.Forgotten()) != 2001 {
		t.Errorf("%d entries and %d forgotten, of 2001", table.Len(), table.Forgotten())
	}
	if e, changed := table.Update(lasting, rc(1, 9, 9, 1), 1001); e == lasting || !changed {
		t.Error("a forgotten QP must get a new entry")
	}
}

func TestAMillionQPsOfHostsThatUseTheSameNumbers(t *testing.T) {
	const hosts, each = 1000, 1000
	heap := func() int64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int64(stats.HeapAlloc)
	}
	var table Table
	start := heap()
	for host := range hosts {
		q := withPeer(rc(host, 0, 0, 1+host), host+1)
		for q.LQPN = range uint32(each) {
			q.RQPN = q.LQPN + 1
			table.Add(q, 0)
		}
	}
	if used := heap() - start; used > 110<<20 || table.Forgotten() != 0 {
		t.Errorf("%d MiB used, %d forgotten", used>>20, table.Forgotten())
	}
	for host := range hosts {
		for qpn := uint32(1); qpn < each; qpn += 7 {
			k := flow.Key{Route: flow.Route{Src: addr(host), Dst: addr(host + 1)}, QPN: qpn}
			if e := table.Find(Sender(&k)); pidOf(e) != 1+host || e.LQPN != qpn-1 {
				t.Fatalf("host %d, to QP %d: found %+v", host, qpn, e)
			}
		}
	}
}
