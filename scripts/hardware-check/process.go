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
	cmd   *exec.Cmd
	rig   *rig
	ended chan struct{}
	err   error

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
	p := &process{cmd: exec.CommandContext(ctx, command[0], command[1:]...), rig: r, ended: make(chan struct{})}
	p.cmd.Stdout, p.cmd.Stderr = p, p
	// rocecap restores what it has changed on SIGTERM.
	p.cmd.Cancel = func() error { return p.cmd.Process.Signal(syscall.SIGTERM) }
	p.cmd.WaitDelay = 5 * time.Second
	if err := p.cmd.Start(); errors.Is(err, exec.ErrNotFound) {
		return nil, fmt.Errorf("needs %s, which is not installed", command[0])
	} else if err != nil {
		return nil, err
	}
	go func() {
		p.err = p.cmd.Wait()
		close(p.ended)
	}()
	return p, nil
}

// wait gives a failure in the program's own last words.
func (p *process) wait() error {
	<-p.ended
	text := strings.TrimSpace(p.text())
	p.logged.Do(func() {
		p.rig.log = append(p.rig.log, "$ "+strings.Join(p.cmd.Args, " "), text[:min(len(text), mostLogged)])
	})
	if p.err != nil {
		return fmt.Errorf("%s (%s: %w)", text[strings.LastIndexByte(text, '\n')+1:], p.cmd.Args[0], p.err)
	}
	return nil
}

// end is for a process whose outcome no longer matters, and may be repeated.
func (p *process) end() {
	_ = p.cmd.Process.Kill()
	_ = p.wait()
}

func (p *process) running() bool {
	select {
	case <-p.ended:
		return false
	default:
		return true
	}
}

func (r *rig) run(ctx context.Context, command ...string) (string, error) {
	p, err := r.start(ctx, command...)
	if err != nil {
		return "", err
	}
	err = p.wait()
	return p.text(), err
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
		_, err = r.run(ctx, command...)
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
	if time.Sleep(2 * time.Second); !p.running() {
		return nil, errors.Join(errors.New("rping ended early"), p.wait())
	}
	return p, nil
}
