package text

import (
	"fmt"
	"strconv"
	"strings"
)

// integer is any type that counts.
type integer interface {
	~int | ~int32 | ~int64 | ~uint16 | ~uint32 | ~uint64
}

// Count returns "1 frame" or "2 frames".
func Count[T integer](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// ParseCount reads a whole number from 1 up. It is always decimal, so 010 is ten.
func ParseCount(s string) (uint64, error) {
	n, err := strconv.ParseUint(strings.TrimSuffix(s, ".0"), 10, 64)
	if err != nil || n == 0 {
		return 0, fmt.Errorf("%s is not a count: use a whole decimal number from 1 up", Quote(s))
	}
	return n, nil
}
