package excerpt

import (
	"math"
	"strings"
	"time"
)

// Window is a span of Unix nanoseconds, with both ends included. The extreme values leave an end open.
type Window struct{ Since, Until int64 }

// Holds reports whether a time is within the window.
func (w Window) Holds(at int64) bool { return at >= w.Since && at <= w.Until }

// Overlaps reports whether any of a span is.
func (w Window) Overlaps(from, to int64) bool { return to >= w.Since && from <= w.Until }

func (w Window) String() string {
	var ends []string
	if w.Since != math.MinInt64 {
		ends = append(ends, "since "+time.Unix(0, w.Since).Format(time.RFC3339Nano))
	}
	if w.Until != math.MaxInt64 {
		ends = append(ends, "until "+time.Unix(0, w.Until).Format(time.RFC3339Nano))
	}
	return strings.Join(ends, " ")
}
