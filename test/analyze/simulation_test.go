package analyze

import (
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	seeds      = flag.Uint64("seeds", 40, "how many simulated runs each property gets")
	crowdSeeds = flag.Uint64("crowds", 1, "how many simulated crowds a property gets, on each kind of link")
	keep       = flag.String("keep", "", "save the simulated captures that fail in this `folder`")
)

// trial is one seed's test of a property.
type trial struct {
	*testing.T
	random *rand.Rand
	config rcsim.Config
	dir    string
}

// forSeeds tests a property on varied, healthy configurations, to which it adds its faults. Each runs on RoCE and on InfiniBand.
func forSeeds(t *testing.T, property func(*trial)) { forRuns(t, *seeds, 0, property) }

// alsoInCrowds is forSeeds, with a few more runs among many healthy connections.
func alsoInCrowds(t *testing.T, property func(*trial)) {
	forSeeds(t, property)
	t.Run("crowd", func(t *testing.T) { forRuns(t, *crowdSeeds, 30_000, property) })
}

func forRuns(t *testing.T, seeds uint64, crowd int, property func(*trial)) {
	dir := t.TempDir()
	for run := range 2 * seeds {
		seed, native := run/2, run%2 == 1
		if crowd > 0 {
			seed = run // Crowds are few, so each gets a configuration of its own.
		}
		t.Run(fmt.Sprint([]string{"roce", "infiniband"}[run%2], "-seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 99))
			coin := func() bool { return random.IntN(2) == 0 }
			config := rcsim.Config{
				Seed: seed, Connections: oneOf(random, 1, 2, 8), Hosts: oneOf(random, 1, 2), Messages: 30,
				Depth: oneOf(random, 1, 2, 4, 16), AckEvery: oneOf(random, 1, 1, 4),
				Ops: oneOf(random, nil, nil, []rcsim.Op{rcsim.Send}, []rcsim.Op{rcsim.Write}, []rcsim.Op{rcsim.Read}),
				MTU: oneOf(random, roce.MTU256, roce.MTU1024), MaxSize: oneOf(random, 200, 1500, 3000),
				Think: oneOf(random, 0, 50*time.Microsecond, time.Second),
				CM:    coin(), BothWays: coin(), EqualQPNs: coin(), Wrap: coin(), Headers: coin(), Marked: coin(),
				Talkative: coin(), InfiniBand: native, SamePSNs: seed%4 == 3, Crowd: crowd,
			}
			// Without CM, nothing on the wire pairs connections that use the same PSNs at the same time.
			if (config.Wrap || config.SamePSNs) && !config.CM {
				config.Connections = 1
			}
			property(&trial{T: t, random: random, config: config, dir: dir})
		})
	}
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// cut is a way in which a capture is less than the whole conversation.
type cut string

const (
	whole     cut = "whole"
	late      cut = "late"
	earlyStop cut = "early-stop"
	onlyOut   cut = "only-out"
	onlyIn    cut = "only-in"
)

var (
	cuts  = []cut{whole, late, earlyStop, onlyOut, onlyIn}
	sides = []rcsim.Side{rcsim.A, rcsim.B}
)

func (t *trial) apply(c cut, frames []packet.Frame) []packet.Frame {
	without := func(d packet.Direction) []packet.Frame {
		return slices.DeleteFunc(slices.Clone(frames), func(f packet.Frame) bool { return f.Direction == d })
	}
	switch c {
	case late:
		return frames[t.random.IntN(len(frames)):]
	case earlyStop:
		return frames[:1+t.random.IntN(len(frames))]
	case onlyOut:
		return without(packet.DirectionIn)
	case onlyIn:
		return without(packet.DirectionOut)
	default:
		return frames
	}
}

// look analyzes one side's view, by way of a file, and reports what check objects to.
func (t *trial) look(run *rcsim.Result, side rcsim.Side, c cut, check func(*analyze.Report) error) {
	t.Helper()
	view := run.Views[side]
	view.Frames = t.apply(c, view.Frames)
	name := fmt.Sprintf("%c-%s.pcap", 'A'+side, c)
	if t.config.Marked || t.config.Seed%2 == 0 {
		name += "ng"
	}
	path := filepath.Join(t.dir, name)
	if err := view.Write(path); err != nil {
		t.Fatal(err)
	}
	result, err := analyze.Run(analyze.Options{Paths: []string{path}})
	if err != nil {
		t.Fatal(err)
	}
	if err := check(result); err != nil {
		t.Errorf("%s: %v", name, err)
		if *keep != "" {
			dir := filepath.Join(*keep, t.Name())
			truth := fmt.Appendf(nil, "%+v\n%+v\n", t.config, *run.Truth)
			t.Log("kept in", dir, errors.Join(os.MkdirAll(dir, 0o755), view.Write(filepath.Join(dir, name)),
				os.WriteFile(filepath.Join(dir, "truth.txt"), truth, 0o644)))
		}
	}
}

// alarms returns the warnings and errors.
func alarms(r *analyze.Report) []finding.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f finding.Finding) bool { return f.Severity == conn.Info })
}

func noAlarm(r *analyze.Report) error {
	if raised := alarms(r); len(raised) > 0 {
		return fmt.Errorf("%d false alarms, the first: %v", len(raised), raised[0])
	}
	return nil
}

// placeOf returns the flow and PSN that a finding names, or as much of them as it has.
func placeOf(f finding.Finding) (place rcsim.Place) {
	place.Src, place.Dst = f.Src, f.Dst
	if f.QPN != nil {
		place.QPN = *f.QPN
	}
	if f.PSN != nil {
		place.PSN = *f.PSN
	}
	return place
}

// placesOf returns the places of the alarms of one kind in one flow.
func placesOf(r *analyze.Report, kind finding.Kind, flow rcsim.Flow) (places []rcsim.Place) {
	for _, f := range alarms(r) {
		if place := placeOf(f); f.Kind == kind && place.Flow == flow {
			places = append(places, place)
		}
	}
	return places
}
