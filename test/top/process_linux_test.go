package top

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// awaitMatch polls a text until it matches every pattern.
func awaitMatch(t *testing.T, text func() string, patterns ...string) string {
	t.Helper()
	for deadline := time.Now().Add(proc.Timeout); ; time.Sleep(20 * time.Millisecond) {
		got := text()
		lacking := lacks(got, patterns)
		if lacking == "" {
			return got
		} else if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %q in:\n%s", lacking, got[max(0, len(got)-4000):])
		}
	}
}

func lacks(text string, patterns []string) string {
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?m)" + pattern).MatchString(text) {
			return pattern
		}
	}
	return ""
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	if lacking := lacks(text, patterns); lacking != "" {
		t.Errorf("no %q in:\n%s", lacking, text)
	}
}

// run is a process in a folder of its own, and the times that bound its intervals.
type run struct {
	*proc.Process
	t *testing.T

	startedAt, readyAt, interruptedAt, endedAt time.Time
}

func launch(t *testing.T, start proc.Launcher, command ...string) *run {
	t.Helper()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = t.TempDir()
	r := &run{t: t, startedAt: time.Now()}
	r.Process = proc.StartGroup(t, start, cmd).Process
	return r
}

func top(t *testing.T, start proc.Launcher, args ...string) *run {
	t.Helper()
	return launch(t, start, append([]string{lab.Binary(t), "top"}, args...)...)
}

// untilInterrupted makes one interval last until the test ends it.
func untilInterrupted(args ...string) []string {
	return append(args, "--once", "--interval", "1h")
}

func readFile(dir, name string) string {
	text, _ := os.ReadFile(filepath.Join(dir, name)) // one that is not there yet is empty
	return string(text)
}

func (r *run) ready() *run {
	r.t.Helper()
	r.AwaitStderr("capturing on")
	r.readyAt = time.Now()
	return r
}

func (r *run) exits(status int) *run {
	r.t.Helper()
	r.WantExit(status)
	r.endedAt = time.Now()
	return r
}

func (r *run) interrupt() *run {
	r.t.Helper()
	r.interruptedAt = time.Now()
	r.Signal(syscall.SIGINT)
	return r.exits(0)
}

func (r *run) samples() (samples []sample) {
	r.t.Helper()
	for line := range strings.Lines(r.Stdout()) {
		var s sample
		must(r.t, json.Unmarshal([]byte(line), &s))
		samples = append(samples, s)
	}
	return samples
}

func (r *run) onlySample() sample {
	r.t.Helper()
	samples := r.samples()
	if len(samples) != 1 || samples[0].Schema != 1 {
		r.t.Fatalf("want one line of schema 1, got:\n%s", r.Stdout())
	}
	return samples[0]
}

// sample is the promised JSON, declared apart from the product's types so that a renamed field fails.
type sample struct {
	Schema  int
	Seconds float64
	Ports   []struct {
		Name, State string
		In          *float64 `json:"in_bits_per_second"`
		Out         *float64 `json:"out_bits_per_second"`
		RatesFrom   string   `json:"rates_from"`
		Counters    []counter
		QPs         *int
		NoCapture   string `json:"no_capture"`
		Capture     *struct {
			Source           string
			Sniffer, Lossy   bool
			Seconds          float64
			Copies           string
			Budgeted, Paused bool
			StandingBy       bool `json:"standing_by"`
			Gaps             int
			Interval, Total  counts
			Dropped, Missed  *int
		}
	}
	Connections []connection
	Failed      []connection `json:"failed_unlisted"`
}

type counter struct {
	Name, Class     string
	Interval, Total int
}

type connection struct {
	Port, Paired, State string
	Partial             bool
	Failure             *struct {
		Kind string
		Time time.Time
	}
	Ends [2]struct {
		Address string
		QPN     uint32
		Local   *bool
		Owner   struct {
			PID  int
			Comm string
		}
		Rate            *float64 `json:"bits_per_second"`
		Interval, Total *counts
	}
}

type counts struct {
	Frames                      int
	WireBytes                   int `json:"wire_bytes"`
	Operations                  struct{ Send, Write, Read, Atomic int }
	Retransmissions, NAKs, CNPs int
	RNRs                        int `json:"rnr_naks"`
}
