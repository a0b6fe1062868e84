package flow

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func TestPercentilesAreAsCloseAsPromised(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for fine, percentOff := range map[bool]float64{true: 2, false: 7} {
		for range 200 {
			h, times := Histogram{Fine: fine}, make([]time.Duration, 1+random.IntN(300))
			for i := range times {
				times[i] = time.Duration(1 + random.Int64N(1<<random.IntN(55)))
				h.Add(times[i])
			}
			slices.Sort(times)
			l := h.Latency()
			for percent, got := range map[int]time.Duration{50: l.P50, 90: l.P90, 99: l.P99} {
				if want := times[(len(times)*percent+99)/100-1]; float64((got - want).Abs()) > float64(want)*percentOff/100 {
					t.Fatalf("p%d is %d, want %d", percent, got, want)
				}
			}
		}
	}
}
