package recorder

import (
	"cmp"
	"math"
	"reflect"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// talk has a connection to each of so many peers exchange a request and its ACK. Those that are dead repeat their request.
func (g *rig) talk(peers int, psn uint32, dead map[int]uint32) {
	for n := range peers {
		if stuck, ok := dead[n]; ok {
			if psn%20 == 0 {
				g.add(build(hostA, peer(n), roce.OpSendOnly, 18, stuck))
			}
			continue
		}
		g.add(build(hostA, peer(n), roce.OpSendOnly, 18, psn))
		g.add(build(peer(n), hostA, roce.OpAck, 17, psn))
	}
	g.pause(timeout / 20)
	g.EndBatch()
}

func (g *rig) timeline() capfile.Timeline {
	t := capfile.Timeline{Start: time.Unix(0, 1e18), Seconds: 4}
	g.Past(0, g.now+int64(time.Minute)).AddTo(&t)
	return t
}

func TestWorkersFindWhatOneDoes(t *testing.T) {
	type result struct {
		stalls   int
		troubled []string
		service  roce.ServiceID
		timeline capfile.Timeline
		verdict  string
	}
	var results []result
	for workers := 1; workers <= 4; workers++ {
		g := newRigWith(t, 16<<20, workers)
		dead := map[int]uint32{}
		for psn := range uint32(400) {
			if psn == 100 {
				dead[3], dead[8], dead[9] = psn, psn, psn
			}
			g.talk(50, psn, dead)
		}
		b := build(hostA, hostB, 0, 0, 0)
		b.SetCM(roce.CM{Kind: roce.CMReq, LocalID: 7, ServiceID: 4420})
		g.add(b)
		b = build(hostB, hostA, 0, 0, 0)
		b.SetCM(roce.CM{Kind: roce.CMRej, RemoteID: 7})
		var p roce.Packet
		reject := packet.Frame{Data: b.Append(nil), Time: g.now, Filters: 1}
		p.Parse(reject.Data)
		r := result{service: g.Add(&reject, packet.LinkEthernet, &p), timeline: g.timeline(), verdict: diagnose(t, g, 0).Verdict}
		r.stalls = g.stalls + len(g.Stalls(g.now+waitInterval))
		for _, end := range g.TroubledEnds() {
			r.troubled = append(r.troubled, end.Addr.String()+" "+end.Peer.String())
		}
		slices.Sort(r.troubled)
		for _, s := range g.stillShards() {
			if flows := s.tracker.Len(); flows < 100/workers-2 || flows > 100/workers+2 {
				t.Errorf("one of %d workers has %d of the 100 flows", workers, flows)
			}
		}
		if results = append(results, r); !reflect.DeepEqual(r, results[0]) || r.stalls != 3 || r.service != 4420 || len(r.timeline.Peers) == 0 {
			t.Errorf("%d workers find\n%+v, and one\n%+v", workers, r, results[0])
		}
	}
}

func TestWorkersMarkOnlyTheTimeBeforeAnIncidentAsAGap(t *testing.T) {
	for workers := 1; workers <= 3; workers++ {
		g := newRigWith(t, 16<<20, workers)
		var from int64
		for psn := range uint32(600) {
			// The first peer's worker falls silent after a stall, and the second's for a while.
			switch {
			case psn < 100:
				g.talk(3, psn, nil)
			case psn < 200:
				g.talk(3, psn, map[int]uint32{0: 100})
			case psn == 300:
				from = g.now
				fallthrough
			default:
				g.add(build(hostA, peer(2), roce.OpSendOnly, 18, psn))
				g.add(build(peer(2), hostA, roce.OpAck, 17, psn))
			}
		}
		g.add(build(hostA, peer(1), roce.OpSendOnly, 18, 200))
		s := g.Snapshot(from)
		s.End()
		var covered, first, last int64 = 0, math.MaxInt64, 0
		drain(t, s, func(b *packet.Batch) {
			for _, gap := range b.Gaps {
				covered, first, last = covered+gap.To-gap.From, min(first, gap.From), max(last, gap.To)
			}
		})
		if last != from || covered != last-first {
			t.Errorf("with %d workers, gaps of %d ns lie between %d and %d ns after the incident's start", workers, covered, first-from, last-from)
		}
	}
}

func TestWorkersLoseNoStallWhileEarlierOnesAreLookedAt(t *testing.T) {
	g := newRigWith(t, 16<<20, 2)
	stall := func(n int) {
		for try := range 9 {
			b := build(hostA, peer(n), roce.OpSendOnly, 18, uint32(min(try, 1)))
			var p roce.Packet
			g.pause(timeout)
			f := packet.Frame{Data: b.Append(nil), Time: g.now, Filters: 1}
			p.Parse(f.Data)
			g.Add(&f, packet.LinkEthernet, &p)
		}
	}
	stall(1)
	first := g.Stalls(g.now)
	stall(2)
	g.TroubledEnds()
	g.Slowdowns()
	if second := g.Stalls(g.now); len(first) != 1 || len(second) != 1 || first[0].Dst.IP() != peer(1) || second[0].Dst.IP() != peer(2) {
		t.Errorf("the stalls are %+v, and then %+v", first, second)
	}
}

func TestWorkersAllKnowThatThePortSends(t *testing.T) {
	for workers := 1; workers <= 2; workers++ {
		g := newRigWith(t, 16<<20, workers)
		send := func(b roce.Builder, direction packet.Direction) {
			g.pause(3 * time.Microsecond)
			g.feed(&packet.Frame{Data: b.Append(nil), Time: g.now, Filters: 1, Direction: direction})
		}
		send(build(hostA, hostC, roce.OpSendOnly, 18, 0), packet.DirectionOut)
		for range 3 { // On a mirror, repeats as quick as these would be copies.
			send(build(hostB, hostA, roce.OpSendOnly, 18, 5), packet.DirectionIn)
		}
		if stalls := g.stalls + len(g.Stalls(g.now+int64(time.Minute))); stalls != 1 {
			t.Errorf("%d workers find %d stalls", workers, stalls)
		}
	}
}

func TestOtherWorkersGoOnAfterAGap(t *testing.T) {
	g, whole := newRigWith(t, 16<<20, 1), newRig(t, 16<<20)
	dead := map[int]uint32{}
	var changed int64
	for psn := range uint32(600) {
		if psn == 400 {
			dead[3] = psn
		}
		if psn == 150 || psn == 300 {
			changed = g.Stats().Newest
			if err := g.Divide(int(psn/75), nil, packet.LinkEthernet); err != nil {
				t.Fatal(err)
			}
		}
		g.talk(20, psn, dead)
		whole.talk(20, psn, dead)
	}
	stalls := g.stalls + len(g.Stalls(g.now+waitInterval))
	if s := g.Stats(); stalls != 1 || s.Workers != 4 || s.Oldest != changed || s.Flows != 40 {
		t.Errorf("%d stalls, and %+v", stalls, s)
	}
	s := g.Snapshot(0)
	s.End()
	var gaps []packet.Gap
	drain(t, s, func(b *packet.Batch) { gaps = append(gaps, b.Gaps...) })
	if from, _ := s.Span(); from != changed || len(gaps) != 1 || gaps[0].From != whole.Stats().Oldest || gaps[0].To != changed {
		t.Errorf("the span is from %d, and the gaps are %+v, after a change at %d", from, gaps, changed)
	}
	if f := diagnose(t, g, 0).Findings[0]; f.Kind != finding.Stall || f.Severity != conn.Error || f.Count != 10 {
		t.Errorf("the first finding is %s", f.String())
	}
	byRoute := func(a, b capfile.PeerSeries) int {
		return cmp.Compare(flow.Route{Src: a.Src, Dst: a.Dst}.String(), flow.Route{Src: b.Src, Dst: b.Dst}.String())
	}
	got, want := slices.SortedFunc(slices.Values(g.timeline().Peers), byRoute), slices.SortedFunc(slices.Values(whole.timeline().Peers), byRoute)
	if !slices.EqualFunc(got, want, func(a, b capfile.PeerSeries) bool { return reflect.DeepEqual(a.Bytes, b.Bytes) }) {
		t.Errorf("the peers' traffic is\n%+v, not\n%+v", got, want)
	}
}

func TestWorkersStayAsTheyAreWhileFramesAreNeeded(t *testing.T) {
	g := newRigWith(t, 16<<20, AutoWorkers)
	wants := func() bool {
		g.load.wanted = 2
		return g.WantedWorkers() == 2
	}
	hold := g.NewHold()
	during := wants()
	if hold.Release(); during || g.WantedWorkers() != 0 || !wants() {
		t.Error("a hold does not put the change off, or the wish outlasts it")
	}
	g.exchange(0, 9)
	g.retry(4, 10, 10)
	during = wants()
	g.pause(3 * time.Minute)
	if g.noise(1, 1, 0); during || !wants() {
		t.Error("a stall does not put the change off, or does so for ever")
	}
}

func TestTheLoadAsksForWorkers(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	for name, c := range map[string]struct {
		workers, rate, peers, kept int
		waited                     time.Duration
		queues                     bool
		wanted                     int
	}{
		"slow":            {AutoWorkers, busyRate / 4, 8, 64, 0, false, 0},
		"busy":            {AutoWorkers, 2 * busyRate, 8, 64, time.Second / 10, true, 0},
		"too busy":        {AutoWorkers, 2 * busyRate, 8, 64, time.Second / 2, true, 2},
		"one peer":        {AutoWorkers, 2 * busyRate, 1, 64, time.Second / 2, true, 0},
		"whole frames":    {AutoWorkers, 2 * busyRate, 8, 4096, time.Second / 2, true, 0},
		"one, by the key": {1, 2 * busyRate, 8, 64, time.Second / 2, false, 0},
	} {
		g, now := newRigWith(t, 128<<20, c.workers), time.Now()
		g.pace(now)
		for range 1 + tooFewFor/time.Second {
			if got := g.WantedWorkers(); got != 0 {
				t.Errorf("%s: %d workers are wanted too soon", name, got)
			}
			for n := range c.peers {
				g.load.sample(0, &roce.Packet{Dst: roce.GIDFrom(peer(n))}, c.kept)
			}
			g.order, g.load.waited, now = g.order+uint64(c.rate), c.waited, now.Add(time.Second)
			g.pace(now)
		}
		if wanted := g.WantedWorkers(); g.load.queues != c.queues || wanted != c.wanted {
			t.Errorf("%s: a core of its own is %v, and %d workers are wanted", name, g.load.queues, wanted)
		}
	}
}

func TestWorkersThatCannotHoldOnePeersFlowsBecomeFewer(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(8))
	g := newRigWith(t, 128<<20, AutoWorkers)
	if err := g.Divide(4, nil, packet.LinkEthernet); err != nil {
		t.Fatal(err)
	}
	flows := int(g.shards[0].managementSlots) + 100
	g.noise(flows, flows, 0)
	if g.pace(time.Now().Add(time.Minute)); g.WantedWorkers() != 2 {
		t.Errorf("fewer are not wanted, after %+v", g.Stats())
	}
}
