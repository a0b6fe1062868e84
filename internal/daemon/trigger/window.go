package trigger

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/host/counters"
)

// windowSteps bounds a window's memory. Of the rises within one step, only the earliest is kept.
const windowSteps = 128

// window compares one counter's recent rises with one trigger's threshold.
type window struct {
	rule  rule
	rises []rise
}

// rise is when a counter was seen to have left a value.
type rise struct {
	at   time.Time
	from uint64
}

// move reports whether the counter has now risen enough, and from what. A rise counts toward one firing only.
func (w *window) move(m counters.Move, now time.Time) (before uint64, fired bool) {
	if m.Rise() == 0 {
		w.rises = w.rises[:0]
		return 0, false
	}
	w.rises = slices.DeleteFunc(w.rises, func(r rise) bool { return now.Sub(r.at) >= w.rule.within })
	if n := len(w.rises); n == 0 || now.Sub(w.rises[n-1].at) >= w.rule.within/windowSteps {
		w.rises = append(w.rises, rise{now, m.Before.Value})
	}
	before = w.rises[0].from
	if fired = m.After.Value-before >= w.rule.increase; fired {
		w.rises = w.rises[:0]
	}
	return before, fired
}
