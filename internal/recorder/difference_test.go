package recorder

import (
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/ibframe"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

type linkedFrame struct {
	data []byte
	link packet.LinkType
}

// variedFrames are real ones, and others with each kind of header, up to the longest.
func variedFrames(t *testing.T) (all []linkedFrame) {
	for _, path := range testenv.SoftRoCE(t) {
		frames := testenv.Frames(t, path)
		for _, data := range frames[:min(len(frames), 40)] {
			all = append(all, linkedFrame{data, packet.LinkEthernet})
		}
	}
	for n := range 8 {
		b := build(hostA, peer(n), roce.OpWriteOnly, 18, uint32(n))
		all = append(all, linkedFrame{ibframe.ERF(ibframe.Packet(roce.LRH{SLID: 1, DLID: uint16(2 + n)}, b)), packet.LinkERF})
		b.Version, b.VLANs = roce.Version(1+n%2), []uint16{5, 6}[:n%3]
		all = append(all, linkedFrame{b.Append(nil), packet.LinkEthernet})
	}
	return append(all, linkedFrame{append(slices.Clone(all[len(all)-1].data), make([]byte, packet.MaxLength)...)[:packet.MaxLength], packet.LinkEthernet})
}

// TestWorkersGiveBackExactlyWhatWentIn changes any bytes and fields at random, and lets the clock jump either way.
func TestWorkersGiveBackExactlyWhatWentIn(t *testing.T) {
	samples := variedFrames(t)
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 15))
		g := newRigWith(t, 64<<20, 1+int(seed%4))
		rarely := func(n uint32) uint32 { return random.Uint32() >> random.IntN(32) * (random.Uint32N(n) / (n - 1)) }
		var frames []packet.Frame
		var gaps []packet.Gap
		var gapsBefore []int
		for len(frames) < 5000 {
			s := samples[random.IntN(len(samples))]
			data := slices.Clone(s.data)
			for range random.IntN(4) {
				data[random.IntN(min(len(data), 120))] ^= byte(random.Uint32())
			}
			var p roce.Packet
			if !p.ParseWrapped(s.link, data) {
				continue
			}
			if !p.IsCM() {
				data = data[:min(len(data), []int{random.IntN(100), p.HeaderEnd(), len(data)}[random.IntN(3)])]
			}
			g.now += random.Int64N(1000) + int64(int32(rarely(20)))<<random.IntN(16)
			f := packet.Frame{Data: data, Time: g.now, Length: uint32(len(s.data)) + rarely(20), Dropped: rarely(20), Filters: 1 - rarely(20),
				Interface: uint16(rarely(20)), Direction: packet.Direction(random.IntN(3))}
			g.Add(&f, s.link, &p)
			if frames = append(frames, f); random.IntN(500) == 0 {
				gap := packet.Gap{From: g.now - 5, To: g.now, Frames: packet.Exactly(random.Uint64()), Reason: "queue full", Dropped: len(gaps)%2 == 0}
				g.AddGap(gap)
				gaps, gapsBefore = append(gaps, gap), append(gapsBefore, len(frames))
			}
			if random.IntN(300) == 0 {
				g.EndBatch()
			}
		}
		s, next := g.Snapshot(math.MinInt64), 0
		s.End()
		drain(t, s, func(b *packet.Batch) {
			for _, gap := range b.Gaps {
				if len(gaps) == 0 || gap != gaps[0] || next != gapsBefore[0] {
					t.Fatalf("seed %d: before frame %d comes the gap %+v, and not the first of %+v before %v", seed, next, gap, gaps, gapsBefore)
				}
				gaps, gapsBefore = gaps[1:], gapsBefore[1:]
			}
			for _, f := range b.Frames {
				if !reflect.DeepEqual(f, frames[next]) {
					t.Fatalf("seed %d: frame %d is\n%+.200v, not\n%+.200v", seed, next, f, frames[next])
				}
				next++
			}
		})
		if g.Close(); next != len(frames) || len(gaps) != 0 {
			t.Errorf("seed %d: %d frames of %d came back, and %d gaps did not", seed, next, len(frames), len(gaps))
		}
	}
}
