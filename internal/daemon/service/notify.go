// Package service reports the daemon's state to systemd, and gives up the
// capabilities that the daemon does not need.
package service

import (
	"context"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"

	"github.com/rocecap/rocecap/internal/writequeue"
)

// Ready tells systemd that a start or a reload is over, even a reload that failed.
func Ready() { notify(daemon.SdNotifyReady) }

// Reloading tells systemd that a reload has begun. Ready must follow.
func Reloading() {
	// Type=notify-reload takes the message only with the time.
	notify(daemon.SdNotifyReloading + "\n" + daemon.SdNotifyMonotonicUsec())
}

// Stopping tells systemd that the daemon is shutting down.
func Stopping() { notify(daemon.SdNotifyStopping) }

// Watchdog notifies systemd for as long as alive is true, and returns when
// ctx ends, or at once if the unit has no WatchdogSec.
func Watchdog(ctx context.Context, alive func() bool) {
	limit, err := daemon.SdWatchdogEnabled(false)
	if err != nil || limit == 0 {
		return
	}
	// At a quarter of the limit, one slow check is not yet fatal.
	ticker := time.NewTicker(limit / 4)
	defer ticker.Stop()
	for {
		if alive() {
			notify(daemon.SdNotifyWatchdog)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
	}
}

// notifications go through a queue, because a send blocks while systemd's socket is full.
var notifications = writequeue.New(notifySocket{}, writequeue.Options{MaxWait: time.Second})

// notify does nothing outside systemd. A message that is lost needs no
// report from us: systemd acts on its absence.
func notify(state string) { _, _ = notifications.Write([]byte(state)) }

type notifySocket struct{}

func (notifySocket) Write(state []byte) (int, error) {
	_, err := daemon.SdNotify(false, string(state))
	return len(state), err
}
