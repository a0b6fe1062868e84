package html

import (
	"math"
	"slices"
	"strings"
	"time"
)

// characterWidth is about that of a digit on an axis.
const characterWidth = 6.6

const day = 24 * time.Hour

// clockSteps are the distances between ticks that read well on a clock.
var clockSteps = func() (steps []time.Duration) {
	for decade := time.Nanosecond; decade < time.Second; decade *= 10 {
		steps = append(steps, decade, 2*decade, 5*decade)
	}
	for _, unit := range []time.Duration{time.Second, time.Minute} {
		steps = append(steps, unit, 2*unit, 5*unit, 10*unit, 15*unit, 30*unit)
	}
	for _, hours := range []int{1, 2, 3, 6, 12} {
		steps = append(steps, time.Duration(hours)*time.Hour)
	}
	for _, days := range []int{1, 2, 7, 14, 30, 90, 365, 3650, 36500} {
		steps = append(steps, time.Duration(days)*day)
	}
	return steps
}()

// clockLayout has as many digits as tell ticks apart.
func clockLayout(step time.Duration) string {
	switch {
	case step >= day:
		return time.DateOnly
	case step >= time.Minute:
		return "15:04"
	case step >= time.Second:
		return time.TimeOnly
	}
	return time.TimeOnly + "." + strings.Repeat("0", 9-int(math.Log10(float64(step))+1e-9))
}

// clockTicks returns round times by the clock of from's zone, as many as have room in a width, and their layout.
func clockTicks(from, to time.Time, width float64) (ticks []time.Time, layout string) {
	length := float64(max(to.Sub(from), 1))
	step := clockSteps[len(clockSteps)-1]
	if i := slices.IndexFunc(clockSteps, func(step time.Duration) bool {
		return float64(step)/length*width >= characterWidth*float64(max(len(clockLayout(step)), len("Jan 02")))+18
	}); i >= 0 {
		step = clockSteps[i]
	}
	// Ticks are counted on the clock's face, so that they stay round where the zone's offset changes.
	face := func(t time.Time) time.Time {
		_, offset := t.Zone()
		return t.UTC().Add(time.Duration(offset) * time.Second)
	}
	add := func(at time.Time) {
		if !at.Before(from) && !at.After(to) && (len(ticks) == 0 || at.After(ticks[len(ticks)-1])) {
			ticks = append(ticks, at)
		}
	}
	first := face(from).Truncate(step)
	for i := range int(min(length/float64(step), width) + 3) {
		at := first.Add(time.Duration(i) * step)
		if step > time.Hour {
			add(time.Date(at.Year(), at.Month(), at.Day(), at.Hour(), 0, 0, 0, from.Location()))
		} else {
			add(from.Add(at.Sub(face(from))))
		}
	}
	return ticks, clockLayout(step)
}

// clockAxis labels x, which counts nanoseconds from origin, with the time of day in the user's zone.
func (c *chart) clockAxis(origin int64) {
	start := time.Unix(0, origin)
	from, to := start.Add(time.Duration(c.x.low)), start.Add(time.Duration(c.x.high))
	ticks, layout := clockTicks(from, to, c.Right-c.Left)
	for _, at := range ticks {
		label := at.Format(layout)
		if label == "00:00" {
			label = at.Format("Jan 2")
		}
		if x := float64(at.Sub(start)); c.atX(x)+characterWidth*float64(len(label))/2 <= float64(c.Width) {
			c.xTick(x, label)
		}
	}
	first, last := from.Format(time.DateOnly), to.Format(time.DateOnly)
	switch fromZone, toZone := from.Format(" MST"), to.Format(" MST"); {
	case fromZone != toZone:
		c.Clock = first + fromZone + " to " + last + toZone
	case first != last:
		c.Clock = first + " to " + last + toZone
	default:
		c.Clock = first + toZone
	}
}

// exactClock writes a time of day to the microsecond, in the user's zone.
func exactClock(ns int64) string { return time.Unix(0, ns).Format("15:04:05.000000 MST") }
