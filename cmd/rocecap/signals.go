package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// echoTime is for how long a further SIGTERM or SIGHUP is taken for an echo of the first signal. tshark sends
// SIGTERM after the terminal's SIGINT, and timeout signals its child and then its group.
const echoTime = 10 * time.Second

// untilInterrupted ends at the first signal to stop. A second Ctrl-C kills, as does any signal after echoTime.
func untilInterrupted(cmd *cobra.Command) (context.Context, context.CancelFunc) {
	if signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		return untilSignal(cmd, syscall.SIGTERM)
	}
	return untilSignal(cmd, syscall.SIGTERM, syscall.SIGHUP)
}

// untilSignal ends at Ctrl-C, or at one of the signals.
func untilSignal(cmd *cobra.Command, signals ...os.Signal) (context.Context, context.CancelFunc) {
	ctx, stop := signal.NotifyContext(cmd.Context(), append(signals, os.Interrupt)...)
	echoes := make(chan os.Signal, 1)
	signal.Notify(echoes, signals...)
	context.AfterFunc(ctx, func() {
		stop()
		time.AfterFunc(echoTime, func() { signal.Stop(echoes) })
	})
	return ctx, stop
}
