package rcsim

import (
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestEveryMessageCompletesAndEveryFrameIsAccountedFor(t *testing.T) {
	for seed := range uint64(100) {
		config := Config{
			Seed: seed, Connections: 3, Messages: 40, Depth: 1 + int(seed%8), AckEvery: 1 + int(seed%3),
			BothWays: true, Talkative: seed%7 < 3, Wrap: seed%2 == 0, CM: seed%5 == 0, CaptureLoss: [2]float64{0.01, 0.02},
		}
		faulty := seed%4 != 0
		if faulty {
			config.Loss, config.NotReady = [2]float64{0.03, 0.03}, 0.05
		}
		run := Run(config)
		if run.Completed != 3*2*40 || len(run.Stalls) > 0 || faulty != (len(run.Retries) > 0) {
			t.Fatalf("seed %d: %d completed, %d retries, stalls %v", seed, run.Completed, len(run.Retries), run.Stalls)
		}
		config.CaptureLoss = [2]float64{}
		var inFlight [2]int
		whole := Stream(config, func(side Side, f *packet.Frame) {
			if f.Direction == packet.DirectionOut {
				inFlight[side]++
			} else {
				inFlight[side.Other()]--
			}
		})
		for _, lost := range run.Lost {
			inFlight[lost.From]--
		}
		if inFlight != [2]int{} || whole.Captured[B] != uint64(len(run.Views[B].Frames))+run.Missed[B] {
			t.Fatalf("seed %d: %v frames neither arrived nor were lost, or the capture's counts are off", seed, inFlight)
		}
	}
}

func TestBlackHoleExhaustsTheRetries(t *testing.T) {
	run := Run(Config{Ops: []Op{Send}, MaxSize: 64, Depth: 1, Retries: 6, BlackHole: BlackHole{Connections: 1, After: 5}})
	if run.Completed != 5 || len(run.Lost) != 7 || len(run.Stalls) != 1 || run.Stalls[0] != run.Lost[0].Place {
		t.Fatalf("%+v", run.Truth)
	}
}

func TestSeedDecidesTheRun(t *testing.T) {
	config := Config{Seed: 1, Connections: 4, Loss: [2]float64{0.02, 0.02}}
	first, again := Run(config), Run(config)
	config.Seed++
	if !reflect.DeepEqual(first, again) || reflect.DeepEqual(first, Run(config)) {
		t.Fatal("the run does not follow from the seed")
	}
}

func TestTsharkReadsAView(t *testing.T) {
	for _, native := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "view.pcapng")
		truth, err := WriteView(path, Config{InfiniBand: native, CM: true, MinSize: 64, Loss: [2]float64{0.05}}, B)
		if err != nil {
			t.Fatal(err)
		}
		opcodes := strings.Fields(testenv.Tshark(t, "-r", path, "-T", "fields", "-e", "infiniband.bth.opcode"))
		if uint64(len(opcodes)) != truth.Captured[B] {
			t.Fatalf("InfiniBand %t: tshark finds %d frames of %d", native, len(opcodes), truth.Captured[B])
		}
	}
}

func TestCrowdTakesTurnsAndIsSpared(t *testing.T) {
	const crowd = 100_000
	config := Config{Crowd: crowd, Rounds: 2, Hosts: 300, InfiniBand: true, SamePSNs: true, Headers: true, Loss: [2]float64{1, 1}}
	var p roce.Packet
	sent, routes := 0, map[flow.Route]bool{}
	truth := simulate(config, [2]bool{B: true}, func(_ Side, f *packet.Frame) {
		if f.Direction == packet.DirectionOut {
			return
		}
		if !p.ParseLink(packet.LinkERF, f.Data) || int(p.PSN) != sent/crowd {
			t.Fatalf("request %d has PSN %d", sent, p.PSN)
		}
		sent, routes[flow.RouteOf(&p)] = sent+1, true
	}).truth
	if sent != 2*crowd || len(routes) != 300*300 || len(truth.Stalls) != 1 {
		t.Fatalf("%d requests on %d routes, and the stalls %v", sent, len(routes), truth.Stalls)
	}
}
