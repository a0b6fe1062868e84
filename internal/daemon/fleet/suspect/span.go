package suspect

import (
	"time"

	"github.com/rocecap/rocecap/internal/moment"
)

// slack is how far two hosts' times may be apart for one event, once their clocks are lined up.
const slack = time.Second

// span is a time by the fleet's clock.
type span struct{ from, to time.Time }

func (s span) length() time.Duration { return s.to.Sub(s.from) }

// middle is a moment at which the fault surely held, and at most a second in, since a job may not outlast it by long.
func (s span) middle() time.Time { return s.from.Add(min(s.length()/2, time.Second)) }

func (s span) near(other span, gap time.Duration) bool {
	return s.from.Sub(other.to) <= gap && other.from.Sub(s.to) <= gap
}

func (s span) with(other span) span {
	return span{moment.Earlier(s.from, other.from), moment.Later(s.to, other.to)}
}

// runs divides items, which are in order of their starts, wherever nothing goes on for a gap.
func runs[T any](items []T, when func(T) span, gap time.Duration) (all [][]T) {
	var end time.Time
	start := 0
	for i, item := range items {
		if i > start && when(item).from.Sub(end) > gap {
			all, start = append(all, items[start:i:i]), i
		}
		end = moment.Later(end, when(item).to)
	}
	if start < len(items) {
		all = append(all, items[start:])
	}
	return all
}
