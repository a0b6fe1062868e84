package conn

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

// peers follows the traffic with each peer over time.
type peers struct{}

// Peers is what that came to.
type Peers struct{}

func (a *Analyzer) countPeer(*flow.Step, uint32) {}

func (a *Analyzer) closePeer(*flow.Flow) {}

func (a *Analyzer) finishPeers(*Result) {}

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
}
