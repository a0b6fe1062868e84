package filter

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// numbers returns a reader of numbers and ranges from 0 to largest.
func numbers(noun string, largest uint32) func(*Test, string) *Error {
	return func(into *Test, word string) *Error {
		r, err := parseRange(word, noun, largest)
		if err == nil {
			into.Ranges = append(into.Ranges, r)
		}
		return err
	}
}

// parseRange returns a range that runs backwards along with its error.
func parseRange(word, noun string, largest uint32) (Range, *Error) {
	from, to, isRange := strings.Cut(strings.TrimSuffix(word, ":"), "-")
	if !isRange {
		to = from
	} else if from == "" || to == "" {
		return Range{}, problem(writeRange, "%s is neither a number nor a range", text.Quote(word))
	}
	first, err := parseNumber(from, noun, largest)
	if err != nil {
		return Range{}, err
	}
	last, err := parseNumber(to, noun, largest)
	if err != nil {
		return Range{}, err
	}
	if first > last {
		return Range{first, last}, problem(didYouMean(to+"-"+from), "the range %s runs backwards", text.Quote(word))
	}
	return Range{first, last}, nil
}

// parseNumber reads hex after 0x, and otherwise decimal, leading zeros or not.
func parseNumber(word, noun string, largest uint32) (uint32, *Error) {
	digits, hex := strings.CutPrefix(strings.ToLower(word), "0x")
	base := 10
	switch {
	case hex && isHex(digits):
		base = 16
	case !hex && isDecimal(digits):
	case !hex && isHex(digits):
		return 0, problem(didYouMean("0x"+word), "the hex number %s lacks its 0x", text.Quote(word))
	default:
		return 0, problem("", "%s is not a valid %s", text.Quote(word), noun)
	}
	value, err := strconv.ParseUint(digits, base, 32)
	if err != nil || value > uint64(largest) {
		return 0, problem(fmt.Sprintf("the largest is %d (%#x)", largest, largest), "%s %s is too large", noun, text.Quote(word))
	}
	return uint32(value), nil
}

func isDecimal(s string) bool { return s != "" && strings.TrimLeft(s, "0123456789") == "" }

func isHex(s string) bool { return s != "" && strings.TrimLeft(s, "0123456789abcdefABCDEF") == "" }
