package trigger

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
)

// windowSteps bounds a window's memory. Rises that are closer together leave it with the earliest of them.
const windowSteps = 128

// window holds one counter against one trigger's threshold.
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
func (w *window) move(from, to uint64, now time.Time) (before uint64, fired bool) {
	if to < from { // reset or wrapped
		w.rises = w.rises[:0]
		return 0, false
	}
	w.rises = slices.DeleteFunc(w.rises, func(r rise) bool { return now.Sub(r.at) >= w.rule.within })
	if n := len(w.rises); n == 0 || now.Sub(w.rises[n-1].at) >= w.rule.within/windowSteps {
		w.rises = append(w.rises, rise{now, from})
	}
	before = w.rises[0].from
	if fired = to-before >= w.rule.increase; fired {
		w.rises = w.rises[:0]
	}
	return before, fired
}

// maxSamples bounds a history. Past it, the older half is thinned.
const maxSamples = 512

// history has the readings on either side of each of a counter's moves.
type history []capfile.Sample

func (h *history) add(before, after capfile.Sample, keep time.Duration) {
	samples := *h
	if len(samples) == 0 || samples[len(samples)-1] != before {
		samples = append(samples, before)
	}
	samples = append(samples, after)
	samples = slices.Delete(samples, 0, max(samples.first(after.Time-int64(keep))-1, 0))
	if len(samples) > maxSamples {
		for i := range maxSamples / 4 {
			samples[i] = samples[2*i]
		}
		samples = slices.Delete(samples, maxSamples/4, maxSamples/2)
	}
	*h = samples
}

// first returns the index of the first sample at or after a time, or -1.
func (h *history) first(from int64) int {
	return slices.IndexFunc(*h, func(s capfile.Sample) bool { return s.Time >= from })
}

func (h *history) since(from int64) []capfile.Sample {
	samples, i := *h, h.first(from)
	if i < 0 {
		return nil
	}
	if i > 0 && samples[i-1].Value != samples[i].Value {
		i--
	}
	return slices.Clone(samples[i:])
}
