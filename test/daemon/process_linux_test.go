package daemon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// daemon is a configuration and a directory, and the latest process to run on them.
type daemon struct {
	*proc.Process
	t         *testing.T
	home      string
	directory string
	// launch chooses the namespace, and prefix is a command to run rocecap under.
	launch proc.Launcher
	prefix []string
}

// newDaemon starts nothing yet. settings is the configuration without version, directory and socket.
func newDaemon(t *testing.T, launch proc.Launcher, settings string) *daemon {
	t.Helper()
	home, err := os.MkdirTemp("", "rocecap") //nolint:usetesting // t.TempDir may be too long for a socket's path
	must(t, err)
	d := &daemon{t: t, home: home, directory: filepath.Join(home, "data"), launch: launch}
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	d.configure(settings)
	return d
}

func (d *daemon) path(name string) string { return filepath.Join(d.home, name) }

func (d *daemon) configure(settings string) {
	d.t.Helper()
	if !strings.Contains(settings, "min_free") {
		settings = "min_free: 1MiB\n" + settings // the default is a share of a disk that may be nearly full
	}
	d.writeConfig(fmt.Sprintf("version: 1\ndirectory: %s\nsocket: %s\n%s\n", d.directory, d.path("socket"), settings))
}

func (d *daemon) writeConfig(text string) {
	d.t.Helper()
	must(d.t, os.WriteFile(d.path("config.yaml"), []byte(text), 0o600))
}

func (d *daemon) start() *daemon {
	d.t.Helper()
	argv := slices.Concat(d.prefix, []string{lab.Binary(d.t), "run", "-c", d.path("config.yaml")})
	d.Process = proc.StartGroup(d.t, d.launch, exec.Command(argv[0], argv[1:]...)).Process
	return d
}

// await is Await for a condition that counts only while the daemon runs.
func (d *daemon) await(what string, done func() bool) {
	d.t.Helper()
	d.Await(what, func() bool { return !d.Exited() && done() })
}

// ready waits for that many policies to promise that they will miss no frame.
func (d *daemon) ready(policies int) *daemon {
	d.t.Helper()
	d.await(`"capturing on"`, func() bool { return strings.Count(d.Stderr(), "capturing on") >= policies })
	return d
}

func (d *daemon) stop() {
	d.t.Helper()
	d.Signal(syscall.SIGTERM)
	d.WantExit(0)
}

// try runs a command that talks to the daemon. Its error has what the command said.
func (d *daemon) try(args ...string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := exec.Command(lab.Binary(d.t), append(args, "--socket", d.path("socket"))...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return out, fmt.Errorf("rocecap %s: %w: %s", args[0], err, &stderr)
	}
	return out, nil
}

func (d *daemon) ask(args ...string) []byte {
	d.t.Helper()
	out, err := d.try(args...)
	must(d.t, err)
	return out
}

// status spells out the fields of status --json, so that renaming one fails here.
type status struct {
	Reloads, Memory int
	ReloadFailures  int    `json:"reload_failures"`
	LastReloadError string `json:"last_reload_error"`
	Policies        []policyStatus
}

type policyStatus struct {
	Name, Source, State, Error              string
	Seen, Matched, Written, Dropped, Queued int
	Gaps, Files, Incidents, Suppressed      int
	HistorySeconds                          float64 `json:"history_seconds"`
	HooksFailed                             int     `json:"hooks_failed"`
	LinkDown                                bool    `json:"link_down"`
	Ports                                   []portStatus
}

func (d *daemon) status() (s status) {
	d.t.Helper()
	must(d.t, json.Unmarshal(d.ask("status", "--json"), &s))
	return s
}

// until waits for a policy's status to satisfy the condition, and returns that status.
func (d *daemon) until(policy, what string, condition func(policyStatus) bool) (last policyStatus) {
	d.t.Helper()
	met := false
	defer func() {
		if !met {
			d.t.Logf("last status: %+v", last)
		}
	}()
	d.await(policy+": "+what, func() bool {
		var s status
		if out, err := d.try("status", "--json"); err == nil { // the socket may not be there yet
			must(d.t, json.Unmarshal(out, &s))
		}
		for _, p := range s.Policies {
			if p.Name == policy {
				last, met = p, condition(p)
			}
		}
		return met
	})
	return last
}

func (d *daemon) untilState(policy, state string) policyStatus {
	d.t.Helper()
	return d.until(policy, "the state "+state, func(p policyStatus) bool { return p.State == state })
}

// untilMatched waits until the policy has matched that many frames, and none waits for the disk.
func (d *daemon) untilMatched(policy string, frames int) policyStatus {
	d.t.Helper()
	p := d.until(policy, fmt.Sprint(frames, " frames"), func(p policyStatus) bool { return p.Matched >= frames && p.Queued == 0 })
	if p.Matched != frames {
		d.t.Errorf("%s matched %d frames, want %d", policy, p.Matched, frames)
	}
	return p
}
