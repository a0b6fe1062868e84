package trigger

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

// stormInterval is the least time between two firings for one fault. What comes between is only counted.
const stormInterval = int64(100 * time.Millisecond)

// throttle spaces out the firings of one trigger, without holding back the first for any fault.
type throttle struct {
	rule rule
	// since is when the interval began. fired has its firings, whose Count is that of their repeats, and index finds them.
	since int64
	fired []Firing
	index map[sign]int
	// excess counts the occurrences of the faults that fired has no room for.
	excess uint64
}

// isNew counts an occurrence, unless it reports that the trigger is to fire for it.
func (t *throttle) isNew(f sign) bool {
	if i, ok := t.index[f]; ok {
		t.fired[i].Count++
		return false
	}
	if len(t.fired) == maxListed {
		t.excess++
		return false
	}
	return true
}

// fire returns the firing for a new fault. The detail follows the name of its flow, if it has one.
func (t *throttle) fire(now int64, about sign, failure bool, detail string) Firing {
	if about.fault.flow != (flow.Key{}) {
		detail = describeFlow(about.fault.flow) + " " + detail
	}
	f := t.rule.firing(time.Unix(0, now), detail)
	f.Flow, f.sign, f.failure = about.fault.flow, about, failure
	if len(t.fired) == 0 {
		t.since, t.index = now, map[sign]int{}
	}
	t.index[about], t.fired = len(t.fired), append(t.fired, f)
	t.fired[len(t.fired)-1].Count = 0
	return f
}

func describeFlow(key flow.Key) string {
	if key.QPN == 1 {
		return key.Route.String()
	}
	return key.String()
}

// endBatch ends the interval if it is over, and fires for the occurrences that were only counted.
func (t *throttle) endBatch(b *Batch) (firings []Firing) {
	if now := b.Now.UnixNano(); len(t.fired) == 0 || now-t.since < stormInterval && t.since-now < int64(clockStep) {
		return nil
	}
	for _, f := range t.fired {
		if f.Time = b.Now; f.Count > 0 {
			firings = append(firings, f)
		}
	}
	if t.excess > 0 {
		f := t.rule.firing(b.Now, "")
		f.Count, f.anonymous, f.failure = t.excess, true, t.fired[0].failure
		firings = append(firings, f)
	}
	t.fired, t.index, t.excess = t.fired[:0], nil, 0
	return firings
}
