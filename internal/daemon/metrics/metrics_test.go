package metrics

import (
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

var busy = control.PolicyStatus{
	Name: "a", Target: "eth\"\xff", Incidents: 13, IncidentsFailed: 14, Suppressed: 15, HooksFailed: 16,
	PortStatus: control.PortStatus{Source: "tc", State: control.Capturing, HistorySeconds: 9.5, Flows: 10, Counts: control.Counts{
		Seen: 1, RoCE: 2, Matched: 3, Written: 4, Dropped: 5, Queued: 6, Missed: packet.Exactly(7), Gaps: 8, FlowsEvicted: 11, Files: 12,
		Forgotten: control.Forgotten{Connections: 18, Retries: 19, Handshakes: 20},
	}},
	Ports:        []control.PortStatus{{Port: "mlx5_0:1", State: control.Watching, Fallback: "no sniffer", Memory: 21, Counts: control.Counts{Dropped: 22, Missed: packet.Exactly(23)}}},
	LastIncident: &control.Incident{Time: time.Unix(17, 0)},
}

func policy(name, state, problem string) control.PolicyStatus {
	return control.PolicyStatus{Name: name, Target: "mlx5_0", PortStatus: control.PortStatus{State: state, Error: problem}}
}

var fleet = control.FleetStatus{Error: "NATS is away", Pending: 2, Uploads: 3, UploadFailures: 4, Abandoned: 5, Sent: 6, Obeyed: 7, Refused: 8}

func get(t *testing.T, path string, policies ...control.PolicyStatus) (int, string) {
	t.Helper()
	s, err := Listen("127.0.0.1:0", func() control.Status {
		return control.Status{Policies: policies, Fleet: &fleet, Journal: control.JournalStatus{Status: journal.Status{Lost: packet.Exactly(0)}}}
	}, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	response, err := http.Get("http://" + s.Addr + path)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		t.Fatal(err)
	}
	return response.StatusCode, string(body)
}

func TestValues(t *testing.T) {
	_, page := get(t, "/metrics", busy, policy("b", control.Waiting, ""))
	for name, value := range map[string]string{
		"frames_seen_total": "1", "frames_roce_total": "2", "frames_matched_total": "3", "frames_written_total": "4",
		"frames_dropped_total": "5", "frames_queued": "6", "frames_missed_total": "7", "gaps_total": "8", "history_seconds": "9.5",
		"flows": "10", "flows_evicted_total": "11", "files_total": "12", "incidents_total": "13", "incident_failures_total": "14",
		"triggers_suppressed_total": "15", "hook_failures_total": "16", "last_incident_timestamp_seconds": "17", "policy_healthy": "1",
	} {
		if want := "\nrocecap_" + name + `{policy="a"} ` + value + "\n"; !strings.Contains(page, want) {
			t.Errorf("no %q", want)
		}
	}
	for text, want := range map[string]bool{
		`state{policy="b",state="waiting"} 1`: true, `state{policy="b",state="capturing"} 0`: true, `healthy{policy="b"} 0`: true,
		"fleet_connected 0\n": true, "pending 2\n": true, "uploads_total 3\n": true, "upload_failures_total 4\n": true,
		"abandoned_total 5\n": true, "sent_total 6\n": true, "obeyed_total 7\n": true, "refused_total 8\n": true,
		`what="connections"} 18`: true, `what="retries"} 19`: true, `what="handshakes"} 20`: true,
		`fallback{policy="a",port="mlx5_0:1"} 1`: true, `port="mlx5_0:1",state="watching"} 1`: true, `memory_bytes{policy="a",port="mlx5_0:1"} 21`: true,
		`dropped_total{policy="a",port="mlx5_0:1"} 22`: true, `missed_total{policy="a",port="mlx5_0:1"} 23`: true,
		`target="eth\"\\xff"`: true, `missed_total{policy="b"}`: false, `timestamp_seconds{policy="b"}`: false,
	} {
		if strings.Contains(page, text) != want {
			t.Errorf("%s: want present = %v", text, want)
		}
	}
}

func TestTheManualListsEveryMetric(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testenv.RepoDir(t), "docs", "operations.md"))
	if err != nil {
		t.Fatal(err)
	}
	list := func(pattern, text string) (metrics []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			metrics = append(metrics, match[1]+" "+match[2])
		}
		slices.Sort(metrics)
		return metrics
	}
	_, page := get(t, "/metrics", busy)
	served, listed := list(`# TYPE (rocecap_\w+) (\w+)`, page), list("\\| `(rocecap_\\w+)` \\| (\\w+)", string(manual))
	if len(served) == 0 || !slices.Equal(served, listed) {
		t.Errorf("served %q\nlisted %q", served, listed)
	}
}

func TestHealth(t *testing.T) {
	fine := []control.PolicyStatus{busy, policy("b", control.Armed, ""), policy("c", control.Paused, "")}
	if code, body := get(t, "/healthz", fine...); code != http.StatusOK || body != "ok\n" {
		t.Errorf("%d %q", code, body)
	}
	code, body := get(t, "/healthz", busy,
		policy("b", control.Waiting, ""),
		policy("c", control.Capturing, "disk full"))
	if code != http.StatusServiceUnavailable || body != "b: waiting for mlx5_0\nc: disk full\n" {
		t.Errorf("%d %q", code, body)
	}
}
