//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/host/netlab"
)

// service is a tool that runs on, across rounds, on a wire of its own.
type service struct {
	*process
	tool   *tool
	wire   *wire
	stream *lap
	sent   int // by play
	// kept is the tool's own count of frames so far: its files do not hold them all.
	kept func(context.Context) (int, error)
}

func (s *setup) startService(ctx context.Context, t *tool, command func(dir string) ([]string, error)) (v *service, err error) {
	own := *s // with a folder of its own, for its messages
	if own.dir, err = os.MkdirTemp(s.dir, ""); err != nil {
		return nil, err
	}
	argv, err := command(own.dir)
	if err != nil {
		return nil, err
	}
	v = &service{tool: t, stream: newConnectionLap(usualConnections, captureFrameSize)}
	if v.wire, err = newWire(); err != nil {
		return nil, err
	}
	if v.process, err = own.startProcess(v.wire.net.Start, argv); err != nil {
		v.wire.close()
		return nil, err
	}
	if err := v.awaitReady(ctx, t.ready); err != nil {
		v.close()
		return nil, err
	}
	return v, nil
}

func (v *service) close() {
	v.Kill()
	v.wire.close()
}

const daemonConfig = `version: 1
directory: %q
socket: %q
metrics: 127.0.0.1:9791 # inside its own namespace
policies:
  - name: bench
    interface: %s
    source: tc
    snap: %d
    recorder:
      memory: %dMiB
    triggers:
      - counter: rx_queue_0_xdp_drops
` + shippedEvents

// shippedEvents are the triggers of the shipped configuration, apart from its counters.
const shippedEvents = `      - event: stall
      - event: qp-error
      - event: fatal-nak
      - event: cm-reject
      - event: link
`

func (s *setup) startDaemon(ctx context.Context) (*service, error) {
	var client control.Client
	t := &tool{name: "rocecap run", ready: rocecapTC.ready, holds: rocecapTC.holds}
	v, err := s.startService(ctx, t, func(dir string) ([]string, error) {
		path := filepath.Join(dir, "config.yaml")
		client.Socket = filepath.Join(dir, "control.sock")
		text := fmt.Appendf(nil, daemonConfig, filepath.Join(dir, "files"), client.Socket, netlab.Near, captureSnap, recorderMiB)
		return []string{s.rocecap, "run", "-c", path}, os.WriteFile(path, text, 0o600)
	})
	if err != nil {
		return nil, err
	}
	v.kept = func(ctx context.Context) (int, error) {
		ctx, cancel := context.WithTimeout(ctx, stopTimeout)
		defer cancel()
		status, err := client.Status(ctx)
		if err != nil {
			return 0, err
		}
		return int(status.Policies[0].Matched - status.Policies[0].Dropped), nil
	}
	return v, nil
}

func (s *setup) startRotatingTcpdump(ctx context.Context) (*service, error) {
	v, err := s.startService(ctx, tcpdump, func(dir string) ([]string, error) {
		argv, err := tcpdump.command(s, job{snap: captureSnap, file: filepath.Join(dir, "ring")})
		return slices.Insert(argv, 1, "-C", "16", "-W", "2"), err
	})
	if err != nil {
		return nil, err
	}
	report := regexp.MustCompile(`(\d+) packets? captured.*\n`)
	v.kept = func(ctx context.Context) (int, error) {
		old := len(readText(v.log))
		if err := v.Cmd.Process.Signal(unix.SIGUSR1); err != nil {
			return 0, err
		}
		for deadline := time.Now().Add(stopTimeout); ctx.Err() == nil && time.Now().Before(deadline); time.Sleep(pollInterval) {
			if match := report.FindStringSubmatch(readText(v.log)[old:]); match != nil {
				return strconv.Atoi(match[1])
			}
		}
		return 0, v.failure("tcpdump gave no count at SIGUSR1")
	}
	return v, nil
}

// play sends a burst each period, and waits for the tool to take the last.
func (v *service) play(ctx context.Context, s *setup, bursts int, period time.Duration, next func() [][]byte) error {
	return netlab.OnCPU(s.machine.senderCPU, func() error {
		start := time.Now()
		for i := range bursts {
			burst := next()
			if err := v.wire.sender.Send(burst...); err != nil {
				return err
			}
			v.sent += len(burst)
			if err := sleepUntil(ctx, start.Add(time.Duration(i+1)*period)); err != nil {
				return err
			}
		}
		return sleepUntil(ctx, time.Now().Add(v.tool.holds))
	})
}

func sleepUntil(ctx context.Context, t time.Time) error {
	select {
	case <-ctx.Done():
	case <-time.After(time.Until(t)):
	}
	return context.Cause(ctx)
}
