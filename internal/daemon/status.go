package daemon

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/rdma"
)

// Status reports on the daemon and each policy, in the configuration's order.
func (d *Daemon) Status() control.Status {
	<-d.running
	d.mu.Lock()
	policies, taps := d.policies, d.taps
	status := control.Status{
		Version: version.String(), Started: d.started, Config: d.path, Directory: d.config.Directory,
		Reloads: d.reloads, ReloadFailures: d.reloadFailures, LastReloadError: d.lastReloadError,
	}
	d.mu.Unlock()
	status.Fleet, status.Log = d.fleet.Status(), logStatus(d.logQueue)
	status.Disk, status.Journal = control.Disk(d.store.Usage()), d.JournalStatus()

	var refreshing sync.WaitGroup
	for _, t := range taps {
		refreshing.Go(t.refreshCounts)
	}
	refreshing.Wait()
	for _, t := range taps {
		status.Memory += t.memory()
	}
	for _, p := range policies {
		status.Policies = append(status.Policies, p.status())
	}
	return status
}

// memory returns the size of the tap's buffer and its rails' recorders.
func (t *tap) memory() (total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.rails() {
		total += r.History()
	}
	return t.bufferMemory + total
}

func (p *policy) incidentCounts() control.PolicyStatus {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.counts
	s.HooksRunning, s.HooksQueued, s.Suppressed = p.hooksRunning, len(p.hooksQueued), p.gate.Suppressed()
	s.Deferred, _ = p.gate.Waiting()
	return s
}

func (p *policy) status() control.PolicyStatus {
	p.mu.Lock()
	c, rails, past := p.config, slices.Clone(p.rails), p.past
	p.mu.Unlock()
	s := p.incidentCounts()
	s.Name, s.Target, s.Ports = p.name, c.Target(), []control.PortStatus{}
	for _, r := range rails {
		r.tap.mu.Lock()
		s.Ports = append(s.Ports, r.status())
		r.tap.mu.Unlock()
	}
	slices.SortStableFunc(s.Ports, func(a, b control.PortStatus) int { return rdma.CompareNames(a.Port, b.Port) })
	s.PortStatus = control.Sum(s.Ports)
	s.Add(past)
	s.LinkDown = s.LinkDown || s.State == control.Idle && len(s.Ports) > 0 // A spare port is no fault, unless all are.
	s.Source = cmp.Or(s.Source, c.Source)
	if slices.Contains(c.Devices, config.AutoDevice) && !slices.ContainsFunc(s.Ports, func(port control.PortStatus) bool { return port.State != control.Gone }) {
		s.State, s.Error = control.Waiting, "this host has no RDMA device yet"
	}
	return s
}

// status needs the tap's mutex.
func (r *rail) status() control.PortStatus {
	t := r.tap
	s := control.PortStatus{Port: cmp.Or(t.label, t.name), Source: t.interfaces[0].Source, Counts: r.counts, Memory: r.History() + t.bufferMemory}
	s.State, s.Error = r.state()
	s.LinkDown = t.link.isDown() && (!r.matched || !t.link.wasNeverUp())
	if t.live != nil {
		if s.Copies = t.live.Copies(); t.live.FellBack() != nil {
			s.Fallback = t.live.FellBack().Error()
		}
	}
	if r.counters != nil {
		s.Counters = r.counters.Coverage()
	}
	r.addFrameCounts(&s)
	if r.recorder != nil {
		held := r.recorder.Stats()
		s.Workers, s.Flows, s.FlowsEvicted, s.Forgotten = held.Workers, held.Flows, held.FlowsEvicted, forgottenOf(held.Forgotten)
		if held.Oldest != 0 {
			s.HistorySeconds = max(0, time.Since(time.Unix(0, held.Oldest)).Seconds())
		}
	}
	return s
}

func forgottenOf(f flow.Forgotten) control.Forgotten {
	return control.Forgotten{Connections: f.Active, Retries: f.Troubled, Handshakes: f.Handshakes}
}

func (r *rail) state() (state, problem string) {
	if err := cmp.Or(r.tap.problem, r.badCounters); err != nil {
		problem = err.Error()
	}
	switch live := r.tap.live; {
	case r.isGone():
		return control.Gone, ""
	case r.active && live != nil && r.tap.takesNoFrames():
		if cause := live.FellBack(); cause != nil && r.recording != nil {
			problem = cmp.Or(problem, "it has no frames to record: "+cause.Error())
		}
		return control.Watching, problem
	case r.active && live != nil && live.StandingBy():
		return control.Standby, problem
	case r.active:
		return control.Capturing, problem
	case r.isSpare():
		return control.Idle, ""
	case problem != "" || r.wantsFrames():
		return control.Waiting, problem
	case r.busy:
		return control.Paused, ""
	default:
		return control.Armed, ""
	}
}
