package recorder

import (
	"bytes"
	"math/rand/v2"
	"reflect"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The model is the list of all frames. A frame's time is its index.
func modelFrames(random *rand.Rand, n, flows int, sizes []int) []packet.Frame {
	frames := make([]packet.Frame, n)
	for i := range frames {
		// Flows fall silent one after another.
		flow := random.IntN(1 + flows*(n-i)/n)
		b := build(hostA, peer(flow), roce.OpSendOnly, uint32(2+flow), uint32(i))
		b.Payload = bytes.Repeat([]byte{byte(i)}, random.IntN(1+sizes[random.IntN(len(sizes))]))
		data := b.Append(nil)
		frames[i] = packet.Frame{Data: data, Time: int64(i), Length: uint32(len(data)), Dropped: random.Uint32N(3),
			Filters: random.Uint32N(2), Interface: uint16(random.IntN(2)), Direction: packet.Direction(random.IntN(3))}
	}
	return frames
}

// check reads a snapshot, in which each frame from one index to another must be present or within a gap.
func check(t *testing.T, s *Snapshot, model []packet.Frame, from, to int, delay time.Duration) []bool {
	present, excused, last := make([]bool, len(model)), make([]bool, len(model)), int64(-1)
	drain(t, s, func(b *packet.Batch) {
		time.Sleep(delay)
		for _, gap := range b.Gaps {
			for i := gap.From; i <= gap.To; i++ {
				excused[i] = excused[i] || model[i].Interface == gap.Interface
			}
		}
		for _, f := range b.Frames {
			want := model[f.Time]
			if f.Time < int64(from) {
				want.Dropped = 0
			}
			if excused[f.Time] {
				want.Data = want.Data[:max(len(f.Data), 54)]
			}
			if f.Time <= last || f.Time >= int64(to) || !reflect.DeepEqual(f, want) {
				t.Errorf("frame %d, after %d, is out of place or changed", f.Time, last)
				return
			}
			present[f.Time], last = true, f.Time
		}
	})
	first, _ := s.Span()
	for i := from; i < to; i++ {
		if !present[i] && (!excused[i] || int64(i) > first) {
			t.Errorf("frame %d of %d to %d is silently missing; the span starts at %d", i, from, to, first)
			break
		}
	}
	return present
}

func TestOneOrMoreWorkersAgainstAModel(t *testing.T) {
	for seed := range uint64(9) {
		random := rand.New(rand.NewPCG(seed, 5))
		model := modelFrames(random, []int{90_000, 30_000, 30_000}[seed%3], 8, [][]int{{0}, {0, 100, 300}, {0, 0, 0, 1000, 9216}}[seed%3])
		workers := 1 + int(seed/3)
		g := newRigWith(t, int64(workers)*MinMemory+random.Int64N(4096), workers)
		var readers sync.WaitGroup
		ends := map[int][]*Snapshot{}
		for i := range model {
			if i%(len(model)/10) == 0 {
				from, to := random.IntN(i+1), min(i+1+random.IntN(12_000), len(model))
				s, delay := g.Snapshot(int64(from)), time.Duration(random.IntN(2))*time.Millisecond
				ends[to] = append(ends[to], s)
				readers.Go(func() { check(t, s, model, from, to, delay) })
			}
			g.feed(&model[i])
			if random.IntN(200) == 0 {
				g.EndBatch()
				time.Sleep(time.Microsecond)
			}
			for _, s := range ends[i+1] {
				s.End()
			}
		}
		if workers == 1 && g.laps() == 0 {
			t.Errorf("seed %d: the ring was never full", seed)
		}
		s := g.Snapshot(0)
		g.Close()
		present, later := check(t, s, model, 0, len(model), 0), map[uint32]int{}
		for i, f := range slices.Backward(model) {
			var p roce.Packet
			p.Parse(f.Data)
			if later[p.QPN]++; !present[i] && (later[p.QPN] <= lastFrames || f.Time > g.Stats().Oldest) {
				t.Fatalf("seed %d: frame %d is missing, %d from its flow's end; %+v", seed, i, later[p.QPN], g.Stats())
			}
		}
		readers.Wait()
	}
}

func TestAWholeHistoryHasOnlyTheSourcesGaps(t *testing.T) {
	g := newRig(t, MinMemory)
	g.drown(4, 0)
	s := g.Snapshot(g.now + 1)
	var batch packet.Batch
	if err := s.Read(&batch); err != nil || len(batch.Frames) != 0 {
		t.Fatal(err, len(batch.Frames))
	}
	g.send(0, 9)
	want := packet.Gap{From: g.now, To: g.now + 5, Frames: packet.Exactly(3), Reason: "queue full", Interface: 1}
	g.AddGap(want)
	g.send(10, 19)
	s.End()
	g.send(20, 29)
	frames, gaps := 0, []packet.Gap(nil)
	drain(t, s, func(b *packet.Batch) { frames, gaps = frames+len(b.Frames), append(gaps, b.Gaps...) })
	if frames != 20 || !slices.Equal(gaps, []packet.Gap{want}) {
		t.Errorf("%d frames, and gaps %v", frames, gaps)
	}
}
