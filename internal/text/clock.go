package text

import (
	"regexp"
	"time"
)

// Reports give times in UTC, so that a verdict reads the same on every host that it is passed to.
const (
	clockLayout = "15:04:05.000"
	dateLayout  = time.DateOnly + " " + clockLayout
)

// Clock writes a time of day with its zone: 04:39:38.120 UTC.
func Clock(t time.Time) string { return t.UTC().Format(clockLayout + " MST") }

// Date is Clock after the date: 2026-03-01 04:39:38.120 UTC.
func Date(t time.Time) string { return t.UTC().Format(dateLayout + " MST") }

// Span writes "04:40:58.000 to 04:41:12.250 UTC". It is Clock if the ends read the same, and has the dates if they differ.
func Span(from, to time.Time) string {
	switch from, to = from.UTC(), to.UTC(); {
	case !to.Truncate(time.Millisecond).After(from):
		return Clock(from)
	case from.Format(time.DateOnly) != to.Format(time.DateOnly):
		return from.Format(dateLayout) + " to " + Date(to)
	}
	return from.Format(clockLayout) + " to " + Clock(to)
}

var clockPattern = regexp.MustCompile(`\d\d:\d\d:\d\d(\.\d+)? UTC`)

// HasClock reports whether a text gives a time of day.
func HasClock(s string) bool { return clockPattern.MatchString(s) }
