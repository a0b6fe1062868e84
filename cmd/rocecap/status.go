package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/control"
)

func statusCommand() *cobra.Command {
	var daemon daemonFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the daemon is capturing, and its last incidents",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := daemon.context(cmd)
			defer cancel()
			status, err := daemon.client.Status(ctx)
			if err != nil {
				return err
			}
			if asJSON {
				return control.WriteJSON(cmd.OutOrStdout(), status)
			}
			return control.WriteStatus(cmd.OutOrStdout(), status, time.Now())
		},
	}
	daemon.add(cmd, 10*time.Second)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

// daemonFlags are the flags of the commands that talk to the daemon.
type daemonFlags struct {
	client  control.Client
	timeout time.Duration
}

func (d *daemonFlags) add(cmd *cobra.Command, timeout time.Duration) {
	d.timeout = timeout
	cmd.Flags().StringVar(&d.client.Socket, "socket", config.DefaultSocket, "the daemon's control socket, at `PATH`")
	cmd.Flags().Var(parsed(&d.timeout, parseDuration, "DURATION", timeout.String()), "timeout", "how long to wait for the daemon")
}

func (d *daemonFlags) context(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	return context.WithTimeout(cmd.Context(), d.timeout)
}
