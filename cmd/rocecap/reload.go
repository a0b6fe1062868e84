package main

import (
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/rocecap/rocecap/internal/control"
)

func reloadCommand() *cobra.Command {
	var daemon daemonFlags
	cmd := &cobra.Command{
		Use:   "reload",
		Short: "Have the daemon read its configuration again, and say whether it took it",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx, cancel := daemon.context(cmd)
			defer cancel()
			err := daemon.client.Reload(ctx)
			if errors.As(err, new(*control.RejectedError)) {
				return usageError{err}
			}
			if err == nil {
				fmt.Fprintln(cmd.ErrOrStderr(), "rocecap: reloaded")
			}
			return err
		},
	}
	daemon.add(cmd, 2*time.Minute)
	return cmd
}
