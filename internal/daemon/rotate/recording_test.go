package rotate

import (
	"os"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/packet"
)

func TestRotatedFilesStandAlone(t *testing.T) {
	const limit = 256 << 10
	r := newRig(t, t.TempDir(), 1<<30, Options{
		Header: header, Record: config.Record{RotateSize: limit}, Context: cmFrames(0), QPs: func() []packet.QP { return table },
	})
	r.send(3000)
	files := r.audit()
	if len(files) != 13 || r.Stats().Dropped != 0 {
		t.Errorf("%d files, %+v", len(files), r.Stats())
	}
	for _, c := range files {
		if info, _ := os.Stat(c.path); info.Size() > limit || c.context != 2 || len(c.QPs) != 1 || !c.Dropped.Known {
			t.Errorf("%s: %d bytes, %d context frames, %d QPs, loss %v", c.path, info.Size(), c.context, len(c.QPs), c.Dropped)
		}
	}
}

func TestTheTimerRotatesAndLeavesNoEmptyFile(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<30, Options{Header: header, Record: config.Record{RotateEvery: 20 * time.Millisecond}})
	r.send(1)
	r.until("the timer", func(s Stats) bool { return s.Files == 1 })
	r.AddGap(packet.Gap{From: 1, To: 2, Reason: "paused"})
	r.EndBatch()
	time.Sleep(80 * time.Millisecond)
	r.send(1)
	if files := r.audit(); len(files) != 2 || len(files[1].Gaps) != 1 {
		t.Errorf("want two files, the second with the gap: %+v", files)
	}
}

func TestOnlyANewHeaderRotates(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<30, Options{Context: cmFrames(0)})
	r.send(2) // with no interface to put them on
	r.SetHeader(header, config.Record{})
	r.send(1)
	r.drain()
	if files := r.read(); len(files) != 1 || files[0].frames != 1 {
		t.Errorf("a lone frame is not in the pending file: %+v", files)
	}
	r.SetHeader(header, config.Record{Keep: time.Hour})
	r.send(1)
	changed := header
	changed.Filter = "qpn 20"
	r.SetHeader(changed, config.Record{})
	r.send(1)
	files := r.audit()
	if len(files) != 2 || files[0].frames != 2 || files[0].placed != 2 || files[1].Interfaces[0].Filter != "qpn 20" || files[1].context != 2 {
		t.Errorf("%+v", files)
	}
}

func TestAStalledWriterCostsCountedFramesButNoHandshake(t *testing.T) {
	stall := make(chan struct{})
	r := newRig(t, t.TempDir(), 1<<30, Options{Header: header, QPs: func() []packet.QP { <-stall; return nil }})
	r.send(20000)
	for range 500 { // fills what the longer frames left
		r.add(packet.Frame{Data: r.data[:60], Filters: 1})
	}
	for _, f := range cmFrames(1) {
		r.add(f)
	}
	r.send(10)
	if held, s := allQueues.Load(), r.Stats(); held > config.DefaultQueue+chunkSize || s.Dropped < 4000 || s.Queued < 15000 {
		t.Errorf("%d bytes held, %+v", held, s)
	}
	if n := testing.AllocsPerRun(100, func() { r.send(1) }); n != 0 {
		t.Errorf("%v allocations for a dropped frame", n)
	}
	close(stall)
	r.drain()
	r.send(1)
	if c := r.audit()[0]; c.context != 2 || c.placed != r.Stats().Dropped {
		t.Errorf("%d context frames, %d drops placed, %+v", c.context, c.placed, r.Stats())
	}
}

func TestABudgetBelowTheRotationSizeLosesNothing(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<20, Options{Header: header, Record: config.Record{RotateSize: 1 << 30}})
	r.send(5000)
	if err := r.Close(); err != nil || r.Stats().Written != 5000 || r.Stats().Files < 5 {
		t.Errorf("%+v, %v", r.Stats(), err)
	}
}

func TestTheBufferIsTheQueuesOnlyLimit(t *testing.T) {
	for _, buffer := range []int64{1 << 20, 40 << 20} {
		stall := make(chan struct{})
		r := newRig(t, t.TempDir(), 1<<30, Options{Header: header, Buffer: buffer, QPs: func() []packet.QP { <-stall; return nil }})
		r.send(45000)
		if queued := int64(r.Stats().Queued) * int64(recordHeader+len(r.data)); queued > buffer || queued < buffer/10*9 {
			t.Errorf("a buffer of %d bytes holds %d", buffer, queued)
		}
		close(stall)
		r.audit()
	}
}

func TestLossThatNoFrameFollowsGetsAFile(t *testing.T) {
	r := newRig(t, t.TempDir(), 1<<30, Options{Header: header, Record: config.Record{RotateEvery: 20 * time.Millisecond}})
	r.AddGap(packet.Gap{From: r.first, To: r.first + 1, Frames: packet.Exactly(5), Dropped: true})
	r.AddGap(packet.Gap{From: r.first, To: r.first + 1, Frames: packet.Exactly(2)})
	r.EndBatch()
	r.until("a file without frames", func(s Stats) bool { return s.Files > 0 })
	r.AddGap(packet.Gap{From: r.first + 2, To: r.first + 3, Reason: "the device was away"})
	if err := r.Close(); err != nil {
		t.Fatal(err)
	}
	if files := r.read(); len(files) != 2 || files[0].Dropped != packet.Exactly(7) || len(files[1].Gaps) != 1 {
		t.Errorf("want a file with the 7 frames lost, and one with the last gap: %+v", files)
	}
}
