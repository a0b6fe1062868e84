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

// List writes "a, b and c".
func List(items []string) string {
	if last := len(items) - 1; last > 0 {
		return strings.Join(items[:last], ", ") + " and " + items[last]
	}
	return strings.Join(items, "")
}

// Some is List for the first few items: "a, b and 5 more". It never counts just one.
func Some(items []string, few int) string {
	if len(items) > few+1 {
		items = append(items[:few:few], fmt.Sprintf("%d more", len(items)-few))
	}
	return List(items)
}
