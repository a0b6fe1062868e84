package recorder

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// storm adds pause frames that are 200 µs apart, and returns their times.
func (g *rig) storm(frames int, quanta func() uint16) (times []int64) {
	for range frames {
		g.pause(200 * time.Microsecond)
		pause := roce.PauseOf(roce.MAC{2, 5: 1}, 3, quanta())
		data := pause.Append(nil)
		g.AddPause(&packet.Frame{Data: data, Time: g.now, Length: uint32(len(data))})
		times = append(times, g.now)
	}
	return times
}

func longest() uint16 { return 0xffff }

// sorted reads a snapshot, whose frames must be in order, and returns the times of its pause frames and the number of the others.
func sorted(t *testing.T, s *Snapshot) (pauses []int64, others int) {
	var last int64
	drain(t, s, func(batch *packet.Batch) {
		for _, f := range batch.Frames {
			if f.Time < last || f.Filters != 1 {
				t.Errorf("%+v follows a frame at %d", f, last)
			}
			if _, ok := roce.ParsePause(packet.LinkEthernet, f.Data); ok {
				pauses = append(pauses, f.Time)
			} else {
				others++
			}
			last = f.Time
		}
	})
	return pauses, others
}

func TestAStormCrowdsOutNeitherOtherFramesNorItsStart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, quanta := range []func() uint16{longest, func() uint16 { return uint16(random.Uint32()) }} {
		g := newRig(t, 4*MinMemory)
		g.storm(10, quanta)
		g.pause(time.Minute)
		start := g.now
		g.exchange(0, 999)
		sent := g.storm(100_000, quanta)
		g.send(1000, 1000)
		s := g.Snapshot(start)
		s.End()
		kept, others := sorted(t, s)
		if others != 2001 || len(kept) < 500 || !slices.Equal(kept[:runShapes], sent[:runShapes]) || !slices.Equal(kept[len(kept)-200:], sent[len(sent)-200:]) {
			t.Errorf("it holds %d other frames, and %d pause frames from %d", others, len(kept), kept[0]-sent[0])
		}
		timeline := capfile.Timeline{Start: time.Unix(0, start), Seconds: 30}
		if g.Past(start, g.now).AddTo(&timeline); len(timeline.Series) != 1 || int(timeline.Series[0].Total())+len(kept) != len(sent) {
			t.Errorf("%d of %d are kept, and the timeline has %+v", len(kept), len(sent), timeline.Series)
		}
		if g.pauses.size > g.pauses.limit {
			t.Errorf("they take %d bytes", g.pauses.size)
		}
	}
}

func TestPauseFramesOutliveTheRingAndKeepTheirPlace(t *testing.T) {
	g := newRig(t, 16*MinMemory)
	sent := g.storm(5000, longest)
	s := g.Snapshot(g.now) // The storm is still going on.
	g.drown(4, 0)
	var kept []int64
	done := make(chan struct{})
	go func() {
		defer close(done)
		kept, _ = sorted(t, s)
	}()
	for i := range uint32(3000) {
		g.exchange(i, i)
		if sent = append(sent, g.storm(int(i%5), longest)...); i%7 == 0 {
			g.EndBatch()
		}
	}
	s.End()
	g.storm(3, longest)
	g.EndBatch()
	if <-done; !slices.Equal(kept, sent) {
		t.Errorf("%d of %d pause frames came back", len(kept), len(sent))
	}
}
