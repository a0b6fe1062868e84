package config

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	day     = 24 * time.Hour
	forever = 36500 * day

	decimal = `(\d{1,20}(?:\.\d{1,20})?|\.\d{1,20})`
	gap     = `[\p{Zs}\t]*`
)

var (
	bareNumber  = regexp.MustCompile(`^` + decimal + `$`)
	percentage  = regexp.MustCompile(`^` + decimal + gap + `%$`)
	ratePattern = regexp.MustCompile(`^` + decimal + gap + `(?i:([kmgt])(i)?)?(?i:(bits?|bytes?|b)(/s|/sec|ps)?)?$`)
)

// number reads what the decimal pattern matched.
func number(text string) float64 {
	value, _ := strconv.ParseFloat(text, 64)
	return value
}

func isZero(text string) bool { return bareNumber.MatchString(text) && number(text) == 0 }

func sizeBetween(least, most int64) func(string) (int64, error) {
	return func(s string) (int64, error) {
		size, err := text.ParseSize(s)
		switch {
		case err != nil:
			return 0, err
		case size < least && bareNumber.MatchString(s) && size > 0:
			return 0, fmt.Errorf("%s means bytes, and the least is %s: add a unit, as in %sMiB", s, text.Size(least), s)
		case size < least:
			return 0, fmt.Errorf("%s is too small: the least is %s", s, text.Size(least))
		case size > most:
			return 0, fmt.Errorf("%s is too large: the most is %s", s, text.Size(most))
		}
		return size, nil
	}
}

func parseFree(s string) (Free, error) {
	if parts := percentage.FindStringSubmatch(s); parts != nil && number(parts[1]) < 100 {
		return Free{Percent: number(parts[1])}, nil
	}
	size, err := text.ParseSize(s)
	// A small bare number was surely not meant as bytes.
	if err != nil || (bareNumber.MatchString(s) && size > 0 && size < mebibyte) {
		return Free{}, fmt.Errorf("%s is neither a share below 100%% nor a size with a unit: write it like 5%% or 10GiB", text.Quote(s))
	}
	return Free{Bytes: size}, nil
}

func durationBetween(least, most time.Duration) func(string) (time.Duration, error) {
	return func(s string) (time.Duration, error) {
		d, err := text.ParseDuration(s)
		switch {
		case err != nil:
			return 0, err
		case d < least:
			return 0, fmt.Errorf("%s is too short: the least is %s", text.Quote(s), text.Duration(least))
		case d > most:
			return 0, fmt.Errorf("%s is too long: the most is %s", text.Quote(s), text.Duration(most))
		}
		return d, nil
	}
}

// parseRate returns bits a second. Prefixes are powers of 1000, as on a link's label, unless they have an i.
func parseRate(s string) (float64, error) {
	if isZero(s) {
		return 0, nil
	}
	parts := ratePattern.FindStringSubmatch(s)
	if parts == nil || parts[2]+parts[4] == "" {
		return 0, fmt.Errorf("%s is not a rate with a unit: write it like 40Gb/s, 40Gbit or 5GB/s", text.Quote(s))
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
