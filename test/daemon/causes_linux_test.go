package daemon

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// causePolicy is the shipped one with the event latency. Its incidents are shorter, and no cooldown gathers several faults in one.
const causePolicy = `
policies:
  - name: default
    device: %s
    snap: %s
    recorder: {memory: 8MiB, after: %s}
    triggers:
      - {counter: qp-errors, cooldown: 0}
      - {event: stall, cooldown: 0}
      - {event: qp-error, cooldown: 0}
      - {event: fatal-nak, cooldown: 0}
      - {event: cm-reject, cooldown: 0}
      - {event: link, cooldown: 0}
      - {event: latency, cooldown: 0}
`

var (
	requesterOnly = []lab.End{lab.A}
	responderOnly = []lab.End{lab.B}
	bothEnds      = []lab.End{lab.A, lab.B}
)

// causeCase is what one of lab.Causes must lead to.
type causeCase struct {
	name string
	// The incident leads with the cause, or if there is none, with the kind.
	cause, kind string
	// fires are the ends that must have an incident, and names those whose host has the evidence.
	fires, names []lab.End
}

// shippedCases need no more than the shipped policy.
var shippedCases = []causeCase{
	{name: "healthy"},
	{"latency", "", "latency", requesterOnly, requesterOnly},
	{"psn-ahead", "psn-mismatch", "", bothEnds, bothEnds},
	{"psn-behind", "psn-mismatch", "", bothEnds, bothEnds},
	{"psn-ahead-read", "psn-mismatch", "", bothEnds, responderOnly},
	{"mtu-send-larger", "path-mtu", "", bothEnds, responderOnly},
	{"mtu-write-smaller", "path-mtu", "", bothEnds, responderOnly},
	{"mtu-read-larger", "path-mtu", "", requesterOnly, requesterOnly},
	{"gid-mismatch", "gid-mismatch", "", bothEnds, responderOnly},
	{"gid-mismatch-ipv6", "gid-mismatch", "", bothEnds, responderOnly},
	{"one-path", "one-path", "", requesterOnly, requesterOnly},
	{"one-path-back", "one-path", "", requesterOnly, requesterOnly},
	{"peer-in-init", "peer-not-ready", "", bothEnds, responderOnly},
	{"peer-killed", "peer-gone", "", bothEnds, responderOnly},
	{"peer-in-error", "peer-gone", "", bothEnds, responderOnly},
	{"no-receive", "no-receive", "", requesterOnly, requesterOnly},
	{"no-receive-write", "no-receive", "", requesterOnly, requesterOnly},
	{"never-resent", "", "stall", requesterOnly, requesterOnly},
	{"link-down-here", "link-down", "", requesterOnly, requesterOnly},
	{"link-down-there", "link-down", "", bothEnds, responderOnly},
}

// closerCases need whole frames, a trigger on loss since no QP fails, or an incident that waits for late answers.
var closerCases = []causeCase{
	{"icrc-requests", "icrc", "", bothEnds, responderOnly},
	{"icrc-answers", "icrc", "", bothEnds, requesterOnly},
	{"mtu-read-smaller", "path-mtu", "", bothEnds, bothEnds},
	{"short-timeout-fatal", "short-timeout", "", bothEnds, requesterOnly},
	{"short-timeout", "short-timeout", "", bothEnds, requesterOnly},
	{"reordering", "reordering", "", bothEnds, responderOnly},
}

// leadingWords must come before the symptom in a verdict.
var leadingWords = map[string]string{
	"psn-mismatch": "disagree on the PSN", "path-mtu": "path MTU", "gid-mismatch": "disagree on a GID",
	"icrc": "corrupt", "one-path": "other connections work", "peer-not-ready": "not ready", "peer-gone": "gone",
	"link-down": "down", "no-receive": "no receive was posted", "short-timeout": "shorter than the round trip", "reordering": "order",
	"latency": "latency rose", "stall": "never sent again",
}

const causeStarts = "starts.json"

// The guest only provokes the faults and keeps the incidents. The host reads them, which is much faster.
func TestIncidentsNameTheCause(t *testing.T) {
	for _, program := range []string{"ip", "tc", "rdma", "nft"} {
		testenv.Program(t, program)
	}
	if cases := len(shippedCases) + len(closerCases); cases != len(lab.Causes) {
		t.Fatalf("the lab has %d scenarios, and this test %d", len(lab.Causes), cases)
	}
	t.Parallel()
	lab.Run(t, lab.Test{
		Kernels: []lab.Kernel{lab.Linux612}, NeedsBinary: true, NeedsTraffic: true, Timeout: 15 * time.Minute,
		Guest: provokeCauses, Host: checkCauses,
	})
}

func provokeCauses(t *testing.T) {
	fabric, err := lab.StartFabric()
	must(t, err)
	daemons, starts := map[lab.End]*daemon{}, []time.Time{}
	for _, end := range bothEnds {
		daemons[end] = newDaemon(t, proc.Here, fmt.Sprintf(causePolicy, end.Device, "headers", "300ms")).start()
	}
	for _, d := range daemons {
		d.ready(1)
	}
	play := func(cases []causeCase) {
		for _, c := range cases {
			starts = append(starts, time.Now())
			c.provoke(t, fabric, daemons)
			t.Logf("%s took %v", c.name, time.Since(starts[len(starts)-1]).Round(100*time.Millisecond))
		}
	}
	play(shippedCases)
	for end, d := range daemons {
		d.configure(fmt.Sprintf(causePolicy, end.Device, "full", "1s") + "      - {counter: loss, cooldown: 0}")
		d.ask("reload")
	}
	play(closerCases)

	for end, d := range daemons {
		d.stop()
		must(t, os.CopyFS(filepath.Join(lab.Exchange, end.Device, "default"), os.DirFS(filepath.Join(d.directory, "default"))))
	}
	encoded, err := json.Marshal(starts)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(lab.Exchange, causeStarts), encoded, 0o644))
}

func (c causeCase) provoke(t *testing.T, fabric lab.Fabric, daemons map[lab.End]*daemon) {
	const finished, open = "default/incidents/*.json", "default/incidents/.*"
	before := map[lab.End]int{}
	for end, d := range daemons {
		before[end] = len(d.published(finished))
	}
	scenario := lab.Causes[slices.IndexFunc(lab.Causes, func(s lab.Scenario) bool { return s.Name == c.name })]
	scenario.Linger = 0
	// The next fault must not join an incident of this one. The host reports one that never comes, so that the other cases still run.
	settled := func() bool {
		return !slices.ContainsFunc(bothEnds, func(end lab.End) bool {
			return slices.Contains(c.fires, end) && len(daemons[end].published(finished)) == before[end] || len(daemons[end].glob(open)) > 0
		})
	}
	err := scenario.Play(t.Context(), fabric, func(*lab.Traffic) error {
		for deadline := time.Now().Add(30 * time.Second); !settled() && time.Now().Before(deadline); {
			time.Sleep(50 * time.Millisecond)
		}
		return nil
	})
	if err != nil {
		t.Errorf("%s: %v", c.name, err)
	}
}

func checkCauses(t *testing.T, exchange string) {
	var starts []time.Time
	must(t, json.Unmarshal(content(t, filepath.Join(exchange, causeStarts)), &starts))
	starts = append(starts, time.Now().Add(time.Hour))
	all := map[lab.End][]incident{}
	for _, end := range bothEnds {
		all[end] = (&daemon{t: t, directory: filepath.Join(exchange, end.Device)}).incidents("default")
	}
	for n, c := range slices.Concat(shippedCases, closerCases) {
		own := map[lab.End][]incident{}
		for end, incidents := range all {
			own[end] = slices.DeleteFunc(slices.Clone(incidents), func(i incident) bool { return i.Time.Before(starts[n]) || !i.Time.Before(starts[n+1]) })
		}
		t.Run(c.name, func(t *testing.T) { c.check(t, own) })
	}
}

func (c causeCase) check(t *testing.T, incidents map[lab.End][]incident) {
	for _, end := range bothEnds {
		if len(incidents[end]) == 0 && slices.Contains(c.fires, end) {
			t.Errorf("%s has no incident", end.Device)
		}
		for n, i := range incidents[end] {
			t.Logf("%s %s, by %s: %s", end.Device, i.ID, i.Trigger.Name, i.Verdict)
			i.wantSameVerdict(t)
			switch {
			case c.cause == "" && !slices.Contains(c.fires, end): // that end saw only healthy traffic
				t.Error("that is a false alarm")
			case n == 0 && slices.Contains(c.names, end):
				c.wantLead(t, i.Cause, i.Verdict, slices.Concat(i.Analysis.Findings, i.Analysis.Groups))
			case i.Cause != "" && i.Cause != c.cause:
				t.Errorf("that has the wrong cause %s", i.Cause)
			}
		}
	}
	if len(c.fires) < 2 || len(incidents[lab.A]) == 0 || len(incidents[lab.B]) == 0 {
		return
	}
	out, err := exec.Command(lab.Binary(t), "analyze", "--json", incidents[lab.A][0].capture, "--peer", incidents[lab.B][0].capture).Output()
	must(t, err)
	var both struct {
		Verdict          string
		Findings, Groups []finding
	}
	must(t, json.Unmarshal(out, &both))
	t.Log("both ends:", both.Verdict)
	c.wantLead(t, c.cause, both.Verdict, slices.Concat(both.Findings, both.Groups))
}

func (c causeCase) wantLead(t *testing.T, cause, verdict string, findings []finding) {
	t.Helper()
	opening, _, _ := strings.Cut(verdict, "; ")
	if cause != c.cause || !strings.Contains(opening, leadingWords[c.cause+c.kind]) || !slices.ContainsFunc(findings, func(f finding) bool {
		return !f.Earlier && f.Cause == c.cause && (c.kind == "" || f.Kind == c.kind) && strings.Contains(verdict, f.Summary)
	}) {
		t.Errorf("that has the cause %q, and should lead with %s%s", cause, c.cause, c.kind)
	}
}
