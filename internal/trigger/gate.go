package trigger

import (
	"maps"
	"time"
)

const (
	// maxAfters is how many times `after` an incident can stay open.
	maxAfters = 5
	// maxDetails is how many firings of one name are listed apart; the last counts the rest.
	maxDetails = 8
	// maxListed bounds an incident's list. Each configured trigger still gets an entry past it.
	maxListed = 64
	// clockStep is how far time must run backwards to mean that the clock was set.
	clockStep = 5 * time.Second
)

// Decision is what became of a firing.
type Decision uint8

// The decisions.
const (
	Opened     Decision = iota // it began an incident
	Joined                     // it is listed in the open one
	Suppressed                 // its trigger is cooling down
)

// Gate gathers one policy's firings into incidents. It knows triggers by their
// contents, so a gate that is kept over a reload keeps their cooldowns.
type Gate struct {
	after       time.Duration
	open        []Firing
	opened, end time.Time
	// fired is when each trigger's cooldown began.
	fired      map[rule]time.Time
	suppressed uint64
}

// NewGate returns a gate whose incidents go on for after.
func NewGate(after time.Duration) *Gate {
	return &Gate{after: after, fired: map[rule]time.Time{}}
}

// SetAfter applies to later firings.
func (g *Gate) SetAfter(after time.Duration) { g.after = after }

// Suppressed counts the firings that are in no incident.
func (g *Gate) Suppressed() uint64 { return g.suppressed }

// Offer takes a firing. A trigger that is cooling down is still listed in an
// open incident, but neither opens nor extends one.
func (g *Gate) Offer(f Firing) Decision {
	f.Count = max(f.Count, 1)
	cooling := g.cooling(f.rule, f.Time)
	if !cooling && f.rule.cooldown > 0 {
		maps.DeleteFunc(g.fired, func(r rule, _ time.Time) bool { return !g.cooling(r, f.Time) })
		g.fired[f.rule] = f.Time
	}
	switch {
	case g.open != nil:
		g.list(f)
		if reach := min(f.Time.Sub(g.opened)+g.after, maxAfters*g.after); !cooling && reach > g.end.Sub(g.opened) {
			g.end = g.opened.Add(reach)
		}
		return Joined
	case cooling:
		g.suppressed += f.Count
		return Suppressed
	}
	g.open, g.opened, g.end = []Firing{f}, f.Time, f.Time.Add(g.after)
	return Opened
}

func (g *Gate) cooling(r rule, now time.Time) bool {
	at, ok := g.fired[r]
	return ok && now.Sub(at) < r.cooldown && at.Sub(now) < clockStep
}

func (g *Gate) list(f Firing) {
	var sameRule, sameName *Firing
	details := 0
	for i := range g.open {
		listed := &g.open[i]
		if listed.rule != f.rule || listed.Kind != f.Kind {
			continue
		}
		sameRule = listed
		if listed.Name != f.Name || listed.Port != f.Port {
			continue
		}
		sameName = listed
		if details++; listed.Detail == f.Detail {
			details = maxDetails
			break
		}
	}
	full := len(g.open) >= maxListed
	switch {
	case sameName != nil && (full || details >= maxDetails || f.Detail == ""):
		sameName.Count += f.Count
		sameName.After = f.After
	case sameRule != nil && full:
		sameRule.Count += f.Count
	default:
		g.open = append(g.open, f)
	}
}

// Due closes the open incident if its time is up, and returns its firings.
func (g *Gate) Due(now time.Time) ([]Firing, bool) {
	if now.Before(g.end) && g.opened.Sub(now) < clockStep {
		return nil, false
	}
	return g.Flush()
}

// Flush closes the open incident now.
func (g *Gate) Flush() ([]Firing, bool) {
	firings := g.open
	g.open = nil
	return firings, firings != nil
}
