package recorder

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestTheDefaultRecorderKeepsAStallInACrowd(t *testing.T) {
	const interval, retries = 540 * time.Millisecond, 7
	for _, connections := range []int{11_000, 100_000} {
		g := newRig(t, config.DefaultRecorderMemory)
		busy := g.newCrowd(connections)
		busy.exchange(4 * connections)
		g.exchange(0, 9)
		g.send(10, 10)
		// Before the first retry, the ring and the rescued frames both turn over.
		for try := range retries {
			due := g.now + int64(interval)
			if busy.exchange(connections); try == 0 {
				g.turnOver(func() { busy.exchange(10_000) })
				busy.exchange(200_000)
			}
			if g.now > due {
				t.Fatalf("the ring took until %v after the retry to turn over", time.Duration(g.now-due))
			}
			g.now = due
			g.send(10, 10)
		}
		g.turnOver(func() { busy.exchange(10_000) })
		s := g.Stats()
		if g.stalls != 1 || s.Forgotten != (flow.Forgotten{}) || s.Flows != 2*connections+2 {
			t.Errorf("among %d: %d stalls, and %+v", connections, g.stalls, s)
		}
		requests, answers := g.held(t, g.now+1, 18), g.held(t, g.now+1, 17)
		if count(requests, 10) != 1+retries || count(answers, 9) != 1 {
			t.Errorf("among %d: requests %v, answers %v", connections, requests, answers)
		}
		if f := diagnose(t, g, g.now+1).Findings[0]; f.Kind != finding.Stall || f.Severity != conn.Error || f.Count != 1+retries {
			t.Errorf("among %d: %s", connections, f.String())
		}
	}
}

func TestInfiniBandPeersAreToldApartByLID(t *testing.T) {
	const here, peers = 1, 8
	g := newRig(t, MinMemory)
	var stalls []Stall
	put := func(from, to uint16, b roce.Builder) {
		g.pause(10 * time.Millisecond)
		data := ibframe.ERF(ibframe.Packet(roce.LRH{SLID: from, DLID: to}, b))
		var p roce.Packet
		if !p.ParseWrapped(packet.LinkERF, data) {
			t.Fatalf("% x is not InfiniBand", data)
		}
		g.Add(&packet.Frame{Data: data, Time: g.now, Length: uint32(len(data)), Filters: 1}, packet.LinkERF, &p)
		stalls = append(stalls, g.Stalls(g.now)...)
	}
	for psn := range uint32(40) {
		if psn == 20 && len(stalls) != 0 {
			t.Fatalf("healthy peers stalled: %+v", stalls)
		}
		for lid := uint16(2); lid < 2+peers; lid++ {
			if lid == 5 && psn >= 20 {
				put(here, lid, roce.Builder{Opcode: roce.OpSendOnly, QPN: 18, PSN: 20})
				continue
			}
			put(here, lid, roce.Builder{Opcode: roce.OpSendOnly, QPN: 18, PSN: psn})
			put(lid, here, roce.Builder{Opcode: roce.OpAck, QPN: 18, PSN: psn, AETH: roce.AETH{MSN: psn + 1}})
		}
	}
	if len(stalls) != 1 || stalls[0].Route.String() != "LID 1 -> LID 5" || stalls[0].PSN != 20 {
		t.Errorf("the stalls are %+v", stalls)
	}
}

func TestTheTriggerAgreesWithTheAnalysis(t *testing.T) {
	withStalls, without := 0, 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 10))
		either := func() bool { return random.IntN(2) == 0 }
		c := rcsim.Config{Seed: seed, Connections: 1 + random.IntN(6), Messages: 30, CM: either(), BothWays: either(), EqualQPNs: either(),
			Wrap: either(), Talkative: either(), Retries: []int{1, 2, 3, 7}[random.IntN(4)], Headers: true}
		// Wrap gives the connections overlapping PSNs. Without CM, only the analysis has the history to pair those surely.
		c.Wrap = c.Wrap && (c.CM || c.Connections == 1)
		if either() {
			c.BlackHole = rcsim.BlackHole{Connections: 1, After: random.IntN(20), From: rcsim.Side(random.IntN(2)), MinPayload: 1024 * random.IntN(2)}
		}
		if either() {
			c.Loss = [2]float64{0.05 * random.Float64(), 0.05 * random.Float64()}
		}
		if either() {
			c.NotReady = 0.1
		}
		for side, view := range rcsim.Run(c).Views {
			g := newRig(t, 8*MinMemory)
			var fired []uint32
			drain := func(at int64) {
				for _, s := range g.Stalls(at) {
					fired = append(fired, s.QPN)
				}
			}
			var p roce.Packet
			for i := range view.Frames {
				f := &view.Frames[i]
				f.Filters = 1
				p.Parse(f.Data)
				drain(f.Time)
				g.Add(f, packet.LinkEthernet, &p)
			}
			drain(g.Stats().Newest + int64(2*time.Second))
			var found []string
			for _, f := range diagnose(t, g, 0).Findings {
				if (f.Kind == finding.Stall || f.Kind == finding.MTU) && f.Severity == conn.Error || strings.Contains(f.String(), "stalled for a while") {
					found = append(found, f.String())
				}
			}
			if len(fired) > 0 != (len(found) > 0) {
				t.Errorf("seed %d, side %d: fired for QPs %#x, and the analysis found %q\n%+v", seed, side, fired, found, c)
			}
			if len(fired) > 0 {
				withStalls++
			} else {
				without++
			}
			g.Close()
		}
	}
	if min(withStalls, without) < 50 {
		t.Errorf("%d runs stalled and %d did not", withStalls, without)
	}
}

func TestASenderThatGivesUpEarlyIsFoundByWaiting(t *testing.T) {
	g := newRig(t, MinMemory)
	g.exchange(0, 9)
	g.retry(3, 10, 10)
	if stalls := g.Stalls(g.now + int64(time.Second)); g.stalls != 0 || len(stalls) != 1 || stalls[0].PSN != 10 {
		t.Errorf("%d stalls at once, and then %+v", g.stalls, stalls)
	}
}

func TestWhatIsForgotten(t *testing.T) {
	g := newRig(t, MinMemory)
	g.noise(500, 500, 0)
	if s := g.Stats(); s.Forgotten != (flow.Forgotten{}) || s.ForgottenAt != 0 {
		t.Errorf("with room to spare: %+v", s)
	}
	g.pause(time.Minute)
	g.newCrowd(300).exchange(1200)
	if s := g.Stats(); s.Forgotten.Idle == 0 || s.ForgottenAt != 0 {
		t.Errorf("after idle flows made room: %+v", s)
	}
	g.noise(5000, 5000, 0)
	if s := g.Stats(); s.Forgotten.Active == 0 || s.ForgottenAt != g.now {
		t.Errorf("after a flood: %+v", s)
	}
}

func TestCMMessagesOutliveTheRing(t *testing.T) {
	g := newRig(t, MinMemory)
	b := build(hostB, hostA, 0, 0, 0)
	b.SetCM(roce.CM{Kind: roce.CMRej})
	g.add(b)
	g.drown(4, 0)
	if held := g.held(t, 0, 1); !slices.Equal(held, []uint32{0}) {
		t.Errorf("held %v", held)
	}
}
