package read

import (
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// Moment is a time as a user gives it. The zero value is none.
type Moment struct {
	kind   momentKind
	time   time.Time
	offset time.Duration
}

type momentKind uint8

const (
	noMoment momentKind = iota
	absolute
	timeOfDay
	sinceFirstFrame
)

var (
	plainNumber = regexp.MustCompile(`^[0-9]+(\.[0-9]*)?$`)
	// A zone may be set off by a space, and UTC has several names.
	zoneSuffix = regexp.MustCompile(` ?(Z|UTC|GMT)$| ([+-][0-9:]+)( [A-Z]+)?$`)
)

// earliestUnixTime is in 2001. A smaller bare number is an offset from the first frame.
const earliestUnixTime = 1e9 * time.Second

// ParseMoment reads a date and time, a time of day, a Unix time, or an offset
// from the first frame. Without a zone of its own, a time is in local.
func ParseMoment(s string, local *time.Location) (Moment, error) {
	tidy := strings.Join(strings.Fields(s), " ")
	if m, ok := parseSeconds(tidy); ok {
		return m, nil
	}
	if m, ok := parseCalendar(strings.ToUpper(tidy), local); ok {
		return m, nil
	}
	return Moment{}, fmt.Errorf("%s is not a time: use a form like 2026-01-31T14:05:09Z, '2026-01-31 14:05' or 14:05:09.5 in local time, "+
		"or +30s from the first frame", text.Quote(s))
}

func parseSeconds(s string) (Moment, bool) {
	amount, unix := strings.CutPrefix(s, "@")
	amount, relative := strings.CutPrefix(amount, "+")
	bare := plainNumber.MatchString(amount)
	d, err := text.ParseSeconds(amount)
	switch {
	case err != nil:
		return Moment{}, false
	case unix || bare && !relative && d >= earliestUnixTime:
		return Moment{kind: absolute, time: time.Unix(0, int64(d))}, bare
	}
	return Moment{kind: sinceFirstFrame, offset: d}, true
}

func parseCalendar(text string, local *time.Location) (Moment, bool) {
	if match := zoneSuffix.FindStringSubmatch(text); match != nil {
		if text = strings.TrimSuffix(text, match[0]) + match[2]; match[1] != "" {
			text += "Z"
		}
	}
	text = strings.ReplaceAll(text, "/", "-")
	for _, layout := range []string{
		"2006-1-2T15:04:05", "2006-1-2 15:04:05", "2006-1-2T15:04", "2006-1-2 15:04", "2006-1-2", "20060102T150405", "15:04:05", "15:04",
	} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			t, err := time.ParseInLocation(layout+zone, text, local)
			switch {
			case err != nil:
			case strings.HasPrefix(layout, "2006"):
				return Moment{kind: absolute, time: t}, true
			default:
				return Moment{kind: timeOfDay, time: t}, true
			}
		}
	}
	return Moment{}, false
}

// resolve returns the moment in Unix nanoseconds, given the time of the first frame. For the zero Moment it returns
// none.
func (m Moment) resolve(first, none int64) int64 {
	t, start := m.time, time.Unix(0, first)
	switch m.kind {
	case noMoment:
		return none
	case sinceFirstFrame:
		t = start.Add(m.offset)
	case timeOfDay:
		year, month, day := start.In(t.Location()).Date()
		t = time.Date(year, month, day, t.Hour(), t.Minute(), t.Second(), t.Nanosecond(), t.Location())
		if start.Sub(t) > 12*time.Hour { // the capture runs past midnight
			t = t.AddDate(0, 0, 1)
		}
	case absolute:
	}
	return int64(t.Sub(time.Unix(0, 0))) // Sub saturates, where UnixNano would wrap.
}

// after reports whether m is later than other in any capture. Times of day may lie on either side of midnight.
func (m Moment) after(other Moment) bool {
	return m.kind == other.kind && m.kind != timeOfDay && m.resolve(0, 0) > other.resolve(0, 0)
}

// ParsePast reads a time that has passed: as ParseMoment does, or as how long ago it was. A time of day is the latest such.
func ParsePast(s string, now time.Time) (time.Time, error) {
	m, err := ParseMoment(strings.TrimSuffix(strings.TrimPrefix(strings.TrimSpace(s), "-"), " ago"), now.Location())
	switch {
	case err != nil:
		return time.Time{}, fmt.Errorf("%s is not a time: use a form like 10m for ten minutes ago, 14:05, '2026-01-31 14:05' or 2026-01-31T14:05:09Z", text.Quote(s))
	case m.kind == sinceFirstFrame:
		return now.Add(-m.offset), nil
	case m.kind == absolute:
		return m.time, nil
	}
	year, month, day := now.In(m.time.Location()).Date()
	t := time.Date(year, month, day, m.time.Hour(), m.time.Minute(), m.time.Second(), m.time.Nanosecond(), m.time.Location())
	if t.After(now) {
		t = t.AddDate(0, 0, -1)
	}
	return t, nil
}
