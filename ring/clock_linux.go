package ring

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/source/timeline"
)

// clock converts the programs' CLOCK_MONOTONIC stamps to wall-clock time.
// skb->tstamp is no use: Soft-RoCE writes uptime into it.
type clock struct {
	line timeline.Timeline
	// origin is the kernel's time at the start of the timeline.
	origin int64
}

func newClock() clock {
	// A time namespace puts this process's monotonic clock ahead of the kernel's. Some kernels have no such file.
	var seconds, nanoseconds int64
	if text, err := os.ReadFile("/proc/self/timens_offsets"); err == nil {
		_, _ = fmt.Sscanf(string(text), "monotonic %d %d", &seconds, &nanoseconds)
	}
	line := timeline.New()
	monotonic, at := timeline.Quickest(func() (now unix.Timespec) {
		_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It cannot fail for this clock.
		return now
	}, line.Now)
	return clock{line, monotonic.Nano() - seconds*int64(time.Second) - nanoseconds - at}
}

// sync returns the kernel's monotonic time, and follows a step of the wall clock.
func (c *clock) sync() int64 { return c.origin + c.line.Observe(time.Now()) }

// stamp keeps frames in order, since the kernel's lock-free clock can go back by nanoseconds while it is being slewed.
func (c *clock) stamp(monotonic int64) int64 { return c.line.Stamp(monotonic - c.origin) }
