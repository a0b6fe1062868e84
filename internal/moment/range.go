package moment

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// ErrUnclear is wrapped by the errors for times that do not name one stretch of the input.
var ErrUnclear = errors.New("the time is unclear")

type unclear string

func (u unclear) Error() string { return string(u) }
func (unclear) Unwrap() error   { return ErrUnclear }

const errReversed = unclear("--since is later than --until, which selects nothing: swap them")

// longestPause is how long an input may be silent and still be said to have that time of day.
const longestPause = time.Hour

// Range is what --since and --until say. The zero value selects all.
type Range struct{ Since, Until Moment }

// Exactly returns the Range that means a window.
func Exactly(w Window) (r Range) {
	if from := w.From(); !from.IsZero() {
		r.Since = At(from)
	}
	if to := w.To(); !to.IsZero() {
		r.Until = At(to)
	}
	return r
}

// IsZero reports whether neither end was given.
func (r Range) IsZero() bool { return r.Since.IsZero() && r.Until.IsZero() }

// NeedsFirst reports whether an end counts from the first frame.
func (r Range) NeedsFirst() bool {
	return r.Since.kind == sinceFirstFrame || r.Until.kind == sinceFirstFrame
}

// NeedsCover reports whether it takes the times that the input covers to tell what is meant.
func (r Range) NeedsCover() bool {
	return !r.isAnchored() && (r.Since.isUnclear() || r.Until.isUnclear())
}

// Unsigned returns an end such as 10m, which counts from the first frame but could be meant as ago, or "".
func (r Range) Unsigned() string {
	for _, m := range []Moment{r.Since, r.Until} {
		if m.kind == sinceFirstFrame && !strings.HasPrefix(m.typed, "+") {
			return m.typed
		}
	}
	return ""
}

func (m Moment) isFixed() bool { return m.kind == instant || m.kind == dateAndTime && !m.isUnclear() }

// isAnchored reports whether one end has a date, which then settles the other's.
func (r Range) isAnchored() bool {
	return r.Since.kind == dateAndTime && r.Since.isFixed() || r.Until.kind == dateAndTime && r.Until.isFixed()
}

// Check refuses ends that are the wrong way round in any input.
func (r Range) Check() error {
	fixed := r.Since.isFixed() && r.Until.isFixed()
	if fixed && r.Since.on(time.Time{})[0].After(r.Until.on(time.Time{})[0]) ||
		r.Since.kind == sinceFirstFrame && r.Until.kind == sinceFirstFrame && r.Since.offset > r.Until.offset {
		return errReversed
	}
	return nil
}

// From settles the ends that count from the first frame.
func (r Range) From(first int64) Range {
	for _, m := range []*Moment{&r.Since, &r.Until} {
		if m.kind == sinceFirstFrame {
			*m = At(time.Unix(0, first).Add(m.offset))
		}
	}
	return r
}

// Resolve returns the window that the range means in an input which covers these times.
func (r Range) Resolve(covered []Window) (Window, error) {
	if covered = Join(covered, longestPause); len(covered) == 0 {
		now := time.Now().UnixNano()
		covered = []Window{{now, now}}
	}
	whole := Window{covered[0].Since, covered[len(covered)-1].Until}
	first, last := time.Unix(0, whole.Since), time.Unix(0, whole.Until)
	if r = r.From(whole.Since); !r.NeedsCover() {
		return r.nearest(first), nil
	}
	lead := r.lead()
	having := func(span func(time.Time) Window, in ...Window) []time.Time {
		return slices.DeleteFunc(lead.during(first, last), func(t time.Time) bool {
			w := span(t)
			i := sort.Search(len(in), func(i int) bool { return in[i].Until >= w.Since })
			return i == len(in) || in[i].Since > w.Until
		})
	}
	times := having(r.asked, covered...)
	switch isShort := last.Sub(first) < day; {
	case isShort && r.wraps(lead.near(first)):
		return Window{}, errReversed
	case len(times) > 0:
	case isShort:
		times = having(r.asked, whole)
	case !r.isPair():
		times = having(r.restOfDay, covered...)
	}
	switch len(times) {
	case 0:
		return r.nearest(first), nil
	case 1:
		return r.at(times[0]), nil
	}
	return Window{}, r.several(times)
}

// ResolveStream is Resolve for an input of which only the first frame is known. If the input goes on to the time again,
// the range turns out to have been unclear, and err is the error to give then.
func (r Range) ResolveStream(first int64) (w Window, again int64, err error) {
	start := time.Unix(0, first)
	if r = r.From(first); !r.NeedsCover() {
		return r.nearest(start), Always.Until, nil
	}
	lead := r.lead()
	chosen := lead.near(start)
	if r.isPair() { // Take the first of its days that is not over.
		times := lead.during(start, start)
		chosen = times[max(0, slices.IndexFunc(times, func(t time.Time) bool { return r.at(t).Until >= first }))]
	}
	next := lead.atOrAfter(chosen.Add(1))
	if !next.After(chosen) {
		return r.at(chosen), Always.Until, nil
	}
	return r.at(chosen), nanoseconds(next), fmt.Errorf("%w, since a stream cannot be read again", r.several([]time.Time{chosen, next}))
}

// lead is the end whose day is in question.
func (r Range) lead() Moment {
	if r.Since.isUnclear() {
		return r.Since
	}
	return r.Until
}

func (r Range) isPair() bool { return r.Since.isUnclear() && r.Until.isUnclear() }

// wraps reports whether a pair that starts at t is more likely the wrong way round than a night.
func (r Range) wraps(t time.Time) bool {
	return r.isPair() && r.Until.on(t)[0].Before(t) && r.at(t).To().Sub(t) > day/2
}

// at returns the window in which the lead is t.
func (r Range) at(t time.Time) Window {
	switch {
	case r.Since.isUnclear() && r.Until.IsZero():
		return Between(t, time.Time{})
	case r.Since.isUnclear():
		return Between(t, r.Until.atOrAfter(t))
	case r.Since.IsZero():
		return Between(time.Time{}, t)
	}
	return Between(r.Since.atOrBefore(t), t)
}

// asked returns the times that the input must have some of, for the lead to mean t.
func (r Range) asked(t time.Time) Window {
	if r.isPair() {
		return r.at(t)
	}
	return Between(t, t)
}

// restOfDay returns the part of t's day that a single end selects.
func (r Range) restOfDay(t time.Time) Window {
	midnight := time.Date(t.Year(), t.Month(), t.Day(), 0, 0, 0, 0, t.Location())
	if r.Since.isUnclear() {
		return Between(t, midnight.AddDate(0, 0, 1).Add(-1))
	}
	return Between(midnight, t)
}

// nearest returns the window without regard to what the input covers.
func (r Range) nearest(first time.Time) Window {
	var from, to time.Time
	if !r.Since.IsZero() {
		from = r.Since.near(first)
	}
	if !r.Until.IsZero() {
		to = r.Until.near(first)
	}
	switch {
	case r.isAnchored() && r.Since.isUnclear():
		from = r.Since.atOrBefore(to)
	case r.isAnchored() && r.Until.isUnclear(), r.isPair():
		to = r.Until.atOrAfter(from)
	}
	return Between(from, to)
}

// several names the days, or the zones if it is one day.
func (r Range) several(times []time.Time) error {
	const mostNamed = 10
	lead, latest := r.lead(), times[len(times)-1]
	reading := latest.Format("2006-01-02 15:04:05.999999999")
	if times[0].Format(time.DateOnly) == latest.Format(time.DateOnly) {
		return unclear(fmt.Sprintf("the input has %s twice on %s, as the clocks went back from %s to %s: add the zone, as in '%s %[4]s'",
			text.Line(lead.typed), latest.Format(time.DateOnly), times[0].Format("MST"), latest.Format("MST"), reading))
	}
	var days []string
	for _, t := range times {
		days = append(days, t.Format(time.DateOnly))
	}
	days = slices.Compact(days)
	count := len(days)
	if count > mostNamed {
		days = slices.Concat(days[:mostNamed/2], []string{"..."}, days[count-mostNamed/2:])
	}
	return unclear(fmt.Sprintf("the input has %s on %d days (%s): give the date too, as in '%s %s'",
		text.Line(lead.typed), count, strings.Join(days, ", "), reading, latest.Format("MST")))
}
