package loader

import (
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/filtertest"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

// Bare tests, so that no other can hide a wrong answer.
func TestAgreesOnOwners(t *testing.T) {
	testenv.Root(t)
	r := rand.New(rand.NewPCG(7, 8))
	b := newBench(t, nil)
	for range 2 {
		var qps []packet.QP
		for len(qps) < 100 {
			qps = append(qps, filtertest.QPs(r)...)
		}
		b.selections = []Selection{{Filter: mustBind(t, "pid 0-7", qps), Snap: 1}}
		for range 8 {
			b.selections = append(b.selections, Selection{Filter: mustBind(t, filtertest.OwnerTest(r), qps), Snap: 1})
		}
		must(t, b.probe.Select(b.selections))
		for range 3000 {
			b.runBoth(t, filtertest.Frame(r))
		}
		b.check(t)
	}
	if s := b.wantStats[1]; s.Matched[0] < s.RoCE/10 || s.Matched[0] > s.RoCE*9/10 {
		t.Errorf("%d matches in %d frames is too lopsided to prove much", s.Matched[0], s.RoCE)
	}
}

// manyQPs returns QPs on a port whose 256 GIDs are writeFrame's destination and
// its sources 1 to 255. QP i has the LQPN 2i+2, and sends to the next number.
func manyQPs(count int) []packet.QP {
	gids := []netip.Addr{netip.MustParseAddr("192.0.2.2")}
	for i := range byte(255) {
		gids = append(gids, netip.AddrFrom4([4]byte{10, 0, 0, i + 1}))
	}
	qps := make([]packet.QP, count)
	for i := range qps {
		qps[i] = packet.QP{LQPN: uint32(2*i + 2), RQPN: uint32(2*i + 3), Type: "RC", PortGIDs: gids, Owner: packet.Owner{PID: 1 + i%3}}
		if i%2 == 1 {
			qps[i].Local = netip.AddrPortFrom(gids[i/2%len(gids)], 1)
		}
	}
	return qps
}

func TestHoldsManyQPsOnManyGIDs(t *testing.T) {
	testenv.Root(t)
	qps := manyQPs(1 << 16)
	b := newBench(t, []Selection{{Filter: mustBind(t, "pid 1-3", qps)}, {Filter: mustBind(t, "pid 2", qps)}})
	r := rand.New(rand.NewPCG(9, 10))
	for range 2000 {
		b.runBoth(t, writeFrame(uint16(r.IntN(300)), r.Uint32N(150_000), 64))
	}
	b.check(t)
	if s := b.wantStats[0]; s.Matched[1] == 0 || s.Matched[0] <= s.Matched[1] || s.Matched[0] == s.RoCE {
		t.Errorf("the frames did not cover both outcomes: %+v", s)
	}

	err := b.probe.Select([]Selection{{Filter: mustBind(t, "pid 1-3", manyQPs(maxFlows/2+1))}})
	if err == nil || !strings.Contains(err.Error(), "limit of 524288 flows") {
		t.Fatalf("past the limit: %v", err)
	}
	b.runBoth(t, writeFrame(1, 2, 64))
	b.check(t)
}

func BenchmarkSelect(b *testing.B) {
	testenv.Root(b)
	for name, selection := range map[string]Selection{
		"empty":     {Filter: mustParse(b, "")},
		"qpn":       {Filter: mustParse(b, "qpn 18")},
		"16 QPs":    {Filter: mustBind(b, "pid 1-3", manyQPs(16))},
		"65536 QPs": {Filter: mustBind(b, "pid 1-3", manyQPs(1<<16))},
	} {
		b.Run(name, func(b *testing.B) {
			probe, err := Load(Options{Targets: []Target{{Mode: ModeTC}}, BufferSize: 1 << 20})
			if err != nil {
				b.Fatal(err)
			}
			defer probe.Close()
			for b.Loop() {
				if err := probe.Select([]Selection{selection}); err != nil {
					b.Fatalf("%+v", err)
				}
			}
			if info, err := probe.ports[0].programs.in.Info(); err == nil {
				verified, _ := info.VerifiedInstructions()
				b.ReportMetric(float64(verified), "verified")
			}
		})
	}
}
