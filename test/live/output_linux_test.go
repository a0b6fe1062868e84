package live

import (
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
)

func TestASecondCaptureLeavesTheFileAlone(t *testing.T) {
	w := newWire(t)
	first := w.capture()
	w.start("-w", first.Path(captureFile)).refuses(1, "another capture")
	wantBothDirections(w, first)
}

func TestAClosedPipeEndsAnIdleCapture(t *testing.T) {
	w := newWire(t)
	reader, writer, err := os.Pipe()
	must(t, err)
	cmd := rocecap(t, "capture", "-i", "near", "-w", "-")
	cmd.Stdout = writer
	capture := run(t, w.Start, cmd).ready()
	must(t, writer.Close())
	must(t, reader.Close())
	capture.exits(0)
}

func TestAStuckPipeDoesNotHoldUpTheExit(t *testing.T) {
	w := newWire(t)
	fifo := filepath.Join(t.TempDir(), "fifo")
	must(t, syscall.Mkfifo(fifo, 0o600))

	waiting := w.start("-w", fifo)
	proc.Eventually(t, "word of the wait", func() bool { return strings.Contains(waiting.Stderr(), "waiting for a reader") })
	w.wantAttached(0)
	waiting.Signal(syscall.SIGTERM)
	waiting.exits(1)

	idleReader, err := os.OpenFile(fifo, os.O_RDWR, 0)
	must(t, err)
	defer idleReader.Close()
	stuck := w.start("-w", fifo).ready()
	w.send(inbound, numbered(500, payload(1024))...)
	stuck.Signal(syscall.SIGTERM)
	stats := stuck.exits(1).statistics()

	// The pipe ends once its last writer, which is the idle reader, has closed it.
	reader, err := os.Open(fifo)
	must(t, err)
	defer reader.Close()
	must(t, idleReader.Close())
	piped, err := io.ReadAll(reader)
	must(t, err)
	file, _ := parsePcapng(piped) // it may end inside a frame
	if whole := len(file.records); whole == 0 || whole == 500 || stats.Written != whole || stats.Dropped != 500-whole {
		t.Errorf("counted %+v, but %d of 500 frames reached the pipe", stats.counts, whole)
	}
}

func TestADeletedFileEndsTheCapture(t *testing.T) {
	w := newWire(t)
	capture := w.capture()
	capture.whileFrozen(func() {
		w.send(inbound, numbered(50)...)
		must(t, os.Remove(capture.Path(captureFile)))
	})
	capture.exits(1).wantCounts(counts{Seen: 51, RoCE: 50, Matched: 50, Dropped: 50})
	if !strings.Contains(capture.Stderr(), "was deleted") {
		t.Error("the error does not give the cause")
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
