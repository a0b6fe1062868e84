package main

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
)

// withDaemon gives a command the flags of the control socket, and runs it with a context that ends at --timeout.
func withDaemon(cmd *cobra.Command, daemon *control.Client, timeout time.Duration) *cobra.Command {
	cmd.Flags().StringVar(&daemon.Socket, "socket", config.DefaultSocket, "the daemon's control socket, at `PATH`")
	cmd.Flags().Var(parsed(&timeout, parseDuration, "DURATION", timeout.String()), "timeout", "how long to wait for the daemon")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
		defer cancel()
		cmd.SetContext(ctx)
		return run(cmd, args)
	}
	return cmd
}

func statusCommand() *cobra.Command {
	var daemon control.Client
	cmd := withJSON(&cobra.Command{
		Use:   "status",
		Short: "Show what the daemon is capturing, and its last incidents",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			status, err := daemon.Status(cmd.Context())
			if err != nil {
				return err
			}
			return show(cmd, status, func(w io.Writer, s control.Status) error { return control.WriteStatus(w, s, time.Now()) })
		},
	})
	return withDaemon(cmd, &daemon, 10*time.Second)
}

func snapshotCommand() *cobra.Command {
	var daemon control.Client
	cmd := withJSON(&cobra.Command{
		Use:   "snapshot [POLICY]",
		Short: "Save the daemon's recent past as an incident, for one policy or for all",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			incidents, err := daemon.Snapshot(cmd.Context(), cmp.Or(args...))
			if err != nil && len(incidents) == 0 {
				return err
			}
			return errors.Join(err, showList(cmd, incidents, control.WriteIncidents))
		},
	})
	return withDaemon(cmd, &daemon, 15*time.Minute)
}

func reloadCommand() *cobra.Command {
	var daemon control.Client
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have the daemon read its configuration again, and say whether it took it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := daemon.Reload(cmd.Context())
			if err == nil {
				cmd.PrintErrln("rocecap: reloaded")
			}
			return err
		},
	}
	return withDaemon(cmd, &daemon, 2*time.Minute)
}
