package recorder

import (
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

func TestHeldFramesOutlastRecoveryAndACrowd(t *testing.T) {
	key := flow.Key{Route: flow.Route{Src: flow.GIDAddr(roce.GIDFrom(hostA)), Dst: flow.GIDAddr(roce.GIDFrom(hostB))}, QPN: 18}
	for _, retries := range []int{0, 4} {
		g := newRig(t, 2<<20)
		g.exchange(0, 99)
		g.send(100, 100)
		g.retry(retries, 100, 100)
		hold, from := g.NewHold(), g.now
		hold.Add(key)
		goOn := func(first uint32) {
			g.pause(3 * time.Minute)
			g.exchange(first, first+20_000)
			g.drown(1000, 12)
			g.drown(1000, 12)
		}
		g.answer(100, roce.SyndromeACK)
		goOn(101)
		requests, answers := g.held(t, from, 18), g.held(t, from, 17)
		if count(requests, 100) != 1+retries || !slices.Contains(requests, 50) || !slices.Contains(answers, 99) || hold.Lost() != 0 || hold.Crowded() {
			t.Errorf("after %d retries, the requests are %v and the answers %v", retries, requests, answers)
		}
		hold.Release()
		if goOn(20_102); slices.Contains(g.held(t, from, 18), 100) {
			t.Errorf("after %d retries, the frames outlast the hold", retries)
		}
	}
}

func TestHoldTellsOfWantOfRoom(t *testing.T) {
	g := newRig(t, 2<<20)
	hold := g.NewHold()
	const flows = 100
	g.noise(64*flows, flows, 12)
	for i := range uint32(flows) {
		hold.Add(flow.Key{Route: flow.Route{Src: flow.GIDAddr(roce.GIDFrom(hostC)), Dst: flow.GIDAddr(roce.GIDFrom(hostA))}, QPN: 1000 + i})
	}
	if hold.Crowded() || hold.Len() != flows {
		t.Fatalf("while the ring has all frames, the hold of %d flows is crowded", hold.Len())
	}
	psn := uint32(0)
	if g.turnOver(func() { g.exchange(psn, psn+999); psn += 1000 }); !hold.Crowded() || hold.Lost() == 0 {
		t.Errorf("crowded: %v, with %d flows lost", hold.Crowded(), hold.Lost())
	}
}
