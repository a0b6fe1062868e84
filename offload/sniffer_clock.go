package offload

import (
	"math"
	"time"
)

const (
	calibrationInterval = int64(250 * time.Millisecond)
	// A hardware timestamp further than this from any time at which the frame can have come is wrong.
	clockTolerance = int64(time.Second)
	// A smaller change between the wall and monotonic clocks is noise in reading them.
	minClockStep = int64(100 * time.Microsecond)
)

// timeline orders frames on the monotonic clock, in nanoseconds since its
// start, and turns that into wall-clock time. NTP slews both clocks alike, so
// the offset between them changes, and times go back, only on a step.
type timeline struct {
	start  time.Time
	offset int64
	latest int64
}

func newTimeline() timeline {
	t := timeline{start: time.Now()}
	t.measureOffset()
	return t
}

func (t *timeline) at(moment time.Time) int64 { return int64(moment.Sub(t.start)) }

func (t *timeline) now() int64 { return int64(time.Since(t.start)) }

// observe is at for the present moment, and follows a step of the wall clock.
func (t *timeline) observe(now time.Time) int64 {
	at := t.at(now)
	if isStep(now.UnixNano() - at - t.offset) {
		t.measureOffset()
	}
	return at
}

func isStep(change int64) bool { return max(change, -change) > minClockStep }

// measureOffset takes the quickest of several readings, since time.Now can be
// preempted between its two clocks, and that looks like a step.
func (t *timeline) measureOffset() {
	offset, quickest := t.offset, int64(math.MaxInt64)
	for range 5 {
		before, now := t.now(), time.Now()
		if took := t.now() - before; took < quickest {
			offset, quickest = now.UnixNano()-t.at(now), took
		}
	}
	if isStep(offset - t.offset) {
		t.offset = offset
	}
}

// stamp returns the wall-clock time for the next frame.
func (t *timeline) stamp(at int64) int64 {
	t.latest = max(t.latest, at)
	return t.latest + t.offset
}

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

// calibrate reads the counter between two readings of the time, and keeps the closest pair of several.
func (c *deviceClock) calibrate(readTicks func() (uint64, error), now func() int64) error {
	var ticks uint64
	var at int64
	quickest := int64(math.MaxInt64)
	for range 5 {
		before := now()
		reading, err := readTicks()
		took := now() - before
		if err != nil {
			return err
		}
		if took < quickest {
			ticks, at, quickest = reading, before+took/2, took
		}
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
