//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/rocecap/rocecap/internal/daemon"
	"github.com/rocecap/rocecap/internal/daemon/control"
)

const (
	// daemonWarmUp is enough frames to fill the default recorder, however densely.
	daemonWarmUp = 12_000_000
	daemonWindow = 2 * time.Second
)

const verbsDaemonConfig = `version: 1
directory: %q
socket: %q
policies:
  - name: bench
    device: mlx5_0
    snap: headers
    arm: always
    recorder:
      workers: %d
    triggers:
      - counter: qp-errors
` + shippedEvents

// measureDaemon runs the daemon in this process, so that its allocations can be counted.
func (r verbsReader) measureDaemon() (reading verbsReading, err error) {
	path, client := filepath.Join(r.Dir, "verbs.yaml"), control.Client{Socket: filepath.Join(r.Dir, "verbs.sock")}
	if err := os.WriteFile(path, fmt.Appendf(nil, verbsDaemonConfig, filepath.Join(r.Dir, "verbs"), client.Socket, r.Workers), 0o600); err != nil {
		return reading, err
	}
	ctx, stop := context.WithTimeout(context.Background(), startTimeout+daemonWindow)
	ended := make(chan error, 1)
	go func() {
		log := daemon.NewLog(os.Stderr, func(w io.Writer) slog.Handler {
			return slog.NewTextHandler(w, &slog.HandlerOptions{Level: slog.LevelError})
		})
		ended <- daemon.Run(ctx, path, nil, log)
		stop()
	}()
	defer func() { stop(); err = errors.Join(err, <-ended) }()

	var before, after control.Status
	for len(before.Policies) == 0 || before.Policies[0].Matched < daemonWarmUp {
		if err := sleepUntil(ctx, time.Now().Add(200*time.Millisecond)); err != nil {
			return reading, fmt.Errorf("the recorder did not fill: %w", err)
		}
		before, _ = client.Status(ctx) // The socket is not there at first.
	}
	start := time.Now()
	if reading, err = meter(func() error { time.Sleep(daemonWindow); return nil }); err != nil {
		return reading, err
	}
	if after, err = client.Status(ctx); err != nil {
		return reading, err
	}
	p := &after.Policies[0]
	if p.Incidents+p.Suppressed != 0 || p.Forgotten != (control.Forgotten{}) {
		return reading, fmt.Errorf("healthy traffic made %d incidents, and the recorder forgot %q", p.Incidents, p.Forgotten)
	}
	// The counts span a little more than the meter did.
	reading.Frames = uint64(float64(p.Matched-before.Policies[0].Matched) * reading.Elapsed.Seconds() / time.Since(start).Seconds())
	return reading, nil
}
