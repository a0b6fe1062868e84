package flow

import "time"

// Under adaptive retransmission a QP's first timer may be microseconds, and doubles from there. The QP fails only after a total
// time, so the count of its tries says little.
const (
	// stallTime without an answer makes a stall, and backoffTime while the timer is still growing.
	stallTime, backoffTime = int64(50 * time.Millisecond), int64(time.Second)
	// shortestTimeout is less than anybody sets as the time between retries.
	shortestTimeout = int64(time.Millisecond)
	// allIntervals are those between the tries of a fixed timer with the usual retry count, of which Soft-RoCE makes seven.
	allIntervals = 6
)

// pace is the timing of the retries that no NAK asked for.
type pace struct {
	// since is the time of the first try that has had no answer.
	since    int64
	shortest int64
	// even counts the latest intervals that were alike.
	even      uint64
	backedOff bool
}

func (p *pace) add(interval, before int64) {
	if p.shortest == 0 || interval < p.shortest {
		p.shortest = max(interval, 1)
	}
	if p.even++; 4*interval > 5*before || 4*interval < 3*before {
		p.even = 1
	}
	p.backedOff = p.backedOff || interval >= 3*p.shortest
}

// adaptive reports whether the retries came sooner than the QP's own time-out would send them.
func (p *pace) adaptive(f *Flow) bool {
	if timeout := int64(f.Timeout()); timeout != 0 {
		return p.shortest != 0 && p.shortest < timeout/2
	}
	return p.shortest != 0 && p.shortest < shortestTimeout || p.backedOff
}

// waitedEnough reports whether an episode's tries have gone unanswered for long enough to be a stall.
func (t *Tracker) waitedEnough(f *Flow, e *Episode) bool {
	p, timeout, needed := &e.pace, int64(f.Timeout()), stallTime
	if r := t.detailOf(f).retries; r != nil {
		needed = max(needed, 2*r.early.RoundTrip)
	}
	switch {
	case t.untimed:
		return true
	case t.quietSince(e, quietIntervals) && (e.Interval >= shortestTimeout || t.latest-e.LastTry.Time >= stallTime):
		return true // It has given up.
	case !p.adaptive(f) && (p.even >= allIntervals || timeout != 0 && e.Silent >= f.tryBudget(1) && p.even >= e.Silent-1):
		return true // It has used up its tries.
	case p.backedOff && timeout != 0:
		needed = max(needed, 2*timeout)
	case p.backedOff && p.even < StallTries:
		needed = max(needed, backoffTime)
	}
	return t.latest-p.since >= needed
}
