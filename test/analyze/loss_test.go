package analyze

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
)

// lostOn returns the frames lost in either direction of the flow's connection.
func lostOn(run *rcsim.Result, flow rcsim.Flow) (lost []rcsim.Lost) {
	for _, flows := range run.Connections {
		for _, l := range run.Lost {
			if slices.Contains(flows[:], flow) && slices.Contains(flows[:], l.Flow) {
				lost = append(lost, l)
			}
		}
	}
	return lost
}

// retriesOf returns the distinct places from which a flow was sent again.
func retriesOf(run *rcsim.Result, flow rcsim.Flow) []rcsim.Place {
	return slices.Compact(goBacksOf(run, flow))
}

// goBacksOf has a place for each time. Two losses may send a flow back to the same one.
func goBacksOf(run *rcsim.Result, flow rcsim.Flow) (places []rcsim.Place) {
	for _, retry := range run.Retries {
		if retry.Flow == flow {
			places = append(places, retry.Place)
		}
	}
	return places
}

// answeredFlow returns the flow that a finding means when the capture has only its answers, which lack its QPN.
func answeredFlow(run *rcsim.Result, r *analyze.Report, f finding.Finding) rcsim.Flow {
	for _, c := range r.Connections {
		if c.ID != f.Connection {
			continue
		}
		seen := []rcsim.Flow{c.Key(0), c.Key(1)}
		for _, flows := range run.Connections {
			for _, side := range sides {
				if slices.Contains(seen, flows[side.Other()]) && flows[side].Src == placeOf(f).Src {
					return flows[side]
				}
			}
		}
	}
	return rcsim.Flow{}
}

// onlyTrueLoss accepts no alarm but a warning of loss on a connection that had some. If exact, one about A's requests
// must also name a PSN that was lost or gone back to, and they are no more than the times that A went back.
func onlyTrueLoss(run *rcsim.Result, exact bool) func(*analyze.Report) error {
	return func(r *analyze.Report) error {
		for _, f := range alarms(r) {
			place := placeOf(f)
			if f.QPN == nil {
				place.Flow = answeredFlow(run, r, f)
			}
			lost := lostOn(run, place.Flow)
			named := slices.Contains(retriesOf(run, place.Flow), place) ||
				slices.ContainsFunc(lost, func(l rcsim.Lost) bool { return l.PSN == place.PSN })
			exact := exact && slices.ContainsFunc(run.Connections, func(c [2]rcsim.Flow) bool { return c[rcsim.A] == place.Flow })
			switch {
			case f.Kind != finding.Loss || f.Severity != conn.Warning:
				return fmt.Errorf("all work succeeded, yet %s: %v", f.Kind, f)
			case len(lost) == 0:
				return fmt.Errorf("the connection lost nothing, yet %v", f)
			case exact && !named:
				return fmt.Errorf("that PSN was neither lost nor gone back to: %v", f)
			case exact && len(placesOf(r, finding.Loss, place.Flow)) > len(goBacksOf(run, place.Flow)):
				return fmt.Errorf("more warnings than go-backs, such as %v", f)
			}
		}
		return nil
	}
}

func (t *trial) addNetworkLoss() {
	rate := oneOf(t.random, 0.005, 0.02, 0.05)
	t.config.Loss = oneOf(t.random, [2]float64{rate, 0}, [2]float64{0, rate}, [2]float64{rate, rate})
}

func TestNetworkLossIsFoundAtTheRequester(t *testing.T) {
	forSeeds(t, func(t *trial) {
		t.addNetworkLoss()
		run := rcsim.Run(t.config)
		t.look(run, rcsim.A, whole, func(r *analyze.Report) error {
			for _, flows := range run.Connections {
				flow := flows[rcsim.A]
				if retries := retriesOf(run, flow); len(retries) > 0 && len(placesOf(r, finding.Loss, flow)) == 0 {
					return fmt.Errorf("no loss found, though it went back to %v", retries)
				}
			}
			return onlyTrueLoss(run, true)(r)
		})
	})
}

// With one frame outstanding, episodes cannot overlap, so there is only one right list.
func TestEachEpisodeIsOneFinding(t *testing.T) {
	alsoInCrowds(t, func(t *trial) {
		t.addNetworkLoss()
		t.config.Depth, t.config.MaxSize = 1, 200
		run := rcsim.Run(t.config)
		t.look(run, rcsim.A, whole, func(r *analyze.Report) error {
			for _, flows := range run.Connections[:t.config.Connections] {
				got, want := placesOf(r, finding.Loss, flows[rcsim.A]), retriesOf(run, flows[rcsim.A])
				if !slices.Equal(got, want) {
					return fmt.Errorf("loss at %v, not %v", got, want)
				}
			}
			return onlyTrueLoss(run, false)(r)
		})
	})
}

func TestNAKedLossHasItsPSNAtBothEnds(t *testing.T) {
	forSeeds(t, func(t *trial) {
		t.config.Loss, t.config.BothWays = [2]float64{0.01, 0}, false
		run := rcsim.Run(t.config)
		for _, side := range sides {
			t.look(run, side, whole, func(r *analyze.Report) error {
				for _, retry := range run.Retries {
					got := placesOf(r, finding.Loss, retry.Flow)
					if retry.Cause == rcsim.SequenceNAK && len(lostOn(run, retry.Flow)) == 1 && !slices.Equal(got, []rcsim.Place{retry.Place}) {
						return fmt.Errorf("loss at %v, not %v", got, retry.Place)
					}
				}
				return onlyTrueLoss(run, true)(r)
			})
		}
	})
}

func TestPartialViewsOfLossInventNothing(t *testing.T) {
	forSeeds(t, func(t *trial) {
		t.addNetworkLoss()
		run := rcsim.Run(t.config)
		for _, side := range sides {
			for _, c := range []cut{whole, late, onlyOut, onlyIn} {
				t.look(run, side, c, onlyTrueLoss(run, false))
			}
		}
	})
}

func TestNetworkLossIsToldFromCaptureLoss(t *testing.T) {
	forSeeds(t, func(t *trial) {
		t.config.Connections, t.config.Wrap = 8, t.config.Wrap && t.config.CM
		t.config.Loss, t.config.CaptureLoss = [2]float64{0.005, 0.005}, [2]float64{0.02, 0.02}
		run := rcsim.Run(t.config)
		for _, side := range sides {
			t.look(run, side, whole, onlyTrueLoss(run, false))
		}
		t.look(run, rcsim.A, whole, func(r *analyze.Report) error {
			// The capture may have missed the evidence of one or two episodes, but hardly of three.
			for _, flows := range run.Connections {
				flow := flows[rcsim.A]
				if retries := retriesOf(run, flow); len(retries) > 2 && len(placesOf(r, finding.Loss, flow)) == 0 {
					return fmt.Errorf("no loss found, though it went back to %v", retries)
				}
			}
			return nil
		})
	})
}
