package source

import (
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// script is a source of frames with set times, whose data is the time. Its
// buffer is reused, as a real source's is.
type script struct {
	packet.Source
	times   []int64
	end     error // nil: idle until stopped
	stopped atomic.Bool
	buffer  [100][512]byte
}

func (s *script) Stop() error { s.stopped.Store(true); return nil }

func (s *script) Read(batch *packet.Batch) error {
	batch.Reset()
	for i := 0; i < len(s.buffer) && len(s.times) > 0; i++ {
		binary.BigEndian.PutUint64(s.buffer[i][:], uint64(s.times[0]))
		batch.Frames = append(batch.Frames, packet.Frame{Data: s.buffer[i][:], Time: s.times[0]})
		s.times = s.times[1:]
	}
	switch {
	case len(batch.Frames) > 0:
	case s.end != nil:
		return s.end
	case s.stopped.Load():
		return io.EOF
	default:
		time.Sleep(time.Millisecond)
	}
	return nil
}

func mergeOf(scripts ...*script) *Live {
	var feeds []*feed
	for _, s := range scripts {
		feeds = append(feeds, &feed{source: s, interfaces: make([]packet.Interface, 1)})
	}
	return startLive(feeds, newBinder(nil, &Request{}), nil, nil)
}

func TestMergeKeepsTimeOrderPastAnIdleSource(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	scripts := []*script{{}, {}, {}, {}}
	const frames = 200_000 // more than a lane holds
	from := make([]uint16, frames)
	for i := range from {
		from[i] = uint16(min(r.IntN(6), 2))
		scripts[from[i]].times = append(scripts[from[i]].times, int64(i))
	}
	live := mergeOf(scripts...)
	var batch packet.Batch
	for next := 0; next < frames; {
		if err := live.Read(&batch); err != nil {
			t.Fatal(err)
		}
		for _, f := range batch.Frames {
			if got := binary.BigEndian.Uint64(f.Data); got != uint64(next) || f.Time != int64(next) || f.Interface != from[next] {
				t.Fatalf("got frame %d from %d, want %d from %d", got, f.Interface, next, from[next])
			}
			next++
		}
	}
	_ = live.Stop()
	if err := drain(live, new(int)); !errors.Is(err, io.EOF) {
		t.Errorf("it ended with %v", err)
	}
}

func TestMergeDoesNotWaitForAnInputThatSaysItIsIdle(t *testing.T) {
	busy, asleep := &script{times: []int64{1, 2, 3}}, make(chan struct{})
	m := newMerger([]input{
		{read: (&progress{source: busy}).read},
		{read: func(*packet.Batch) error { <-asleep; return io.EOF }, idle: func() bool { return true }},
	}, busy.Stop)
	var batch packet.Batch
	for deadline := time.Now().Add(time.Minute); len(batch.Frames) == 0 && time.Now().Before(deadline); {
		if err := m.read(&batch); err != nil {
			t.Fatal(err)
		}
	}
	if len(batch.Frames) != 3 {
		t.Errorf("got %d frames while the other input slept, want 3", len(batch.Frames))
	}
	close(asleep)
	_ = busy.Stop()
	m.close()
}

func TestABatchThatTheFilterEmptiesSaysHowFarTheSourceHasGot(t *testing.T) {
	f := &feed{source: &script{times: slices.Repeat([]int64{7}, 1000)}, interfaces: []packet.Interface{{Link: packet.LinkEthernet}}}
	f.matcher = newMatcher(f.interfaces, nil)
	var batch packet.Batch
	err := startLive([]*feed{f}, newBinder(nil, &Request{}), nil, nil).Read(&batch)
	if err != nil || len(batch.Frames) > 0 || batch.Horizon != 7 {
		t.Errorf("got %d frames, the horizon %d and %v; want none, and the time 7 of the frames that are waiting", len(batch.Frames), batch.Horizon, err)
	}
}

func TestMergeOfStoredFramesKeepsGapsInPlace(t *testing.T) {
	// The clock of the first stream is set back, with more frames after that than its lane holds.
	const frames, gapAt = 120_000, 50_000
	setBack, even := &script{times: []int64{3 * frames}, end: io.EOF}, &script{end: io.EOF}
	for i := range int64(frames) {
		setBack.times, even.times = append(setBack.times, 2*i+1), append(even.times, 2*i)
	}
	withGap := func(batch *packet.Batch) error {
		err := even.Read(batch)
		if len(batch.Frames) > 0 && batch.Frames[0].Time == gapAt {
			batch.Gaps = append(batch.Gaps, packet.Gap{From: gapAt - 2, To: gapAt})
		}
		return err
	}
	var got int
	var afterGap []int64
	gapOpen := false
	err := Merge([]func(*packet.Batch) error{setBack.Read, withGap}, func(batch *packet.Batch) error {
		if gapOpen = gapOpen || len(batch.Gaps) > 0; gapOpen && len(batch.Frames) > 0 {
			afterGap, gapOpen = append(afterGap, batch.Frames[0].Time), false
		}
		got += len(batch.Frames)
		return nil
	})
	if err != nil || got != 2*frames+1 || !slices.Equal(afterGap, []int64{gapAt}) {
		t.Errorf("got %d of %d frames and %v; the frames after a gap are %v, want %d", got, 2*frames+1, err, afterGap, gapAt)
	}
}

func drain(live *Live, frames *int) (err error) {
	for batch := new(packet.Batch); err == nil; *frames += len(batch.Frames) {
		err = live.Read(batch)
	}
	return err
}

func TestMergeEndsAllWhenOneFails(t *testing.T) {
	gone := errors.New("gone")
	frames := 0
	err := drain(mergeOf(&script{times: []int64{1, 3}, end: gone}, &script{times: []int64{2, 4}}), &frames)
	if !errors.Is(err, gone) || frames != 4 {
		t.Errorf("got %d frames and %v, want 4 and the failure", frames, err)
	}
}
