package analyze

import (
	"fmt"
	"path/filepath"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/roce"
)

// stallsAs demands one error of the kind for each requester that gave up, and no alarm about any other flow.
func stallsAs(kind finding.Kind, run *rcsim.Result) func(*analyze.Report) error {
	return func(r *analyze.Report) error {
		for _, stall := range run.Stalls {
			if got := placesOf(r, kind, stall.Flow); !slices.Equal(got, []rcsim.Place{stall}) {
				return fmt.Errorf("%s at %v, not %v; the verdict is %s", kind, got, stall, r.Verdict)
			}
		}
		for _, f := range alarms(r) {
			if f.Severity != conn.Error || !slices.Contains(run.Stalls, placeOf(f)) {
				return fmt.Errorf("beside the stalls %v: %v", run.Stalls, f)
			}
		}
		return nil
	}
}

func TestBlackHoleIsAStall(t *testing.T) {
	alsoInCrowds(t, func(t *trial) {
		hit := 1 + t.random.IntN(t.config.Connections)
		t.config.BothWays = false
		// Past the deepest window, so that each connection has had answers.
		t.config.BlackHole = rcsim.BlackHole{Connections: hit, After: 17 + t.random.IntN(10), From: oneOf(t.random, sides...)}
		run := rcsim.Run(t.config)
		if len(run.Stalls) != hit {
			t.Fatalf("the simulation has %d stalls, not %d", len(run.Stalls), hit)
		}
		t.look(run, rcsim.A, whole, stallsAs(finding.Stall, run))
	})
}

func TestPathThatLosesLargeFramesIsAnMTUFault(t *testing.T) {
	forSeeds(t, func(t *trial) {
		c := &t.config
		c.Ops, c.BothWays, c.Depth, c.Messages = []rcsim.Op{rcsim.Send, rcsim.Write}, false, 1, 60
		c.MTU, c.MaxSize = roce.MTU4096, 2000 // every message is one frame, and a quarter are too large
		c.BlackHole = rcsim.BlackHole{Connections: c.Connections, MinPayload: 1457}
		run := rcsim.Run(*c)
		t.look(run, rcsim.A, whole, func(r *analyze.Report) error {
			for _, stall := range run.Stalls {
				got := slices.Concat(placesOf(r, finding.MTU, stall.Flow), placesOf(r, finding.Stall, stall.Flow))
				if !slices.Contains(got, stall) {
					return fmt.Errorf("mtu or stall at %v, not %v", got, stall)
				}
			}
			// A connection whose first frame is too large shows nothing about smaller ones.
			sawSmall := run.Completed >= uint64(2*c.Connections)
			if sawSmall && !slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Kind == finding.MTU }) {
				return fmt.Errorf("no mtu finding; the verdict is %s", r.Verdict)
			}
			return nil
		})
	})
}

func TestWaitingForAReceiveIsNoLoss(t *testing.T) {
	forSeeds(t, func(t *trial) {
		t.config.NotReady, t.config.Ops = 0.1, []rcsim.Op{rcsim.Send, rcsim.Send, rcsim.Write, rcsim.Read}
		run := rcsim.Run(t.config)
		for _, side := range sides {
			t.look(run, side, whole, func(r *analyze.Report) error {
				for _, f := range alarms(r) {
					if f.Kind != finding.RNR || f.Severity != conn.Warning || !slices.Contains(run.NotReady, placeOf(f)) {
						return fmt.Errorf("%s: %v", f.Kind, f)
					}
				}
				for _, place := range run.NotReady {
					if len(placesOf(r, finding.RNR, place.Flow)) == 0 {
						return fmt.Errorf("no rnr for %v", place)
					}
				}
				return nil
			})
		}
	})
}

// Connections that all start at PSN 0, with no CM and no telling UDP ports, cannot always be paired rightly.
// A wrong pair sees retries without their answers, which must rarely pass for a stall.
func TestWrongPairsRarelyPassForStalls(t *testing.T) {
	const runs = 100
	path, wrong := filepath.Join(t.TempDir(), "view.pcapng"), 0
	for seed := range uint64(runs) {
		config := rcsim.Config{Seed: seed, Connections: 20, Messages: 30, SamePSNs: true, Headers: true, NotReady: 0.1, Loss: [2]float64{0.01, 0.01}}
		if truth, err := rcsim.WriteView(path, config, rcsim.A); err != nil || len(truth.Stalls) != 0 {
			t.Fatal(err, truth.Stalls)
		}
		r, err := analyze.Run(analyze.Options{Paths: []string{path}})
		if err != nil {
			t.Fatal(err)
		}
		if slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.Kind == finding.Stall }) {
			wrong++
		}
	}
	if t.Logf("%d of %d runs have a false stall", wrong, runs); wrong > runs/20 {
		t.Fail()
	}
}
