package daemon

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/incident"
	"github.com/rocecap/rocecap/internal/daemon/trigger"
	"github.com/rocecap/rocecap/internal/recorder"
)

// part is one port's share of an incident. It is written to a file of its own, since ports join at different times.
type part struct {
	incident *openIncident
	rail     *rail
	// reached is how far the port's frames have got. It is under the policy's mutex.
	reached int64
	// hold keeps the frames of a deferred incident's faults until they are written. It is nil for any other.
	hold *recorder.Hold

	snapshot *recorder.Snapshot
	// begun is when writing began.
	begun  time.Time
	ending chan incident.Ending
	// past is set before the ending is sent.
	past recorder.Past

	captured chan struct{} // closed once capture or err is set
	capture  *incident.Capture
	err      error
}

// awaitsOwners reports whether the part should wait for a listing of the QPs. One that failed young is in no earlier one.
func (p *part) awaitsOwners() bool {
	return p.begun.IsZero() || p.rail.tap.qps.Awaits(p.begun) && time.Since(p.begun) < longestLag
}

func (r *rail) fire(firings []trigger.Firing) {
	for _, firing := range firings {
		if r.policy.offer(r, firing) == trigger.Suppressed {
			continue
		}
		r.tap.qps.Hurry() // A job that has failed is about to exit.
		if r.tap.live != nil {
			r.tap.live.Burst()
		}
	}
	if len(firings) > 0 {
		r.beginParts()
	}
}

// beginParts begins the files at once. By the incident's end, a busy port could have overwritten its past.
func (r *rail) beginParts() {
	r.policy.mu.Lock()
	invited := r.invited
	r.invited = nil
	r.policy.mu.Unlock()
	for _, p := range invited {
		open := p.incident
		p.snapshot, p.begun = r.recorder.Snapshot(open.from.UnixNano()), time.Now()
		r.tap.qps.Recheck(r.recorder.TroubledEnds()) // A listing of many QPs would reach them too late.
		job := incident.Job{
			Policy: r.Name, Store: r.tap.store, Header: r.header(), Snapshot: p.snapshot, Context: r.tap.handshakes.Frames(),
			First: open.first, Log: r.policy.log,
			End: func() incident.Ending {
				ending := <-p.ending
				ending.Timeline = r.tap.timeline.Snapshot()
				p.past.AddTo(&ending.Timeline)
				return ending
			},
		}
		if open.id != "" && len(open.parts) == 1 { // Otherwise the file that joins the parts takes the ID.
			job.ID = open.id
		}
		job.Header.QPs, _ = r.tap.qps.Since(open.from) // the ending tells whether any was forgotten
		r.parts = append(r.parts, p)
		r.writers.Go(func() { r.write(p, job) })
	}
}

// write runs on its own goroutine, without the mutex.
func (r *rail) write(p *part, job incident.Job) {
	p.capture, p.err = incident.Write(job)
	if p.hold != nil {
		r.tap.mu.Lock()
		p.hold.Release()
		r.tap.mu.Unlock()
	}
	close(p.captured)
	<-p.incident.done
}

// endParts ends the parts of the incidents that have closed, and of the snapshots for other hosts that are due.
func (r *rail) endParts(due func(until time.Time) bool) {
	r.parts = slices.DeleteFunc(r.parts, func(p *part) bool {
		open := p.incident
		select {
		case <-open.closed:
		default:
			return false
		}
		if !open.until.IsZero() && !due(open.until) {
			return false
		}
		if time.Now().Before(open.until) {
			open.cutShort.Store(true)
		}
		r.endPart(p, incident.Ending{Triggers: open.triggers, Suppressed: open.suppressed})
		return true
	})
}

// blindness returns why the rail is getting no frames, or "".
func (r *rail) blindness() string {
	switch state, _ := r.state(); {
	case state == control.Standby:
		return "the port was too busy for the sniffer's budget"
	case state == control.Watching && r.tap.live.FellBack() != nil:
		return "nothing can capture on this port"
	case state == control.Watching:
		return "its source is none"
	}
	return r.outage.Reason
}

func (r *rail) endPart(p *part, ending incident.Ending) {
	from := p.incident.from
	if r.tap.horizon > r.loss.lastFrame { // A later frame would carry these drops out of the incident.
		r.recordAllDrops()
	}
	r.recordOutage(time.Now())
	ending.Port, ending.Blind, ending.LinksDown = cmp.Or(r.tap.label, r.tap.name), r.blindness(), r.tap.link.since(from)
	if p.hold != nil {
		ending.FlowsLost = p.hold.Lost()
	}
	qps, complete := r.tap.qps.Since(from)
	// Frames may still be sent to a QP that went long before.
	ending.QPs, ending.QPsForgotten = append(r.tap.qps.Departed(r.recorder.TroubledEnds(), from), qps...), !complete
	if held := r.recorder.Stats(); held.ForgottenAt != 0 && held.ForgottenAt >= from.UnixNano() {
		ending.Forgotten = forgottenOf(held.Forgotten).String()
	}
	if r.counters != nil {
		ending.Counters = r.counters.History(from)
	}
	p.snapshot.End()
	r.settle(p, ending)
}
