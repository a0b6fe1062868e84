package daemon

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/trigger"
	"github.com/rocecap/rocecap/packet"
)

const (
	// lookInterval is how often the steward looks at the host, apart from counters.
	lookInterval = time.Second
	// A policy that max_rate paused resumes after the port has stayed this far below it for this long.
	resumeShare = 0.8
	resumeAfter = time.Second
)

// stewardship is the part of a tap that only its steward touches.
type stewardship struct {
	place    *place
	sampler  *trigger.Sampler // nil while the device is away
	poll     time.Duration
	nextLook time.Time
	lastBusy [packet.MaxFilters]time.Time
	ending   bool

	live      *source.Live // nil while closed
	pumpEnded chan error
	installed []source.Selection
	buffer    int64
	harvested packet.Stats
	nextOpen  time.Time
	backOff   time.Duration

	savedVersion uint64
	nextSave     time.Time
	saving       atomic.Bool
	saves        sync.WaitGroup
}

func (t *tap) steward() {
	defer close(t.done)
	t.loadHandshakes()
	timer := time.NewTimer(lookInterval)
	for !t.ending {
		select {
		case request := <-t.requests:
			polled := t.interval()
			request()
			if t.interval() < polled {
				timer.Reset(t.interval())
			}
		case err := <-t.pumpEnded:
			t.sourceFailed(err)
		case <-timer.C:
			t.step(time.Now())
			timer.Reset(t.interval())
		}
		t.stewardBeat.Store(int64(sinceStart()))
	}
	t.closeSource("")
	t.mu.Lock()
	for slot, p := range t.policies() {
		t.slots[slot] = nil
		p.retire()
	}
	t.mu.Unlock()
	t.closeSampler()
	t.saves.Wait()
	t.saveHandshakes(time.Time{})
	t.saves.Wait()
}

// interval is long when the pump does all that is urgent, to keep an idle daemon idle.
func (t *tap) interval() time.Duration {
	for _, p := range t.policies() {
		if t.live == nil || p.counters != nil || p.MaxRate > 0 {
			return min(t.poll, lookInterval)
		}
	}
	return lookInterval
}

func (t *tap) step(now time.Time) {
	if !now.Before(t.nextLook) {
		t.nextLook = now.Add(lookInterval - t.poll/2)
		t.follow(t.place.refresh(now, false))
		t.saveHandshakes(now)
		t.harvest()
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
			t.harvest()
			t.fireAwake(p, firings, func() {})
		}
	}
	t.reconcile(now)
	if t.live == nil {
		t.dispatch(&packet.Batch{})
	}
}

// follow brings the source and the counters in line with the host.
func (t *tap) follow(c change) {
	if c.device {
		t.closeSampler()
	}
	if c.device || c.netdev {
		t.nextOpen, t.backOff = time.Time{}, 0
		if c.netdev || !t.outlivesRename() {
			t.closeSource("the device was away")
		}
		t.mu.Lock()
		t.label = t.place.label()
		t.mu.Unlock()
		t.fleet.Resurvey()
	}
	if t.place.err != nil {
		t.report(t.place.err)
		return
	}
	if t.sampler == nil {
		t.sampler = trigger.NewSampler(t.place.target)
		t.report(nil)
	}
	for _, p := range t.policies() {
		if p.counters != nil || p.recorder == nil || t.place.target.Device == nil && !watchesCounters(&p.Policy) || len(p.Triggers) == 0 {
			continue
		}
		t.watchCounters(p)
	}
}

// watchCounters keeps the triggers that can fire, on a device that came too late to be checked at the start.
func (t *tap) watchCounters(p *policy) {
	history := p.Recorder.Before + p.Recorder.After
	triggers, absent := trigger.Applicable(&p.Policy, t.sampler)
	for _, class := range absent {
		p.log.Warn("this NIC has no counters of that class, so only the other triggers can fire", "class", class)
	}
	counters, failure := trigger.NewCounters(triggers, t.sampler, history)
	if failure != nil {
		usable := slices.DeleteFunc(slices.Clone(triggers), func(one config.Trigger) bool {
			_, err := trigger.NewCounters([]config.Trigger{one}, t.sampler, 0)
			return err != nil
		})
		counters, _ = trigger.NewCounters(usable, t.sampler, history) // With none, the next look tries again.
		if p.badCounters == nil {
			p.log.Error("a trigger cannot fire", "error", failure)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	p.counters, p.badCounters = counters, failure
}

// outlivesRename reports whether the source hangs on the netdev alone, and is still the right one.
func (t *tap) outlivesRename() bool {
	device := t.place.target.Device
	return t.place.err == nil && (device == nil || device.Software) && t.interfaces[0].Source != string(source.Verbs)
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

// fireAwake offers the firings, calls then with the mutex still held, and
// opens the source for a policy that was waiting for just this.
func (t *tap) fireAwake(p *policy, firings []trigger.Firing, then func()) {
	t.mu.Lock()
	p.fire(firings)
	p.awake = p.open != nil
	then()
	t.mu.Unlock()
	t.reconcile(time.Now())
}
