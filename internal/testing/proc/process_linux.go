package proc

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"
)

const (
	// Timeout bounds every wait. It only catches hangs, and allows for an emulated guest on a busy machine.
	Timeout      = 3 * time.Minute
	pollInterval = 10 * time.Millisecond
	// maxLogged is how much of a process's standard error a failed test shows.
	maxLogged = 6000
)

// Eventually polls until done returns true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(Timeout); !done(); time.Sleep(pollInterval) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for %s", Timeout, what)
		}
	}
}

// Process is the child of a test.
type Process struct {
	*Child
	t    testing.TB
	logs string
}

// Start starts cmd, and kills it when the test ends or the test binary dies. It keeps the output that cmd does not
// send elsewhere, and logs standard error if the test fails. Call it on the test's goroutine.
func Start(t testing.TB, launch Launcher, cmd *exec.Cmd) *Process {
	t.Helper()
	p := &Process{t: t, logs: t.TempDir()}
	// With pipes in place of files, Wait would also wait for the process's own children.
	for name, stream := range map[string]*io.Writer{"stdout": &cmd.Stdout, "stderr": &cmd.Stderr} {
		file, err := os.Create(filepath.Join(p.logs, name))
		p.must(err)
		defer func() { _ = file.Close() }()
		if *stream == nil {
			*stream = file
		}
	}
	// The test keeps this thread. Otherwise another goroutine could lock it and end it, which would kill the child.
	runtime.LockOSThread()
	child, err := StartChild(launch, cmd)
	p.must(err)
	p.Child = child
	t.Cleanup(func() {
		p.Kill()
		if said := p.Stderr(); t.Failed() && said != "" {
			t.Logf("%q said:\n%s", cmd.Args, said[max(0, len(said)-maxLogged):])
		}
	})
	return p
}

// Run starts cmd and waits for it to exit, with any status.
func Run(t testing.TB, launch Launcher, cmd *exec.Cmd) *Process {
	t.Helper()
	p := Start(t, launch, cmd)
	p.AwaitExit()
	return p
}

func (p *Process) must(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// Stdout returns the standard output so far.
func (p *Process) Stdout() string { return p.output("stdout") }

// Stderr returns the standard error so far.
func (p *Process) Stderr() string { return p.output("stderr") }

func (p *Process) output(name string) string {
	text, err := os.ReadFile(filepath.Join(p.logs, name))
	p.must(err)
	return string(text)
}

// Path names a file in the process's working folder.
func (p *Process) Path(name string) string { return filepath.Join(p.Cmd.Dir, name) }

// Signal fails the test if the process has exited.
func (p *Process) Signal(signal syscall.Signal) {
	p.t.Helper()
	p.must(p.Cmd.Process.Signal(signal))
}

// Freeze returns when every thread of the process has stopped.
func (p *Process) Freeze() {
	p.t.Helper()
	p.Signal(syscall.SIGSTOP)
	p.Await("every thread to stop", func() bool {
		threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/stat", p.PID()))
		for _, thread := range threads {
			if stat, _ := os.ReadFile(thread); !bytes.Contains(stat, []byte(") T ")) {
				return false
			}
		}
		return len(threads) > 0
	})
}

// Thaw ends Freeze.
func (p *Process) Thaw() {
	p.t.Helper()
	p.Signal(syscall.SIGCONT)
}

// Await is Eventually, but gives up as soon as the process has exited.
func (p *Process) Await(what string, done func() bool) {
	p.t.Helper()
	Eventually(p.t, what, func() bool {
		exited := p.Exited() // before done, which then sees all that the process did
		met := done()
		if exited && !met {
			p.t.Fatalf("%q ended (%v) during the wait for %s", p.Cmd.Args, p.Cmd.ProcessState, what)
		}
		return met
	})
}

// AwaitStderr waits until standard error contains the text.
func (p *Process) AwaitStderr(text string) {
	p.t.Helper()
	p.Await(fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.Stderr(), text) })
}

// AwaitExit returns the exit status, which is -1 after death by a signal.
func (p *Process) AwaitExit() int {
	p.t.Helper()
	select {
	case <-p.Done():
	case <-time.After(Timeout):
		p.t.Fatalf("waited %v in vain for %q to exit", Timeout, p.Cmd.Args)
	}
	return p.Cmd.ProcessState.ExitCode()
}

// WantExit waits for the process to exit with this status.
func (p *Process) WantExit(status int) {
	p.t.Helper()
	if p.AwaitExit() != status {
		p.t.Fatalf("%q ended with %v, want exit status %d", p.Cmd.Args, p.Cmd.ProcessState, status)
	}
}
