package trigger

import "time"

const (
	// maxAfters is how many times `after` an incident can stay open.
	maxAfters = 5
	// A failure is deferred for at most longestDeferral, and only until none has followed for stormEnd.
	longestDeferral, stormEnd = time.Minute, 10 * time.Second
)

// Decision is what became of a firing.
type Decision uint8

// The decisions.
const (
	// Opened means that the firing begins an incident.
	Opened Decision = iota
	// Listed means that it is in the open incident, or adds to the count of a deferred firing.
	Listed
	// Deferred means that it waits for the deferred incident, with an entry of its own.
	Deferred
	// Suppressed means that it is in no incident. That is a repeat, or a snapshot while no incident can be written.
	Suppressed
)

// Gate gathers one policy's firings into incidents. No new fault is left out: one that may not open an incident
// now waits, with all others like it, for one deferred incident.
type Gate struct {
	after       time.Duration
	cooldowns   cooldowns
	open        listing
	opened, end time.Time
	deferred    deferral
	suppressed  uint64
}

// deferral is the incident that is put off.
type deferral struct {
	listing
	count uint64
	// due is when a trigger may next open an incident. last is when the last firing came, and lastFailure the last failure.
	due, last, lastFailure time.Time
}

// NewGate returns a gate whose incidents go on for after.
func NewGate(after time.Duration) *Gate {
	return &Gate{after: after, cooldowns: cooldowns{faults: map[cooling]occurrence{}, incidents: map[rule][incidentsPerCooldown]time.Time{}}}
}

// SetAfter applies to later firings.
func (g *Gate) SetAfter(after time.Duration) { g.after = after }

// Suppressed counts the firings that are in no incident.
func (g *Gate) Suppressed() uint64 { return g.suppressed }

// Waiting counts the firings that wait for the deferred incident, and reports whether any of them is a failure.
func (g *Gate) Waiting() (count uint64, failure bool) {
	return g.deferred.count, !g.deferred.lastFailure.IsZero()
}

// WantsFrames reports whether the present belongs in an incident, open or deferred.
func (g *Gate) WantsFrames(now time.Time) bool {
	return !g.open.empty() || !g.deferred.empty() && now.Sub(g.deferred.last) < g.after
}

// Offer takes a firing. busy says that no further incident can be written at present. A repeat is still listed in an
// open incident, but neither opens nor extends one.
func (g *Gate) Offer(f Firing, busy bool) Decision {
	f.Count = max(f.Count, 1)
	repeat := g.cooldowns.isRepeat(&f)
	switch next := g.cooldowns.nextIncident(&f); {
	case !g.open.empty():
		if !repeat {
			g.extend(&f)
		}
		g.open.add(&f)
		return Listed
	case repeat && g.deferred.merge(&f):
		g.deferred.count += f.Count
		return Listed
	case repeat || busy && f.Asked():
		g.suppressed += f.Count
		return Suppressed
	case busy || next.After(f.Time):
		return g.deferred.add(&f, next)
	}
	g.opened, g.end = f.Time, f.Time
	g.extend(&f)
	g.open.add(&f)
	return Opened
}

// extend makes the open incident last for a new fault.
func (g *Gate) extend(f *Firing) {
	if !g.open.has(f.rule) {
		g.cooldowns.countIncident(f)
	}
	if reach := min(f.Time.Sub(g.opened)+g.after, maxAfters*g.after); reach > g.end.Sub(g.opened) {
		g.end = g.opened.Add(reach)
	}
}

func (d *deferral) add(f *Firing, due time.Time) Decision {
	if f.failure {
		d.lastFailure = f.Time
		if latest := f.Time.Add(longestDeferral); latest.Before(due) {
			due = latest
		}
	}
	if d.empty() || due.Before(d.due) {
		d.due = due
	}
	if d.last, d.count = f.Time, d.count+f.Count; d.listing.add(f) {
		return Deferred
	}
	return Listed
}

// OpenDeferred opens the deferred incident if it is due, or with early in any case, and returns its first firing.
// It does nothing while an incident is open.
func (g *Gate) OpenDeferred(now time.Time, early bool) (Firing, bool) {
	d := &g.deferred
	if d.empty() || !g.open.empty() {
		return Firing{}, false
	}
	stormOver := !d.lastFailure.IsZero() && now.Sub(d.lastFailure) >= stormEnd
	if !early && !stormOver && now.Before(d.due) && d.last.Sub(now) < clockStep {
		return Firing{}, false
	}
	g.open, g.opened, g.end = d.listing, now, now.Add(min(max(d.last.Add(g.after).Sub(now), 0), g.after))
	g.deferred = deferral{}
	return g.open.firings[0], true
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
	firings := g.open.firings
	g.open = listing{}
	return firings, firings != nil
}
