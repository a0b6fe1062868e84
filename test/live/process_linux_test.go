package live

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/lab"
)

// patience bounds every wait. It is long because it is for hangs: nothing here measures speed.
const patience = time.Minute

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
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

// stream is a process's output, readable while it runs.
type stream struct {
	mutex sync.Mutex
	bytes bytes.Buffer
}

func (s *stream) Write(p []byte) (int, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.bytes.Write(p)
}

func (s *stream) String() string {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.bytes.String()
}

// process is one run of rocecap, in an empty folder of its own.
type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	stdout, stderr stream
	exited         chan struct{}
}

func rocecap(t *testing.T, args ...string) *process {
	t.Helper()
	p := &process{t: t, cmd: exec.Command(lab.Binary(t), args...), exited: make(chan struct{})}
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = t.TempDir(), &p.stdout, &p.stderr
	// A test binary that times out runs no clean-ups.
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return p
}

// startWith launches the process through start, which chooses its namespace.
func (p *process) startWith(start func(*exec.Cmd) error) *process {
	p.t.Helper()
	must(p.t, start(p.cmd))
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	p.t.Cleanup(func() {
		_ = p.cmd.Process.Kill()
		<-p.exited
		if p.t.Failed() {
			p.t.Logf("rocecap %q said:\n%s", p.cmd.Args[1:], &p.stderr)
		}
	})
	return p
}

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// ready waits for the promise that no frame will be missed.
func (p *process) ready() *process {
	p.t.Helper()
	announced := func() bool { return strings.Contains(p.stderr.String(), "capturing on") }
	eventually(p.t, `"capturing on"`, func() bool { return announced() || p.hasExited() })
	if !announced() {
		p.t.Fatalf("rocecap did not start capturing: %v", p.cmd.ProcessState)
	}
	return p
}

func (p *process) signal(signal syscall.Signal) {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(signal))
}

// whileFrozen calls f with every thread of the process stopped, so that only the kernel's buffers take frames.
func (p *process) whileFrozen(f func()) {
	p.t.Helper()
	p.signal(syscall.SIGSTOP)
	eventually(p.t, "rocecap to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.cmd.Process.Pid))
		for _, thread := range threads {
			if stat, _ := os.ReadFile(thread); !bytes.Contains(stat, []byte(") T ")) {
				return false
			}
		}
		return len(threads) > 0
	})
	f()
	p.signal(syscall.SIGCONT)
}

// exits waits for the process to end by itself with this status; -1 is death by a signal.
func (p *process) exits(status int) *process {
	p.t.Helper()
	eventually(p.t, "rocecap to exit", p.hasExited)
	if p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("rocecap ended with %v, want exit status %d", p.cmd.ProcessState, status)
	}
	return p
}

func (p *process) interrupt() *process {
	p.t.Helper()
	p.signal(syscall.SIGINT)
	return p.exits(0)
}

func (p *process) path(name string) string { return filepath.Join(p.cmd.Dir, name) }

// The names under which captures leave their results.
const (
	captureFile = "out.pcapng"
	statsFile   = "stats.json"
)

// counts are the fields of --stats-json that every source knows.
type counts struct{ Seen, RoCE, Matched, Written, Dropped int }

type statistics struct {
	counts
	Source  string
	Missed  *int
	Context int
}

func (p *process) statistics() statistics {
	p.t.Helper()
	text, err := os.ReadFile(p.path(statsFile))
	must(p.t, err)
	var stats statistics
	must(p.t, json.Unmarshal(text, &stats))
	if stats.Matched != stats.Written+stats.Dropped {
		p.t.Errorf("matched is not written + dropped: %s", text)
	}
	return stats
}

func (p *process) wantCounts(want counts) {
	p.t.Helper()
	if got := p.statistics().counts; got != want {
		p.t.Errorf("counted %+v, want %+v", got, want)
	}
}

func (p *process) records() []record {
	p.t.Helper()
	return readPcapng(p.t, p.path(captureFile)).records
}
