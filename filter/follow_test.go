package filter

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestAFollowerAgreesWithBindAndALoosenedFilterLosesNothing(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	matches := 0
	for range 500 {
		f, named := mustParse(t, filtertest.Filter(r)), map[qp.Name]bool{}
		qps := slices.DeleteFunc(filtertest.QPs(r), func(q packet.QP) bool {
			defer func() { named[qp.NameOf(&q)] = true }()
			return named[qp.NameOf(&q)]
		})
		bound, _ := f.Bind(qps)
		follower, loose := f.Follow(), f.Loosened()
		follower.Add(qps, 0)
		if _, err := Compile([]*Filter{loose}); err != nil || loose.NeedsQPs() {
			t.Fatalf("%s cannot be loosened: %v", f, err)
		}
		for _, p := range randomPackets(r, 100) {
			want := bound.Match(p)
			if follower.Match(p, 0) != want || want && !loose.Match(p) {
				t.Fatalf("%s: bound %v, followed %v, loosened %v for %+v", f, want, follower.Match(p, 0), loose.Match(p), p)
			}
			if want && f.NeedsQPs() {
				matches++
			}
		}
	}
	if matches < 500 {
		t.Errorf("only %d matches were compared", matches)
	}
}

func TestAFollowerTellsApartTheUsersOfOneNumber(t *testing.T) {
	at := func(seconds float64) time.Time { return time.Unix(1_700_000_000, int64(seconds*1e9)) }
	job := func(name string, created, destroyed float64) packet.QP {
		return packet.QP{
			Device: "mlx5_0", Port: 1, PortGIDs: []netip.Addr{here, alsoHere}, LQPN: 10, RQPN: 20, Type: "RC", GID: here, PeerGID: there,
			Created: at(created), Destroyed: at(destroyed), Owner: packet.Owner{PID: 1, Command: name},
		}
	}
	follower := mustParse(t, "comm wanted").Follow()
	jobs := []packet.QP{job("other", 0, 1), job("wanted", 2, 3), job("other", 4, 5), job("wanted", 6, 7)}
	follower.Add(slices.Concat(jobs, jobs), 0) // as an incident has them, at its start and its end
	in, out := connected(there, here, 10), connected(here, there, 20)
	for _, c := range []struct {
		frame   *roce.Packet
		seconds float64
		want    bool
	}{
		{in, 0.5, false}, {out, 0.5, false}, {in, 2, true}, {out, 2.5, true}, {in, 3.5, true}, {out, 3.5, false},
		{in, 4.1, false}, {out, 6.5, true}, {in, 8.5, true}, {in, 9.5, false},
		{connected(here, elsewhere, 20), 2.5, false}, {connected(there, alsoHere, 10), 2.5, false},
	} {
		if got := follower.Match(c.frame, at(c.seconds).UnixNano()); got != c.want {
			t.Errorf("to QP %d of %s at %v s: %v", c.frame.QPN, c.frame.Dst, c.seconds, got)
		}
	}

	for i := range 10_000 {
		q := job("wanted", float64(10+i), float64(10+i))
		q.LQPN += uint32(i)
		follower.Add([]packet.QP{q}, 0)
		follower.Forget(q.Created.UnixNano())
	}
	if kept := follower.tests[0]; len(kept.last)+len(kept.byFlow) > 500 {
		t.Errorf("it keeps %d QPs and %d flows that have long gone", len(kept.last), len(kept.byFlow))
	}
}

func TestAFollowerTellsApartHostsThatAreAlike(t *testing.T) {
	start := time.Unix(1_700_000_000, 0)
	end := func(name string, own, peer netip.Addr, created time.Duration) packet.QP {
		return packet.QP{
			Device: "mlx5_0", Port: 1, PortGIDs: []netip.Addr{own}, LQPN: 10, RQPN: 10, Type: "RC", GID: own, PeerGID: peer,
			Created: start.Add(created), Owner: packet.Owner{PID: 1, Command: name},
		}
	}
	client, server := end("client", here, there, 0), end("server", there, here, time.Millisecond)
	portless := packet.QP{Device: "mlx5_0", LQPN: 10, Created: server.Created, Destroyed: server.Created}
	successor := end("other", here, there, time.Millisecond)
	successor.PortGIDs = []netip.Addr{alsoHere, here}
	for name, c := range map[string]struct {
		qps  []packet.QP
		want bool
	}{
		"the server last":            {[]packet.QP{client, server}, true},
		"the server first":           {[]packet.QP{server, client}, true},
		"a QP that never had a port": {[]packet.QP{portless, client, portless}, true},
		"a successor with a new GID": {[]packet.QP{client, successor}, false},
	} {
		follower := mustParse(t, "comm client").Follow()
		follower.Add(c.qps, 0)
		for _, frame := range []*roce.Packet{connected(here, there, 10), connected(there, here, 10)} {
			if got := follower.Match(frame, start.Add(time.Second).UnixNano()); got != c.want {
				t.Errorf("%s: to %s: %v", name, frame.Dst, got)
			}
		}
	}
}
