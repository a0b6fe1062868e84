//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/testing/standin"
)

const (
	// idleFor has two of the rounds in which an idle port's costly counters are read.
	idleFor = 20 * time.Second
	// settleFor outlasts the time after which the daemon takes a port to be idle.
	settleFor = 12 * time.Second
	idlePorts = 8
)

// daemonIdle leaves the daemon unpinned, as a service is: on one CPU, Go's scheduler has half the work.
func daemonIdle(ctx context.Context, s *setup) ([]target, error) {
	anywhere := *s
	anywhere.unpinned = true
	d, err := anywhere.startDaemon(ctx)
	if err != nil {
		return nil, err
	}
	defer d.close()
	one, err := d.idleTarget(ctx, "rocecap run: idle, against 0.5% of a core")
	if err != nil {
		return nil, err
	}
	all, err := anywhere.idleOnManyPorts(ctx)
	return []target{one, all}, err
}

// idleOnManyPorts runs the shipped configuration on a made-up host.
func (s *setup) idleOnManyPorts(ctx context.Context) (_ target, err error) {
	shipped, err := os.ReadFile(s.config)
	if err != nil {
		return target{}, fmt.Errorf("%w: name the shipped configuration with -config", err)
	}
	path := filepath.Join(s.dir, "shipped.yaml")
	here := fmt.Sprintf("directory: %q\nsocket: %q", filepath.Join(s.dir, "shipped"), filepath.Join(s.dir, "shipped.sock"))
	if err := os.WriteFile(path, regexp.MustCompile(`(?m)^directory:.*$`).ReplaceAllLiteral(shipped, []byte(here)), 0o600); err != nil {
		return target{}, err
	}
	var described standin.Host
	for n := range uint8(idlePorts) {
		device := standin.ConnectX5(n)
		device.Ports[0].Counters = standin.MLX5Counters()
		described.Devices = append(described.Devices, device)
	}
	host, err := standin.Boot(described)
	if err != nil {
		return target{}, err
	}
	defer func() { err = errors.Join(err, host.Close()) }()
	p, err := s.startProcess(host.Start, []string{s.rocecap, "run", "-c", path})
	if err != nil {
		return target{}, err
	}
	defer p.Kill()
	if err := p.awaitReady(ctx, rocecapTC.ready); err != nil {
		return target{}, err
	}
	t, err := p.idleTarget(ctx, fmt.Sprintf("rocecap run: idle on %d ports, against 0.5%% of a core", idlePorts))
	if err == nil && strings.Count(readText(p.log), rocecapTC.ready) != idlePorts {
		err = p.failure("did not capture on every port")
	}
	return t, err
}

// idleTarget measures the process's CPU time once it has settled, and stops it.
func (p *process) idleTarget(ctx context.Context, name string) (target, error) {
	start := time.Now().Add(settleFor)
	var used [2]time.Duration
	for i, at := range []time.Time{start, start.Add(idleFor)} {
		err := sleepUntil(ctx, at)
		if err == nil {
			used[i], err = p.cpuTime()
		}
		if err != nil {
			return target{}, err
		}
	}
	budget := time.Since(start) / 200
	return target{name: name, measured: (used[1] - used[0]).Seconds() * 1e3, reference: budget.Seconds() * 1e3, unit: "ms", limit: 1}, p.stop()
}
