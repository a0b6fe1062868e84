package main

import (
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/control"
)

func snapshotCommand() *cobra.Command {
	var daemon daemonFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "snapshot [POLICY]",
		Short: "Save the daemon's recent past as an incident, for one policy or for all",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			policy := ""
			if len(args) > 0 {
				policy = args[0]
			}
			ctx, cancel := daemon.context(cmd)
			defer cancel()
			incidents, err := daemon.client.Snapshot(ctx, policy)
			switch {
			case err != nil && len(incidents) == 0:
				return err
			case asJSON:
				return errors.Join(err, control.WriteJSON(cmd.OutOrStdout(), append([]control.Incident{}, incidents...)))
			}
			return errors.Join(err, control.WriteIncidents(cmd.OutOrStdout(), incidents))
		},
	}
	daemon.add(cmd, 15*time.Minute)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
