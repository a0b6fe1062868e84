// Package moment reads times as users type and paste them, and works out which stretch of an input they mean.
package moment

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// Moment is a time as a user gives it. The zero value is none.
type Moment struct {
	kind kind
	// time is the instant, or the reading of a clock in its location, whose date is the year 0 for a time of day.
	time time.Time
	// zone is the location of a reading, and abbreviation the name that it must have there, if one was given.
	zone         *time.Location
	abbreviation string
	offset       time.Duration
	typed        string
}

type kind uint8

const (
	none kind = iota
	instant
	// A dateAndTime comes twice on the night that the clocks go back.
	dateAndTime
	timeOfDay
	sinceFirstFrame
)

var (
	plainNumber = regexp.MustCompile(`^[0-9]+(\.[0-9]*)?$`)
	// A zone may be set off by a space, and UTC has several names.
	zoneSuffix         = regexp.MustCompile(` ?(Z|UTC|GMT)$| (?:UTC|GMT)?([+-][0-9:]+)( [A-Z]+| [+-][0-9]+)?$`)
	abbreviationSuffix = regexp.MustCompile(`^(.*[0-9]) ?([A-Z]{3,5})$`)
)

// earliestUnixTime is in 2001. A smaller bare number is an offset from the first frame.
const earliestUnixTime = 1e9 * time.Second

// At returns the Moment of a time.
func At(t time.Time) Moment { return Moment{kind: instant, time: t} }

// IsZero reports whether no time was given.
func (m Moment) IsZero() bool { return m.kind == none }

// Parse reads a date and time, a time of day, a Unix time, how long ago, or an offset
// from the first frame. Without a zone of its own, a time is in local.
func Parse(s string, local *time.Location) (Moment, error) {
	return parse(s, time.Now().In(local), "2026-01-31T14:05:09Z, '2026-01-31 14:05' or 14:05:09.5 in local time, -10m for ten minutes ago, or +30s from the first frame")
}

const pastForms = "10m for ten minutes ago, 14:05, '2026-01-31 14:05' or 2026-01-31T14:05:09Z"

// ParseAgo is Parse where there is no first frame, so that 10m too is ten minutes ago.
func ParseAgo(s string, now time.Time) (Moment, error) {
	m, err := parse(s, now, pastForms)
	if m.kind == sinceFirstFrame {
		m = At(now.Add(-m.offset))
	}
	return m, err
}

// ParsePast is ParseAgo for which a time of day is the latest such.
func ParsePast(s string, now time.Time) (time.Time, error) {
	m, err := ParseAgo(s, now)
	switch {
	case err != nil:
		return time.Time{}, err
	case m.kind == timeOfDay:
		return m.atOrBefore(now), nil
	}
	return m.on(now)[0], nil
}

func parse(s string, now time.Time, forms string) (Moment, error) {
	tidy := strings.Join(strings.Fields(strings.Trim(strings.TrimSpace(s), "\ufeff'\"‘’“”[]")), " ")
	m, ok := parseSeconds(tidy, now)
	if !ok {
		m, ok = parseCalendar(strings.ToUpper(tidy), now.Location())
	}
	if m.typed = tidy; ok {
		return m, nil
	}
	if match := abbreviationSuffix.FindStringSubmatch(strings.ToUpper(tidy)); match != nil {
		if _, ok := parseCalendar(match[1], time.UTC); ok {
			return Moment{}, fmt.Errorf("%s is in the zone %s, which is not the local one (%s): give its offset, as in '%s +0100', or set TZ",
				text.Quote(s), match[2], now.Format("MST"), match[1])
		}
	}
	return Moment{}, fmt.Errorf("%s is not a time: use a form like %s", text.Quote(s), forms)
}

func parseSeconds(s string, now time.Time) (Moment, bool) {
	if amount := strings.TrimSuffix(strings.TrimPrefix(s, "-"), " ago"); amount != s {
		d, err := text.ParseSeconds(amount)
		return At(now.Add(-d)), err == nil
	}
	amount, unix := strings.CutPrefix(s, "@")
	amount, relative := strings.CutPrefix(amount, "+")
	bare := plainNumber.MatchString(amount)
	d, err := text.ParseSeconds(amount)
	switch {
	case err != nil:
		return Moment{}, false
	case unix || bare && !relative && d >= earliestUnixTime:
		return At(time.Unix(0, int64(d))), bare
	}
	return Moment{kind: sinceFirstFrame, offset: d}, true
}

func parseCalendar(s string, local *time.Location) (Moment, bool) {
	m := Moment{zone: local}
	if match := zoneSuffix.FindStringSubmatch(s); match != nil {
		if s = strings.TrimSuffix(s, match[0]) + match[2]; match[1] != "" {
			s += "Z"
		}
	} else if match := abbreviationSuffix.FindStringSubmatch(s); match != nil {
		s, m.abbreviation = match[1], match[2]
	}
	s = strings.ReplaceAll(s, "/", "-")
	for _, layout := range []string{
		"2006-1-2T15:04:05", "2006-1-2 15:04:05", "2006-1-2T15:04", "2006-1-2 15:04", "2006-1-2", "20060102T150405", "15:04:05", "15:04",
	} {
		for _, zone := range []string{"", "Z07:00", "Z0700", "Z07"} {
			t, err := time.ParseInLocation(layout+zone, s, time.UTC)
			if err != nil {
				continue
			}
			if m.time, m.kind = t, timeOfDay; strings.HasPrefix(layout, "2006") {
				m.kind = dateAndTime
			}
			if zone != "" {
				m.zone = t.Location()
			}
			return m, m.abbreviation == "" || m.knowsAbbreviation()
		}
	}
	return Moment{}, false
}

// knowsAbbreviation reports whether the zone has ever had that name.
func (m *Moment) knowsAbbreviation() bool {
	for _, name := range []string{m.abbreviation, "ChST"} { // Guam's is the one name that is not all capitals.
		if t, err := time.ParseInLocation("MST", name, m.zone); err == nil && t.Location() == m.zone && strings.EqualFold(name, m.abbreviation) {
			m.abbreviation = name
			return true
		}
	}
	return false
}

// on returns the one or two times at which the clock reads m on the day of t. A reading with a date keeps its own.
func (m Moment) on(t time.Time) []time.Time {
	if m.kind == instant {
		return []time.Time{m.time}
	}
	if m.kind == timeOfDay {
		t = t.In(m.zone)
	} else {
		t = m.time
	}
	in := func(zone *time.Location) time.Time {
		return time.Date(t.Year(), t.Month(), t.Day(), m.time.Hour(), m.time.Minute(), m.time.Second(), m.time.Nanosecond(), zone)
	}
	reading := in(time.UTC)
	if m.abbreviation != "" {
		const layout = "2006-01-02 15:04:05.999999999 "
		if named, err := time.ParseInLocation(layout+"MST", reading.Format(layout)+m.abbreviation, m.zone); err == nil {
			return []time.Time{named}
		}
	}
	var times []time.Time
	for _, around := range []time.Duration{-day, day} {
		_, offset := in(m.zone).Add(around).Zone()
		at := reading.Add(-time.Duration(offset) * time.Second).In(m.zone)
		if _, then := at.Zone(); then == offset && !slices.ContainsFunc(times, at.Equal) {
			times = append(times, at)
		}
	}
	if times == nil { // The clocks skipped it.
		return []time.Time{in(m.zone)}
	}
	return times
}

const day = 24 * time.Hour

// during returns, in order, the times that m can mean on the days from one time to another, and on a day to either side.
func (m Moment) during(from, to time.Time) (times []time.Time) {
	if m.kind != timeOfDay {
		return m.on(from)
	}
	year, month, first := from.In(m.zone).Date()
	for i := -1; ; i++ {
		noon := time.Date(year, month, first+i, 12, 0, 0, 0, m.zone)
		if noon.Sub(to) > 2*day {
			return times
		}
		times = append(times, m.on(noon)...)
	}
}

// atOrAfter returns the first time that m can mean from t on, or else the last.
func (m Moment) atOrAfter(t time.Time) time.Time {
	times := m.during(t, t)
	i, _ := slices.BinarySearchFunc(times, t, time.Time.Compare)
	return times[min(i, len(times)-1)]
}

// atOrBefore returns the last time that m can mean up to t, or else the first.
func (m Moment) atOrBefore(t time.Time) time.Time {
	times := m.during(t, t)
	i, _ := slices.BinarySearchFunc(times, t.Add(1), time.Time.Compare)
	return times[max(i-1, 0)]
}

// near returns m on the day of the first frame, or on the next day if that is over 12 hours before the frame.
func (m Moment) near(first time.Time) time.Time {
	times := m.on(first)
	switch {
	case first.Sub(times[0]) > day/2:
		return m.atOrAfter(first)
	case len(times) > 1 && first.Sub(times[0]) > times[1].Sub(first):
		return times[1]
	}
	return times[0]
}

// isUnclear reports whether it takes the input to tell which time m means.
func (m Moment) isUnclear() bool {
	return m.kind == timeOfDay || m.kind == dateAndTime && len(m.on(m.time)) > 1
}
