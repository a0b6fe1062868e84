package verbs

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run is one capture on a made-up host, which writes into an empty folder of its own.
type run struct {
	*standin.Machine
	*proc.Process
	t *testing.T
}

func hostWith(device standin.Device, feed standin.Feed) standin.Host {
	device.Ports[0].Feed = feed
	return standin.Host{Devices: []standin.Device{device}}
}

func mlx5(feed standin.Feed) standin.Host { return hostWith(standin.ConnectX5(0), feed) }

func capture(t *testing.T, host standin.Host, args ...string) *run {
	t.Helper()
	return captureWith(t, host, []string{testenv.Binary(t)}, args...)
}

func captureWith(t *testing.T, host standin.Host, program []string, args ...string) *run {
	t.Helper()
	m := standin.ForTest(t, host)
	cmd := exec.Command(program[0], slices.Concat(program[1:], []string{"capture", "-w", "out.pcapng", "--stats-json", "stats.json"}, args)...)
	cmd.Dir = t.TempDir()
	return &run{m, proc.Start(t, m.Start, cmd), t}
}

func (r *run) awaitText(text string) *run {
	r.t.Helper()
	r.AwaitStderr(text)
	return r
}

func (r *run) ready() *run { r.t.Helper(); return r.awaitText("capturing on") }

func (r *run) progress(device string) standin.Progress {
	p, err := r.Progress(device, 1)
	must(r.t, err)
	return p
}

// finish releases the feeds, and interrupts the capture once the devices have given all.
func (r *run) finish(devices ...string) *run {
	r.t.Helper()
	must(r.t, r.ready().Release())
	for _, device := range devices {
		r.Await("the end of the feed", func() bool { return r.progress(device).Finished })
	}
	r.Signal(syscall.SIGINT)
	return r.exits(0)
}

func (r *run) exits(status int) *run {
	r.t.Helper()
	r.WantExit(status)
	return r
}

// refuses wants status 1, one line with all the words, and no file.
func (r *run) refuses(words ...string) {
	r.t.Helper()
	said := r.exits(1).Stderr()
	if strings.Count(said, "\n") != 1 {
		r.t.Error("the refusal is not one line")
	}
	for _, word := range words {
		if !strings.Contains(strings.ToLower(said), strings.ToLower(word)) {
			r.t.Errorf("the refusal lacks %q", word)
		}
	}
	if left, err := os.ReadDir(r.Cmd.Dir); err != nil || len(left) > 0 {
		r.t.Errorf("left behind: %v, %v", left, err)
	}
}

type statistics struct {
	Source                                         string
	Seen, RoCE, Matched, Written, Dropped, Context int
}

// wantStatistics also wants missed to be null: the made-up host has no counter sets.
func (r *run) wantStatistics(want statistics) {
	r.t.Helper()
	text, err := os.ReadFile(r.Path("stats.json"))
	must(r.t, err)
	var got struct {
		statistics
		Missed json.RawMessage
	}
	must(r.t, json.Unmarshal(text, &got))
	if got.statistics != want || string(got.Missed) != "null" {
		r.t.Errorf("statistics %s, want %+v and missed null", text, want)
	}
}
