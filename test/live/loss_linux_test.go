package live

import (
	"cmp"
	"os"
	"strconv"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

func TestOverloadIsCountedExactly(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		const burst = 3000
		frames := numbered(3*burst, payload(1024))
		capture := w.capture("--source", source, "-B", "70001") // any size is rounded
		capture.whileFrozen(func() { w.send(inbound, frames[:burst]...) })
		proc.Eventually(t, "the buffer to drain", func() bool { return len(capture.recordsSoFar()) > 0 })
		w.send(inbound, frames[burst:2*burst]...)
		// A last burst that ends in loss leaves no frame to carry the gap.
		capture.whileFrozen(func() { w.send(inbound, frames[2*burst:]...) })

		stats := capture.interrupt().statistics()
		const markers = 3
		if stats.Seen != len(frames)+markers || stats.RoCE != len(frames) || stats.Matched != len(frames) || stats.Dropped == 0 {
			t.Errorf("counted %+v, for %d frames and %d markers that overflowed the buffer", stats.counts, len(frames), markers)
		}
		file := readPcapng(t, capture.Path(captureFile))
		if lost := len(frames) - len(file.records); len(file.records) != stats.Written || stats.Dropped != lost || file.dropped != lost {
			t.Errorf("the file has %d frames and admits to %d drops, but the counts are %+v", len(file.records), file.dropped, stats.counts)
		}
		next, gaps := 0, 0
		for _, r := range file.records {
			psn := psnOf(r.data)
			if r.gap != psn-next {
				t.Fatalf("PSN %d follows PSN %d, yet has a drop count of %d", psn, next-1, r.gap)
			}
			next, gaps = psn+1, gaps+r.gap
		}
		if gaps == 0 {
			t.Error("no frame carries a drop count")
		}
		if lab.InGuest() {
			return
		}
		for i, count := range tsharkFields(t, capture.Path(captureFile), "frame.drop_count") {
			if want := strconv.Itoa(file.records[i].gap); cmp.Or(count, "0") != want {
				t.Fatalf("tshark reads a drop count of %q on frame %d, want %s", count, i+1, want)
			}
		}
	})
}

func TestDefaultBufferTakesABurst(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		frames := numbered(4096, payload(4096))
		capture := w.capture("--source", source)
		capture.whileFrozen(func() { w.send(inbound, frames...) })
		capture.interrupt().wantCounts(counts{Seen: 4097, RoCE: 4096, Matched: 4096, Written: 4096})
		wantFrames(t, framesGoing(inbound, capture.records()), frames)
	})
}

// recordsSoFar reads the file of a capture that still runs.
func (p *process) recordsSoFar() []record {
	p.t.Helper()
	content, err := os.ReadFile(p.Path(captureFile))
	must(p.t, err)
	file, _ := parsePcapng(content)
	return file.records
}
