package joblog

import (
	"strconv"
	"strings"
	"time"
)

// A stamp is a time as a log gives it.
type stamp struct {
	time                     time.Time
	precision                time.Duration
	zoneAssumed, dateAssumed bool
	// foreignZone is the name of a zone that is not the user's, and so is not known.
	foreignZone string
	// start and end place it in its line.
	start, end int
}

const (
	monthName = `(?P<name>Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*`
	weekday   = `(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? )?`
	// ahead is how far a stamp without a year or date may lie in the future, as the clocks of two hosts differ.
	ahead = 5 * time.Minute
)

var (
	// dates match what stands just before a time of day.
	dates = patterns(
		`\b`+weekday+`(?P<year>\d{4})[-/](?P<month>\d\d)[-/](?P<day>\d\d)(?:[T_:-]|,? +| at )$`,
		`\b`+weekday+`(?P<day>\d\d?)[ /-]`+monthName+`[ /-](?P<year>\d{4})[ :]$`,
		`\b`+weekday+monthName+` *(?P<day>\d\d?),?(?: (?P<year>\d{4}))?,? (?:at )?$`,
		`\b[IWEF](?P<year>\d{4})?(?P<month>\d\d)(?P<day>\d\d) $`, // glog
		`\b[IWEF](?P<month>[1-9])(?P<day>\d\d) $`,                // PyTorch's C++ code does not pad the month.
		`(?:^|[ \[])(?P<month>\d\d)-(?P<day>\d\d) $`,             // vLLM
		`(?i)\b(?P<word>yesterday|today),? (?:at )?$`,
	)
	clock = pattern(`^(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,9}))?)?(?: ?([AaPp])[Mm]\b)?(Z\b| ?(?:UTC|GMT)?[+-](?:0\d|1[0-4]):?(?:00|30|45)\b| [A-Z]{3,4}\b)?( 20\d\d\b)?`)
	// Seconds since 1970, from 2014 to 2039, as UCX and journalctl print them.
	unixTime = pattern(`(?:^|[\[ ])((?:1[4-9]|2[01])\d{8})\.(\d{3,9})(?:[\]: ]|$)`)
	uptime   = pattern(`\[ *(\d{1,9}\.\d{6})\]`)
)

func isDigit(b byte) bool { return b-'0' <= 9 }

// findStamp returns the first time in s. Only if typed is set does it take one without seconds and date, such as 14:05.
func findStamp(s string, now time.Time, typed bool) (stamp, bool) {
	for i := 1; i+2 < len(s); i++ {
		switch {
		case s[i] == ':' && isDigit(s[i-1]) && isDigit(s[i+1]) && isDigit(s[i+2]):
			start := i - 1
			if start > 0 && isDigit(s[start-1]) {
				start--
			}
			if found, ok := clockAt(s, start, now, typed); ok {
				return found, true
			}
		case s[i] == '.' && i >= 10 && isDigit(s[i-10]) && isDigit(s[i-5]) && isDigit(s[i-1]):
			from := max(i-11, 0)
			if m := unixTime.match(s[from:min(i+11, len(s))]); m != nil && (from == 0 || !isDigit(s[from])) {
				nanos, precision := fraction(m[2])
				return stamp{time: time.Unix(int64(decimal(m[1])), int64(nanos)).UTC(), precision: precision, start: i - 10, end: i + 1 + len(m[2])}, true
			}
		}
	}
	return stamp{}, false
}

// clockAt reads the time of day at s[start:], with the date before it and the zone after it.
func clockAt(s string, start int, now time.Time, typed bool) (stamp, bool) {
	if start > 0 && isDigit(s[start-1]) {
		return stamp{}, false
	}
	m := clock.match(s[start:min(start+48, len(s))])
	if m == nil {
		return stamp{}, false
	}
	found := stamp{start: start, end: start + len(m[0]), precision: time.Minute}
	hour, minute, second, nanos := decimal(m[1]), decimal(m[2]), decimal(m[3]), 0
	if m[3] != "" {
		nanos, found.precision = fraction(m[4])
	}
	if m[5] != "" && hour <= 12 {
		if hour %= 12; strings.EqualFold(m[5], "p") {
			hour += 12
		}
	}
	if hour > 23 || minute > 59 || second > 60 {
		return stamp{}, false
	}
	day, length := dateBefore(s[max(start-40, 0):start])
	found.start -= length
	if day.named && day.year == 0 {
		day.year = decimal(strings.TrimSpace(m[7]))
	} else { // That is no year: glog has the thread there.
		found.end, m[7] = found.end-len(m[7]), ""
	}
	if length == 0 && strings.HasPrefix(m[6], "-") { // 14:05-14:30 is a span.
		found.end, m[6] = found.end-len(m[6]), ""
	}
	zone, named := zoneOf(m[6], now)
	// Any other word there is a level, such as INFO.
	if found.zoneAssumed = !named; !named && length > 0 && strings.HasSuffix(m[6], "T") && m[6] != " CRIT" && m[6] != " TEST" {
		found.foreignZone = strings.Clone(m[6][1:])
	} else if !named && m[7] == "" {
		found.end -= len(m[6])
	}
	if length == 0 && (m[3] == "" && !typed || !standsAlone(s, start, found.end)) {
		return stamp{}, false
	}
	on := func(year int, month time.Month, day int) time.Time {
		return time.Date(year, month, day, hour, minute, second, nanos, zone).UTC()
	}
	today, latest := now.In(zone), now.Add(ahead)
	switch {
	case day.word != "":
		if found.time = on(today.Date()); strings.EqualFold(day.word, "yesterday") {
			found.time = on(today.AddDate(0, 0, -1).Date())
		}
	case length == 0:
		found.dateAssumed = true
		for days := 1; days == 1 || found.time.After(latest); days-- {
			found.time = on(today.AddDate(0, 0, days).Date())
		}
	case day.year != 0:
		found.time = on(day.year, day.month, day.day)
		return found, day.existsIn(day.year)
	default:
		// Leap years are at most 8 years apart.
		for year := today.Year() + 1; year >= today.Year()-8; year-- {
			if found.time = on(year, day.month, day.day); day.existsIn(year) && !found.time.After(latest) {
				return found, true
			}
		}
		return stamp{}, false
	}
	return found, true
}

// standsAlone tells a time of day from a part of a GID, a MAC or a PCI address, and from a progress bar's durations.
func standsAlone(s string, start, end int) bool {
	if start > 0 && !strings.ContainsRune(" [(=@~\"'", rune(s[start-1])) {
		return false
	}
	rest := s[end:]
	if rest != "" && strings.ContainsRune(":.", rune(rest[0])) {
		rest = rest[1:]
	}
	return rest == "" || strings.ContainsRune(" ]),;?!|-\"'", rune(rest[0]))
}

// A date has zeros for what the log leaves out.
type date struct {
	year, day int
	month     time.Month
	word      string
	// named is set if the month is written as a word.
	named bool
}

func (d date) existsIn(year int) bool {
	_, month, day := time.Date(year, d.month, d.day, 0, 0, 0, 0, time.UTC).Date()
	return month == d.month && day == d.day
}

// dateBefore reads the date that ends s, and returns its length.
func dateBefore(s string) (d date, length int) {
	for _, form := range dates {
		at := form.groups(s, func(name, value string) {
			switch name {
			case "year":
				d.year = decimal(value)
			case "month":
				d.month = time.Month(decimal(value))
			case "name":
				d.month, d.named = time.Month(strings.Index("JanFebMarAprMayJunJulAugSepOctNovDec", value)/3+1), true
			case "day":
				d.day = decimal(value)
			case "word":
				d.word = value
			}
		})
		if at != nil {
			return d, at[1] - at[0]
		}
	}
	return date{}, 0
}

// zoneOf reads an offset, UTC or a name of the user's own zone. Other names, such as CST, mean several zones.
func zoneOf(s string, now time.Time) (zone *time.Location, named bool) {
	s = strings.TrimSpace(s)
	if at := strings.IndexAny(s, "+-"); at >= 0 {
		offset := decimal(s[at+1:at+3])*3600 + decimal(s[len(s)-2:])*60
		if s[at] == '-' {
			offset = -offset
		}
		return time.FixedZone("", offset), true
	}
	if s == "Z" || s == "UTC" || s == "GMT" {
		return time.UTC, true
	}
	for _, season := range []time.Time{now, now.AddDate(0, -6, 0)} {
		if name, offset := season.Zone(); name == s && s != "" {
			return time.FixedZone(name, offset), true
		}
	}
	return now.Location(), false
}

// fraction reads the digits after a second's point.
func fraction(digits string) (nanos int, precision time.Duration) {
	precision = time.Second
	for range digits {
		precision /= 10
	}
	return decimal(digits) * int(precision), precision
}

// decimal is 0 for no number.
func decimal(digits string) int {
	n, err := strconv.ParseInt(digits, 10, 0)
	if err != nil {
		return 0
	}
	return int(n)
}

func (c *Clue) setTime(s stamp) {
	c.Time, c.Precision, c.ZoneAssumed, c.DateAssumed, c.ForeignZone = s.time, s.precision, s.zoneAssumed, s.dateAssumed, s.foreignZone
}
