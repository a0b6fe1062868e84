package daemon

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

const (
	// hostInterval is how often to look for changes in the devices, and to collect the source's counts.
	hostInterval = time.Second
	// A policy that max_rate paused resumes after the port has stayed this far below it for this long.
	resumeShare = 0.8
	resumeAfter = time.Second
)

// loopState is the part of a tap that only its control loop touches.
type loopState struct {
	locator       *source.Locator
	sampler       *counters.Sampler // nil while the device is away
	poll          time.Duration
	nextHostCheck time.Time
	lastBusy      [packet.MaxFilters]time.Time
	ending        bool
	linkEvents    <-chan source.LinkEvent
	use           portUse

	supervisor *source.Supervisor
	installed  []source.Selection // nil while no source is open
	buffer     int64

	savedVersion uint64
	nextSave     time.Time
	saving       atomic.Bool
	saves        sync.WaitGroup
}

// controlLoop serves requests, polls the host and the counters, and reopens the source, until the tap is closed.
func (t *tap) controlLoop() {
	defer close(t.done)
	t.loadHandshakes()
	t.linkEvents = source.WatchLinks(t.done)
	timer := time.NewTimer(hostInterval)
	for !t.ending {
		select {
		case request := <-t.requests:
			polled := t.interval()
			request()
			if t.interval() < polled {
				timer.Reset(t.interval())
			}
		case <-t.lossWanted:
			t.askForLoss()
		case <-t.supervisor.Ended():
			failure := t.supervisor.Failure()
			t.loseSource("the source had failed")
			t.report(failure)
			t.follow(t.locator.Refresh(time.Now(), true))
			t.checkLink(time.Now())
			t.reconcile(time.Now())
			timer.Reset(t.interval())
		case event, open := <-t.linkEvents:
			if !open {
				t.linkEvents = nil // The next check of the host subscribes again.
			} else if t.locator.Concerns(event) {
				t.followLink(event)
				timer.Reset(t.interval())
			}
		case <-timer.C:
			t.step(time.Now())
			timer.Reset(t.interval())
		}
		t.loopBeat.Store(int64(sinceStart()))
	}
	t.closeSource("")
	t.remove(func(*policy) bool { return true })
	t.closeSampler()
	t.saves.Wait()
	t.saveHandshakes(time.Time{})
	t.saves.Wait()
}

// interval is the time until the next step. It is long if nothing needs polling, to keep an idle daemon cheap.
func (t *tap) interval() time.Duration {
	for _, p := range t.policies() {
		if t.supervisor.Live() == nil || p.counters != nil || p.MaxRate > 0 || p.OnTrigger {
			return min(t.poll, hostInterval)
		}
	}
	return hostInterval
}

func (t *tap) step(now time.Time) {
	due := !now.Before(t.nextHostCheck)
	if due || t.locator.Err != nil {
		t.follow(t.locator.Refresh(now, false))
	}
	if due {
		t.nextHostCheck = now.Add(hostInterval - t.poll/2)
		t.saveHandshakes(now)
		t.collectCounts()
		t.checkLink(now)
		if t.linkEvents == nil {
			t.linkEvents = source.WatchLinks(t.done)
		}
	}
	t.watchRate(now)
	for _, p := range t.policies() {
		if p.counters == nil {
			continue
		}
		firings, err := p.counters.Poll(now)
		if err != nil && !p.countersFail {
			p.log.Warn("its counter triggers cannot fire for now", "error", err)
		}
		p.countersFail = err != nil
		if len(firings) > 0 {
			t.collectCounts()
			t.fireAndOpen(p, firings)
		}
	}
	t.reconcile(now)
	if t.supervisor.Live() == nil {
		_ = t.Consume(&packet.Batch{Horizon: now.UnixNano()}) // never fails
	}
}

// follow brings the source and the counters in line with the host.
func (t *tap) follow(c source.Change) {
	if c.Device {
		t.closeSampler()
	}
	if c.Device || c.Netdev {
		t.supervisor.ResetBackOff()
		if t.locator.Err != nil || c.Netdev {
			t.setLink(source.LinkRemoved, time.Now())
		}
		if !t.supervisor.Survives(c, t.locator) {
			t.loseSource("the device was away")
		}
		t.mu.Lock()
		t.label = t.locator.Label()
		t.mu.Unlock()
		t.fleet.Resurvey()
	}
	if t.locator.Err != nil {
		t.report(t.locator.Err)
		return
	}
	if t.sampler == nil {
		t.sampler = counters.NewSampler(t.locator.Target)
		t.report(nil)
	}
	for _, p := range t.policies() {
		if p.counters != nil || p.recorder == nil || t.locator.Target.Device == nil && !watchesCounters(&p.Policy) || len(p.Triggers) == 0 {
			continue
		}
		t.watchCounters(p)
	}
}

// watchCounters starts the policy's counter triggers. A device that came after the start was not checked against
// them, so those that can never fire are reported and left out.
func (t *tap) watchCounters(p *policy) {
	history := p.Recorder.Before + p.Recorder.After
	triggers, absent := trigger.Applicable(&p.Policy, t.sampler)
	for _, class := range absent {
		p.log.Warn("this NIC has no counters of that class, so only the other triggers can fire", "class", class)
	}
	watched, failure := trigger.NewCounters(triggers, t.sampler, history)
	if failure != nil {
		usable := slices.DeleteFunc(slices.Clone(triggers), func(one config.Trigger) bool {
			_, err := trigger.NewCounters([]config.Trigger{one}, t.sampler, 0)
			return err != nil
		})
		watched, _ = trigger.NewCounters(usable, t.sampler, history) // With none, the next check of the host tries again.
		if p.badCounters == nil {
			p.log.Error("a trigger cannot fire", "error", failure)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p.counters, p.badCounters = watched, failure
}

func (t *tap) closeSampler() {
	if t.sampler == nil {
		return
	}
	t.sampler.Close()
	t.sampler = nil
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range t.policies() {
		p.counters = nil
	}
}

// report logs a problem once, and shows it in the status until nil is reported.
func (t *tap) report(problem error) {
	t.mu.Lock()
	old := t.problem
	t.problem = problem
	t.mu.Unlock()
	if problem != nil && (old == nil || old.Error() != problem.Error()) {
		t.log.Warn("waiting, and trying again", "target", t.name, "error", problem)
	}
}

func (t *tap) watchRate(now time.Time) {
	if t.sampler == nil || !slices.ContainsFunc(t.slots[:], func(p *policy) bool { return p != nil && p.MaxRate > 0 }) {
		return
	}
	rate, known := t.sampler.BitsPerSecond(now)
	for slot, p := range t.policies() {
		if !known || p.MaxRate == 0 {
			continue
		}
		if rate > p.MaxRate || p.busy && rate > resumeShare*p.MaxRate {
			t.lastBusy[slot] = now
		}
		if busy := now.Sub(t.lastBusy[slot]) < resumeAfter; busy != p.busy {
			t.mu.Lock()
			p.busy = busy
			t.mu.Unlock()
			if busy {
				p.log.Warn("paused: the port is above max_rate", "bits_per_second", int64(rate))
			}
		}
	}
}

// fireAndOpen offers the firings to a policy, and returns its open incident or nil.
// If the policy is armed on trigger and an incident began, it opens the source.
func (t *tap) fireAndOpen(p *policy, firings []trigger.Firing) *openIncident {
	t.mu.Lock()
	p.fire(firings)
	open := p.open
	t.mu.Unlock()
	t.reconcile(time.Now())
	return open
}
