package moment

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// Window is a span of Unix nanoseconds, with both ends included. The extreme values leave an end open.
type Window struct{ Since, Until int64 }

// Always is the window that holds every time.
var Always = Window{math.MinInt64, math.MaxInt64}

// Between returns the window from one time to another. A zero time leaves that end open.
func Between(from, to time.Time) Window {
	w := Always
	if !from.IsZero() {
		w.Since = nanoseconds(from)
	}
	if !to.IsZero() {
		w.Until = nanoseconds(to)
	}
	return w
}

// nanoseconds saturates, where UnixNano would wrap.
func nanoseconds(t time.Time) int64 { return int64(t.Sub(time.Unix(0, 0))) }

// From returns the start in UTC, or the zero time if it is open.
func (w Window) From() time.Time { return end(w.Since, Always.Since) }

// To returns the end in UTC, or the zero time if it is open.
func (w Window) To() time.Time { return end(w.Until, Always.Until) }

func end(at, open int64) time.Time {
	if at == open {
		return time.Time{}
	}
	return time.Unix(0, at).UTC()
}

// Holds reports whether a time is within the window.
func (w Window) Holds(at int64) bool { return at >= w.Since && at <= w.Until }

// Overlaps reports whether any of a span is.
func (w Window) Overlaps(from, to int64) bool { return to >= w.Since && from <= w.Until }

// HoldsSecond is Holds for a time that a listing gives in whole seconds, so that one pasted from there selects its entry.
func (w Window) HoldsSecond(at time.Time) bool {
	return w.Overlaps(at.Truncate(time.Second).UnixNano(), at.UnixNano())
}

// Widened moves each end that is not open outward.
func (w Window) Widened(by time.Duration) Window {
	if from := w.From(); !from.IsZero() {
		w.Since = nanoseconds(from.Add(-by))
	}
	if to := w.To(); !to.IsZero() {
		w.Until = nanoseconds(to.Add(by))
	}
	return w
}

// String is for a sentence, in UTC: "from A to B", "since A" or "until B". It is empty for Always.
func (w Window) String() string {
	switch from, to := w.From(), w.To(); {
	case w == Always:
		return ""
	case to.IsZero():
		return "since " + text.Date(from)
	case from.IsZero():
		return "until " + text.Date(to)
	default:
		return "from " + text.Date(from) + " to " + text.Date(to)
	}
}

// Join returns the union of windows in order, with those made one that are at most pause apart.
func Join(windows []Window, pause time.Duration) (joined []Window) {
	for _, w := range slices.SortedFunc(slices.Values(windows), func(a, b Window) int { return cmp.Compare(a.Since, b.Since) }) {
		if last := len(joined) - 1; last >= 0 && time.Unix(0, w.Since).Sub(time.Unix(0, joined[last].Until)) <= pause {
			joined[last].Until = max(joined[last].Until, w.Until)
		} else {
			joined = append(joined, w)
		}
	}
	return joined
}

// Earlier returns the earlier of two times, of which the zero time is none.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
