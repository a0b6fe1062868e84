package journal

import (
	"context"
	"time"
)

const (
	// auditDelay is how long after an event the journal looks for losses. Without events it does not look.
	auditDelay = time.Second
	// longestCall is how long a call may take before its end counts as lost.
	longestCall = 10 * time.Second
)

// keepProbes attaches to modules as they are loaded, and has the QPs listed again when events have been missed.
func (j *journal) keepProbes(ctx context.Context) {
	var audit <-chan time.Time
	for active := j.active; ; {
		select {
		case <-ctx.Done():
			return
		case <-j.loaded:
			if j.probes.Load().attach() {
				j.relist()
			}
		case <-active:
			active, audit = nil, time.After(auditDelay)
		case <-audit:
			if active, audit = j.active, nil; j.audit() {
				signal(j.active)
			}
		}
	}
}

// audit reports whether calls are under way, whose ends may yet be lost.
func (j *journal) audit() (again bool) {
	j.using.RLock()
	defer j.using.RUnlock()
	p := j.probes.Load()
	if p == nil {
		return false
	}
	again = p.abandon(longestCall)
	lost := p.lost()
	j.mu.Lock()
	rose := lost > j.lost
	j.lost = max(j.lost, lost)
	j.mu.Unlock()
	if rose {
		j.relist()
	}
	return again
}
