package live

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
)

func TestASecondCaptureLeavesTheFileAlone(t *testing.T) {
	w := newWire(t)
	first := w.capture()
	w.start("-w", first.path(captureFile)).refuses(1, "another capture")
	wantBothDirections(w, first)
}

func TestAClosedPipeEndsAnIdleCapture(t *testing.T) {
	w := newWire(t)
	reader, writer, err := os.Pipe()
	must(t, err)
	capture := rocecap(t, "capture", "-i", "near", "-w", "-")
	capture.cmd.Stdout = writer
	capture.startWith(w.Start).ready()
	must(t, writer.Close())
	must(t, reader.Close())
	capture.exits(0)
}

func TestAStuckPipeDoesNotHoldUpTheExit(t *testing.T) {
	w := newWire(t)
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))

	waiting := w.start("-w", fifo)
	eventually(t, "word of the wait", func() bool { return strings.Contains(waiting.stderr.String(), "waiting for a reader") })
	w.wantAttached(0)
	waiting.signal(syscall.SIGTERM)
	waiting.exits(1)

	idleReader, err := os.OpenFile(fifo, os.O_RDWR, 0)
	must(t, err)
	defer idleReader.Close()
	stuck := w.start("-w", fifo).ready()
	w.send(inbound, numbered(500, payload(1024))...)
	stuck.signal(syscall.SIGTERM)
	if stats := stuck.exits(1).statistics(); stats.Matched != 500 || stats.Dropped == 0 {
		t.Errorf("counted %+v, want 500 matched and some dropped", stats)
	}
}

func TestLoopbackFramesAreKeptOnce(t *testing.T) {
	w := newWire(t)
	capture := w.capture("-i", "lo")
	must(t, w.Do(func() error {
		socket, err := net.ListenUDP("udp4", &net.UDPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 4791})
		if err != nil {
			return err
		}
		defer socket.Close()
		if _, err := socket.WriteTo(make([]byte, 16), socket.LocalAddr()); err != nil {
			return err
		}
		_, err = socket.Read(make([]byte, 16))
		return err
	}))
	capture.interrupt().wantCounts(counts{Seen: 1, RoCE: 1, Matched: 1, Written: 1})
}
