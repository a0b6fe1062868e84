package analyze

import (
	"net/netip"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

func TestAnIncidentWithoutFramesSaysWhatItsQPsShow(t *testing.T) {
	fired := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	qp := func(lqpn uint32, name string, ended time.Duration, cause string) packet.QP {
		q := packet.QP{
			Device: "mlx5_0", Port: 1, LQPN: lqpn, RQPN: 9, State: "RTS", PeerGID: netip.MustParseAddr("192.0.2.2"),
			Created: fired.Add(-time.Hour), Owner: packet.Owner{PID: 7, Command: name, Cgroup: "/job \"1\""},
		}
		if cause != "" {
			q.State, q.States = "ERR", []packet.StateChange{{State: "ERR", Time: fired.Add(ended), Cause: cause}}
		}
		if ended != 0 {
			q.Destroyed = fired.Add(ended)
		}
		return q
	}
	bystander, old := qp(0x10, "storage", 0, ""), qp(0x11, "old", -time.Minute, packet.CauseDevice)
	const nothing = "warning: a counter rose. The capture holds no RoCE frames. Nothing shows which QP was hit, if any"
	for want, qps := range map[string][]packet.QP{
		"error: QP 0x13 of mlx5_0 (train, pid 7) to 192.0.2.2 QP 0x9 was put in the error state by its device by 03:04:06.000 UTC, and 1 more QP": {
			bystander, old, qp(0x12, "train", 2*time.Second, packet.CauseAccess), qp(0x13, "train", time.Second, packet.CauseListed),
		},
		nothing + ", but these were closed within 5s of it: 2 QPs (train, pid 7) to 192.0.2.2.": {
			bystander, old, qp(0x12, "train", time.Second, ""), qp(0x13, "train", -time.Second, ""),
		},
		nothing + ". Connected then: QP 0x10 of mlx5_0 (storage, pid 7) to 192.0.2.2 QP 0x9.": {bystander, old},
	} {
		in := capfile.Incident{ID: fired.Format(capfile.IDTimeLayout) + "-00000000", Triggers: []capfile.Trigger{{Time: fired, Text: "a counter rose"}}}
		path := filepath.Join(t.TempDir(), "incident.pcapng")
		w, err := capfile.Create(path, capfile.Pcapng, capfile.Header{
			Interfaces: []packet.Interface{{Name: "mlx5_0:1", Link: packet.LinkEthernet}}, QPs: qps, Comments: []string{in.Title()},
		})
		if err != nil {
			t.Fatal(err)
		}
		w.AddIncident(&in)
		w.AddQPs(qps)
		if err := w.Close(fired, make([]capfile.Counts, 1)); err != nil {
			t.Fatal(err)
		}
		report, err := Run(Options{Paths: []string{path}})
		if err != nil {
			t.Fatal(err)
		}
		if !strings.HasPrefix(report.Verdict, want) {
			t.Errorf("got  %s\nwant %s", report.Verdict, want)
		}
	}
}
