package offload

import (
	"cmp"
	"math"
	"time"

	"github.com/rocecap/rocecap/internal/source/timeline"
)

const (
	calibrationInterval = int64(250 * time.Millisecond)
	// A hardware timestamp further than this from any time at which the frame can have come is wrong.
	clockTolerance = int64(time.Second)
)

// deviceClock maps the device's free-running counter onto a timeline.
type deviceClock struct {
	mask uint64
	// Nanoseconds a tick: as the device states it, and as last measured.
	nominal, period float64
	// The last calibration.
	ticks      uint64
	time       int64
	calibrated bool
}

func newDeviceClock(kHz, mask uint64) *deviceClock {
	period := 1e6 / float64(kHz)
	return &deviceClock{mask: mask, nominal: period, period: period}
}

// calibrate pairs a reading of the counter with the time, and measures its rate since the last one.
func (c *deviceClock) calibrate(readTicks func() (uint64, error), now func() int64) error {
	var failure error
	ticks, at := timeline.Quickest(func() uint64 {
		ticks, err := readTicks()
		failure = cmp.Or(failure, err)
		return ticks
	}, now)
	if failure != nil {
		return failure
	}
	if c.calibrated {
		// chrony slews by up to a twelfth. Beyond that, the counter was reset or went right round.
		period := float64(at-c.time) / float64((ticks-c.ticks)&c.mask)
		if math.Abs(period/c.nominal-1) < 0.1 {
			c.period = period
		}
	}
	c.ticks, c.time, c.calibrated = ticks, at, true
	return nil
}

// convert is right for ticks within half the counter's range of the last calibration, before or after.
func (c *deviceClock) convert(ticks uint64) int64 {
	if ahead := (ticks - c.ticks) & c.mask; ahead <= c.mask/2 {
		return c.time + int64(float64(int64(ahead))*c.period)
	}
	return c.time - int64(float64((c.ticks-ticks)&c.mask)*c.period)
}
