package analyze

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/rcsim"
)

func TestHealthyTrafficRaisesNoAlarm(t *testing.T) {
	forSeeds(t, func(t *trial) {
		run := rcsim.Run(t.config)
		for _, side := range sides {
			for _, c := range cuts {
				t.look(run, side, c, noAlarm)
			}
		}
	})
}

func TestHealthyTrafficIsPairedAndCounted(t *testing.T) {
	forSeeds(t, func(t *trial) {
		run := rcsim.Run(t.config)
		t.look(run, oneOf(t.random, sides...), whole, func(r *analysis.Result) error {
			if len(r.Findings) > 0 {
				return fmt.Errorf("found %v", r.Findings[0])
			}
			return checkConnections(run, r)
		})
	})
}

func TestWhatIsSentAgainCountsOnce(t *testing.T) {
	forSeeds(t, func(t *trial) {
		t.config.Loss = [2]float64{0.02, 0.02}
		run := rcsim.Run(t.config)
		t.look(run, rcsim.A, whole, func(r *analysis.Result) error { return checkConnections(run, r) })
	})
}

func checkConnections(run *rcsim.Result, r *analysis.Result) error {
	var connections int
	var bytes uint64
	for _, c := range r.Connections {
		if c.Transport != "RC" {
			continue
		}
		connections++
		bytes += c.Directions[0].Bytes + c.Directions[1].Bytes
		first, second := placeOf(c.About(0)).Flow, placeOf(c.About(1)).Flow
		if !slices.Contains(run.Connections, [2]rcsim.Flow{first, second}) &&
			!slices.Contains(run.Connections, [2]rcsim.Flow{second, first}) {
			return fmt.Errorf("there was no connection %v", c)
		}
	}
	if connections != len(run.Connections) || bytes != run.Bytes {
		return fmt.Errorf("%d connections and %d bytes, not %d and %d", connections, bytes, len(run.Connections), run.Bytes)
	}
	return nil
}

func TestCaptureLossIsNeverBlamedOnTheNetwork(t *testing.T) {
	forSeeds(t, func(t *trial) {
		rate := oneOf(t.random, 0.01, 0.05, 0.3)
		t.config.CaptureLoss, t.config.CaptureBurst = [2]float64{rate, rate}, oneOf(t.random, 1, 3, 20)
		run := rcsim.Run(t.config)
		for _, side := range sides {
			if run.Captured[side] == 0 {
				continue
			}
			t.look(run, side, oneOf(t.random, cuts[1:]...), noAlarm)
			t.look(run, side, whole, func(r *analysis.Result) error {
				if r.CaptureDropped != run.Views[side].Dropped {
					return fmt.Errorf("capture_dropped is %v, not %v", r.CaptureDropped, run.Views[side].Dropped)
				}
				told := slices.ContainsFunc(r.Findings, func(f analysis.Finding) bool { return f.Kind == analysis.KindCaptureGap })
				if r.CaptureDropped.N > 0 && !told {
					return fmt.Errorf("no capture-gap for %v dropped frames", r.CaptureDropped)
				}
				return noAlarm(r)
			})
		}
	})
}
