package analyze

import (
	"path/filepath"
	"testing"

	"github.com/rocecap/rocecap/internal/analyze/peer"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
)

func TestStallHasItsDirectionAfterMoreLossThanIsListed(t *testing.T) {
	for from, advice := range map[rcsim.Side]string{
		rcsim.A: "The requests were lost on the way from 192.0.2.1 to 192.0.2.2",
		rcsim.B: "The answers were lost on the way from 192.0.2.2 to 192.0.2.1",
	} {
		config := rcsim.Config{
			Connections: 2, Messages: 6000, Ops: []rcsim.Op{rcsim.Send}, MaxSize: 64, Depth: 1, Retries: 40, Headers: true,
			BlackHole: rcsim.BlackHole{Connections: 1, After: 5990, From: from},
		}
		config.Loss[from] = 0.5
		paths := []string{filepath.Join(t.TempDir(), "a.pcapng"), filepath.Join(t.TempDir(), "b.pcapng")}
		for _, side := range sides {
			truth, err := rcsim.WriteView(paths[side], config, side)
			if err != nil {
				t.Fatal(err)
			}
			if len(truth.Stalls) != 1 || len(truth.Lost) < peer.MaxLost+1000 {
				t.Fatalf("the simulation has %d stalls and %d lost frames", len(truth.Stalls), len(truth.Lost))
			}
		}
		says(t, []string{"analyze", paths[rcsim.A], "--peer", paths[rcsim.B]}, 0, "\nerror: ", advice, "Only the first 10000 of")
	}
}
