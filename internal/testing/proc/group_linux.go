package proc

import (
	"os"
	"os/exec"
	"slices"
	"syscall"
	"testing"
)

// watchdog leaves a shell in the process group, and becomes the program. That shell kills the group when the pipe
// on descriptor 3 closes, as it does if the test binary dies. While it lives, no other process can get the group's ID.
const watchdog = `(trap '' HUP INT TERM; read -r _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-`

// Group is a process that has children of its own, in a new session and so without a terminal.
type Group struct{ *Process }

// StartGroup is Start, but the whole process group ends with the test, even after its leader has exited.
// Use it also for a program that can lose its Pdeathsig by changing its user or executing itself, as "rocecap run" does.
func StartGroup(t testing.TB, launch Launcher, cmd *exec.Cmd) Group {
	t.Helper()
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()
	t.Cleanup(func() { _ = writer.Close() })
	cmd.Path, cmd.Args = "/bin/sh", slices.Concat([]string{"sh", "-c", watchdog, "sh", cmd.Path}, cmd.Args[1:])
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{reader}, &syscall.SysProcAttr{Setsid: true}
	g := Group{Start(t, launch, cmd)}
	// The test may have stopped the watchdog with the rest of the group.
	t.Cleanup(func() { _ = syscall.Kill(-g.PID(), syscall.SIGKILL) })
	return g
}

// SignalAll signals every process of the group, as a terminal does.
func (g Group) SignalAll(signal syscall.Signal) {
	g.t.Helper()
	g.must(syscall.Kill(-g.PID(), signal))
}
