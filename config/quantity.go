package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/internal/units"
)

const (
	day     = 24 * time.Hour
	forever = 36500 * day

	decimal = `(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})`
	gap     = `[\p{Zs}\t]*`
)

var (
	bareNumber   = regexp.MustCompile(`^` + decimal + `$`)
	percentage   = regexp.MustCompile(`^` + decimal + gap + `%$`)
	durationPart = regexp.MustCompile(`^` + decimal + gap + `(\pL+)` + gap)
	ratePattern  = regexp.MustCompile(`^` + decimal + gap + `(?i:([kmgt])(i)?)?(?i:(bits?|bytes?|b)(/s|/sec|ps)?)?$`)
)

var timeUnits = []struct {
	names  []string
	length time.Duration
}{
	{[]string{"ns"}, time.Nanosecond},
	{[]string{"us", "µs", "μs"}, time.Microsecond},
	{[]string{"ms", "msec", "millisecond", "milliseconds"}, time.Millisecond},
	{[]string{"s", "sec", "secs", "second", "seconds"}, time.Second},
	{[]string{"m", "min", "mins", "minute", "minutes"}, time.Minute},
	{[]string{"h", "hr", "hrs", "hour", "hours"}, time.Hour},
	{[]string{"d", "day", "days"}, day},
	{[]string{"w", "week", "weeks"}, 7 * day},
}

// number reads what the decimal pattern matched.
func number(text string) float64 {
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

func isZero(text string) bool { return bareNumber.MatchString(text) && number(text) == 0 }

// parseCount reads decimal only, so 010 is ten.
func parseCount(text string) (uint64, error) {
	n, err := strconv.ParseUint(strings.TrimSuffix(text, ".0"), 10, 64)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%s is not a count: use a whole decimal number from 1 up", plaintext.Quote(text))
	}
	return n, nil
}

func sizeBetween(least, most int64) func(string) (int64, error) {
	return func(text string) (int64, error) {
		size, err := units.ParseSize(text)
		switch {
		case err != nil:
			return 0, err
		case size < least && bareNumber.MatchString(text) && size > 0:
			return 0, fmt.Errorf("%s means bytes, and the least is %s: add a unit, as in %sMiB", text, units.Size(least), text)
		case size < least:
			return 0, fmt.Errorf("%s is too small: the least is %s", text, units.Size(least))
		case size > most:
			return 0, fmt.Errorf("%s is too large: the most is %s", text, units.Size(most))
		}
		return size, nil
	}
}

func parseFree(text string) (Free, error) {
	if parts := percentage.FindStringSubmatch(text); parts != nil && number(parts[1]) < 100 {
		return Free{Percent: number(parts[1])}, nil
	}
	size, err := units.ParseSize(text)
	// A small bare number was surely not meant as bytes.
	if err != nil || (bareNumber.MatchString(text) && size > 0 && size < mebibyte) {
		return Free{}, fmt.Errorf("%s is neither a share below 100%% nor a size with a unit: write it like 5%% or 10GiB", plaintext.Quote(text))
	}
	return Free{Bytes: size}, nil
}

func durationBetween(least, most time.Duration) func(string) (time.Duration, error) {
	return func(text string) (time.Duration, error) {
		d, err := parseDuration(text)
		switch {
		case err != nil:
			return 0, err
		case d < least:
			return 0, fmt.Errorf("%s is too short: the least is %s", plaintext.Quote(text), units.Duration(least))
		case d > most:
			return 0, fmt.Errorf("%s is too long: the most is %s", plaintext.Quote(text), units.Duration(most))
		}
		return d, nil
	}
}

// parseDuration returns more than forever for whatever would overflow.
func parseDuration(text string) (time.Duration, error) {
	if isZero(text) {
		return 0, nil
	}
	if bareNumber.MatchString(text) {
		return 0, fmt.Errorf("%s has no unit: add one, as in %[1]sms, %[1]ss, %[1]sm, %[1]sh or %[1]sd", text)
	}
	var total time.Duration
	for rest := text; ; {
		parts := durationPart.FindStringSubmatch(rest)
		if parts == nil || timeUnit(parts[2]) == 0 {
			return 0, fmt.Errorf("%s is not a duration: write it like 500ms, 30s, 5m, 1h30m or 7d", plaintext.Quote(text))
		}
		length := number(parts[1]) * float64(timeUnit(parts[2]))
		if float64(total)+length > float64(forever) {
			return forever + 1, nil
		}
		total += time.Duration(length + 0.5)
		if rest = rest[len(parts[0]):]; rest == "" {
			return total, nil
		}
	}
}

func timeUnit(name string) time.Duration {
	if name == "M" { // months to systemd, minutes to others
		return 0
	}
	for _, unit := range timeUnits {
		for _, known := range unit.names {
			if strings.EqualFold(name, known) {
				return unit.length
			}
		}
	}
	return 0
}

// parseRate returns bits a second. Prefixes are powers of 1000, as on a link's label, unless they have an i.
func parseRate(text string) (float64, error) {
	if isZero(text) {
		return 0, nil
	}
	parts := ratePattern.FindStringSubmatch(text)
	if parts == nil || parts[2]+parts[4] == "" {
		return 0, fmt.Errorf("%s is not a rate with a unit: write it like 40Gb/s, 40Gbit or 5GB/s", plaintext.Quote(text))
	}
	rate, step := number(parts[1]), 1000.0
	if parts[3] != "" {
		step = 1024
	}
	if parts[2] != "" {
		for range 1 + strings.Index("kmgt", strings.ToLower(parts[2])) {
			rate *= step
		}
	}
	if parts[4] == "B" || strings.HasPrefix(strings.ToLower(parts[4]), "byte") {
		rate *= 8
	}
	return rate, nil
}
