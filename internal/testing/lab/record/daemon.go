//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
)

const configuration = `directory: %[1]s/data
socket: %[1]s/socket
min_free: 1MiB
policies:
  - name: default
    device: %[2]s
    recorder: {memory: 8MiB}
    triggers: [{counter: qp-errors}, {event: stall}, {event: qp-error}, {event: fatal-nak}, {event: link}]
`

// startDaemon runs a daemon at one end. Its stop keeps the first incident, or a snapshot if no trigger has made one.
func startDaemon(ctx context.Context, at lab.End, name string) (stop func() error, err error) {
	home, err := os.MkdirTemp("", "daemon-")
	if err != nil {
		return nil, err
	}
	config := filepath.Join(home, "config.yaml")
	if err := os.WriteFile(config, fmt.Appendf(nil, configuration, home, at.Device), 0o600); err != nil {
		return nil, err
	}
	daemon := exec.CommandContext(ctx, "./rocecap", "run", "-c", config)
	pipe, err := daemon.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := daemon.Start(); err != nil {
		return nil, err
	}
	log := bufio.NewReader(pipe)
	for said := ""; !strings.Contains(said, "capturing on"); {
		line, err := log.ReadString('\n')
		if said += line; err != nil {
			return nil, fmt.Errorf("the daemon did not start: %s", said)
		}
	}
	return func() error {
		err := keepIncident(ctx, home, name+".pcapng")
		signalled := daemon.Process.Signal(syscall.SIGTERM)
		_, drained := io.Copy(io.Discard, log)
		return errors.Join(err, signalled, drained, daemon.Wait())
	}, nil
}

func keepIncident(ctx context.Context, home, path string) error {
	const patience = 10 * time.Second
	var written []string
	for deadline := time.Now().Add(patience); len(written) == 0; time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			fmt.Println("  no trigger fired for", filepath.Base(path))
			if out, err := exec.CommandContext(ctx, "./rocecap", "snapshot", "default", "--socket", home+"/socket").CombinedOutput(); err != nil {
				return fmt.Errorf("snapshot: %w: %s", err, out)
			}
		}
		written, _ = filepath.Glob(home + "/data/default/incidents/[^.]*.json") // the pattern is valid
	}
	capture, err := os.ReadFile(strings.TrimSuffix(written[0], ".json") + ".pcapng")
	if err != nil {
		return err
	}
	return os.WriteFile(path, capture, 0o644)
}
