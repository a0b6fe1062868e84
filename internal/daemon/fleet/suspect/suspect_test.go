package suspect

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/moment"
	sim "github.com/rocecap/rocecap/internal/testing/fleetsim"
)

// brief is "port gpu2/mlx5_0:1", "direction gpu1>gpu2", "pair gpu1~gpu2" and so on.
func brief(s Suspect) string {
	switch s.Kind {
	case Port:
		return fmt.Sprintf("port %s/%s", s.Host, cmp.Or(s.Port, s.Address))
	case Direction:
		return fmt.Sprintf("direction %s>%s", s.Sender, s.Receiver)
	case Pair:
		return fmt.Sprintf("pair %s~%s", min(s.Host, s.Peer), max(s.Host, s.Peer))
	default:
		return strings.TrimSpace(fmt.Sprint(s.Kind, " ", s.Host))
	}
}

// want checks the suspects in order, and that the text says each of says or, after a "!", does not.
func want(t *testing.T, r *Ranking, suspects string, says ...string) {
	t.Helper()
	told := written(r)
	if got := strings.Join(each(r.Suspects, brief), ", "); got != suspects {
		t.Errorf("the suspects are %q, not %q:\n%s", got, suspects, told)
	}
	for _, words := range says {
		if words, absent := strings.CutPrefix(words, "!"); strings.Contains(told, words) == absent {
			t.Errorf("fails on %q:\n%s", words, told)
		}
	}
}

func TestSuspects(t *testing.T) {
	type faults = []sim.Fault
	for name, c := range map[string]struct {
		sim.Config
		suspects string
		says     []string
	}{
		"one of eight ports": {sim.Config{Topology: sim.AllToAll, Hosts: 4, Ports: 8, Faults: faults{{Kind: sim.DeadPort, Host: 2, Port: 5}}},
			"port gpu2/mlx5_5:1", []string{"both to it and from it", "Its other ports stayed healthy", "4 of 4 incidents", "!against"}},
		"two unrelated faults that share a host": {sim.Config{Topology: sim.AllToAll, Hosts: 4, Faults: faults{{Kind: sim.OneWay, Host: 0, Peer: 1}, {Kind: sim.OneWay, Host: 2, Peer: 1, After: time.Second}}},
			"direction gpu0>gpu1, direction gpu2>gpu1", []string{"gpu1 is also an end of 1 other suspect"}},
		"one way in and another out": {sim.Config{Topology: sim.Ring, Hosts: 3, Faults: faults{{Kind: sim.OneWay, Host: 1, Peer: 0}, {Kind: sim.OneWay, Host: 2, Peer: 1, After: time.Second}}},
			"direction gpu1>gpu0, direction gpu2>gpu1", nil},
		"a bad client": {sim.Config{Topology: sim.Star, Hosts: 200, Faults: faults{{Kind: sim.DeafPort, Host: 7}}},
			"direction gpu0>gpu7", []string{"Meanwhile gpu0 stayed healthy with", "No summary shows gpu7 working with another host then, so a fault of its port cannot be told"}},
		"two clients lose their links": {sim.Config{Topology: sim.Star, Hosts: 3, Faults: faults{{Kind: sim.LinkDown, Host: 1}, {Kind: sim.LinkDown, Host: 2, After: time.Second}}},
			"port gpu1/mlx5_0:1, port gpu2/mlx5_0:1", []string{"itself reports the link down"}},
		"a bad server": {sim.Config{Topology: sim.Star, Hosts: 20, Faults: faults{{Kind: sim.MutePort}}},
			"port gpu0/mlx5_0:1", []string{"on the way from it", "cannot be told from a wider fault"}},
		"a server without receives": {sim.Config{Topology: sim.Star, Hosts: 20, Faults: faults{{Kind: sim.NoReceive}}}, "host gpu0", []string{"no receive posted"}},
		"a dead host": {sim.Config{Topology: sim.Ring, Hosts: 9, Ports: 2, Faults: faults{{Kind: sim.DeadHost, Host: 3}}},
			"host gpu3", []string{"its daemon fell silent"}},
		"an address without a daemon": {sim.Config{Topology: sim.Star, Hosts: 5, NoDaemon: []int{0}, Faults: faults{{Kind: sim.DeadPort}}},
			"host 198.18.0.1", []string{"its own view is missing"}},
		"a job ends over one direction": {sim.Config{Topology: sim.AllToAll, Hosts: 12, JobEnds: true, Skew: 48 * time.Hour, Faults: faults{{Kind: sim.OneWay, Host: 4, Peer: 9}}},
			"direction gpu4>gpu9", []string{"taken for a consequence", "from 2026-03-01"}},
		"a job ends over a crash": {sim.Config{Topology: sim.AllToAll, Hosts: 12, JobEnds: true, Faults: faults{{Kind: sim.Exit, Host: 6}}},
			"host gpu6", []string{"its QPs were gone", "12 of 12"}},
		"a crash after an unrelated fault": {sim.Config{Topology: sim.AllToAll, Hosts: 6, Faults: faults{{Kind: sim.OneWay, Host: 0, Peer: 1}, {Kind: sim.Exit, Host: 5, After: 6 * time.Second}}},
			"host gpu5, direction gpu0>gpu1", []string{"may be a consequence"}},
		"disjoint pairs": {sim.Config{Topology: sim.Couples, Hosts: 40, Faults: faults{{Kind: sim.Spine, Share: 0.4}}}, "fabric", []string{"no one host or port explains it"}},
		"a spine":        {sim.Config{Topology: sim.AllToAll, Hosts: 30, Faults: faults{{Kind: sim.Spine, Share: 0.1}}}, "fabric", nil},
		"everything":     {sim.Config{Topology: sim.AllToAll, Hosts: 4, Faults: faults{{Kind: sim.Spine, Share: 1}}}, "fabric", nil},
		"a bad port beside the fabric": {sim.Config{Topology: sim.AllToAll, Hosts: 60, Faults: faults{{Kind: sim.DeadPort, Host: 5}, {Kind: sim.Spine, Share: 0.005}}},
			"port gpu5/mlx5_0:1, fabric", nil},
		"disjoint pairs minutes apart": {sim.Config{Topology: sim.Couples, Hosts: 6, Faults: faults{
			{Kind: sim.BothWays, Peer: 1}, {Kind: sim.BothWays, Host: 2, Peer: 3, After: 30 * time.Second}, {Kind: sim.BothWays, Host: 4, Peer: 5, After: 5 * time.Minute},
		}}, "pair gpu0~gpu1, pair gpu2~gpu3, pair gpu4~gpu5", nil},
		"a switch": {sim.Config{Topology: sim.Star, Hosts: 9, Faults: faults{{Kind: sim.LinkDown, Host: 1}, {Kind: sim.LinkDown, Host: 2, After: time.Second}, {Kind: sim.LinkDown, Host: 3, After: 2 * time.Second}}},
			"fabric, port gpu1/mlx5_0:1, port gpu2/mlx5_0:1, port gpu3/mlx5_0:1", []string{"the links of 3 hosts went down at once", "may be part of a fault of the fabric"}},
		"errors come before warnings": {sim.Config{Topology: sim.AllToAll, Hosts: 9, Faults: faults{{Kind: sim.OneWay, Host: 0, Peer: 1}, {Kind: sim.SlowPort, Host: 5}}},
			"direction gpu0>gpu1, port gpu5/mlx5_0:1", []string{"2. warning: port mlx5_0:1 of gpu5 (198.18.0.6): answers are slow"}},
		"released daemons with clocks that differ": {sim.Config{Topology: sim.Star, Hosts: 9, Released: 1, Skew: time.Hour, Faults: faults{{Kind: sim.DeadPort}}}, "port gpu0/198.18.0.1", nil},
		"nothing": {sim.Config{Topology: sim.Ring, Hosts: 4}, "", nil},
	} {
		t.Run(name, func(t *testing.T) { want(t, rank(c.Config), c.suspects, c.says...) })
	}
}

func TestManyBadClientsDoNotBlameAServerWithMoreGoodOnes(t *testing.T) {
	c := sim.Config{Topology: sim.Star, Hosts: 1000}
	for client := 1; client <= 150; client++ { // That is more than the healthy pairs that a summary lists.
		c.Faults = append(c.Faults, sim.Fault{Kind: sim.MutePort, Host: client})
	}
	want(t, rank(c), "fabric")
}

func TestTheLikelierEndOfAPairIsItsHost(t *testing.T) {
	for _, kind := range []sim.FaultKind{sim.DeafPort, sim.MutePort, sim.DeadPort, sim.Corrupting} {
		if s := rank(sim.Config{Topology: sim.Star, Hosts: 5, Faults: []sim.Fault{{Kind: kind, Host: 3}}}).Suspects[0]; s.Host != "gpu3" || s.Peer != "gpu0" {
			t.Errorf("%s: %+v", kind, s)
		}
	}
}

func TestRepeatsAreJoinedWithinTheWindow(t *testing.T) {
	var all sim.Fleet
	for hour := range 3 {
		f := sim.Run(sim.Config{Topology: sim.AllToAll, Hosts: 4, Start: start.Add(time.Duration(hour) * time.Hour), Faults: []sim.Fault{{Kind: sim.LinkDown, Host: 1}}})
		all.Incidents, all.Hosts = append(all.Incidents, f.Incidents...), f.Hosts
	}
	want(t, Rank(all.Incidents, all.Hosts, moment.Always), "port gpu1/mlx5_0:1", "12 of 12 incidents, on 3 occasions")
	want(t, Rank(all.Incidents, all.Hosts, moment.Between(start.Add(time.Minute), start.Add(90*time.Minute))), "port gpu1/mlx5_0:1", "4 of 4 incidents, from")
	want(t, Rank(all.Incidents, all.Hosts, moment.Between(start.Add(time.Minute), start.Add(2*time.Minute))), "")
}

func TestARouteThatWorkedInBetweenHadTwoFaults(t *testing.T) {
	again := start.Add(9 * time.Second)
	first := sim.Run(sim.Config{Topology: sim.AllToAll, Hosts: 4, Start: start, Faults: []sim.Fault{{Kind: sim.OneWay, Host: 1, Peer: 2}}})
	second := sim.Run(sim.Config{Seed: 1, Topology: sim.AllToAll, Hosts: 4, Start: again, Faults: []sim.Fault{{Kind: sim.DeafPort, Host: 1}}})
	for _, in := range second.Incidents {
		for _, p := range in.Parts {
			for i := 0; p.Evidence != nil && i < len(p.Evidence.Faults); i++ {
				if f := &p.Evidence.Faults[i]; f.End == evidence.Sender {
					f.Worked = again.Add(-time.Second)
				}
			}
		}
	}
	incidents := slices.Concat(first.Incidents, second.Incidents)
	want(t, Rank(incidents, first.Hosts, moment.Between(again, time.Time{})), "port gpu1/mlx5_0:1", "3 peers")
	want(t, Rank(incidents, first.Hosts, moment.Always), "port gpu1/mlx5_0:1, direction gpu1>gpu2")
}

// With source none, a summary does not name a failed QP's peer, but the host asked that peer for its end.
func TestFailedQPsWithoutFramesPointAtTheAddressAsked(t *testing.T) {
	f := sim.Run(sim.Config{Topology: sim.Star, Hosts: 5, Ports: 2, Start: start, Faults: []sim.Fault{{Kind: sim.DeadPort, Port: 1}}})
	for _, in := range f.Incidents {
		for i := range in.Parts {
			if e := in.Parts[i].Evidence; e != nil {
				for j := range e.Faults {
					e.Faults[j].NoFrames, e.Faults[j].Kind, e.Faults[j].Saw = true, "qp-error", ""
				}
				e.Complete, e.Healthy = false, nil
				in.Parts[i].Evidence = e.Shared()
			}
		}
	}
	want(t, Rank(f.Incidents, f.Hosts, moment.Always), "port gpu0/mlx5_1:1", "QPs failed", "4 of 4")
}

func TestARecordOfTheFirstReleaseIsRanked(t *testing.T) {
	stream, err := os.ReadFile("../../../../testdata/formats/fleet-v1/stream.txt")
	if err != nil {
		t.Fatal(err)
	}
	var in fleet.Incident
	for line := range strings.Lines(string(stream)) {
		var p fleet.Part
		if _, data, _ := strings.Cut(line, " "); json.Unmarshal([]byte(data), &p) != nil {
			t.Fatal(line)
		}
		in.ID, in.Parts = p.ID, append(in.Parts, p)
	}
	want(t, Rank([]fleet.Incident{in}, nil, moment.Always), "pair a~b", "between a (203.0.113.1) and b (203.0.113.2)", "No summary shows a or b working")
}

// Anyone who may publish can forge a summary, so no content may crash the ranking or reach the terminal.
func TestOddSummariesAreHarmless(t *testing.T) {
	for seed := range uint64(150) {
		c := randomFleet(seed)
		c.Start, c.Hosts = start, min(c.Hosts, 24)
		f := sim.Run(c)
		n := int(seed)
		for _, in := range f.Incidents {
			for i := range in.Parts {
				p := &in.Parts[i]
				switch n++; {
				case n%11 == 0:
					p.GIDs, p.Ports, p.Time = nil, []fleet.Port{{Name: "\x1b[2J"}}, time.Time{}
				case n%13 == 0:
					p.Host, p.Trigger, p.Severity, p.Evidence, p.Verdict = "gpu0", "\x1b[2J", "error", nil, ""
				case p.Evidence == nil || len(p.Evidence.Faults) == 0:
				case n%3 == 0:
					odd := &p.Evidence.Faults[0]
					odd.Port, odd.Cause, odd.Kind, odd.Dst = "\x1b[2J", "\x1b[2J", "\x1b[2J", odd.Src
				case n%5 == 0:
					p.Evidence.Faults[0].From, p.Evidence.HealthyOmitted = time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), -5
				case n%7 == 0:
					p.Evidence.Faults[0].Src, p.Evidence.Faults[0].Severity = [16]byte{}, conn.Severity([]string{"fatal", "warning"}[n%2])
				}
			}
		}
		r := Rank(f.Incidents, f.Hosts, moment.Always)
		if r.Page(); strings.Contains(written(r), "\x1b") || slices.ContainsFunc(r.Suspects, func(s Suspect) bool { return s.Host == "" && s.Kind != Fabric }) {
			t.Fatalf("seed %d:\n%q", seed, written(r))
		}
	}
}

func TestTheMatrixShowsDirections(t *testing.T) {
	f := sim.Run(sim.Config{Topology: sim.AllToAll, Hosts: 4, Start: start, Faults: []sim.Fault{{Kind: sim.OneWay, Host: 0, Peer: 1}, {Kind: sim.SlowPort, Host: 3}}})
	m := Matrix(f.Incidents[0].ID, f.Incidents, f.Hosts)
	rows := [4][4]string{}
	for _, c := range m.Cells {
		rows[c.From][c.To] = m.Classes[c.Class].Symbol
	}
	if got := fmt.Sprint(rows); got != "[[ ✕ ✓ ~] [✓  ✓ ~] [✓ ✓  ~] [~ ~ ~ ]]" {
		t.Errorf("%v: %s", m.Labels, got)
	}
}
