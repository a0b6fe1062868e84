package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
)

// untilStopped is untilInterrupted, except that only a second Ctrl-C kills. Programs ask twice without meaning more
// by it: tshark sends SIGTERM after the terminal's SIGINT, and timeout signals its child and then its group.
func untilStopped(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	ctx, stop := untilInterrupted(cmd)
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGHUP)
	return ctx, stop
}
