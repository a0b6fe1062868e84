package daemon

import (
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
)

// railSpread is the least time that an incident stays open for a policy's other ports, which notice one fault at
// slightly different times.
const railSpread = 250 * time.Millisecond

// policy is what a running policy has once, however many ports it runs on: its incidents and their hooks.
// Its mutex may be taken under a tap's, but not the other way round.
type policy struct {
	*shared
	name string
	log  *slog.Logger

	mu     sync.Mutex
	config config.Policy
	rails  []*rail

	gate    *trigger.Gate
	open    *openIncident
	writing int
	// reportedSuppressed is how many suppressed triggers earlier incidents have reported.
	reportedSuppressed uint64
	// deferredBefore is how far back the deferred incident will reach.
	deferredBefore time.Duration
	hookState

	// counts has those of the incidents and hooks, and past those of the ports that have gone.
	counts control.PolicyStatus
	past   control.Counts
}

func newPolicy(s *shared, name string) *policy {
	return &policy{shared: s, name: name, log: s.log.With("policy", name), gate: trigger.NewGate(0), past: control.NoCounts}
}

func (p *policy) configure(c config.Policy) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.config = c
	p.setAfter()
}

func (p *policy) currentConfig() config.Policy {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.config
}

// setAfter needs the mutex.
func (p *policy) setAfter() {
	if p.config.Recorder == nil {
		return
	}
	after := p.config.Recorder.After
	if len(p.rails) > 1 {
		after = max(after, railSpread)
	}
	p.gate.SetAfter(after)
}

func (p *policy) addRail(r *rail) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rails = append(p.rails, r)
	p.setAfter()
}

func (p *policy) currentRails() []*rail {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.Clone(p.rails)
}

// removeRail ends the incidents that the rail is in, and the deferred one if it holds frames for that.
// The policy's counts keep the rail's if there are other ports, so that they never fall.
func (p *policy) removeRail(r *rail, counts control.Counts) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.open.partOf(r) != nil || r.hold != nil {
		p.closeNow()
	}
	if r.hold != nil {
		p.openDeferred(time.Now(), true)
		p.closeNow()
	}
	p.rails = slices.DeleteFunc(p.rails, func(other *rail) bool { return other == r })
	if p.config.SpansPorts() {
		counts.Written, counts.Queued = counts.Written+counts.Queued, 0
		p.past.Add(counts)
	}
}
