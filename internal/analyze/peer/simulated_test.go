package peer

import (
	"math/rand/v2"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const year = 365 * 24 * time.Hour

func compareViews(t *testing.T, views [2]rcsim.View, extension string) *Comparison {
	t.Helper()
	dir := t.TempDir()
	a, b := filepath.Join(dir, "a"+extension), filepath.Join(dir, "b"+extension)
	for side, path := range []string{a, b} {
		if err := views[side].Write(path); err != nil {
			t.Fatal(err)
		}
	}
	return compareFiles(t, a, b)
}

func randomConfig(seed uint64) (rcsim.Config, *rand.Rand) {
	r := rand.New(rand.NewPCG(seed, 1))
	coin := func() bool { return r.IntN(2) == 0 }
	return rcsim.Config{
		Seed: seed, Connections: 1 + r.IntN(4), Hosts: 1 + r.IntN(2), Messages: 40, Depth: 1 + r.IntN(8), AckEvery: 1 + r.IntN(3),
		InfiniBand: seed%4 == 3, CM: coin(), BothWays: coin(), EqualQPNs: coin(), Wrap: coin(), Headers: true,
		Loss: [2]float64{0.03 * r.Float64(), 0.03 * r.Float64()}, NotReady: 0.02 * float64(r.IntN(2)),
		ClockOffset: time.Duration(r.Int64N(int64(20*year))) - 10*year, ClockDrift: (r.Float64() - 0.5) * 2e-4,
	}, r
}

// score counts the listed frames that were really lost, and returns the others.
func score(c *Comparison, truth *rcsim.Truth) (right int, wrong []Lost) {
	for _, l := range c.Lost {
		if slices.ContainsFunc(truth.Lost, func(gone rcsim.Lost) bool {
			return sides[gone.From] == l.Side && gone.Frame == l.Frame && gone.Place == rcsim.Place{Flow: rcsim.Flow{Route: flow.Route{Src: l.Src, Dst: l.Dst}, QPN: l.QPN}, PSN: l.PSN}
		}) {
			right++
		} else {
			wrong = append(wrong, l)
		}
	}
	return right, wrong
}

func TestSimulatedLoss(t *testing.T) {
	for _, test := range []struct {
		name, extension string
		configure       func(*rcsim.Config)
		alter           func(*[2]rcsim.View, *rand.Rand)
		// found is the share of the real loss that must be listed.
		found float64
	}{
		{name: "whole captures", extension: ".pcapng", found: 0.97, configure: func(c *rcsim.Config) { c.Marked = true }},
		{name: "no direction flags", extension: ".pcap", found: 0.97},
		{name: "clock jumps", extension: ".pcap", found: 0.97, alter: func(v *[2]rcsim.View, r *rand.Rand) {
			for _, view := range v {
				step := r.Int64N(int64(2*time.Hour)) - int64(time.Hour)
				for i := r.IntN(len(view.Frames)); i < len(view.Frames); i++ {
					view.Frames[i].Time += step
				}
			}
		}},
		{name: "counted capture loss", extension: ".pcapng", found: 0.6, configure: func(c *rcsim.Config) {
			c.CaptureLoss, c.CaptureBurst, c.Marked = [2]float64{0.01, 0.01}, 3, true
		}},
	} {
		t.Run(test.name, func(t *testing.T) {
			found, all := 0, 0
			for seed := range uint64(100) {
				config, r := randomConfig(seed)
				if test.configure != nil {
					test.configure(&config)
				}
				run := rcsim.Run(config)
				if test.alter != nil {
					test.alter(&run.Views, r)
				}
				c := compareViews(t, run.Views, test.extension)
				right, wrong := score(c, run.Truth)
				if test.extension == ".pcap" { // Without a drop count, only the losses that did harm can be told.
					run.Lost = slices.DeleteFunc(run.Lost, func(l rcsim.Lost) bool { return !run.Resent(l) })
					right, _ = score(c, run.Truth)
				}
				if len(wrong) > 0 {
					t.Errorf("seed %d: %d frames blamed wrongly, first %+v", seed, len(wrong), wrong[0])
				}
				found, all = found+right, all+len(run.Lost)
			}
			t.Logf("found %d of %d", found, all)
			if all == 0 || float64(found) < test.found*float64(all) {
				t.Error("too few")
			}
		})
	}
}

func TestHealthyNetworkIsNeverBlamed(t *testing.T) {
	for name, alter := range map[string]func(*rcsim.View, *rand.Rand){
		"silent capture loss": func(v *rcsim.View, r *rand.Rand) {
			v.Frames = slices.DeleteFunc(v.Frames, func(packet.Frame) bool { return r.IntN(15) == 0 })
		},
		"other start and end": func(v *rcsim.View, r *rand.Rand) {
			n := len(v.Frames)
			v.Frames = v.Frames[r.IntN(n/3) : n-r.IntN(n/3)]
		},
		"one direction": func(v *rcsim.View, r *rand.Rand) {
			hidden := packet.Direction(r.IntN(3))
			v.Frames = slices.DeleteFunc(v.Frames, func(f packet.Frame) bool { return f.Direction == hidden })
		},
	} {
		for seed := range uint64(60) {
			config, r := randomConfig(seed)
			config.Loss = [2]float64{}
			run := rcsim.Run(config)
			alter(&run.Views[0], r)
			alter(&run.Views[1], r)
			if c := compareViews(t, run.Views, ".pcap"); len(c.Lost) > 0 {
				t.Errorf("%s, seed %d: %s", name, seed, c.Verdict)
			}
		}
	}
}

func TestBlackHoles(t *testing.T) {
	for seed := range uint64(40) {
		hole := rcsim.BlackHole{Connections: 1, After: int(seed / 4 % 2 * 10), From: rcsim.Side(seed % 2), MinPayload: int(seed / 2 % 2 * 1000)}
		run := rcsim.Run(rcsim.Config{Seed: seed, Connections: 1 + int(seed%3), Headers: true, CM: true, BlackHole: hole, ClockOffset: -year})
		c := compareViews(t, run.Views, ".pcap")
		// The last round of answers leaves after the requester's last frame.
		if right, wrong := score(c, run.Truth); len(wrong) > 0 || right < len(run.Lost)*3/4 {
			t.Errorf("seed %d, %+v: %d right and %d wrong of %d: %+v", seed, hole, right, len(wrong), len(run.Lost), c.Directions)
		}
	}
}

func TestCaptureThatStoppedBeforeTheBlackHoleProvesNothing(t *testing.T) {
	run := rcsim.Run(rcsim.Config{BlackHole: rcsim.BlackHole{Connections: 1, After: 40, From: rcsim.B}})
	run.Views[1].Frames = run.Views[1].Frames[:30]
	if c := compareViews(t, run.Views, ".pcap"); len(c.Lost) > 0 {
		t.Error(printed(t, c))
	}
}

func TestRewrittenFieldsAndSnapLengths(t *testing.T) {
	run := rcsim.Run(rcsim.Config{Seed: 3, Messages: 200, Loss: [2]float64{0.02, 0.02}, ClockOffset: 3 * year})
	want := compareViews(t, run.Views, ".pcap")
	for i := range run.Views[1].Frames {
		f := &run.Views[1].Frames[i]
		f.Data[0], f.Data[6], f.Data[15] = 0x0a, 0x0e, 0xff // MACs, DSCP and ECN
		f.Data[22] += map[packet.Direction]byte{packet.DirectionIn: 0xfe, packet.DirectionOut: 2}[f.Direction]
		f.Data = slices.Insert(slices.Clone(f.Data[:54]), 12, 0x81, 0, 0, 7) // a VLAN tag, and nothing after the BTH
		f.Length += 4
	}
	got := compareViews(t, run.Views, ".pcap")
	if len(want.Lost) == 0 || !slices.Equal(got.Lost, want.Lost) {
		t.Errorf("got %swant %s", printed(t, got), printed(t, want))
	}
	if miss := (got.ClockOffset - 3*year).Abs(); miss > got.RoundTrip/2 {
		t.Errorf("the clock offset is out by %v", miss)
	}
}

func TestGapInTheCaptureIsNotLoss(t *testing.T) {
	store := newStore(t)
	c := newCapture(store)
	for _, at := range []int64{10, 20, 30, 40} {
		c.add(arrival{time: at})
	}
	c.placeGaps(arrayOf(store, gap{50, 60}, gap{22, 25}))
	for from, want := range []bool{false, true, false, true} {
		if c.droppedBetween(int64(from), int64(from)+1) != want {
			t.Errorf("a drop after frame %d: want %v", from, want)
		}
	}
}

func TestFramesSeenOnAVLANAndItsParentCountOnce(t *testing.T) {
	run := rcsim.Run(rcsim.Config{Headers: true, CM: true})
	var twice []packet.Frame
	for _, f := range run.Views[0].Frames {
		tagged := f
		tagged.Data, tagged.Length = slices.Insert(slices.Clone(f.Data), 12, 0x81, 0, 0, 7), f.Length+4
		twice = append(twice, f, tagged)
	}
	run.Views[0].Frames = twice
	for _, d := range compareViews(t, run.Views, ".pcap").Directions {
		if d.Matched == 0 || d.Lost+d.CaptureMissed+d.Uncertain+d.NotCompared > 0 {
			t.Errorf("%+v", d)
		}
	}
}

func BenchmarkCompareMillionFrames(b *testing.B) {
	config := rcsim.Config{Connections: 100, Messages: 3300, Headers: true, Loss: [2]float64{1e-4, 1e-4}}
	paths := []string{filepath.Join(b.TempDir(), "a.pcap"), filepath.Join(b.TempDir(), "b.pcap")}
	for side, path := range paths {
		if _, err := rcsim.WriteView(path, config, rcsim.Side(side)); err != nil {
			b.Fatal(err)
		}
	}
	for b.Loop() {
		c, err := Compare(whole(paths[0]), whole(paths[1:]...))
		if err != nil {
			b.Fatal(err)
		}
		b.ReportMetric(float64(c.Matched), "frames")
		if err := c.Close(); err != nil {
			b.Fatal(err)
		}
	}
}

func TestCulpritIsInTheLatestLap(t *testing.T) {
	there := flow.Key{Route: flow.Route{Src: flow.LIDAddr(1), Dst: flow.LIDAddr(2)}, QPN: 7}
	back := flow.Key{Route: there.Reverse(), QPN: 8}
	const lap = flow.PSNMask + 1
	all := arrayOf(newStore(t), loss{number: 9, psn: 490, copies: 1, flow: 1, end: remote, opcode: roce.OpAck, afterEnd: true})
	for i, psn := range []int64{2, 500, lap + 2, lap + 2} {
		all.Append(loss{number: uint64(i + 1), psn: psn, copies: 1, opcode: roce.OpSendOnly, afterEnd: true})
	}
	kept, err := newLosses(spill.MinSize)
	if err != nil {
		t.Fatal(err)
	}
	c := &Comparison{losses: kept}
	defer c.Close()
	c.losses.keep(all, []*flowFrames{{Key: there}, {Key: back}})
	c.losses.answeredBy[there] = back
	c.RemoteRanOn()
	for psn, want := range map[uint32]uint64{2: 3, flow.PSNMask: 3, 3: 0, 480: 9, 491: 2, 501: 0} {
		if l, found := c.Culprit(there, psn); l.Frame != want || found != (want != 0) || l.AfterEnd != (want == 9) {
			t.Errorf("PSN %d: %+v, not frame %d", psn, l, want)
		}
	}
}
