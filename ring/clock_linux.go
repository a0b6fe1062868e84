package ring

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// clock converts the programs' CLOCK_MONOTONIC stamps to wall-clock time.
// skb->tstamp is no use: Soft-RoCE writes uptime into it.
type clock struct {
	// skew is how far a time namespace puts this process's monotonic clock
	// ahead of the kernel's.
	skew   int64
	toWall int64
}

func newClock() clock {
	var seconds, nanoseconds int64
	// The file is absent on kernels without time namespaces.
	if text, err := os.ReadFile("/proc/self/timens_offsets"); err == nil {
		_, _ = fmt.Sscanf(string(text), "monotonic %d %d", &seconds, &nanoseconds)
	}
	c := clock{skew: seconds*int64(time.Second) + nanoseconds}

	// Keep the reading that was least disturbed.
	best := c.read()
	for range 8 {
		if r := c.read(); r.uncertainty < best.uncertainty {
			best = r
		}
	}
	c.toWall = best.toWall
	return c
}

type reading struct{ monotonic, toWall, uncertainty int64 }

func (c *clock) read() reading {
	var before, wall, after unix.Timespec
	// These calls cannot fail for these clocks.
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &before)
	_ = unix.ClockGettime(unix.CLOCK_REALTIME, &wall)
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &after)
	half := (after.Nano() - before.Nano()) / 2
	monotonic := before.Nano() - c.skew
	return reading{monotonic, wall.Nano() - monotonic - half, half}
}

// sync returns the kernel's monotonic time. The two clocks are slewed alike,
// so their distance is changed only when the wall clock has clearly been set;
// following the noise of each reading would reorder frames.
func (c *clock) sync() int64 {
	r := c.read()
	step := r.toWall - c.toWall
	if max(step, -step) > r.uncertainty+int64(50*time.Microsecond) {
		c.toWall = r.toWall
	}
	return r.monotonic
}

func (c *clock) wall(monotonic int64) int64 { return monotonic + c.toWall }
