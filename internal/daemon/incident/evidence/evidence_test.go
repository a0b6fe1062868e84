package evidence

import (
	"encoding/json"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/rcsim"
)

func evidenceAt(t *testing.T, c rcsim.Config, side rcsim.Side) (*Evidence, *rcsim.Truth) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "end.pcapng")
	truth, err := rcsim.WriteView(path, c, side)
	if err != nil {
		t.Fatal(err)
	}
	report, err := analyze.Run(analyze.Options{Paths: []string{path}})
	if err != nil {
		t.Fatal(err)
	}
	return Of(report, Capture{From: rcsim.Start, To: rcsim.Start.Add(truth.End)}), truth
}

func TestAFaultHasBothQPsAndTheOtherPairsAreHealthy(t *testing.T) {
	c := rcsim.Config{Connections: 3, Hosts: 3, Daemon: [2]bool{true, true}, Fault: rcsim.Fault{Kind: rcsim.Dropped, At: rcsim.B, After: 10}, Ops: []rcsim.Op{rcsim.Write}}
	for side, want := range []Fault{{End: Sender, Saw: Unanswered}, {End: Receiver, Saw: Answered}} {
		e, truth := evidenceAt(t, c, rcsim.Side(side))
		if len(e.Faults) != 1 || len(e.Healthy) != 2 || !e.Complete {
			t.Fatalf("%+v", e)
		}
		f, flows := e.Faults[0], truth.Connections[0]
		if f.Route() != flows[0].Route || f.DstQPN != flows[0].QPN || f.SrcQPN != flows[1].QPN || f.End != want.End || f.Saw != want.Saw || f.Severity != conn.Error ||
			f.Worked.IsZero() != (f.End == Receiver) || f.PID == 0 || !e.InTraffic([]uint32{f.SrcQPN, f.DstQPN}[side], f.Owner) || e.InTraffic(f.SrcQPN, "another") {
			t.Errorf("side %d has %+v", side, f)
		}
	}
}

func TestEvidenceIsBoundedAndSurvivesJSON(t *testing.T) {
	for _, c := range []rcsim.Config{{IPv6: true}, {InfiniBand: true}} {
		c.Connections, c.Hosts, c.Messages, c.Daemon, c.Fault = 400, 200, 4, [2]bool{true}, rcsim.Fault{Kind: rcsim.Dropped, Connections: 100, After: 1}
		e, _ := evidenceAt(t, c, rcsim.A)
		routes := map[flow.Route]bool{}
		for _, f := range e.Faults {
			routes[f.Route()] = true
		}
		data, err := json.Marshal(e)
		if err != nil || len(routes) != MaxFaults || e.FaultsOmitted == 0 || len(e.Healthy) != MaxHealthy || e.HealthyOmitted == 0 || e.Complete || len(data) > 16<<10 {
			t.Errorf("%v: %d bytes: %s", err, len(data), data)
		}
		var read Evidence
		if err := json.Unmarshal(data, &read); err != nil || !reflect.DeepEqual(&read, e) {
			t.Errorf("%v: it is read as %+v", err, read)
		}
	}
}

func TestAConnectionSaysNothingOfItsPauses(t *testing.T) {
	sent := conn.Throughput{Start: rcsim.Start.UnixNano(), Step: int64(time.Second), Bytes: []uint64{1, 1, 0, 0, 0, 0, 1, 0, 1, 1}}
	c := &conn.Connection{Start: rcsim.Start, End: rcsim.Start.Add(9500 * time.Millisecond), Directions: [2]conn.Direction{{Throughput: sent}, {Throughput: sent}}}
	for at, want := range map[int][2]float64{4: {0, 2}, 7: {6, 9.5}} {
		since, until := activeAround(c, rcsim.Start.Add(time.Duration(at)*time.Second))
		if got := [2]float64{since.Sub(rcsim.Start).Seconds(), until.Sub(rcsim.Start).Seconds()}; got != want {
			t.Errorf("at second %d: %v", at, got)
		}
	}
}
