package daemon

import (
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// mostWriting bounds what a slow disk can make a policy hold.
	mostWriting = 4
	// mostHeld is how many flows a deferred incident holds on a port while no failure waits for it.
	mostHeld = 128
	// crowdedInterval is how often to ask whether the held frames are running out of room.
	crowdedInterval = 100 * time.Millisecond
)

var errNoPort = errors.New("it has no port on this host")

// openIncident is an incident from its first trigger until its files are published. It has a part for each port on
// which a trigger fired in that time.
type openIncident struct {
	first trigger.Firing
	// parts is under the policy's mutex. It is final once closed is, and so are the triggers and suppressed.
	parts      []*part
	closed     chan struct{}
	triggers   []trigger.Firing
	suppressed uint64

	// A snapshot for another host has that host's id. It is closed from the start, and ends at until unless it is cut short.
	id       string
	until    time.Time
	cutShort atomic.Bool

	from time.Time

	done    chan struct{} // closed once the rest is set
	written []*incident.Incident
	err     error
}

// partOf may be called on nil.
func (o *openIncident) partOf(r *rail) *part {
	if o != nil {
		if i := slices.IndexFunc(o.parts, func(p *part) bool { return p.rail == r }); i >= 0 {
			return o.parts[i]
		}
	}
	return nil
}

// invite gives a rail a part, which it begins at the end of its next batch. It needs the policy's mutex.
func (o *openIncident) invite(r *rail) *part {
	p := o.partOf(r)
	if p == nil {
		p = &part{incident: o, rail: r, ending: make(chan incident.Ending, 1), captured: make(chan struct{})}
		o.parts, r.invited = append(o.parts, p), append(r.invited, p)
		r.tap.wake()
	}
	return p
}

// offer takes a firing on a rail, whose tap's mutex must be held.
func (p *policy) offer(r *rail, firing trigger.Firing) trigger.Decision {
	p.mu.Lock()
	defer p.mu.Unlock()
	decision := p.gate.Offer(firing, p.writing >= mostWriting)
	switch {
	case decision == trigger.Suppressed:
	case decision == trigger.Opened:
		p.openIncident(firing, r.Recorder.Before).invite(r)
	case p.open != nil:
		p.open.invite(r)
	default:
		p.holdFrames(r, firing)
	}
	return decision
}

// snapshot starts or joins an incident, with all the policy's ports that have had a link.
func (p *policy) snapshot() (*openIncident, error) {
	spare := slices.DeleteFunc(p.currentRails(), func(r *rail) bool {
		r.tap.mu.Lock()
		defer r.tap.mu.Unlock()
		return !r.isSpare()
	})
	p.mu.Lock()
	defer p.mu.Unlock()
	rails, firing := p.recording(), trigger.Snapshot(time.Now())
	if used := slices.DeleteFunc(slices.Clone(rails), func(r *rail) bool { return slices.Contains(spare, r) }); len(used) > 0 {
		rails = used
	}
	if len(rails) == 0 {
		return nil, fmt.Errorf("policy %s holds nothing: %w", p.name, errNoPort)
	}
	if p.gate.Offer(firing, p.writing >= mostWriting) == trigger.Opened {
		p.openIncident(firing, p.config.Recorder.Before)
	}
	if p.open == nil {
		return nil, fmt.Errorf("policy %s is still writing its earlier incidents: try again shortly", p.name)
	}
	for _, r := range rails {
		p.open.invite(r)
	}
	return p.open, nil
}

// recording returns the rails that have a recorder. During a reload, that may be only some. It needs the mutex.
func (p *policy) recording() []*rail {
	return slices.DeleteFunc(slices.Clone(p.rails), func(r *rail) bool { return r.recorder == nil || p.config.Recorder == nil })
}

// The methods down to closeNow need the mutex.

func (p *policy) openIncident(first trigger.Firing, before time.Duration) *openIncident {
	p.open = p.startIncident(first, first.Time.Add(-before))
	p.writing++
	return p.open
}

func (p *policy) startIncident(first trigger.Firing, from time.Time) *openIncident {
	open := &openIncident{first: first, from: from, closed: make(chan struct{}), done: make(chan struct{})}
	go p.publish(open)
	return open
}

func (p *policy) holdFrames(r *rail, firing trigger.Firing) {
	if r.hold == nil {
		if !slices.ContainsFunc(p.rails, func(other *rail) bool { return other.hold != nil }) {
			p.log.Warn("faults come faster than incidents may: this one and those that follow go into one deferred incident", "trigger", firing.String())
		}
		r.hold, p.deferredBefore = r.recorder.NewHold(), r.Recorder.Before
	}
	if _, failure := p.gate.Waiting(); firing.Flow != (flow.Key{}) && (failure || r.hold.Len() < mostHeld) {
		r.hold.Add(firing.Flow)
	}
}

func (p *policy) openDeferred(now time.Time, early bool) {
	first, ok := p.gate.OpenDeferred(now, early)
	if !ok {
		return
	}
	open := p.openIncident(first, p.deferredBefore)
	for _, r := range p.rails {
		if r.hold != nil {
			open.invite(r).hold, r.hold = r.hold, nil
		}
	}
}

func (p *policy) closeIncident(triggers []trigger.Firing) {
	suppressed := p.gate.Suppressed()
	p.open.triggers, p.open.suppressed, p.reportedSuppressed = triggers, suppressed-p.reportedSuppressed, suppressed
	close(p.open.closed)
	p.open = nil
}

func (p *policy) closeNow() {
	if triggers, open := p.gate.Flush(); open {
		p.closeIncident(triggers)
	}
}

// advance takes how far a rail's frames have got, under its tap's mutex. An incident ends by the frames' time, so that
// those still on their way get in. The deferred one opens when it is due, or before the frames of its failures are lost.
func (p *policy) advance(r *rail, reached, now time.Time) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if own := p.open.partOf(r); own != nil && !own.awaitsOwners() {
		own.reached = reached.UnixNano()
		all := own.reached
		for _, other := range p.open.parts {
			all = min(all, max(other.reached, now.Add(-longestLag).UnixNano()))
		}
		if triggers, due := p.gate.Due(time.Unix(0, all)); due {
			p.closeIncident(triggers)
		}
	}
	if r.hold == nil || p.writing >= mostWriting {
		return
	}
	early := false
	if _, failure := p.gate.Waiting(); failure && reached.Sub(r.holdChecked).Abs() >= crowdedInterval {
		r.holdChecked, early = reached, r.hold.Crowded()
	}
	p.openDeferred(reached, early)
}

// concerns reports whether the present on that rail belongs in an incident, open or deferred.
func (p *policy) concerns(r *rail) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.open.partOf(r) != nil || r.hold != nil && p.gate.WantsFrames(time.Now())
}

// publish runs on its own goroutine, and makes one incident of the parts.
func (p *policy) publish(open *openIncident) {
	defer close(open.done)
	<-open.closed
	var captures []*incident.Capture
	for _, part := range open.parts {
		if <-part.captured; part.err == nil {
			captures = append(captures, part.capture)
		} else if open.err == nil {
			open.err = part.err
		}
	}
	written, err := incident.Publish(captures, open.id, len(open.parts))
	open.written, open.err = written, errors.Join(open.err, err)

	own, cause := open.first.Kind != trigger.KindFleet, open.first.Name
	if !own {
		cause = open.first.String()
	}
	if open.err != nil {
		p.log.Error("an incident could not be written", "trigger", cause, "error", open.err)
	}
	for _, in := range written {
		if p.log.Warn("incident", "id", in.ID, "trigger", cause, "verdict", in.Verdict, "file", in.Path); own {
			p.fleet.Add(in, open.from)
		}
	}

	p.mu.Lock()
	defer p.mu.Unlock()
	if own {
		p.writing--
	}
	if open.err != nil {
		p.counts.IncidentsFailed++
	}
	for _, in := range written {
		p.counts.Incidents++
		if p.counts.LastIncident = new(resultOf(in)); own { // Another host must not be able to run a command here.
			p.startHook(in)
		}
	}
}

func resultOf(in *incident.Incident) control.Incident {
	return control.Incident{ID: in.ID, Policy: in.Policy, Path: in.Path, Verdict: in.Verdict, Severity: in.Severity, Cause: in.Cause, Time: in.Time}
}
