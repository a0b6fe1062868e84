package daemon

import (
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/control"
	"github.com/rocecap/rocecap/internal/incident"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/trigger"
)

// These bound what a slow disk or a slow hook can make a policy hold.
const mostWriting, mostHooks = 4, 16

// openIncident is an incident from its first trigger until its files are published.
type openIncident struct {
	snapshot *recorder.Snapshot
	from     time.Time
	ending   chan incident.Ending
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
		if p.open == nil && p.writing >= mostWriting {
			p.tally.Suppressed += max(firing.Count, 1)
		} else if p.gate.Offer(firing) == trigger.Opened {
			p.beginIncident(firing)
		}
	}
}

func (p *policy) beginIncident(first trigger.Firing) {
	p.open = p.startWriting(first, first.Time.Add(-p.Recorder.Before), "")
	p.writing++
}

// startWriting does not wait for the incident's end, by when a busy port could have overwritten the past.
func (p *policy) startWriting(first trigger.Firing, from time.Time, id string) *openIncident {
	open := &openIncident{
		snapshot: p.recorder.Snapshot(from.UnixNano()), from: from,
		ending: make(chan incident.Ending, 1), done: make(chan struct{}),
	}
	job := incident.Job{
		Policy: p.Name, ID: id, Store: p.tap.store, Header: p.header(), Snapshot: open.snapshot, Context: p.tap.handshakes.Frames(),
		First: first, End: func() incident.Ending { return <-open.ending }, Log: p.log,
	}
	job.Header.QPs = p.tap.owners.Since(from)
	p.writers.Go(func() { p.write(open, job) })
	return open
}

func (p *policy) endIncident(triggers []trigger.Firing) {
	open := p.open
	p.open, p.awake = nil, false
	suppressed := p.tally.Suppressed + p.gate.Suppressed()
	p.finishWriting(open, incident.Ending{Triggers: triggers, Suppressed: suppressed - p.toldSuppressed})
	p.toldSuppressed = suppressed
}

func (p *policy) finishWriting(open *openIncident, ending incident.Ending) {
	p.recordBlindness(time.Now())
	ending.Blind = p.blind.Reason
	ending.QPs = p.tap.owners.Since(open.from)
	if p.counters != nil {
		ending.Counters = p.counters.History(open.from)
	}
	open.snapshot.End()
	open.ending <- ending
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
	if open.written, open.err = written, err; err != nil {
		p.tally.IncidentsFailed++
		return
	}
	open.result = control.Incident{
		ID: written.ID, Policy: written.Policy, Path: written.Path, Verdict: written.Verdict, Severity: written.Severity, Time: written.Time,
	}
	p.tally.Incidents++
	p.tally.LastIncident = &open.result
	switch argv, timeout := p.OnIncident, p.OnIncidentTimeout; {
	case len(argv) == 0 || !own: // no message runs a command
	case p.hooks >= mostHooks:
		p.tally.HooksFailed++
		p.log.Error("on_incident was skipped: too many are still running", "id", written.ID)
	default:
		p.hooks++
		p.tap.hooks.Go(func() { p.runHook(argv, timeout, written) })
	}
}

func (p *policy) runHook(argv []string, timeout time.Duration, written *incident.Incident) {
	err := incident.RunHook(p.tap.hookContext, argv, timeout, written)
	if err != nil {
		p.log.Error("on_incident failed", "id", written.ID, "error", err)
	}
	p.tap.mu.Lock()
	defer p.tap.mu.Unlock()
	p.hooks--
	if err != nil {
		p.tally.HooksFailed++
	}
}
