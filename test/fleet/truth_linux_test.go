package fleet

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
)

const (
	truthFile = "truth.json"
	// liveFile has what explain said of the first failure, on its host and while the daemons ran.
	liveFile = "explain.json"
)

// outage is what a fault did, by the kernel's and the applications' account.
type outage struct {
	Name string
	// The fault began at From. By Until it was repaired, and its incidents were written.
	From, Until time.Time
	Failures    []failure
}

// failure is a QP that failed.
type failure struct {
	From, To     lab.End
	QPN, PeerQPN uint32
	PID          int
	// Log is the application's output, if it is a real one.
	Log string `json:",omitempty"`
}

// listedQP is iproute2's account of a QP, so that the truth owes nothing to rocecap.
type listedQP struct {
	Type, State string
	PID         int
	LQPN, RQPN  uint32
	PSN         uint32 `json:"sq-psn"`
}

func listQPs(t *testing.T, end lab.End) (qps []listedQP) {
	out, err := exec.Command("rdma", "-j", "resource", "show", "qp", "link", end.Device+"/1").Output()
	must(t, err)
	must(t, json.Unmarshal(out, &qps))
	return qps
}

func incidentPath(run, host, id string) string {
	return filepath.Join(run, host, "default", "incidents", id+".json")
}

// incidents returns the IDs of those that the requester's own triggers opened in that time, and for this connection.
func (f failure) incidents(t *testing.T, run string, from, until time.Time) (ids []string) {
	const stamp = "20060102T150405.000000000Z"
	paths, err := filepath.Glob(incidentPath(run, f.From.Host, "[0-9]*"))
	must(t, err)
	named := regexp.MustCompile(fmt.Sprintf(`%s -> %s QP %#x\b|QP %#x of %s\b`, f.From.Address, f.To.Address, f.PeerQPN, f.QPN, f.From.Device))
	for _, path := range paths {
		if filepath.Base(path) < from.UTC().Format(stamp) { // which spares the guest the reading
			continue
		}
		type trigger struct{ Detail string }
		var i struct {
			ID       string
			Time     time.Time
			Triggers []trigger
		}
		must(t, json.Unmarshal(content(t, path), &i))
		if i.Time.Before(until) && slices.ContainsFunc(i.Triggers, func(fired trigger) bool { return named.MatchString(fired.Detail) }) {
			ids = append(ids, i.ID)
		}
	}
	return ids
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func content(t *testing.T, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return data
}
