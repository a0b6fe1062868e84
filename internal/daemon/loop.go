package daemon

import (
	"math"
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
	config        *config.Config    // nil until the tap has policies
	nextHostCheck time.Time
	lastBusy      [packet.MaxFilters]time.Time
	ending        bool
	linkEvents    <-chan source.LinkEvent
	use           portUse

	supervisor *source.Supervisor
	installed  []source.Selection // nil while no source is open
	buffer     int64
	budgeted   bool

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
	interval := time.Duration(math.MaxInt64)
	for !t.ending {
		select {
		case request := <-t.requests:
			request()
		case <-t.woken:
			t.reconcile(time.Now())
			t.endUnreadBatch()
		case <-t.qps.Changed():
			t.endUnreadBatch()
		case <-t.lossWanted:
			t.askForLoss()
		case <-t.supervisor.Ended():
			failure := t.supervisor.Failure()
			t.loseSource("the source had failed")
			t.report(failure)
			t.follow(t.locator.Refresh(time.Now(), true))
			t.checkLink(time.Now())
			t.reconcile(time.Now())
		case event, open := <-t.linkEvents:
			if !open {
				t.linkEvents = nil // The next check of the host subscribes again.
			} else if t.locator.Concerns(event) {
				t.followLink(event)
			}
		case <-timer.C:
			t.step(time.Now())
			interval = math.MaxInt64
		}
		if next := t.interval(); next < interval {
			interval = next
			timer.Reset(untilNext(next))
		}
		t.loopBeat.Store(int64(sinceStart()))
	}
	t.closeSource("")
	t.remove(func(*rail) bool { return true })
	t.closeSampler()
	t.followQPs()
	t.saves.Wait()
	t.saveHandshakes(time.Time{})
	t.saves.Wait()
}

func (t *tap) step(now time.Time) {
	due := !now.Before(t.nextHostCheck)
	if due || t.locator.Err != nil {
		t.follow(t.locator.Refresh(now, false))
	}
	if due {
		t.nextHostCheck = now.Add(untilNext(hostInterval))
		t.saveHandshakes(now)
		t.collectCounts()
		heard := t.linkEvents != nil
		if !heard {
			t.linkEvents = source.WatchLinks(t.done)
		}
		if heard && t.link.state == source.LinkUp && t.locator.StaysUp() {
			t.noteUse(now)
		} else {
			t.checkLink(now)
		}
	}
	t.recordTimeline(now)
	t.watchRate(now)
	for _, r := range t.rails() {
		if r.counters == nil {
			continue
		}
		firings, err := r.counters.Poll(now)
		if err != nil && !r.countersFail {
			r.log.Warn("its counter triggers cannot fire for now", "error", err)
		}
		r.countersFail = err != nil
		if len(firings) > 0 {
			t.collectCounts()
			t.mu.Lock()
			r.fire(firings)
			t.mu.Unlock()
		}
	}
	t.reconcile(now)
	t.endUnreadBatch()
}

// recordTimeline comes before the triggers' poll, which then shares its readings.
func (t *tap) recordTimeline(now time.Time) {
	if slices.ContainsFunc(t.slots[:], func(r *rail) bool { return r != nil && r.recorder != nil }) {
		t.timeline.Record(now, t.sampler, !t.link.isDown())
	}
}

// endUnreadBatch stands in for a reader that is absent or asleep.
func (t *tap) endUnreadBatch() {
	if now := time.Now(); t.supervisor.Live() == nil || t.supervisor.Sleeping() {
		t.dispatch(&packet.Batch{Horizon: now.UnixNano(), QPs: t.qps.Changes()}, nil)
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
		defer t.fleet.Resurvey()
	}
	t.mu.Lock()
	t.label, t.hardware = t.locator.Label(), t.locator.Target.Device != nil && !t.locator.Target.Device.Software
	if t.locator.Err == nil {
		t.awaySince = time.Time{}
	} else if t.awaySince.IsZero() {
		t.awaySince = time.Now()
	}
	t.mu.Unlock()
	if t.locator.Err != nil {
		t.report(t.locator.Err)
		return
	}
	if t.sampler == nil {
		t.sampler = counters.NewSampler(t.locator.Target)
		t.followQPs()
		t.report(nil)
	}
	for _, r := range t.rails() {
		if device := t.locator.Target.Device; device != nil && r.recorder != nil {
			t.mu.Lock()
			r.recorder.PlaceNear(device.PCI)
			t.mu.Unlock()
		}
		if r.counters != nil || r.recorder == nil || t.locator.Target.Device == nil && !watchesCounters(&r.Policy) || len(r.Triggers) == 0 {
			continue
		}
		t.watchCounters(r)
	}
}

// watchCounters starts the policy's counter triggers. A device that came after the start was not checked against
// them, so those that can never fire are reported and left out.
func (t *tap) watchCounters(r *rail) {
	history := r.Recorder.Before + r.Recorder.After
	triggers, absent := trigger.Applicable(&r.Policy, t.sampler)
	for _, class := range absent {
		r.log.Warn("this NIC has no counters of that class, so only the other triggers can fire", "class", class)
	}
	watched, failure := trigger.NewCounters(triggers, t.sampler, history)
	if failure != nil {
		usable := slices.DeleteFunc(slices.Clone(triggers), func(one config.Trigger) bool {
			_, err := trigger.NewCounters([]config.Trigger{one}, t.sampler, 0)
			return err != nil
		})
		watched, _ = trigger.NewCounters(usable, t.sampler, history) // With none, the next check of the host tries again.
		if r.badCounters == nil {
			r.log.Error("a trigger cannot fire", "error", failure)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	r.counters, r.badCounters = watched, failure
}

func (t *tap) closeSampler() {
	if t.sampler == nil {
		return
	}
	t.sampler.Close()
	t.sampler = nil
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rails() {
		r.counters = nil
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
	if t.sampler == nil || !slices.ContainsFunc(t.slots[:], func(r *rail) bool { return r != nil && r.MaxRate > 0 }) {
		return
	}
	rate, known := t.sampler.BitsPerSecond(now)
	for slot, r := range t.rails() {
		if !known || r.MaxRate == 0 {
			continue
		}
		if rate > r.MaxRate || r.busy && rate > resumeShare*r.MaxRate {
			t.lastBusy[slot] = now
		}
		if busy := now.Sub(t.lastBusy[slot]) < resumeAfter; busy != r.busy {
			t.mu.Lock()
			r.busy = busy
			t.mu.Unlock()
			if busy {
				r.log.Warn("paused: the port is above max_rate", "bits_per_second", int64(rate))
			}
		}
	}
}
