package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"
)

// repeatWindow is how long a further SIGTERM or SIGHUP counts as a repeat of the first signal. tshark sends SIGTERM
// after the terminal's SIGINT, and timeout signals its child and then its group.
const repeatWindow = 10 * time.Second

// untilInterrupted ends at the first signal to stop. A second Ctrl-C kills, as does any signal after repeatWindow.
func untilInterrupted(cmd *cobra.Command) context.Context {
	if signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		return untilSignal(cmd, syscall.SIGTERM)
	}
	return untilSignal(cmd, syscall.SIGTERM, syscall.SIGHUP)
}

// untilSignal ends at Ctrl-C, or at one of the signals.
func untilSignal(cmd *cobra.Command, signals ...os.Signal) context.Context {
	ctx, stop := signal.NotifyContext(cmd.Context(), append(signals, os.Interrupt)...)
	echoes := make(chan os.Signal, 1)
	signal.Notify(echoes, signals...)
	context.AfterFunc(ctx, func() {
		stop()
		time.AfterFunc(repeatWindow, func() { signal.Stop(echoes) })
	})
	return ctx
}
