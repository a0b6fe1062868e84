package suspect

import (
	"net/netip"
	"path/filepath"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
)

// These summaries come from the analysis of frames, where those of fleetsim are made up.
func TestBothEndsCapturesLeadToTheSuspect(t *testing.T) {
	fault := func(kind rcsim.FaultKind, at rcsim.Side) rcsim.Fault {
		return rcsim.Fault{Kind: kind, At: at, After: 10, PSNs: 100}
	}
	for name, c := range map[string]struct {
		rcsim.Config
		suspects, says string
	}{
		"requests lost":         {rcsim.Config{Fault: fault(rcsim.Dropped, rcsim.A)}, "direction a>b", "b was capturing, and they did not arrive"},
		"answers lost":          {rcsim.Config{Fault: fault(rcsim.Dropped, rcsim.B)}, "direction b>a", "which answered them"},
		"both send":             {rcsim.Config{Fault: fault(rcsim.Dropped, rcsim.A), BothWays: true}, "direction a>b", "!Nothing shows whether"},
		"LIDs":                  {rcsim.Config{Fault: fault(rcsim.Dropped, rcsim.B), InfiniBand: true}, "direction b>a", "LID 2"},
		"corrupt requests":      {rcsim.Config{Fault: fault(rcsim.Corrupted, rcsim.A)}, "direction a>b", "bad ICRC"},
		"corrupt answers":       {rcsim.Config{Fault: fault(rcsim.Corrupted, rcsim.B)}, "direction b>a", "bad ICRC"},
		"the receiver's link":   {rcsim.Config{Fault: fault(rcsim.LinkDown, rcsim.B)}, "port b/mlx5_0:1", "link went down"},
		"the sender's link":     {rcsim.Config{Fault: fault(rcsim.LinkDown, rcsim.A)}, "port a/mlx5_0:1", "link went down"},
		"a QP that is gone":     {rcsim.Config{Fault: fault(rcsim.Destroyed, rcsim.B)}, "host b", "its QPs were gone"},
		"a QP that is in INIT":  {rcsim.Config{Fault: rcsim.Fault{Kind: rcsim.LeftInInit}}, "host b", "not ready"},
		"no receive":            {rcsim.Config{NotReady: 1, RNRRetries: 3}, "host b", "no receive"},
		"another PSN":           {rcsim.Config{Fault: rcsim.Fault{Kind: rcsim.OtherPSN, PSNs: -100}}, "pair a~b", "first PSN"},
		"large frames are lost": {rcsim.Config{MTU: 5, MinSize: 5000, MaxSize: 5000, BlackHole: rcsim.BlackHole{Connections: 1, MinPayload: 2000}}, "pair a~b", "large frames"},
	} {
		t.Run(name, func(t *testing.T) {
			c.Daemon, c.Ops, c.ClockOffset, c.Linger = [2]bool{true, true}, []rcsim.Op{rcsim.Send}, time.Hour, 2*time.Second
			run := rcsim.Run(c.Config)
			in := fleet.Incident{ID: "id"}
			for side, view := range run.Views {
				path := filepath.Join(t.TempDir(), "end.pcapng")
				if err := view.Write(path); err != nil {
					t.Fatal(err)
				}
				report, err := analyze.Run(analyze.Options{Paths: []string{path}})
				if err != nil {
					t.Fatal(err)
				}
				began, gids := rcsim.Start.Add(time.Duration(side)*c.ClockOffset), []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, byte(1 + side)})}
				in.Parts = append(in.Parts, fleet.Part{
					ID: in.ID, LocalID: in.ID, Role: []string{fleet.RoleOrigin, fleet.RolePeer}[side], Host: "ab"[side:][:1], Node: "ab"[side:][:1],
					Time: began.Add(run.LastFrame), Watched: time.Minute, GIDs: gids, Ports: []fleet.Port{{Name: "mlx5_0:1", GIDs: gids}},
					Sent: began, Stored: rcsim.Start, Evidence: evidence.Of(report, evidence.Capture{From: began, To: began.Add(run.End)}),
				})
			}
			want(t, Rank([]fleet.Incident{in}, nil, moment.Always), c.suspects, c.says)
		})
	}
}
