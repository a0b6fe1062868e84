package daemon

import (
	"cmp"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/flow"
)

func (p *policy) status() control.PolicyStatus {
	s := p.counts
	s.Name, s.Target, s.Source = p.Name, p.Target(), p.tap.interfaces[0].Source
	s.State, s.Error = p.state()
	s.LinkDown = p.tap.link.isDown()
	s.HooksRunning, s.HooksQueued = p.hooksRunning, len(p.hooksQueued)
	if p.counters != nil {
		s.Counters = p.counters.Coverage()
	}
	p.addFrameCounts(&s)
	if p.recorder != nil {
		held := p.recorder.Stats()
		s.Flows, s.FlowsEvicted, s.Suppressed = held.Flows, held.FlowsEvicted, p.gate.Suppressed()
		s.Deferred, _ = p.gate.Waiting()
		s.Forgotten = forgottenOf(held.Forgotten)
		if held.Oldest != 0 {
			s.HistorySeconds = max(0, time.Since(time.Unix(0, held.Oldest)).Seconds())
		}
	}
	return s
}

func forgottenOf(f flow.Forgotten) control.Forgotten {
	return control.Forgotten{Connections: f.Active, Retries: f.Troubled, Handshakes: f.Handshakes}
}

func (p *policy) state() (state, problem string) {
	if err := cmp.Or(p.tap.problem, p.badCounters); err != nil {
		problem = err.Error()
	}
	switch {
	case p.active:
		return control.Capturing, problem
	case problem != "" || p.wantsFrames():
		return control.Waiting, problem
	case p.busy:
		return control.Paused, ""
	default:
		return control.Armed, ""
	}
}
