package rcsim

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// parsed returns the frames of a view that went in one direction.
func parsed(t *testing.T, view View, direction packet.Direction) (packets []roce.Packet) {
	t.Helper()
	for _, f := range view.Frames {
		var p roce.Packet
		if !p.ParseLink(view.Link, f.Data) {
			t.Fatalf("not RoCE: %x", f.Data)
		}
		if f.Direction == direction {
			packets = append(packets, p)
		}
	}
	return packets
}

func TestEveryWayOfRecoveryCompletesTheWork(t *testing.T) {
	for seed := range uint64(160) {
		config := Config{
			Seed: seed, Messages: 40, Depth: 1 + int(seed%7), AckEvery: 1 + int(seed%3), BothWays: true, Wrap: true,
			SelectiveRepeat: seed&1 != 0, AdaptiveRouting: seed&2 != 0, FirstTimeout: time.Duration(seed&4) * time.Microsecond,
			Spray: time.Duration(seed&8) * time.Microsecond, Jitter: time.Duration(seed&16) * time.Microsecond, Loss: [2]float64{0.03, 0.03},
		}
		if truth := Stream(config, nil); truth.Completed != 2*40 || len(truth.Stalls) > 0 {
			t.Fatalf("seed %d: %d completed, stalls %v", seed, truth.Completed, truth.Stalls)
		}
	}
}

func TestAdaptiveRoutingReordersAndResendsNothing(t *testing.T) {
	run := Run(Config{AdaptiveRouting: true, Spray: 10 * time.Microsecond, SamePSNs: true, Ops: []Op{Write, Read}})
	late, latest := map[roce.Opcode]int{}, [2]uint32{}
	for side, view := range run.Views {
		for _, p := range parsed(t, view, packet.DirectionIn) {
			if p.PSN < latest[side] {
				late[p.Opcode]++
			}
			latest[side] = max(latest[side], p.PSN)
		}
	}
	if late[roce.OpWriteOnly] == 0 || late[roce.OpReadRequest] == 0 || late[roce.OpReadResponseMiddle] == 0 || len(run.Retries) > 0 {
		t.Fatalf("late frames %v, retries %v", late, run.Retries)
	}
}

func TestSelectiveRepeatResendsOnlyWhatWasLost(t *testing.T) {
	run := Run(Config{SelectiveRepeat: true, Ops: []Op{Write}, MinSize: 4096, Messages: 200, Loss: [2]float64{0.02}})
	if sent := len(parsed(t, run.Views[A], packet.DirectionOut)); len(run.Lost) == 0 || sent != 4*200+len(run.Lost) {
		t.Fatalf("%d frames sent, of which %d were lost", sent, len(run.Lost))
	}
}

func TestAdaptiveRetransmissionFailsByTime(t *testing.T) {
	config := Config{FirstTimeout: 16 * time.Microsecond, Ops: []Op{Atomic}, Depth: 1, Timeout: 14, BlackHole: BlackHole{Connections: 1}}
	run := Run(config)
	frames := run.Views[A].Frames
	lasted := time.Duration(frames[len(frames)-1].Time - frames[0].Time)
	if len(run.Stalls) != 1 || len(frames) < 16 || lasted/config.Timeout.Duration() != 6 {
		t.Fatalf("%d transmissions in %v, stalls %v", len(frames), lasted, run.Stalls)
	}
}
