package excerpt

import (
	"bytes"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// The verdicts come from the analysis itself, so that a new wording cannot slip past the redaction.
func TestNeitherASharedFileNorItsSummaryNamesAQPWithoutFrames(t *testing.T) {
	now := time.Now().UTC()
	for _, cause := range []string{"", packet.CauseDevice, packet.CauseAccess, packet.CauseListed, "working"} {
		q := packet.QP{
			Device: "mlx5_0", Port: 1, LQPN: 10, RQPN: 11, Type: "RC", State: "ERR", PeerGID: netip.MustParseAddr("192.0.2.9"),
			States: []packet.StateChange{{State: "ERR", Time: now, Cause: cause}}, Owner: packet.Owner{PID: 7, Command: "secret) to x", Cgroup: "/secret"},
		}
		if cause == "working" {
			q.State, q.States = "RTS", nil
		}
		for _, verb := range []string{"is in the error state after a fatal counter", text.Failure(cause), "was closed at that time"} {
			whole, shared := filepath.Join(t.TempDir(), "whole.pcapng"), filepath.Join(t.TempDir(), "shared.pcapng")
			in := capfile.Incident{ID: now.Format(capfile.IDTimeLayout) + "-00000000", Triggers: []capfile.Trigger{{Time: now, Text: text.QP(&q) + " " + verb}}}
			w, err := capfile.Create(whole, capfile.Pcapng, capfile.Header{
				Interfaces: []packet.Interface{{Name: "mlx5_0:1", Source: "none", Link: packet.LinkEthernet}}, Comments: []string{in.Title()}, QPs: []packet.QP{q},
			})
			failOn(t, err)
			w.AddIncident(&in)
			failOn(t, w.Close(now, make([]capfile.Counts, 1)))
			reader, err := capfile.Open([]string{whole})
			failOn(t, err)
			s := Selection{Filter: new(filter.Filter), HeadersOnly: true}
			_, err = s.Copy(reader, Pcapng(&s, reader.Info(), true, func(h capfile.Header) (*capfile.Writer, error) { return capfile.Create(shared, capfile.Pcapng, h) }))
			failOn(t, err)
			failOn(t, reader.Close())

			before, after := verdictOf(t, whole), verdictOf(t, shared)
			data, err := os.ReadFile(shared)
			failOn(t, err)
			summary := WithoutOwner(before, nil)
			for _, private := range []string{"secret", "192.0.2.9"} {
				if !strings.Contains(before, private) || strings.Contains(summary, private) || bytes.Contains(data, []byte(private)) {
					t.Errorf("%s: the verdict %q became %q, and the file %q", private, before, summary, data)
				}
			}
			if severity, _, _ := strings.Cut(before, ":"); !strings.HasPrefix(after, severity) {
				t.Errorf("the verdict %q became %q", before, after)
			}
		}
	}
}

func TestASummaryOfManyFailedQPsNamesNoPeer(t *testing.T) {
	now, own := time.Now().UTC(), netip.MustParseAddr("192.0.2.1")
	for _, peers := range [][]string{{"198.51.100.9"}, {"198.51.100.9", "198.51.100.10", "2001:db8::9"}} {
		var qps []packet.QP
		for i := range 6 {
			qps = append(qps, packet.QP{
				Device: "mlx5_0", Port: 1, LQPN: uint32(10 + i), RQPN: 11, Type: "RC", State: "ERR", GID: own, PortGIDs: []netip.Addr{own},
				PeerGID: netip.MustParseAddr(peers[i%len(peers)]), Owner: packet.Owner{PID: 7 + i, Command: "secret"},
				States: []packet.StateChange{{State: "ERR", Time: now, Cause: packet.CauseDevice}},
			})
		}
		path := filepath.Join(t.TempDir(), "whole.pcapng")
		in := capfile.Incident{ID: now.Format(capfile.IDTimeLayout) + "-00000000", Triggers: []capfile.Trigger{{Time: now, Text: "a counter rose"}}}
		w, err := capfile.Create(path, capfile.Pcapng, capfile.Header{
			Interfaces: []packet.Interface{{Name: "mlx5_0:1", Source: "none", Link: packet.LinkEthernet}}, Comments: []string{in.Title()}, QPs: qps,
		})
		failOn(t, err)
		w.AddIncident(&in)
		w.AddTimelines(capfile.Timeline{Port: "mlx5_0:1", Start: now.Add(-time.Second), Seconds: 2, LinkDown: capfile.PerSecond{Values: []packet.Count{packet.Exactly(1)}}})
		failOn(t, w.Close(now, make([]capfile.Counts, 1)))
		verdict := verdictOf(t, path)
		summary := WithoutOwner(verdict, nil)
		if !strings.Contains(summary, "a link was down") || strings.Contains(summary, "secret") || strings.Contains(summary, "198.51.") || strings.Contains(summary, "2001:") {
			t.Errorf("the verdict %q became %q", verdict, summary)
		}
	}
}

func verdictOf(t *testing.T, path string) string {
	t.Helper()
	report, err := analyze.Run(analyze.Options{Paths: []string{path}})
	failOn(t, err)
	verdict, _ := report.IncidentVerdict(report.Result)
	return verdict
}

func failOn(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
