// Package timeline gives frames their wall-clock times, from stamps that another clock made.
package timeline

import (
	"math"
	"time"
)

// MinStep is the least change between the wall and monotonic clocks that is more than noise in reading them.
const MinStep = int64(100 * time.Microsecond)

// Timeline orders frames on the monotonic clock, in nanoseconds since its
// start, and turns that into wall-clock time. NTP slews both clocks alike, so
// the offset between them changes, and times go back, only on a step.
type Timeline struct {
	start  time.Time
	offset int64
	latest int64
}

// New returns a timeline that starts now.
func New() Timeline {
	t := Timeline{start: time.Now(), latest: math.MinInt64}
	t.measureOffset()
	return t
}

// At returns a moment's place on the timeline.
func (t *Timeline) At(moment time.Time) int64 { return int64(moment.Sub(t.start)) }

// Now returns the present's place.
func (t *Timeline) Now() int64 { return int64(time.Since(t.start)) }

// Observe is At for the present moment, and also follows a step of the wall clock.
func (t *Timeline) Observe(now time.Time) int64 {
	at := t.At(now)
	if isStep(now.UnixNano() - at - t.offset) {
		t.measureOffset()
	}
	return at
}

func isStep(change int64) bool { return max(change, -change) > MinStep }

// measureOffset checks again, since time.Now can be preempted between its two clocks, and that looks like a step.
func (t *Timeline) measureOffset() {
	now, _ := Quickest(time.Now, t.Now)
	if offset := now.UnixNano() - t.At(now); isStep(offset - t.offset) {
		t.offset = offset
	}
}

// Stamp returns the wall-clock time for the next frame, which is never placed before the last one.
func (t *Timeline) Stamp(at int64) int64 {
	t.latest = max(t.latest, at)
	return t.latest + t.offset
}

// Quickest reads another clock several times. It returns the least disturbed reading, and when that was taken.
func Quickest[T any](read func() T, now func() int64) (best T, at int64) {
	quickest := int64(math.MaxInt64)
	for range 5 {
		before, reading := now(), read()
		if took := now() - before; took < quickest {
			best, at, quickest = reading, before+took/2, took
		}
	}
	return best, at
}
