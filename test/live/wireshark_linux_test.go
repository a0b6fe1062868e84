package live

import (
	"fmt"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// wantCapinfos checks that capinfos reads the file without complaint, and reports each of the patterns.
func wantCapinfos(t *testing.T, path string, patterns ...string) {
	t.Helper()
	cmd := exec.Command(testenv.Program(t, "capinfos"), "-M", path)
	var complaint strings.Builder
	cmd.Stderr = &complaint
	report, err := cmd.Output()
	if err != nil || complaint.Len() > 0 {
		t.Fatalf("capinfos: %v: %s", err, &complaint)
	}
	for _, pattern := range append(patterns, `Strict time order: +True`) {
		if !regexp.MustCompile(pattern).Match(report) {
			t.Errorf("capinfos does not report %q:\n%s", pattern, report)
		}
	}
}

// tsharkFields returns a line a frame, with tabs between the fields.
func tsharkFields(t *testing.T, path string, fields ...string) []string {
	t.Helper()
	args := []string{"-n", "-r", path, "-T", "fields"}
	for _, field := range fields {
		args = append(args, "-e", field)
	}
	return strings.Split(strings.TrimSuffix(testenv.Tshark(t, args...), "\n"), "\n")
}

// TestWiresharkAgrees captures from two CPUs on two interfaces at once.
func TestWiresharkAgrees(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		const perSender = 1500
		capture := w.capture("--source", source, "-i", netlab.Far, "qpn 0x4242")
		start := time.Now()
		var senders sync.WaitGroup
		for i, end := range []string{netlab.Near, netlab.Far} {
			sender, err := w.Sender(end)
			must(t, err)
			defer sender.Close()
			frames := numbered(perSender)
			senders.Go(func() {
				if err := sender.SendFrom(w.cpus[i%len(w.cpus)], frames...); err != nil {
					t.Error(err)
				}
			})
		}
		senders.Wait()
		const total = 4 * perSender // each frame leaves one interface and enters the other
		proc.Eventually(t, "every frame to be written", func() bool { return len(capture.recordsSoFar()) >= total })
		records := capture.interrupt().records()
		wantTimes(t, records, start)

		path := capture.Path(captureFile)
		wantCapinfos(t, path, `File type: +pcapng`, `precision: +nanoseconds`, `Number of interfaces in file: 2`, `qpn 0x4242`)
		lines := tsharkFields(t, path, "frame.interface_name", "frame.packet_flags_direction", "frame.time_epoch", "infiniband.bth.psn", "_ws.malformed")
		if len(lines) != len(records) {
			t.Fatalf("tshark reads %d frames, want %d", len(lines), len(records))
		}
		tally := map[string]int{}
		for i, r := range records {
			name, rest, _ := strings.Cut(lines[i], "\t")
			if want := fmt.Sprintf("0x%08x\t%d.%09d\t%d\t", r.direction, r.time.Unix(), r.time.Nanosecond(), psnOf(r.data)); rest != want {
				t.Fatalf("tshark reads frame %d as %q, want %q", i+1, rest, want)
			}
			tally[fmt.Sprint(name, r.direction)]++
		}
		for _, end := range []string{netlab.Near, netlab.Far} {
			for _, d := range directions {
				if n := tally[fmt.Sprint(end, d)]; n < perSender {
					t.Errorf("%s has %d frames in direction %d, want %d", end, n, d, perSender)
				}
			}
		}
	})
}

func TestClassicPcap(t *testing.T) {
	w := newWire(t)
	byName, byFlag := w.start("-w", "out.pcap").ready(), w.start("-w", "out.dat", "--format", "pcap").ready()
	w.send(inbound, unusualFrames()...)
	for _, path := range []string{byName.interrupt().Path("out.pcap"), byFlag.interrupt().Path("out.dat")} {
		wantFrames(t, testenv.Frames(t, path), unusualFrames())
		wantCapinfos(t, path, `File type: +(nsec)?pcap\n`)
	}
}

func TestDemo(t *testing.T) {
	demo := run(t, newWire(t).Start, rocecap(t, "demo")).exits(0)
	path := demo.Path("rocecap-demo.pcapng")
	wantCapinfos(t, path)
	const sequenceNAK = "96"
	naks := 0
	for i, line := range tsharkFields(t, path, "infiniband.bth.opcode", "infiniband.aeth.syndrome", "_ws.malformed") {
		fields := strings.Split(line, "\t")
		if len(fields) != 3 || fields[0] == "" || fields[2] != "" {
			t.Fatalf("to tshark, frame %d is not sound RoCE: %q", i+1, line)
		}
		if fields[1] == sequenceNAK {
			naks++
		}
	}
	if naks != 1 {
		t.Errorf("the demo has %d sequence NAKs, want 1 for its lost frame", naks)
	}
}
