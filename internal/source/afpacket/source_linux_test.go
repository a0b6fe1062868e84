package afpacket

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

type rig struct {
	*testing.T
	net *netlab.Net
}

func newRig(t *testing.T) rig {
	testenv.Root(t)
	net, err := netlab.New(netlab.Options{MTU: 9000})
	l := rig{t, net}
	l.must(err)
	t.Cleanup(func() { _ = net.Close() })
	return l
}

func (l rig) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l rig) link(name string, f func(netlink.Link) error) error {
	return l.net.Do(func() error {
		link, err := netlink.LinkByName(name)
		if err != nil {
			return err
		}
		return f(link)
	})
}

func (l rig) open(o Options) (s packet.Source) {
	l.Helper()
	if o.BufferSize == 0 {
		o.BufferSize = 16 << 20
	}
	l.must(l.link(o.Name, func(link netlink.Link) (err error) {
		o.Index = link.Attrs().Index
		s, err = Open(o)
		return err
	}))
	l.Cleanup(func() { _ = s.Close() })
	return s
}

func (l rig) sender(name string) *netlab.Sender {
	l.Helper()
	sender, err := l.net.Sender(name)
	l.must(err)
	l.Cleanup(func() { _ = sender.Close() })
	return sender
}

func numbered(n, size int, tags ...byte) []byte {
	frame := slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2}, tags, []byte{0x88, 0xb5})
	frame = binary.BigEndian.AppendUint32(frame, uint32(n))
	for len(frame) < size {
		frame = append(frame, byte(len(frame)+n))
	}
	return frame
}

// read copies frames until it has limit of them, or the source ends.
func (l rig) read(s packet.Source, limit int) (all packet.Batch, err error) {
	var batch packet.Batch
	for start := time.Now(); err == nil && len(all.Frames) != limit; {
		if time.Since(start) > 20*time.Second {
			l.Fatalf("stuck after %d frames", len(all.Frames))
		}
		err = s.Read(&batch)
		for _, frame := range batch.Frames {
			frame.Data = bytes.Clone(frame.Data)
			all.Frames = append(all.Frames, frame)
		}
		all.Gaps = append(all.Gaps, batch.Gaps...)
	}
	return all, err
}

func (l rig) drain(s packet.Source) packet.Batch {
	l.Helper()
	l.must(s.Stop())
	all, err := l.read(s, -1)
	if !errors.Is(err, io.EOF) {
		l.Fatal(err)
	}
	return all
}

func (l rig) want(got packet.Batch, direction packet.Direction, want ...[]byte) {
	l.Helper()
	if len(got.Frames) != len(want) || len(got.Gaps) > 0 {
		l.Fatalf("%d frames and gaps %v, want %d frames", len(got.Frames), got.Gaps, len(want))
	}
	for i, frame := range got.Frames {
		if !bytes.Equal(frame.Data, want[i]) || int(frame.Length) != len(want[i]) || frame.Direction != direction {
			l.Fatalf("frame %d: %v, %d bytes, %.32x; want %v, %d, %.32x", i, frame.Direction, frame.Length, frame.Data, direction, len(want[i]), want[i])
		}
	}
}

func TestFramesArriveByteForByte(t *testing.T) {
	l := newRig(t)
	frames := testenv.Frames(t, testenv.SoftRoCE(t)[0])
	frames = frames[:min(len(frames), 200)]
	for size := 60; size < 100; size++ {
		frames = append(frames, numbered(size, size),
			numbered(size, size, 0x81, 0, 0x70, 100), numbered(size, size, 0x81, 0, 0, 0),
			numbered(size, size, 0x88, 0xa8, 0xa0, 5, 0x81, 0, 0x60, 7))
	}
	frames = append(frames, numbered(1, 9014), numbered(2, 9018, 0x81, 0, 0x60, 1))
	in, out := l.open(Options{Name: netlab.Near, ReceivedOnly: true}), l.open(Options{Name: netlab.Far})
	none, loop := l.open(Options{Name: netlab.Far, ReceivedOnly: true}), l.open(Options{Name: "lo"})
	start := now()
	l.must(l.sender(netlab.Far).Send(frames...))
	l.must(l.sender("lo").Send(numbered(3, 60000)))
	got, _ := l.read(in, len(frames))
	l.want(got, packet.DirectionIn, frames...)
	for _, frame := range got.Frames {
		if frame.Time < start || frame.Time > now() {
			t.Fatalf("time %d is out of order or outside the test, after %d", frame.Time, start)
		}
		start = frame.Time
	}
	l.want(l.drain(out), packet.DirectionOut, frames...)
	l.want(l.drain(none), 0)
	l.want(l.drain(loop), packet.DirectionIn, numbered(3, 60000))
}

func TestOverloadIsAccountedFor(t *testing.T) {
	l := newRig(t)
	s, sender := l.open(Options{Name: netlab.Near, BufferSize: 1}), l.sender(netlab.Far)
	const rounds, burst = 3, 3000
	var all packet.Batch
	var batch packet.Batch
	delivered := 0
	for range rounds {
		l.must(sender.Send(slices.Repeat([][]byte{numbered(0, 1000)}, burst)...))
		_, err := s.Stats() // must not swallow the gap
		l.must(errors.Join(err, s.Read(&batch)))
		delivered, all.Gaps = delivered+len(batch.Frames), append(all.Gaps, batch.Gaps...)
		l.must(s.Read(&batch))
		delivered, all.Gaps = delivered+len(batch.Frames), append(all.Gaps, batch.Gaps...)
	}
	rest := l.drain(s)
	delivered += len(rest.Frames)
	inGaps := packet.Exactly(0)
	for _, gap := range append(all.Gaps, rest.Gaps...) {
		inGaps = inGaps.Plus(gap.Frames)
	}
	l.must(s.Close())
	stats, err := s.Stats()
	l.must(err)
	if missed := stats[0].Missed; missed.N == 0 || missed != inGaps || delivered+int(missed.N) != rounds*burst {
		t.Errorf("sent %d, delivered %d, missed %v, in gaps %v", rounds*burst, delivered, missed, inGaps)
	}
}

func TestStartAndStopUnderTraffic(t *testing.T) {
	l := newRig(t)
	sender := l.sender(netlab.Far)
	stop, done := make(chan struct{}), make(chan error)
	go func() {
		var err error
		for n := 0; err == nil && n < 1e6; n++ {
			select {
			case <-stop:
				done <- nil
				return
			default:
				err = sender.Send(numbered(n, 60))
			}
		}
		done <- err
	}()
	defer func() { close(stop); l.must(<-done) }()
	l.want(l.drain(l.open(Options{Name: "lo"})), 0) // nothing from other interfaces
	s := l.open(Options{Name: netlab.Near})
	var batch packet.Batch
	for range 100 {
		if l.must(s.Read(&batch)); len(batch.Frames) > 0 {
			break
		}
	}
	if len(batch.Frames) == 0 {
		t.Fatal("no traffic")
	}
	l.drain(s)
	time.Sleep(3 * retireMillis * time.Millisecond)
	if err := s.Read(&batch); !errors.Is(err, io.EOF) || len(batch.Frames) > 0 {
		t.Errorf("after the end: %d frames, %v", len(batch.Frames), err)
	}
}

func TestLinkFlapAndRemoval(t *testing.T) {
	for _, downFirst := range []bool{false, true} {
		l := newRig(t)
		s := l.open(Options{Name: netlab.Near})
		l.must(l.link(netlab.Near, netlink.LinkSetDown))
		l.must(s.Read(&packet.Batch{}))
		l.must(l.link(netlab.Near, netlink.LinkSetUp))
		sender := l.sender(netlab.Near)
		l.must(sender.Send(numbered(1, 60)))
		got, err := l.read(s, 1)
		l.must(err)
		l.want(got, packet.DirectionOut, numbered(1, 60))

		l.must(sender.Send(numbered(2, 60)))
		if downFirst {
			l.must(l.link(netlab.Near, netlink.LinkSetDown))
		}
		l.must(l.link(netlab.Near, netlink.LinkDel))
		got, err = l.read(s, -1)
		l.want(got, packet.DirectionOut, numbered(2, 60))
		if !errors.Is(err, unix.ENODEV) || !strings.Contains(err.Error(), "near: the interface was removed") {
			t.Errorf("ended with %v", err)
		}
		l.must(s.Stop())
	}
}

func TestNoAllocationPerFrame(t *testing.T) {
	l := newRig(t)
	s := l.open(Options{Name: netlab.Near})
	const sent = 20000
	l.must(l.sender(netlab.Far).Send(slices.Repeat([][]byte{numbered(0, 200, 0x81, 0, 0, 1)}, sent)...))
	l.must(s.Stop())
	batch := packet.Batch{Frames: make([]packet.Frame, 0, sent)}
	var before, after runtime.MemStats
	frames := 0
	runtime.ReadMemStats(&before)
	for s.Read(&batch) == nil {
		frames += len(batch.Frames)
	}
	runtime.ReadMemStats(&after)
	if allocations := after.Mallocs - before.Mallocs; frames != sent || allocations > sent/100 {
		t.Errorf("%d allocations for %d frames", allocations, frames)
	}
}

func TestRefusals(t *testing.T) {
	l := newRig(t)
	try := func(o Options, want string) {
		if _, err := Open(o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", o, err, want)
		}
	}
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // for good, as the thread loses a capability
		done <- l.net.Do(func() error {
			try(Options{Index: 0}, "no such device")
			try(Options{Index: 999}, "no such device")
			try(Options{Index: 1, BufferSize: 1 << 40}, "less than 4 GiB")
			header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
			var caps [2]unix.CapUserData
			if err := unix.Capget(&header, &caps[0]); err != nil {
				return err
			}
			caps[0].Effective &^= 1 << unix.CAP_NET_RAW
			if err := unix.Capset(&header, &caps[0]); err != nil {
				return err
			}
			try(Options{Index: 1}, "CAP_NET_RAW; run as root")
			return nil
		})
	}()
	l.must(<-done)
}
