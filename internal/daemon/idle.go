package daemon

import (
	"math"
	"time"
)

// untilNext returns the time to the next multiple of an interval. All that is periodic runs on such multiples, so that
// one wake-up serves every port.
func untilNext(interval time.Duration) time.Duration {
	return interval - time.Duration(time.Now().UnixNano())%interval
}

// Idle lets the reader sleep until a frame comes. The control loop then ends the batches, once a second.
func (t *tap) Idle() bool {
	idle := t.isQuiet()
	if idle {
		t.dispatchBeat.Store(math.MaxInt64)
	}
	return idle
}

// isQuiet reports that no frame has come lately, and that nothing waits for the end of a batch.
func (t *tap) isQuiet() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now().UnixNano()
	for _, r := range t.rails() {
		if r.busy || now-r.loss.lastFrame < busyFor || r.loss.waitsBefore(math.MaxInt64) || len(r.batch.LinksDown) > 0 || r.hasIncident() {
			return false
		}
	}
	return true
}

// hasIncident reports whether the rail is in an incident that has not ended. It needs the tap's mutex.
func (r *rail) hasIncident() bool {
	r.policy.mu.Lock()
	defer r.policy.mu.Unlock()
	return len(r.invited)+len(r.parts)+len(r.settling) > 0 || r.hold != nil
}

// wake ends the sleep of both the tap's goroutines. It takes no lock.
func (t *tap) wake() {
	t.supervisor.Wake()
	select {
	case t.woken <- struct{}{}:
	default:
	}
}

// interval is the time between steps. It is long if nothing needs polling, to keep an idle daemon cheap.
func (t *tap) interval() time.Duration {
	if t.config == nil {
		return hostInterval
	}
	t.dozing.Store(true) // before the look, so that no frame slips between the two
	if !t.config.PollsIdlePorts && t.locator.Err == nil && t.timeline.Idle() && t.isQuiet() {
		return hostInterval
	}
	t.dozing.Store(false)
	for _, r := range t.rails() {
		if t.supervisor.Live() == nil || r.counters != nil || r.MaxRate > 0 || r.OnTrigger {
			return min(t.config.PollInterval, hostInterval)
		}
	}
	return hostInterval
}
