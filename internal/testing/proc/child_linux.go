package proc

import (
	"cmp"
	"os/exec"
	"syscall"
)

// Launcher starts a command, as a rule inside namespaces. The Start methods of netlab.Net and standin.Machine are
// launchers.
type Launcher func(*exec.Cmd) error

// Here starts a command in the caller's own namespaces.
func Here(cmd *exec.Cmd) error { return cmd.Start() }

// Child is a process that has been started.
type Child struct {
	// Cmd has its ProcessState once the process has exited.
	Cmd  *exec.Cmd
	done chan struct{}
	err  error
}

// StartChild starts cmd. When the thread that started it ends, the kernel sends it SIGKILL, or the Pdeathsig that
// cmd names.
func StartChild(launch Launcher, cmd *exec.Cmd) (*Child, error) {
	cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, &syscall.SysProcAttr{})
	cmd.SysProcAttr.Pdeathsig = cmp.Or(cmd.SysProcAttr.Pdeathsig, syscall.SIGKILL)
	if err := launch(cmd); err != nil {
		return nil, err
	}
	c := &Child{Cmd: cmd, done: make(chan struct{})}
	go func() {
		c.err = cmd.Wait()
		close(c.done)
	}()
	return c, nil
}

// PID is for reading /proc. Send signals through Cmd.Process, which cannot reach a later process with the same ID.
func (c *Child) PID() int { return c.Cmd.Process.Pid }

// Done is closed when the process has exited.
func (c *Child) Done() <-chan struct{} { return c.done }

// Exited reports whether the process has exited.
func (c *Child) Exited() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// Wait is Cmd.Wait, and may be repeated.
func (c *Child) Wait() error {
	<-c.done
	return c.err
}

// Kill sends SIGKILL, unless the process has exited, and waits for it.
func (c *Child) Kill() {
	_ = c.Cmd.Process.Kill()
	<-c.done
}
