package conn

import (
	"math"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/latency"
	"github.com/rocecap/rocecap/roce"
)

// peers follows the traffic between each two ports over time.
type peers struct {
	monitor *latency.Monitor
	// sampled, unless it is nil, is shown the timings in place of the monitor.
	sampled func(*flow.Sample)
	sampler flow.Sampler
}

// Peers is what the frames show of the traffic between each two ports.
type Peers struct {
	// Slowdowns are in the order in which they began. SlowdownsOmitted counts older ones that there was no room for.
	Slowdowns        []capfile.Slowdown
	SlowdownsOmitted uint64
	// Unjudged counts the answers whose latency there was no room to judge.
	Unjudged uint64
	// Timeline has the last seconds of the capture, and no counters or slowdowns.
	Timeline capfile.Timeline
}

func (a *Analyzer) followPeer(step *flow.Step, p *roce.Packet, length uint32) {
	if a.peers.sampled != nil {
		if sample := a.peers.sampler.Add(a.tracker, step, p); sample != nil {
			a.peers.sampled(sample)
		}
		return
	}
	if a.peers.monitor == nil {
		a.peers.monitor = latency.NewMonitor(a.tracker)
	}
	a.peers.monitor.Add(step, p, length)
}

func (a *Analyzer) finishPeers(r *Result) {
	m := a.peers.monitor
	if m == nil {
		return
	}
	for _, list := range []spanList{a.losses.spans, a.losses.pauses} {
		for _, spans := range list {
			for _, lost := range spans {
				m.AddGap(lost.From, lost.To)
			}
		}
	}
	past := m.Past(math.MaxInt64)
	r.Peers = Peers{Unjudged: m.Unjudged(), Timeline: past.Timeline()}
	r.Peers.Slowdowns, r.Peers.SlowdownsOmitted = m.Slowdowns()
	a.peers.monitor = nil // Describing the connections needs its room.
}

func (a *Analyzer) timed(f *flow.Flow, timing flow.Timing) {
	s := a.seriesOf(a.tracker.ID(f), nil)
	if s == nil {
		return
	}
	own, all := &s.ackLatency, &a.ackLatency
	if timing.Read {
		own, all = &s.readLatency, &a.readLatency
	}
	own.Add(time.Duration(timing.Latency))
	all.Add(time.Duration(timing.Latency))
	now := a.tracker.Now().Time
	if a.latencies.add(now, timing.Latency, totalBins); s.detail == fullDetail {
		if s.latencies == nil {
			s.latencies = new(LatencyPlot)
		}
		s.latencies.add(now, timing.Latency, fullDetail/4)
	}
}
