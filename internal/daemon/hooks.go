package daemon

import (
	"github.com/rocecap/rocecap/internal/daemon/incident"
)

const (
	// mostHooks is how many on_incident programs a policy runs at once.
	mostHooks = 16
	// mostQueuedHooks bounds those that wait their turn, at about a kilobyte each.
	mostQueuedHooks = 4096
)

// hookState is the part of a policy that runs its on_incident program.
type hookState struct {
	hooksRunning int
	hooksQueued  []incident.Hook
}

// startHook needs the mutex.
func (p *policy) startHook(written *incident.Incident) {
	if len(p.config.OnIncident) == 0 {
		return
	}
	switch hook := incident.NewHook(p.config.OnIncident, p.config.OnIncidentTimeout, written); {
	case p.hooksRunning < mostHooks:
		p.hooksRunning++
		p.hooks.Go(func() { p.runHooks(hook) })
	case len(p.hooksQueued) < mostQueuedHooks:
		p.hooksQueued = append(p.hooksQueued, hook)
	default:
		p.counts.HooksFailed++
		p.log.Error("on_incident was not run: its queue is full", "id", hook.ID, "queued", len(p.hooksQueued))
	}
}

// runHooks runs one hook, and then queued ones until none is left.
func (p *policy) runHooks(hook incident.Hook) {
	for more := true; more; {
		err := p.hookContext.Err()
		if err != nil {
			p.hooksNotRun.Add(1)
			p.log.Error("on_incident was not run: the daemon is stopping", "id", hook.ID)
		} else if err = hook.Run(p.hookContext); err != nil {
			p.log.Error("on_incident failed", "id", hook.ID, "error", err)
		}
		hook, more = p.nextHook(err != nil)
	}
}

func (p *policy) nextHook(lastFailed bool) (next incident.Hook, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if lastFailed {
		p.counts.HooksFailed++
	}
	if len(p.hooksQueued) == 0 {
		p.hooksRunning, p.hooksQueued = p.hooksRunning-1, nil
		return next, false
	}
	next, p.hooksQueued = p.hooksQueued[0], p.hooksQueued[1:]
	return next, true
}
