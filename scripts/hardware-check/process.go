//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/rdma"
)

const (
	pollInterval = 50 * time.Millisecond
	mostLogged   = 8 << 10
	// trips is the length of the usual rping run.
	trips = 200
)

// process is a child, and what it has printed.
type process struct {
	*proc.Child
	rig *rig

	mu     sync.Mutex
	output bytes.Buffer
	logged sync.Once
}

func (p *process) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(b)
}

func (p *process) text() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

func (r *rig) start(ctx context.Context, command ...string) (*process, error) {
	p, cmd := &process{rig: r}, exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdout, cmd.Stderr = p, p
	// rocecap restores what it has changed on SIGTERM.
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	cmd.WaitDelay = 5 * time.Second
	var err error
	if p.Child, err = proc.StartChild(proc.Here, cmd); errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("needs %s, which is not installed", command[0])
	} else if err != nil {
		return nil, err
	}
	return p, nil
}

// wait logs the command and its output. Its error has the last line of the output.
func (p *process) wait() error {
	err := p.Wait()
	text := strings.TrimSpace(p.text())
	p.logged.Do(func() {
		p.rig.log = append(p.rig.log, "$ "+strings.Join(p.Cmd.Args, " "), text[:min(len(text), mostLogged)])
	})
	if err != nil {
		return fmt.Errorf("%s (%s: %w)", text[strings.LastIndexByte(text, '\n')+1:], p.Cmd.Args[0], err)
	}
	return nil
}

// end is for a process whose outcome no longer matters, and may be repeated.
func (p *process) end() {
	p.Kill()
	_ = p.wait()
}

func (r *rig) run(ctx context.Context, command ...string) error {
	p, err := r.start(ctx, command...)
	if err != nil {
		return err
	}
	return p.wait()
}

// await reports whether the condition came true in time.
func await(ctx context.Context, limit time.Duration, condition func() bool) bool {
	for deadline := time.Now().Add(limit); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(pollInterval) {
		if condition() {
			return true
		}
	}
	return false
}

// address finds the port's own address, of the peer's family.
func (r *rig) address(port rdma.Port) (netip.Addr, error) {
	for _, gid := range port.GIDs {
		if a := gid.GID.Addr().Unmap(); !port.InfiniBand && !a.IsLinkLocalUnicast() && (!r.peer.IsValid() || a.Is4() == r.peer.Is4()) {
			return a, nil
		}
	}
	return netip.Addr{}, fmt.Errorf("needs an IP address among the GIDs of %v", port)
}

// rpingCommand makes round trips from the port to the peer.
func (r *rig) rpingCommand(port rdma.Port, count int) ([]string, error) {
	if !r.peer.IsValid() {
		return nil, errNoPeer
	}
	local, err := r.address(port)
	return []string{"rping", "-c", "-V", "-I", local.String(), "-a", r.peer.String(), "-C", strconv.Itoa(count)}, err
}

func (r *rig) rping(ctx context.Context, port rdma.Port, count int) error {
	command, err := r.rpingCommand(port, count)
	if err == nil {
		err = r.run(ctx, command...)
	}
	return err
}

// holdConnection keeps an rping going until the caller ends it.
func (r *rig) holdConnection(ctx context.Context) (*process, error) {
	command, err := r.rpingCommand(r.Port, 50_000_000)
	if err != nil {
		return nil, err
	}
	p, err := r.start(ctx, command...)
	if err != nil {
		return nil, err
	}
	if time.Sleep(2 * time.Second); p.Exited() {
		return nil, errors.Join(errors.New("rping ended early"), p.wait())
	}
	return p, nil
}

// stop ends a process gently, and may be repeated.
func (p *process) stop() error {
	_ = p.Cmd.Process.Signal(syscall.SIGTERM)
	return p.wait()
}
