package analyze

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

var (
	seeds = flag.Uint64("seeds", 40, "how many simulated runs each property gets")
	keep  = flag.String("keep", "", "save the simulated captures that fail in this `folder`")
)

// trial is one seed's test of a property.
type trial struct {
	*testing.T
	random *rand.Rand
	config rcsim.Config
	dir    string
}

// forSeeds tests a property on varied, healthy configurations, to which it adds its faults.
func forSeeds(t *testing.T, property func(*trial)) {
	dir := t.TempDir()
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 99))
			coin := func() bool { return random.IntN(2) == 0 }
			config := rcsim.Config{
				Seed: seed, Connections: oneOf(random, 1, 2, 8), Hosts: oneOf(random, 1, 2), Messages: 30,
				Depth: oneOf(random, 1, 2, 4, 16), AckEvery: oneOf(random, 1, 1, 4),
				Ops: oneOf(random, nil, nil, []rcsim.Op{rcsim.Send}, []rcsim.Op{rcsim.Write}, []rcsim.Op{rcsim.Read}),
				MTU: oneOf(random, roce.MTU256, roce.MTU1024), MaxSize: oneOf(random, 200, 1500, 3000),
				Think: oneOf(random, 0, 50*time.Microsecond, time.Second),
				CM:    coin(), BothWays: coin(), EqualQPNs: coin(), Wrap: coin(), Headers: coin(), Marked: coin(),
				Talkative: coin(),
			}
			// Without CM, nothing on the wire pairs connections that use the same PSNs at the same time.
			if config.Wrap && !config.CM {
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
func (t *trial) look(run *rcsim.Result, side rcsim.Side, c cut, check func(*analysis.Result) error) {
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
	result, err := analyzeInProcess(path)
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

func analyzeInProcess(path string) (*analysis.Result, error) {
	reader, err := capread.Open([]string{path})
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }()
	analyzer := analysis.New(analysis.Options{})
	for {
		record, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return analyzer.Finish(reader.Info()), nil
		}
		if err != nil {
			return nil, err
		}
		var p roce.Packet
		if !p.ParseLink(record.Link, record.Data) {
			return nil, fmt.Errorf("frame %d is not RoCE", record.Number)
		}
		analyzer.Add(record, &p)
	}
}

// alarms returns the warnings and errors.
func alarms(r *analysis.Result) []analysis.Finding {
	return slices.DeleteFunc(slices.Clone(r.Findings), func(f analysis.Finding) bool { return f.Severity == analysis.Info })
}

func noAlarm(r *analysis.Result) error {
	if raised := alarms(r); len(raised) > 0 {
		return fmt.Errorf("%d false alarms, the first: %v", len(raised), raised[0])
	}
	return nil
}

// placeOf returns the flow and PSN that a finding names, or as much of them as it has.
func placeOf(f analysis.Finding) (place rcsim.Place) {
	place.Src, _ = netip.ParseAddr(f.Src)
	place.Dst, _ = netip.ParseAddr(f.Dst)
	if f.QPN != nil {
		place.QPN = *f.QPN
	}
	if f.PSN != nil {
		place.PSN = *f.PSN
	}
	return place
}

// placesOf returns the places of the alarms of one kind in one flow.
func placesOf(r *analysis.Result, kind analysis.Kind, flow rcsim.Flow) (places []rcsim.Place) {
	for _, f := range alarms(r) {
		if place := placeOf(f); f.Kind == kind && place.Flow == flow {
			places = append(places, place)
		}
	}
	return places
}
