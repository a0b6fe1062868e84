package daemon

import (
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

	done   chan struct{} // closed once result or err is set
	result control.Incident
	err    error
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

// beginIncident starts writing at once, since a busy port could overwrite the
// past before the incident ends.
func (p *policy) beginIncident(first trigger.Firing) {
	from := first.Time.Add(-p.Recorder.Before)
	open := &openIncident{
		snapshot: p.recorder.Snapshot(from.UnixNano()), from: from,
		ending: make(chan incident.Ending, 1), done: make(chan struct{}),
	}
	p.open = open
	p.writing++
	job := incident.Job{
		Policy: p.Name, Store: p.tap.store, Header: p.header(), Snapshot: open.snapshot, Context: p.tap.handshakes.Frames(),
		First: first, End: func() incident.Ending { return <-open.ending }, Log: p.log,
	}
	job.Header.QPs = p.tap.owners.Since(from)
	p.writers.Go(func() { p.write(open, job) })
}

func (p *policy) endIncident(triggers []trigger.Firing) {
	open := p.open
	p.open, p.awake = nil, false
	p.recordBlindness(time.Now())
	suppressed := p.tally.Suppressed + p.gate.Suppressed()
	ending := incident.Ending{Triggers: triggers, QPs: p.tap.owners.Since(open.from), Suppressed: suppressed - p.toldSuppressed}
	p.toldSuppressed = suppressed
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
	if err != nil {
		p.log.Error("an incident could not be written", "trigger", job.First.Name, "error", err)
	} else {
		p.log.Warn("incident", "id", written.ID, "trigger", job.First.Name, "verdict", written.Verdict, "file", written.Path)
	}

	p.tap.mu.Lock()
	defer p.tap.mu.Unlock()
	p.writing--
	if open.err = err; err != nil {
		p.tally.IncidentsFailed++
		return
	}
	open.result = control.Incident{
		ID: written.ID, Policy: written.Policy, Path: written.Path, Verdict: written.Verdict, Severity: written.Severity, Time: written.Time,
	}
	p.tally.Incidents++
	p.tally.LastIncident = &open.result
	switch argv, timeout := p.OnIncident, p.OnIncidentTimeout; {
	case len(argv) == 0:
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
