//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

const (
	pollInterval = 5 * time.Millisecond
	startTimeout = 30 * time.Second
	stopTimeout  = 10 * time.Second
)

// process is a running tool.
type process struct {
	*proc.Child
	log    string // the file that takes its messages
	memory memoryMeter
}

// startProcess starts a command inside a namespace, as a rule pinned to the tools' CPU.
// The caller must call Kill.
func (s *setup) startProcess(launch proc.Launcher, argv []string) (*process, error) {
	log, err := os.CreateTemp(s.dir, "messages")
	if err != nil {
		return nil, err
	}
	defer func() { _ = log.Close() }()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = log, log
	child, err := proc.StartChild(func(cmd *exec.Cmd) error {
		if s.unpinned {
			return launch(cmd)
		}
		return netlab.OnCPU(s.machine.toolCPU, func() error { return launch(cmd) })
	}, cmd)
	if err != nil {
		return nil, err
	}
	return &process{child, log.Name(), memoryMeter{pid: child.PID()}}, nil
}

// awaitReady waits until the process has printed a text and has all but
// stopped using the CPU, so that its start-up is not charged to frames.
func (p *process) awaitReady(ctx context.Context, text string) error {
	const quietFor = 4 * pollInterval
	busyAt, used := time.Now(), time.Duration(0)
	for deadline := time.Now().Add(startTimeout); time.Now().Before(deadline); {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-p.Done():
			return p.failure("ended before it was ready")
		case <-time.After(pollInterval):
		}
		p.memory.sample()
		now, err := p.cpuTime()
		if err != nil {
			continue // it has ended, which the next turn reports
		}
		if now-used > pollInterval/5 || !strings.Contains(readText(p.log), text) {
			busyAt = time.Now()
		} else if time.Since(busyAt) >= quietFor {
			return nil
		}
		used = now
	}
	return p.failure(fmt.Sprintf("did not print %q and go idle within %v", text, startTimeout))
}

// cpuTime is the time used so far by all its threads, to the nanosecond.
func (p *process) cpuTime() (time.Duration, error) {
	const schedulerClock = 2 // the encoding is that of clock_getcpuclockid(3)
	return readClock(^int32(p.PID())<<3 | schedulerClock)
}

// stop ends the process as Ctrl-C would.
func (p *process) stop() error {
	if err := p.Cmd.Process.Signal(os.Interrupt); errors.Is(err, os.ErrProcessDone) {
		return p.failure("ended early")
	}
	select {
	case <-p.Done():
	case <-time.After(stopTimeout):
		return p.failure("ignored SIGINT")
	}
	if err := p.Wait(); err != nil {
		return p.failure(err.Error())
	}
	return nil
}

func (p *process) failure(what string) error {
	return fmt.Errorf("%s; its messages:\n%.2000s", what, readText(p.log))
}

func readClock(id int32) (time.Duration, error) {
	var now unix.Timespec
	if err := unix.ClockGettime(id, &now); err != nil {
		return 0, fmt.Errorf("read a CPU clock: %w", err)
	}
	return time.Duration(now.Nano()), nil
}
