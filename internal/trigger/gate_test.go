package trigger

import (
	"strconv"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
)

var start = time.Unix(1_700_000_000, 0)

func second(s float64) time.Time { return start.Add(time.Duration(s * float64(time.Second))) }

func event(name string, cooldown time.Duration, at float64) Firing {
	return ruleOf(&config.Trigger{Event: name, Cooldown: cooldown}).firing(second(at), "")
}

func TestOverlapAndCooldown(t *testing.T) {
	g := NewGate(2 * time.Second)
	offer := func(f Firing, want Decision) {
		t.Helper()
		if got := g.Offer(f); got != want {
			t.Fatalf("%v at %v: decision %d, want %d", f, f.Time.Sub(start), got, want)
		}
	}
	offer(event("stall", time.Minute, 0), Opened)
	offer(event("qp-error", time.Minute, 1), Joined)
	offer(event("stall", time.Minute, 2.5), Joined) // cooling, so it does not extend
	if _, due := g.Due(second(2.9)); due {
		t.Fatal("the second trigger did not extend the incident")
	}
	if list, _ := g.Due(second(3)); len(list) != 2 || list[0].Count != 2 || list[1].Name != "qp-error" {
		t.Fatalf("listed %+v", list)
	}
	offer(event("stall", time.Minute, 59), Suppressed)
	for range 2 {
		offer(Snapshot(second(59)), Opened)
		g.Flush()
	}
	offer(event("qp-error", time.Minute, 60), Suppressed)
	offer(event("stall", time.Minute, 60), Opened)
	if g.Suppressed() != 2 {
		t.Errorf("%d suppressed", g.Suppressed())
	}
	if _, due := g.Due(second(-3600)); !due {
		t.Error("a clock set back keeps the incident open")
	}
	offer(event("stall", time.Minute, -3600), Opened)
}

func TestStormIsBoundedAndCounted(t *testing.T) {
	g := NewGate(time.Second)
	for i := range 10000 {
		f := event("stall", 0, float64(i)/1000)
		f.Name, f.Detail = strconv.Itoa(i%100), strconv.Itoa(i)
		if list, due := g.Due(f.Time); due {
			var count uint64
			for _, listed := range list {
				count += listed.Count
			}
			if i != 5000 || len(list) != maxListed || count != 5000 {
				t.Errorf("closed after %d firings with %d entries that count %d", i, len(list), count)
			}
			return
		}
		g.Offer(f)
	}
	t.Error("the incident never closed")
}
