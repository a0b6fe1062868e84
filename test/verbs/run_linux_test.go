package verbs

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/standin"
	"github.com/rocecap/rocecap/internal/testenv"
)

// patience is for hangs: nothing here measures speed.
const patience = 30 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// run is one capture on a made-up host, which writes into an empty folder of its own.
type run struct {
	*standin.Machine
	t      *testing.T
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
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
	r := &run{Machine: standin.ForTest(t, host), t: t, log: filepath.Join(t.TempDir(), "log"), exited: make(chan struct{})}
	log, err := os.Create(r.log)
	must(t, err)
	args = slices.Concat(program[1:], []string{"capture", "-w", "out.pcapng", "--stats-json", "stats.json"}, args)
	r.cmd = exec.Command(program[0], args...)
	r.cmd.Dir, r.cmd.Stderr = t.TempDir(), log
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, r.Start(r.cmd))
	must(t, log.Close())
	go func() {
		_ = r.cmd.Wait() // the outcome is in ProcessState
		close(r.exited)
	}()
	t.Cleanup(func() {
		_ = r.cmd.Process.Kill()
		<-r.exited
		if t.Failed() {
			t.Logf("rocecap said:\n%s", r.said())
		}
	})
	return r
}

func (r *run) said() string {
	text, err := os.ReadFile(r.log)
	must(r.t, err)
	return string(text)
}

func (r *run) hasExited() bool {
	select {
	case <-r.exited:
		return true
	default:
		return false
	}
}

func (r *run) await(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(10 * time.Millisecond) {
		gone := r.hasExited()
		if done() {
			return
		}
		if gone || time.Now().After(deadline) {
			r.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (r *run) awaitText(text string) *run {
	r.t.Helper()
	r.await(text, func() bool { return strings.Contains(r.said(), text) })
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
		r.await("the end of the feed", func() bool { return r.progress(device).Finished })
	}
	must(r.t, r.cmd.Process.Signal(syscall.SIGINT))
	return r.exits(0)
}

func (r *run) exits(status int) *run {
	r.t.Helper()
	r.await("the exit", r.hasExited)
	if r.cmd.ProcessState.ExitCode() != status {
		r.t.Fatalf("rocecap ended with %v, want exit status %d", r.cmd.ProcessState, status)
	}
	return r
}

// refuses wants status 1, one line with all the words, and no file.
func (r *run) refuses(words ...string) {
	r.t.Helper()
	said := r.exits(1).said()
	if strings.Count(said, "\n") != 1 {
		r.t.Error("the refusal is not one line")
	}
	for _, word := range words {
		if !strings.Contains(strings.ToLower(said), strings.ToLower(word)) {
			r.t.Errorf("the refusal lacks %q", word)
		}
	}
	if left, err := os.ReadDir(r.cmd.Dir); err != nil || len(left) > 0 {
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
	text, err := os.ReadFile(filepath.Join(r.cmd.Dir, "stats.json"))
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
