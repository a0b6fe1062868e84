package daemon

import (
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/recorder"
)

const (
	// mostWriting bounds what a slow disk can make a policy hold.
	mostWriting = 4
	// mostHeld is how many flows a deferred incident holds while no failure waits for it.
	mostHeld = 128
	// crowdedInterval is how often to ask whether the held frames are running out of room.
	crowdedInterval = 100 * time.Millisecond
)

// openIncident is an incident from its first trigger until its files are published.
type openIncident struct {
	snapshot *recorder.Snapshot
	from     time.Time
	// begun is when writing began.
	begun  time.Time
	ending chan incident.Ending
	// hold keeps the frames of a deferred incident's faults until they are written. It is nil for any other.
	hold *recorder.Hold
	// until is when a snapshot for another host ends, unless it is cut short.
	until    time.Time
	cutShort atomic.Bool

	done    chan struct{} // closed once result or err is set
	written *incident.Incident
	result  control.Incident
	err     error
}

func (p *policy) fire(firings []trigger.Firing) {
	for _, firing := range firings {
		decision := p.gate.Offer(firing, p.writing >= mostWriting)
		if decision != trigger.Suppressed {
			p.tap.qps.Hurry() // A job that has failed is about to exit.
		}
		switch decision {
		case trigger.Opened:
			p.openIncident(firing)
		case trigger.Deferred:
			p.holdFrames(firing)
		case trigger.Listed, trigger.Suppressed:
		}
	}
}

func (p *policy) openIncident(first trigger.Firing) {
	p.open = p.startWriting(first, first.Time.Add(-p.Recorder.Before), "")
	p.writing++
}

func (p *policy) holdFrames(firing trigger.Firing) {
	if p.hold == nil {
		p.hold = p.recorder.NewHold()
		p.log.Warn("faults come faster than incidents may: this one and those that follow go into one deferred incident", "trigger", firing.String())
	}
	if _, failure := p.gate.Waiting(); firing.Flow != (flow.Key{}) && (failure || p.hold.Len() < mostHeld) {
		p.hold.Add(firing.Flow)
	}
}

// openDeferred starts the deferred incident when it is due, or before the frames of its failures are lost.
func (p *policy) openDeferred(now time.Time) {
	if p.hold == nil || p.writing >= mostWriting {
		return
	}
	early := false
	if _, failure := p.gate.Waiting(); failure && now.Sub(p.holdChecked).Abs() >= crowdedInterval {
		p.holdChecked, early = now, p.hold.Crowded()
	}
	p.startDeferred(now, early)
}

func (p *policy) startDeferred(now time.Time, early bool) {
	if first, ok := p.gate.OpenDeferred(now, early); ok {
		p.openIncident(first)
		p.open.hold, p.hold = p.hold, nil
	}
}

// awaitsOwners reports whether the open incident should wait for a listing of the QPs. One that failed young is in no earlier one.
func (p *policy) awaitsOwners() bool {
	return p.open != nil && p.tap.qps.Awaits(p.open.begun) && time.Since(p.open.begun) < longestLag
}

// endIncidents ends the open incident and the deferred one now.
func (p *policy) endIncidents() {
	for p.open != nil || p.hold != nil {
		p.startDeferred(time.Now(), true)
		triggers, _ := p.gate.Flush()
		p.endIncident(triggers)
	}
}

// startWriting begins the file at once. By the incident's end, a busy port could have overwritten its past.
func (p *policy) startWriting(first trigger.Firing, from time.Time, id string) *openIncident {
	open := &openIncident{
		snapshot: p.recorder.Snapshot(from.UnixNano()), from: from, begun: time.Now(),
		ending: make(chan incident.Ending, 1), done: make(chan struct{}),
	}
	job := incident.Job{
		Policy: p.Name, ID: id, Store: p.tap.store, Header: p.header(), Snapshot: open.snapshot, Context: p.tap.handshakes.Frames(),
		First: first, End: func() incident.Ending { return <-open.ending }, Log: p.log,
	}
	job.Header.QPs, _ = p.tap.qps.Since(from) // the ending tells whether any was forgotten
	p.writers.Go(func() { p.write(open, job) })
	return open
}

func (p *policy) endIncident(triggers []trigger.Firing) {
	open := p.open
	p.open = nil
	suppressed := p.gate.Suppressed()
	p.finishWriting(open, incident.Ending{Triggers: triggers, Suppressed: suppressed - p.reportedSuppressed})
	p.reportedSuppressed = suppressed
}

func (p *policy) finishWriting(open *openIncident, ending incident.Ending) {
	if p.tap.horizon > p.loss.lastFrame { // A later frame would carry these drops out of the incident.
		p.recordAllDrops()
	}
	p.recordOutage(time.Now())
	ending.Blind, ending.LinksDown = p.outage.Reason, p.tap.link.since(open.from)
	if open.hold != nil {
		ending.FlowsLost = open.hold.Lost()
	}
	qps, complete := p.tap.qps.Since(open.from)
	ending.QPs, ending.QPsForgotten = qps, !complete
	if held := p.recorder.Stats(); held.ForgottenAt != 0 && held.ForgottenAt >= open.from.UnixNano() {
		ending.Forgotten = forgottenOf(held.Forgotten).String()
	}
	if p.counters != nil {
		ending.Counters = p.counters.History(open.from)
	}
	open.snapshot.End()
	p.settle(open, ending)
}

// write runs on its own goroutine, without the mutex.
func (p *policy) write(open *openIncident, job incident.Job) {
	defer close(open.done)
	written, err := incident.Write(job)
	own, cause := job.First.Kind != trigger.KindFleet, job.First.Name
	if !own {
		cause = job.First.String()
	}
	if err != nil {
		p.log.Error("an incident could not be written", "trigger", cause, "error", err)
	} else {
		p.log.Warn("incident", "id", written.ID, "trigger", cause, "verdict", written.Verdict, "file", written.Path)
	}

	if own && err == nil {
		p.tap.fleet.Add(written, open.from)
	}

	p.tap.mu.Lock()
	defer p.tap.mu.Unlock()
	if own {
		p.writing--
	}
	if open.hold != nil {
		open.hold.Release()
	}
	if open.written, open.err = written, err; err != nil {
		p.counts.IncidentsFailed++
		return
	}
	open.result = control.Incident{
		ID: written.ID, Policy: written.Policy, Path: written.Path, Verdict: written.Verdict, Severity: written.Severity, Time: written.Time,
	}
	p.counts.Incidents++
	p.counts.LastIncident = &open.result
	if own { // Another host must not be able to run a command here.
		p.startHook(written)
	}
}
