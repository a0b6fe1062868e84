package analyze

import (
	"math"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
)

// TestTheRateOfLossIsTheNetworks compares it with the share of its frames that the simulated network dropped.
func TestTheRateOfLossIsTheNetworks(t *testing.T) {
	writes, reads := []rcsim.Op{rcsim.Write}, []rcsim.Op{rcsim.Read}
	for name, c := range map[string]struct {
		rcsim.Config
		lossy, at rcsim.Side
	}{
		"deep queue":      {Config: rcsim.Config{Ops: writes, Messages: 2000, Depth: 16, MinSize: 8192, MaxSize: 8192}},
		"at the receiver": {Config: rcsim.Config{Ops: writes, Messages: 2000, Depth: 16, MinSize: 8192, MaxSize: 8192}, at: rcsim.B},
		"one at a time":   {Config: rcsim.Config{Ops: writes, Messages: 10000, Depth: 1, MaxSize: 512}},
		"READ responses":  {Config: rcsim.Config{Ops: reads, Messages: 2000, Depth: 2, MinSize: 8192, MaxSize: 8192}, lossy: rcsim.B},
		"both ends send":  {Config: rcsim.Config{Ops: writes, Messages: 2000, MinSize: 8192, MaxSize: 8192, BothWays: true}},
		"past the list":   {Config: rcsim.Config{Ops: writes, Connections: 40, Messages: 500, MinSize: 8192, MaxSize: 8192, CM: true}},
		"on InfiniBand":   {Config: rcsim.Config{Ops: writes, Messages: 2000, MinSize: 8192, MaxSize: 8192, InfiniBand: true}},
	} {
		t.Run(name, func(t *testing.T) {
			const chance = 0.02
			c.Seed, c.Headers, c.Loss[c.lossy] = 1, true, chance
			path := filepath.Join(t.TempDir(), "run.pcapng")
			truth, err := rcsim.WriteView(path, c.Config, c.at)
			if err != nil {
				t.Fatal(err)
			}
			r, err := analyze.Run(analyze.Options{Paths: []string{path}})
			if err != nil {
				t.Fatal(err)
			}
			t.Log(r.Verdict)
			g := r.ProblemOf(r.Lead())
			if g.Kind != finding.Loss || g.Count != r.Count(g.Severity) || len(g.Loss) == 0 {
				t.Fatalf("%d findings are not one group of losses: %s", r.Count(g.Severity), r.Verdict)
			}
			// Three standard deviations of so many losses.
			got, lossy := g.Loss[0], truth.Connections[0][c.lossy]
			if math.Abs(got.Rate/chance-1) > 3/math.Sqrt(float64(got.Lost)) || got.WholeCapture || got.Src != lossy.Src || got.Dst != lossy.Dst {
				t.Errorf("got %+v, want %v on %s", got, chance, lossy.Route)
			}
			if got.Lost > uint64(len(truth.Lost)) || !strings.Contains(r.Verdict, "% of frames from "+lossy.Src.String()) {
				t.Errorf("the network lost %d frames, and the verdict is %s", len(truth.Lost), r.Verdict)
			}
			if name == "past the list" && (g.Omitted == 0 || g.QPs != 40) {
				t.Errorf("%d findings of %d QPs are not listed", g.Omitted, g.QPs)
			}
			if g.Time.Before(r.Start) || g.End.After(r.End) || g.End.Sub(g.Time) < r.End.Sub(r.Start)*8/10-time.Second {
				t.Errorf("the span is %v to %v, in a capture from %v to %v", g.Time, g.End, r.Start, r.End)
			}
		})
	}
}

func TestAGroupClaimsNoMoreLossThanIsShown(t *testing.T) {
	says(t, []string{"analyze", recording(t, "17-reordering")}, 0, "Some may only have been overtaken.")
	says(t, []string{"analyze", recording(t, "15-lost-acks.responder-view")}, 0, "frames from 192.0.2.2 to 192.0.2.1 were lost or late")
	says(t, []string{"analyze", recording(t, "17-reordering"), "--peer", recording(t, "17-reordering.responder-view")}, 0,
		"needlessly sent frames again", "!were lost")
	says(t, []string{"analyze", recording(t, "15-lost-acks"), "--peer", recording(t, "15-lost-acks.responder-view")}, 0,
		"warning: at least 2 frames from 192.0.2.2 to 192.0.2.1 were lost within")
}

func TestGroupsInTheTextAndThePage(t *testing.T) {
	path := recording(t, "20-many-qps-loss")
	says(t, []string{"analyze", path}, 0, "% of frames from 192.0.2.1 to 192.0.2.2 were lost for 4.4 s (10:54:24.086 to 10:54:28.504 UTC)",
		"For example, QP 0x32", "add --all", "!\n    - ")
	says(t, []string{"analyze", path, "--all"}, 0, "\n    - QP 0x32 192.0.2.1", "Seen at 10:54:24.086 UTC.", "!add --all")
	says(t, []string{"analyze", path, "--json"}, 0, `"groups":`, `"group":`, `"rate":`)
	says(t, []string{"analyze", path, "--html", "-"}, 0, "group 1, 5 findings", "<td>10:54:24.086 UTC</td>")
}
