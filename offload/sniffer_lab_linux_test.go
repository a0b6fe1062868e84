package offload

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/source/timeline"
	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const labSlots = 64

// Soft-RoCE has no flows, so datagrams are addressed to the sniffer's UD QP
// instead. All else is the production code, on the real libibverbs.
func TestSnifferOnSoftRoCE(t *testing.T) {
	if !verbs.BuiltIn() {
		testenv.Unavailable(t, "built without verbs")
	}
	if !lab.InGuest() {
		gcc := exec.Command(testenv.Program(t, "gcc"), "-o", senderPath(t), "testdata/udsend.c", "-libverbs")
		if out, err := gcc.CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		t.Cleanup(func() { _ = os.Remove(senderPath(t)) })
	}
	lab.Run(t, lab.Test{Guest: func(t *testing.T) {
		if _, err := lab.StartFabric(); err != nil {
			t.Fatal(err)
		}
		t.Run("every byte", testEveryByte)
		t.Run("overrun", testOverrun)
		t.Run("sleep", testSleep)
		t.Run("refusals", testRefusals)
		t.Run("link flap", testLinkFlap)
		t.Run("removal", testRemoval)
	}})
}

// senderPath is beside the test binary, which a guest sees at the same place.
func senderPath(t *testing.T) string {
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return filepath.Join(filepath.Dir(self), "udsend")
}

// labSniffer is a sniffer on end B, with a sender on end A.
type labSniffer struct {
	*sniffer
	t        *testing.T
	send     func(first, count int)
	batch    packet.Batch
	gaps     []packet.Gap
	lastTime int64

	linesMu sync.Mutex
	lines   []string
}

// targetB is made by hand, since reading Soft-RoCE's long GID tables is slow under emulation.
func targetB() rdma.Target {
	return rdma.Target{
		Device: &rdma.Device{Name: lab.B.Device, Driver: "rxe", Software: true},
		Port:   rdma.Port{Device: lab.B.Device, Number: 1, Up: true, Netdev: lab.B.Interface},
	}
}

func openLabSniffer(t *testing.T) *labSniffer {
	target := targetB()
	target.Port.InfiniBand = true
	l := &labSniffer{t: t, lastTime: time.Now().UnixNano()}
	options := SnifferOptions{Device: target.Device, Port: target.Port, Slots: labSlots, Snap: packet.SnapHeaders, Notify: func(line string) {
		l.linesMu.Lock()
		defer l.linesMu.Unlock()
		l.lines = append(l.lines, line)
	}}
	var err error
	if l.sniffer, err = openSniffer(options, func(*verbs.Queue) error { return nil }); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := l.Close(); err != nil {
			t.Error(err)
		}
	})
	l.startSender()
	return l
}

func (l *labSniffer) startSender() {
	t := l.t
	sender := exec.Command(senderPath(t), lab.A.Device, "::ffff:"+lab.A.Address, "::ffff:"+lab.B.Address, fmt.Sprint(l.queue.QPN))
	sender.Stderr = os.Stderr
	in, inErr := sender.StdinPipe()
	out, outErr := sender.StdoutPipe()
	if err := errors.Join(inErr, outErr, sender.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = in.Close(), sender.Wait() })
	replies := bufio.NewScanner(out)
	l.send = func(first, count int) {
		fmt.Fprintln(in, first, count, 700)
		if !replies.Scan() {
			t.Error("the sender ended")
		}
	}
}

func (l *labSniffer) readUntil(what string, done func() bool) {
	l.t.Helper()
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); {
		if err := l.Read(&l.batch); err != nil {
			l.t.Fatalf("waiting for %s: %v", what, err)
		}
		l.gaps = append(l.gaps, l.batch.Gaps...)
		if done() {
			return
		}
	}
	l.t.Fatalf("no %s; it said %q", what, l.lines)
}

func (l *labSniffer) awaitLine(text string) {
	l.t.Helper()
	l.readUntil(text, func() bool {
		l.linesMu.Lock()
		defer l.linesMu.Unlock()
		return strings.Contains(strings.Join(l.lines, "\n"), text)
	})
}

// expect reads exactly these datagrams.
func (l *labSniffer) expect(first, count int) {
	l.t.Helper()
	n := first
	l.readUntil(fmt.Sprint("datagrams from ", first), func() bool {
		for _, frame := range l.batch.Frames {
			l.check(frame, n)
			n++
		}
		return n >= first+count
	})
	if n != first+count {
		l.t.Fatalf("got %d datagrams, want %d", n-first, count)
	}
}

func (l *labSniffer) check(frame packet.Frame, n int) {
	const grh = 40 // what a UD QP puts before a datagram
	want := binary.BigEndian.AppendUint32(nil, uint32(n))
	for i := 4; i < 700+n%200; i++ {
		want = append(want, byte(n+i))
	}
	if got := frame.Data[verbs.Headroom+grh:]; !bytes.Equal(got, want) || int(frame.Length) != len(frame.Data) {
		l.t.Fatalf("datagram %d: length %d, bytes %x", n, frame.Length, got)
	}
	if header := frame.Data; header[8] != 21 || int(binary.BigEndian.Uint16(header[14:])) != grh+len(want) {
		l.t.Fatalf("datagram %d: ERF header %x", n, header[:verbs.Headroom])
	}
	if now := time.Now().UnixNano(); frame.Time < l.lastTime || frame.Time > now+timeline.MinStep {
		l.t.Fatalf("datagram %d: time %d is outside %d to %d", n, frame.Time, l.lastTime, now)
	}
	l.lastTime = frame.Time
}

func testEveryByte(t *testing.T) {
	l := openLabSniffer(t)
	// Two polls that together take as many frames as there are slots would raise a suspicion of loss.
	const burst, total = labSlots / 4, 10 * labSlots
	for first := 0; first < total; first += burst {
		var sending sync.WaitGroup
		sending.Go(func() { l.send(first, burst) })
		l.expect(first, burst)
		sending.Wait()
	}
	l.readUntil("empty batch", func() bool { return len(l.batch.Frames) == 0 })

	// What came before Stop is still delivered.
	l.send(total, burst)
	time.Sleep(200 * time.Millisecond)
	if err := l.Stop(); err != nil {
		t.Fatal(err)
	}
	l.expect(total, burst)
	if err := l.Read(&l.batch); !errors.Is(err, io.EOF) || len(l.gaps) > 0 {
		t.Errorf("the end: %v with gaps %v, want EOF and none", err, l.gaps)
	}
}

func testOverrun(t *testing.T) {
	l := openLabSniffer(t)
	start := time.Now().UnixNano()
	l.send(0, 2*labSlots)
	time.Sleep(200 * time.Millisecond)
	end := time.Now().UnixNano()
	l.expect(0, labSlots)
	l.readUntil("gap", func() bool { return len(l.gaps) > 0 })
	if gap := l.gaps[0]; gap.From > start || gap.To < end || gap.Frames.Known || gap.Reason != queueMaybeFull {
		t.Errorf("gap %+v, want one of unknown size over %d to %d", gap, start, end)
	}
	if stats, err := l.Stats(); err != nil || stats[0].Missed.Known {
		t.Errorf("missed %v, %v: Soft-RoCE cannot know", stats[0].Missed, err)
	}
	l.send(1000, labSlots/2)
	l.expect(1000, labSlots/2)
}

func testSleep(t *testing.T) {
	l := openLabSniffer(t)
	if note := l.copyNote(); l.Copies() != "whole" || !strings.Contains(note, "ibv_alloc_null_mr") {
		t.Errorf("Soft-RoCE has no null region, but the sniffer copies %s: %q", l.Copies(), note)
	}
	// Only a driver that announces its removal, and has a clock, is slept on with no limit.
	l.options.Device.Driver = "mlx5_core"
	for name, wake := range map[string]func(){"a frame": func() { l.send(0, 1) }, "a call": l.ReportOutage} {
		l.queue.clock = nil
		for range 2 {
			l.readUntil("empty batch", func() bool { return len(l.batch.Frames) == 0 })
		}
		l.queue.clock = newDeviceClock(1, 1)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		const delay = 1500 * time.Millisecond
		began := time.Now()
		var waking sync.WaitGroup
		waking.Go(func() { time.Sleep(delay); wake() })
		if l.Await(ctx); ctx.Err() != nil || time.Since(began) < delay {
			t.Errorf("%s after %v: it slept for %v", name, delay, time.Since(began))
		}
		cancel()
		waking.Wait()
	}
}

func testRefusals(t *testing.T) {
	target := targetB()
	descriptors := func() int {
		entries, _ := os.ReadDir("/proc/self/fd")
		return len(entries)
	}
	before := descriptors()
	for call, infiniBand := range map[string]bool{"ibv_create_qp": false, "ibv_create_flow": true} {
		target.Port.InfiniBand = infiniBand
		_, err := OpenSniffer(SnifferOptions{Device: target.Device, Port: target.Port, Slots: labSlots})
		if failed, ok := errors.AsType[*verbs.Error](err); !ok || failed.Call != call {
			t.Errorf("got %v, want a failure of %s", err, call)
		}
	}
	if after := descriptors(); after > before {
		t.Errorf("failed starts left %d descriptors open", after-before)
	}
	if _, err := verbs.Open(verbs.Config{Device: "rxe9"}); !errors.Is(err, verbs.ErrNoDevice) {
		t.Errorf("an absent device: %v", err)
	}
}

func runInLab(t *testing.T, command ...string) {
	if out, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
		t.Errorf("%v: %v: %s", command, err, out)
	}
}

func testLinkFlap(t *testing.T) {
	l := openLabSniffer(t)
	runInLab(t, "ip", "link", "set", lab.B.Interface, "down")
	l.awaitLine("the link is down")
	// Some kernels fail the QP with the link, and its replacement has another number.
	settled := time.Now().Add(time.Second)
	l.readUntil("working queue", func() bool { return time.Now().After(settled) && l.queue != nil && !l.queue.draining() })
	runInLab(t, "ip", "link", "set", lab.B.Interface, "up")
	l.awaitLine("the link is up")
	time.Sleep(time.Second) // for the switch to forward again
	l.startSender()
	l.send(0, 10)
	l.expect(0, 10)
}

func testRemoval(t *testing.T) {
	l := openLabSniffer(t)
	l.readUntil("empty batch", func() bool { return true })
	start := time.Now().UnixNano()
	// The removal waits until the sniffer has let go of the device.
	var removing sync.WaitGroup
	removing.Go(func() { runInLab(t, "rdma", "link", "delete", lab.B.Device) })
	l.awaitLine(deviceFailed)
	l.awaitLine("cannot reopen")
	removing.Wait()
	end := time.Now().UnixNano()
	runInLab(t, "rdma", "link", "add", lab.B.Device, "type", "rxe", "netdev", lab.B.Interface)
	l.awaitLine("reopened the device")
	if len(l.gaps) == 0 || l.gaps[0].Reason != deviceFailed || l.gaps[0].From > end || l.gaps[len(l.gaps)-1].To < end {
		t.Errorf("gaps %+v, want the outage from %d to %d", l.gaps, start, end)
	}
	l.startSender()
	l.send(0, 10)
	l.expect(0, 10)
}
