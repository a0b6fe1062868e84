package live

import (
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/roce"
)

func TestSignalEndsAnIdleCapture(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
		w := newWire(t)
		capture := w.capture()
		capture.Signal(signal)
		capture.exits(0).wantCounts(counts{})
		path := capture.Path(captureFile)
		if file := readPcapng(t, path); !file.closed || len(file.records) != 0 {
			t.Errorf("%v: want an empty file with final statistics, got %+v", signal, file)
		}
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 {
			t.Errorf("the file is not private: %v, %v", info.Mode(), err)
		}
		for _, count := range []string{"seen", "matched", "dropped"} {
			if !strings.Contains(capture.Stderr(), count) {
				t.Errorf("the summary does not say how many frames were %s", count)
			}
		}
		wantCapinfos(t, path, `Number of packets: +0\n`)
		w.wantAttached(0)
	}
}

func TestCountEndsTheCapture(t *testing.T) {
	w := newWire(t)
	capture := w.capture("-c", "7")
	frames := numbered(100)
	w.send(inbound, frames...)
	wantFrames(t, framesGoing(inbound, capture.exits(0).records()), frames[:7])
	if stats := capture.statistics(); stats.Matched != 7 || stats.Written != 7 {
		t.Errorf("counted %+v, want 7 matched and written", stats.counts)
	}
	w.wantAttached(0)
}

func TestDurationEndsTheCapture(t *testing.T) {
	const duration = 700 * time.Millisecond
	w := newWire(t)
	start := time.Now()
	w.capture("--duration", duration.String()).exits(0).wantCounts(counts{})
	if took := time.Since(start); took < duration {
		t.Errorf("the capture ended after %v, before its %v", took, duration)
	}
}

func TestStatisticsFields(t *testing.T) {
	w := newWire(t)
	capture := w.capture()
	w.send(inbound, frame())
	text, err := os.ReadFile(capture.interrupt().Path(statsFile))
	must(t, err)
	var fields map[string]json.RawMessage
	must(t, json.Unmarshal(text, &fields))
	for name, want := range map[string]string{
		"source": `"tc"`, "seen": "2", "roce": "1", "matched": "1", "written": "1", "dropped": "0", "context": "0",
	} {
		if string(fields[name]) != want {
			t.Errorf("%s is %s, want %s", name, fields[name], want)
		}
	}
	if missed := string(fields["missed"]); missed != "0" && missed != "null" {
		t.Errorf("missed is %q, want 0 or null", missed)
	}
}

func TestPipe(t *testing.T) {
	w := newWire(t)
	reader, writer, err := os.Pipe()
	must(t, err)
	defer reader.Close()
	cmd := rocecap(t, "capture", "-i", netlab.Near, "-w", "-")
	cmd.Stdout = writer
	capture := run(t, w.Start, cmd).ready()
	must(t, writer.Close())

	copied, err := os.Create(filepath.Join(t.TempDir(), "piped"))
	must(t, err)
	defer copied.Close()
	go func() { _, _ = io.Copy(copied, reader) }()
	piped := func() []byte {
		content, err := os.ReadFile(copied.Name())
		must(t, err)
		return content
	}
	proc.Eventually(t, "the header, before any frame", func() bool { return strings.HasPrefix(string(piped()), "\n\r\r\n") })
	w.send(inbound, frame())
	var file pcapng
	proc.Eventually(t, "a lone frame", func() bool {
		file, _ = parsePcapng(piped())
		return len(file.records) > 0
	})
	wantFrames(t, framesGoing(inbound, file.records), [][]byte{frame()})

	must(t, reader.Close())
	w.send(inbound, frame())
	if said := capture.exits(0).Stderr(); strings.Contains(said, "broken pipe") {
		t.Error("a closed pipe was reported as an error")
	}
	w.wantAttached(0)
}

func TestTextOutput(t *testing.T) {
	lines := []struct {
		frame []byte
		words []string
	}{
		{frame(), []string{"203.0.113.1", "203.0.113.2", "SEND_ONLY", "4242", "777"}},
		{frame(ipv6, op(roce.OpReadRequest), payload(0)), []string{"2001:db8:7::1", "READ_REQUEST"}},
		{frame(op(roce.OpAck), payload(0), func(b *roce.Builder) { b.AETH.Syndrome = 0x60 }), []string{"NAK", "SEQUENCE"}},
		{frame(v1, func(b *roce.Builder) { b.SetCM(roce.CM{Kind: roce.CMReq}) }), []string{"203.0.113.1", "CM", "REQ"}},
	}
	w := newWire(t)
	capture := w.start().ready()
	for i, line := range lines {
		w.send(inbound, line.frame)
		proc.Eventually(t, "a line, while the capture runs", func() bool { return strings.Count(capture.Stdout(), "\n") > i })
	}
	printed := strings.Split(strings.TrimSpace(capture.interrupt().Stdout()), "\n")
	if len(printed) != len(lines) {
		t.Fatalf("want %d lines, got %q", len(lines), printed)
	}
	for i, line := range lines {
		for _, word := range line.words {
			if !strings.Contains(strings.ToUpper(printed[i]), strings.ToUpper(word)) {
				t.Errorf("%q lacks %q", printed[i], word)
			}
		}
	}
}
