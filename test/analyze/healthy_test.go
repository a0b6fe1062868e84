package analyze

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/testing/rcsim"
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
	alsoInCrowds(t, func(t *trial) {
		run := rcsim.Run(t.config)
		t.look(run, oneOf(t.random, sides...), whole, func(r *analyze.Report) error {
			if len(r.Findings) > 0 {
				return fmt.Errorf("found %v", r.Findings[0])
			}
			return checkConnections(run, r)
		})
	})
}

func TestWhatIsSentAgainCountsOnce(t *testing.T) {
	alsoInCrowds(t, func(t *trial) {
		t.config.Loss = [2]float64{0.02, 0.02}
		run := rcsim.Run(t.config)
		t.look(run, rcsim.A, whole, func(r *analyze.Report) error { return checkConnections(run, r) })
	})
}

func checkConnections(run *rcsim.Result, r *analyze.Report) error {
	unlisted := map[[2]rcsim.Flow]bool{}
	for _, flows := range run.Connections {
		unlisted[flows] = true
	}
	var bytes uint64
	for _, c := range r.Connections {
		if c.Transport != "RC" {
			continue
		}
		bytes += c.Directions[0].Bytes + c.Directions[1].Bytes
		flows := [2]rcsim.Flow{c.Key(0), c.Key(1)}
		if !unlisted[flows] {
			slices.Reverse(flows[:])
		}
		if !unlisted[flows] {
			return fmt.Errorf("there was no connection %v, or only one", c)
		}
		delete(unlisted, flows)
	}
	if r.OmittedConnections > 0 {
		bytes = r.Payload
	}
	if uint64(len(unlisted)) != r.OmittedConnections || bytes != run.Bytes {
		return fmt.Errorf("%d connections omitted and %d bytes, not %d and %d", r.OmittedConnections, bytes, len(unlisted), run.Bytes)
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
			t.look(run, side, whole, func(r *analyze.Report) error {
				if r.CaptureDropped != run.Views[side].Dropped {
					return fmt.Errorf("capture_dropped is %v, not %v", r.CaptureDropped, run.Views[side].Dropped)
				}
				told := slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Kind == finding.CaptureGap })
				if r.CaptureDropped.N > 0 && !told {
					return fmt.Errorf("no capture-gap for %v dropped frames", r.CaptureDropped)
				}
				return noAlarm(r)
			})
		}
	})
}

// TestCauses has the denser samples, as these take a million frames to make.
func TestSparseSampleIsOneHealthyConnection(t *testing.T) {
	for _, sample := range []int{4096, 65536} {
		config := rcsim.Config{Sample: sample, Mirror: true, Headers: true, Ops: []rcsim.Op{rcsim.Write}, MinSize: 16 << 10, Messages: 3 * sample / 2}
		(&trial{T: t, config: config, dir: t.TempDir()}).look(rcsim.Run(config), rcsim.A, whole, func(r *analyze.Report) error {
			if len(r.Connections) != 1 {
				return fmt.Errorf("%d connections in a sample of 1 in %d", len(r.Connections), sample)
			}
			return noAlarm(r)
		})
	}
}
