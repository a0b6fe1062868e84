package text

import (
	"fmt"
	"math/big"
	"regexp"
	"strings"
	"time"
)

const day = 24 * time.Hour

const decimal = `(\d{1,20}(?:\.\d{0,20})?|\.\d{1,20})`

var (
	bareNumber   = regexp.MustCompile(`^\+?` + decimal + `$`)
	durationPart = regexp.MustCompile(`^` + decimal + `[\p{Zs}\t]*(\pL+)[\p{Zs}\t]*`)
)

var timeUnits = map[string]time.Duration{
	"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "μs": time.Microsecond,
	"ms": time.Millisecond, "msec": time.Millisecond, "millisecond": time.Millisecond, "milliseconds": time.Millisecond,
	"s": time.Second, "sec": time.Second, "secs": time.Second, "second": time.Second, "seconds": time.Second,
	"m": time.Minute, "min": time.Minute, "mins": time.Minute, "minute": time.Minute, "minutes": time.Minute,
	"h": time.Hour, "hr": time.Hour, "hrs": time.Hour, "hour": time.Hour, "hours": time.Hour,
	"d": day, "day": day, "days": day, "w": 7 * day, "week": 7 * day, "weeks": 7 * day,
}

// ParseDuration reads a length of time, such as 500ms, 1h30m, 7d or 2 weeks, to the nanosecond. Only 0 needs no unit.
func ParseDuration(s string) (time.Duration, error) {
	if bareNumber.MatchString(s) {
		if strings.Trim(s, "+0.") == "" {
			return 0, nil
		}
		return 0, fmt.Errorf("%s has no unit: add one, as in %[1]sms, %[1]ss, %[1]sm, %[1]sh or %[1]sd", s)
	}
	var total big.Rat
	for rest, first := strings.TrimPrefix(s, "+"), true; first || rest != ""; first = false {
		parts := durationPart.FindStringSubmatch(rest)
		// M is refused, since it means months to systemd and minutes to others.
		if parts == nil || parts[2] == "M" || timeUnits[strings.ToLower(parts[2])] == 0 {
			return 0, fmt.Errorf("%s is not a duration: write it like 500ms, 30s, 5m, 1h30m or 7d", Quote(s))
		}
		length, _ := new(big.Rat).SetString(parts[1]) // The pattern admits only decimals.
		total.Add(&total, length.Mul(length, big.NewRat(int64(timeUnits[strings.ToLower(parts[2])]), 1)))
		rest = rest[len(parts[0]):]
	}
	ns := new(big.Int).Quo(total.Num(), total.Denom())
	if !ns.IsInt64() {
		return 0, fmt.Errorf("%s is too long: it must be under 292 years", Quote(s))
	}
	return time.Duration(ns.Int64()), nil
}

// ParseSeconds is ParseDuration for the command line, where a bare number is seconds, as it is to timeout and dumpcap.
func ParseSeconds(s string) (time.Duration, error) {
	if bareNumber.MatchString(s) {
		s += "s"
	}
	return ParseDuration(s)
}

// Duration writes whole days, hours and minutes as a configuration file would.
func Duration(d time.Duration) string {
	for _, unit := range []struct {
		name   string
		length time.Duration
	}{{"d", day}, {"h", time.Hour}, {"m", time.Minute}} {
		if d > 0 && d%unit.length == 0 {
			return fmt.Sprintf("%d%s", d/unit.length, unit.name)
		}
	}
	return d.String()
}

// Elapsed writes a time for a sentence: 3.8 s, 0.4 ms, 12 us. A negative time is written as 0.
func Elapsed(d time.Duration) string {
	ns := float64(max(d, 0))
	switch {
	case d >= 100*time.Millisecond:
		return fmt.Sprintf("%.1f s", ns/1e9)
	case d >= 100*time.Microsecond:
		return fmt.Sprintf("%.1f ms", ns/1e6)
	}
	return fmt.Sprintf("%.0f us", ns/1e3)
}

// Brief writes a measured time to three digits, for tables and percentiles: 999ns, 1.23ms, 1m30s.
func Brief(d time.Duration) string {
	unit := time.Nanosecond
	for d.Abs()/unit >= 1000 {
		unit *= 10
	}
	return d.Round(unit).String()
}
