package top

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	statusTimeout   = 3 * time.Second
	snapshotTimeout = 15 * time.Minute
)

// snapshot asks the daemon, which has a longer history, and otherwise saves top's own. It returns lines for the user.
func snapshot(ctx context.Context, daemon control.Client, m *monitor.Monitor) []string {
	incidents, err := askDaemon(ctx, daemon)
	var lines []string
	for _, incident := range incidents {
		lines = append(lines, "The daemon saved "+incident.Path)
	}
	if err != nil {
		lines = append(lines, "From the daemon: "+err.Error())
	}
	if len(incidents) > 0 || err != nil && ctx.Err() != nil {
		return lines
	}
	path, frames, err := m.Save(".")
	if err != nil {
		return append(lines, "No snapshot: "+err.Error())
	}
	return append(lines, fmt.Sprintf("Saved %s to %s", text.Count(frames, "frame"), path))
}

// askDaemon returns nothing at all if there is no socket.
func askDaemon(ctx context.Context, daemon control.Client) ([]control.Incident, error) {
	if _, err := os.Stat(daemon.Socket); os.IsNotExist(err) {
		return nil, nil
	}
	// Check quickly that the daemon answers, or top's own history would be overwritten during the wait.
	brief, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	if _, err := daemon.Status(brief); err != nil {
		if brief.Err() != nil && ctx.Err() == nil {
			err = fmt.Errorf("no answer at %s within %v: see its log", daemon.Socket, statusTimeout)
		}
		return nil, err
	}
	ctx, cancel = context.WithTimeout(ctx, snapshotTimeout)
	defer cancel()
	return daemon.Snapshot(ctx, "")
}
