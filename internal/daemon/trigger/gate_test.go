package trigger

import (
	"math/rand/v2"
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
	const opened, joined, suppressed = Opened, Listed, Suppressed
	offer := func(f Firing, want Decision) {
		t.Helper()
		if got := g.Offer(f, false); got != want {
			t.Fatalf("%v at %v: decision %+v, want %+v", f, f.Time.Sub(start), got, want)
		}
	}
	offer(event("stall", time.Minute, 0), opened)
	offer(event("qp-error", time.Minute, 1), joined)
	offer(event("stall", time.Minute, 2.5), joined) // cooling, so it does not extend
	if _, due := g.Due(second(2.9)); due {
		t.Fatal("the second trigger did not extend the incident")
	}
	if list, _ := g.Due(second(3)); len(list) != 2 || list[0].Count != 2 || list[1].Name != "qp-error" {
		t.Fatalf("listed %+v", list)
	}
	offer(event("stall", time.Minute, 59), suppressed)
	for range 2 {
		offer(Snapshot(second(59)), opened)
		g.Flush()
	}
	offer(event("qp-error", time.Minute, 60), suppressed)
	offer(event("stall", time.Minute, 60), opened)
	if g.Suppressed() != 2 {
		t.Errorf("%d suppressed", g.Suppressed())
	}
	if _, due := g.Due(second(-3600)); !due {
		t.Error("a clock set back keeps the incident open")
	}
	offer(event("stall", time.Minute, -3600), opened)
}

func TestStormIsBoundedAndCounted(t *testing.T) {
	g := NewGate(time.Second)
	for i := range 10000 {
		f := event("stall", 0, float64(i)/1000)
		f.fault.name = strconv.Itoa(i)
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
		g.Offer(f, false)
	}
	t.Error("the incident never closed")
}

func failure(name string, cooldown time.Duration, at float64) Firing {
	f := event("stall", cooldown, at)
	f.fault.name, f.failure = name, true
	return f
}

func TestCooldownSilencesOnlyARepeat(t *testing.T) {
	g := NewGate(0)
	for _, step := range []struct {
		fault string
		at    float64
		want  Decision
	}{{"a", 0, Opened}, {"a", 10, Suppressed}, {"b", 28, Opened}, {"c", 30, Opened}, {"d", 31, Deferred}, {"d", 32, Listed}, {"b", 33, Suppressed}} {
		if got := g.Offer(failure(step.fault, time.Minute, step.at), false); got != step.want {
			t.Fatalf("%+v: decision %d", step, got)
		}
		g.Flush()
	}
	if _, opened := g.OpenDeferred(second(40.9), false); opened {
		t.Error("the deferred incident opened before the storm was over")
	}
	if first, opened := g.OpenDeferred(second(41), false); !opened || first.fault.name != "d" || first.Count != 2 {
		t.Errorf("the deferred incident begins with %+v", first)
	}
}

func TestWhatIsNoFailureWaitsForTheCooldown(t *testing.T) {
	g := NewGate(0)
	for i := range 4 {
		f := failure(strconv.Itoa(i), time.Hour, float64(i))
		f.failure = false
		g.Offer(f, false)
		g.Flush()
	}
	_, early := g.OpenDeferred(second(3599), false)
	if _, opened := g.OpenDeferred(second(3600), false); early || !opened {
		t.Errorf("opened before the cooldown's end: %v, and at its end: %v", early, opened)
	}
}

// Whatever the pace, the cooldown and the disk, each new failure is listed in an incident, soon, and the incidents are few.
func TestNoNewFailureIsLeftOut(t *testing.T) {
	const seconds, tick = 600, 0.1
	for seed := range uint64(36) {
		random := rand.New(rand.NewPCG(seed, 0))
		cooldown := []time.Duration{time.Minute, time.Hour}[seed%2]
		g, perTick := NewGate(2*time.Second), []float64{0.002, 0.02, 0.2, 1}[random.IntN(4)]
		waiting, incidents := map[string]time.Time{}, 0
		for at := 0.0; at < seconds+90; at += tick {
			busy := at < seconds && seed%3 == 0 && int(at)%20 < 5
			if name := strconv.FormatFloat(at, 'f', 1, 64); at < seconds && random.Float64() < perTick {
				g.Offer(failure(name, cooldown, at), busy)
				waiting[name] = second(at)
			}
			if firings, due := g.Due(second(at)); due {
				incidents++
				for _, f := range firings {
					if late := second(at).Sub(waiting[f.fault.name]); late > longestDeferral+25*time.Second {
						t.Fatalf("seed %d: a failure waited %v", seed, late)
					}
					delete(waiting, f.fault.name)
				}
			}
			if !busy {
				g.OpenDeferred(second(at), false)
			}
		}
		most := seconds / 60 * (incidentsPerCooldown + int(time.Minute/stormEnd))
		if perTick >= 0.2 && seed%3 != 0 {
			most = (seconds/60 + 1) * 2 * incidentsPerCooldown
		}
		if len(waiting) > 0 || incidents > most || g.Suppressed() > 0 {
			t.Errorf("seed %d: %d failures are in none of %d incidents, and %d were suppressed", seed, len(waiting), incidents, g.Suppressed())
		}
	}
}
