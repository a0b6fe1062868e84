package trigger

import (
	"maps"
	"time"
)

const (
	// incidentsPerCooldown is how many incidents a trigger's new faults may open at once within its cooldown.
	incidentsPerCooldown = 3
	// maxCooling bounds the faults that are remembered. One that is not counts as new.
	maxCooling = 1 << 16
	// clockStep is how far time must run backwards to mean that the clock was set.
	clockStep = 5 * time.Second
)

// cooldowns remembers what has fired lately. It knows triggers by their contents, so it serves across a reload.
type cooldowns struct {
	faults map[cooling]occurrence
	pruned time.Time
	// incidents has the times of each trigger's latest incidents, oldest first.
	incidents map[rule][incidentsPerCooldown]time.Time
}

type cooling struct {
	rule  rule
	fault fault
}

type occurrence struct {
	time     time.Time
	instance uint64
}

func (r rule) isCooling(since, now time.Time) bool {
	return !since.IsZero() && now.Sub(since) < r.cooldown && since.Sub(now) < clockStep
}

// isRepeat reports whether the firing's fault is cooling down. If not, that begins now.
func (c *cooldowns) isRepeat(f *Firing) bool {
	if f.anonymous || f.rule.cooldown == 0 {
		return false
	}
	key := cooling{f.rule, f.fault}
	last, known := c.faults[key]
	if f.rule.isCooling(last.time, f.Time) && (f.instance == 0 || f.instance == last.instance) {
		return true
	}
	if f.Time.Sub(c.pruned).Abs() > time.Second {
		c.pruned = f.Time
		maps.DeleteFunc(c.faults, func(k cooling, o occurrence) bool { return !k.rule.isCooling(o.time, f.Time) })
	}
	if known || len(c.faults) < maxCooling {
		c.faults[key] = occurrence{f.Time, f.instance}
	}
	return false
}

// nextIncident returns when the firing's trigger may open an incident. That is the firing's own time if it may now.
func (c *cooldowns) nextIncident(f *Firing) time.Time {
	if oldest := c.incidents[f.rule][0]; f.rule.isCooling(oldest, f.Time) {
		return oldest.Add(f.rule.cooldown)
	}
	return f.Time
}

func (c *cooldowns) countIncident(f *Firing) {
	times := c.incidents[f.rule]
	copy(times[:], times[1:])
	times[len(times)-1] = f.Time
	c.incidents[f.rule] = times
}
