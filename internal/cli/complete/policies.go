package complete

import (
	"context"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
)

// statusTimeout is how long a press of Tab may wait for the daemon.
const statusTimeout = time.Second

// RunningPolicies lists the policies of the daemon at socket.
func RunningPolicies(ctx context.Context, socket string) (names []string) {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	client := control.Client{Socket: socket}
	if status, err := client.Status(ctx); err == nil {
		for _, policy := range status.Policies {
			names = append(names, policy.Name)
		}
	}
	return plain(names)
}

// ConfiguredPolicies lists the policies of a configuration file.
func ConfiguredPolicies(path string) (names []string) {
	if c, err := config.Load(path); err == nil {
		for _, policy := range c.Policies {
			names = append(names, policy.Name)
		}
	}
	return plain(names)
}
