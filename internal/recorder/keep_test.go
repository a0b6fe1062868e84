package recorder

import (
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"

	"github.com/rocecap/rocecap/internal/analyze/finding"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func TestAStalledQPOutlivesItsNeighbours(t *testing.T) {
	for seed := range uint64(6) {
		g := newRig(t, MinMemory)
		config := rcsim.Config{Seed: seed, Connections: 8, Messages: 4000, Depth: 8, MaxSize: 8192, CM: seed%2 == 0,
			Wrap: seed == 1, EqualQPNs: seed == 2, BothWays: seed == 3, Timeout: 8, BlackHole: rcsim.BlackHole{Connections: 1, After: 100}}
		truth := rcsim.Stream(config, func(side rcsim.Side, f *packet.Frame) {
			if side == rcsim.A {
				g.feed(f)
			}
		})
		g.stalls += len(g.Stalls(g.Stats().Newest + int64(time.Second))) // With so short a timer, only the silence afterwards tells.
		if laps := g.laps(); laps <= 100 || g.stalls != len(truth.Stalls) {
			t.Fatalf("seed %d: %d laps, and %d stalls of %d", seed, laps, g.stalls, len(truth.Stalls))
		}
		for _, from := range []int64{0, g.Stats().Oldest + 1} {
			stalls := 0
			for _, f := range diagnose(t, g, from).Findings {
				if f.Kind == finding.Stall && f.Severity == conn.Error && f.Count == 8 &&
					slices.ContainsFunc(truth.Stalls, func(p rcsim.Place) bool { return p.QPN == *f.QPN && p.PSN == *f.PSN }) {
					stalls++
				} else if f.Kind != finding.CaptureGap {
					t.Errorf("seed %d: false finding: %s %s", seed, f.Kind, f.Summary)
				}
			}
			if stalls == 0 || stalls != len(truth.Stalls) {
				t.Errorf("seed %d: %d stalls found of %v", seed, stalls, truth.Stalls)
			}
		}
	}
}

func diagnose(t *testing.T, g *rig, from int64) *analyze.Report {
	path := filepath.Join(t.TempDir(), "incident.pcapng")
	w, err := capfile.Create(path, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Name: "sim0", Link: packet.LinkEthernet}}})
	if err != nil {
		t.Fatal(err)
	}
	s := g.Snapshot(from)
	s.End()
	drain(t, s, func(b *packet.Batch) {
		for _, gap := range b.Gaps {
			w.AddGap(gap)
		}
		w.WriteFrames(b.Frames)
	})
	written, _ := w.Written()
	if err := w.Close(time.Unix(0, max(g.Stats().Newest, g.waitedUntil)), []capfile.Counts{{Matched: written, Missed: packet.Exactly(0)}}); err != nil {
		t.Fatal(err)
	}
	report, err := analyze.Run(analyze.Options{Paths: []string{path}})
	if err != nil {
		t.Fatal(err)
	}
	return report
}

func TestTroubleSurvivesAMillionFlows(t *testing.T) {
	g := newRig(t, MinMemory)
	g.exchange(0, 199)
	g.retry(3000, 200, 209)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	g.noise(1_000_000, 1_000_000, 0)
	g.noise(50_000, 100, 1000)
	runtime.ReadMemStats(&after)
	if grown := after.TotalAlloc - before.TotalAlloc; grown > 1<<16 {
		t.Errorf("allocated %d bytes", grown)
	}
	if s := g.Stats(); s.FlowsEvicted < 999_000 || s.Flows > len(g.shards[0].flows) {
		t.Errorf("%+v", s)
	}
	requests, answers := g.held(t, g.now, 18), g.held(t, g.now, 17)
	if count(requests, 150) != 1 || count(requests, 200) != 1+2*keptRepeats || len(answers) != lastFrames {
		t.Errorf("requests %v, answers %v", requests, answers)
	}
}

func TestWhatOlderFramesASnapshotHolds(t *testing.T) {
	for _, drowned := range []bool{false, true} {
		g := newRig(t, MinMemory)
		g.exchange(0, 99)
		g.answer(100, roce.NAKSequence)
		g.retry(2, 100, 110)
		g.exchange(111, 500)
		g.pause(2 * time.Second)
		g.exchange(501, 600)
		active := g.now - 1000
		if g.noise(10, 4, 0); drowned {
			g.drown(4, 0)
		}
		if psns := g.held(t, g.now, 18); len(psns) != 0 {
			t.Errorf("an idle healthy flow is held: %v", psns)
		}
		if psns := g.held(t, active, 18); len(psns) != lastFrames || psns[0] != 601-lastFrames {
			t.Errorf("after the pin's release: %v", psns)
		}
		if psns := g.held(t, active, 17); len(psns) != lastFrames+2 || psns[0] != 100 {
			t.Errorf("the NAK, the answer to the retry and the last answers: %v", psns)
		}
	}
}

func TestLayout(t *testing.T) {
	if unsafe.Sizeof(retention{}) != 64 || unsafe.Sizeof(cell{}) != 168 {
		t.Errorf("a retention has %d bytes, and a cell %d", unsafe.Sizeof(retention{}), unsafe.Sizeof(cell{}))
	}
	if _, err := New(2*MinMemory-1, 2); err == nil {
		t.Error("too little memory is accepted")
	}
}
