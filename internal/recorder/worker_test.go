package recorder

import (
	"cmp"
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

func TestOtherWorkersTakeOverTheConnectionsInTrouble(t *testing.T) {
	// The stall is told of before the change, or only after it.
	for _, changeAt := range []uint32{150, 400} {
		g := newRigWith(t, 16<<20, 1)
		dead := map[int]uint32{}
		var changed int64
		for psn := range uint32(600) {
			if psn == 100 {
				dead[3] = psn
			}
			if psn == changeAt {
				changed = g.Stats().Newest
				if err := g.Divide(4, nil, packet.LinkEthernet); err != nil {
					t.Fatal(err)
				}
			}
			g.talk(20, psn, dead)
		}
		stalls := g.stalls + len(g.Stalls(g.now+waitInterval))
		if s := g.Stats(); stalls != 1 || s.Workers != 4 || s.Oldest != changed || s.Flows != 40 {
			t.Errorf("with a change at %d: %d stalls, and %+v", changeAt, stalls, s)
		}
		var stall *finding.Finding
		for _, f := range diagnose(t, g, 0).Findings {
			if f.Kind == finding.Stall && f.Severity == conn.Error && stall == nil {
				stall = &f
			} else if f.Kind != finding.CaptureGap {
				t.Errorf("with a change at %d: %s", changeAt, f.String())
			}
		}
		if stall == nil || stall.Count != 25 {
			t.Errorf("with a change at %d, the stall is %+v", changeAt, stall)
		}
		whole := newRig(t, 16<<20)
		for psn := range uint32(600) {
			whole.talk(20, psn, map[bool]map[int]uint32{true: dead}[psn >= 100])
		}
		byRoute := func(a, b capfile.PeerSeries) int {
			return cmp.Compare(flow.Route{Src: a.Src, Dst: a.Dst}.String(), flow.Route{Src: b.Src, Dst: b.Dst}.String())
		}
		got, want := slices.SortedFunc(slices.Values(g.timeline().Peers), byRoute), slices.SortedFunc(slices.Values(whole.timeline().Peers), byRoute)
		if !slices.EqualFunc(got, want, func(a, b capfile.PeerSeries) bool { return reflect.DeepEqual(a.Bytes, b.Bytes) }) {
			t.Errorf("with a change at %d, the peers' traffic is\n%+v, not\n%+v", changeAt, got, want)
		}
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
		hold := g.NewHold()
		if g.WantedWorkers() != 0 {
			t.Errorf("%s: workers are wanted during a hold", name)
		}
		if hold.Release(); g.load.queues != c.queues || g.WantedWorkers() != c.wanted {
			t.Errorf("%s: a core of its own is %v, and %d workers are wanted", name, g.load.queues, g.WantedWorkers())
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
		t.Errorf("%d workers are wanted, after %+v", g.WantedWorkers(), g.Stats())
	}
}
