package daemon

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/lab"
)

// patience bounds every wait. It is long because it is for hangs: nothing here measures speed.
const patience = 3 * time.Minute

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for %s", patience, what)
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// daemon is a configuration and a directory, and the latest process to run on them.
type daemon struct {
	t         *testing.T
	home      string
	directory string
	// launch chooses the namespace, and prefix is a command to run rocecap under.
	launch func(*exec.Cmd) error
	prefix []string
	cmd    *exec.Cmd
	exited chan struct{}
}

// newDaemon starts nothing yet. settings is the configuration without version, directory and socket.
func newDaemon(t *testing.T, launch func(*exec.Cmd) error, settings string) *daemon {
	t.Helper()
	home, err := os.MkdirTemp("", "rocecap") //nolint:usetesting // t.TempDir may be too long for a socket's path
	must(t, err)
	d := &daemon{t: t, home: home, directory: filepath.Join(home, "data"), launch: launch}
	t.Cleanup(func() {
		if d.cmd != nil {
			d.kill()
		}
		if t.Failed() {
			said := d.log()
			t.Logf("rocecap said:\n%s", said[max(0, len(said)-6000):])
		}
		_ = os.RemoveAll(home)
	})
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
	log, err := os.Create(d.path("log"))
	must(d.t, err)
	argv := slices.Concat(d.prefix, []string{lab.Binary(d.t), "run", "-c", d.path("config.yaml")})
	cmd, exited := exec.Command(argv[0], argv[1:]...), make(chan struct{})
	// A test binary that times out runs no clean-ups. The signal follows the thread, so that must last as the test does.
	runtime.LockOSThread()
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(d.t, d.launch(cmd))
	must(d.t, log.Close())
	d.cmd, d.exited = cmd, exited
	go func() {
		_ = cmd.Wait() // the outcome is in ProcessState
		close(exited)
	}()
	return d
}

func (d *daemon) log() string {
	text, _ := os.ReadFile(d.path("log"))
	return string(text)
}

func (d *daemon) hasExited() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

// await is eventually for something that takes a living daemon.
func (d *daemon) await(what string, done func() bool) {
	d.t.Helper()
	eventually(d.t, what, func() bool {
		if d.hasExited() {
			d.t.Fatalf("rocecap ended (%v) before %s", d.cmd.ProcessState, what)
		}
		return done()
	})
}

// ready waits for that many policies to promise that they will miss no frame.
func (d *daemon) ready(policies int) *daemon {
	d.t.Helper()
	d.await(`"capturing on"`, func() bool { return strings.Count(d.log(), "capturing on") >= policies })
	return d
}

func (d *daemon) kill() {
	_ = d.cmd.Process.Kill()
	<-d.exited
}

func (d *daemon) exits(status int) {
	d.t.Helper()
	eventually(d.t, "rocecap to exit", d.hasExited)
	if d.cmd.ProcessState.ExitCode() != status {
		d.t.Fatalf("rocecap ended with %v, want exit status %d", d.cmd.ProcessState, status)
	}
}

func (d *daemon) stop() {
	d.t.Helper()
	must(d.t, d.cmd.Process.Signal(syscall.SIGTERM))
	d.exits(0)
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
	Reloads         int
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
