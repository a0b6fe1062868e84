package text

import (
	"regexp"
	"strings"
	"time"
)

// Sentences are made and stored in UTC, so that a verdict is the same on every host. Local converts them for the user.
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

// Stamp writes a time for the user, in their zone: 2026-03-01 13:39:38.120 JST.
func Stamp(t time.Time) string { return t.Local().Format(dateLayout + " MST") }

// Cell is Stamp for a column, without spaces, and with so many decimals: 2026-03-01T13:39:38.120+09:00.
func Cell(t time.Time, decimals int) string {
	return t.Local().Format("2006-01-02T15:04:05" + strings.TrimSuffix("."+strings.Repeat("0", decimals), ".") + "Z07:00")
}

// Zone names the user's zone at a time: "JST (UTC+09:00)", "UTC-03:00" or "UTC".
func Zone(t time.Time) string {
	switch name, offset := t.Local().Format("MST"), t.Local().Format("UTC-07:00"); {
	case name == "UTC":
		return name
	case strings.ContainsAny(name, "+-"):
		return offset
	default:
		return name + " (" + offset + ")"
	}
}

var spanPattern = regexp.MustCompile(`(?:((?:\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d(?:\.\d+)?) to )?((?:\d{4}-\d\d-\d\d )?\d\d:\d\d:\d\d(?:\.\d+)?) UTC`)

// Local puts the times of a sentence into the user's zone. A time without a date is the one nearest to near.
func Local(sentence string, near time.Time) string { return local(sentence, near, time.TimeOnly) }

// LocalWithDates is Local for a sentence among those of other days: it gives each time its date.
func LocalWithDates(sentence string, near time.Time) string {
	return local(sentence, near, time.DateTime)
}

func local(sentence string, near time.Time, undated string) string {
	if !strings.Contains(sentence, " UTC") {
		return sentence
	}
	return spanPattern.ReplaceAllStringFunc(sentence, func(span string) string {
		ends := spanPattern.FindStringSubmatch(span)
		to, toZone, ok := localEnd(ends[2], near, undated)
		from, fromZone, isSpan := localEnd(ends[1], near, undated)
		switch {
		case !ok || !isSpan && ends[1] != "":
			return span
		case !isSpan:
			return to + " " + toZone
		case fromZone != toZone:
			from += " " + fromZone
		}
		return from + " to " + to + " " + toZone
	})
}

// localEnd converts one time. One without a date gets the layout undated.
func localEnd(s string, near time.Time, undated string) (local, zone string, ok bool) {
	whole, fraction, _ := strings.Cut(s, ".")
	layout := time.DateTime
	t, err := time.Parse(layout, whole)
	if err != nil {
		layout = undated
		t, err = time.Parse(time.DateTime, near.UTC().Format(time.DateOnly)+" "+whole)
		t = t.Add(near.Sub(t).Round(24 * time.Hour))
	}
	if local = t.Local().Format(layout); fraction != "" {
		local += "." + fraction
	}
	return local, t.Local().Format("MST"), err == nil
}
