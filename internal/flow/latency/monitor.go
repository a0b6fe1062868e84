// Package latency follows the traffic between each two ports, and finds the times in which their requests took far longer
// than usual. The recorder and the analysis each run one Monitor, so they agree. docs/latency.md gives the rules.
package latency

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const (
	// maxPairs is how many pairs of ports are followed at a time.
	maxPairs = 1 << 13
	// minFrames are sent before a flow gets a baseline, so that a crowd of brief connections takes no room.
	minFrames = 8
	// maxSlowdowns is how many that have ended are remembered.
	maxSlowdowns = 4096
)

// Monitor takes the steps of one Tracker. It belongs to that Tracker's goroutine, and works only when a frame comes.
type Monitor struct {
	tracker   *flow.Tracker
	sampler   flow.Sampler
	baselines baselines
	// pairs is indexed as the Tracker's pairs of ports are.
	pairs   []*pair
	history history

	// began are the slowdowns that Began has yet to return, and ended those that are over.
	began, ended      []capfile.Slowdown
	unjudged, omitted uint64
}

// pair is the two routes between two ports.
type pair struct {
	routes [2]route
	// bytes counts both ways, without what was sent again.
	bytes int64
}

type route struct {
	*flow.Route
	// counted is the second that now has been counted in, as history numbers them.
	counted   uint64
	now       traffic
	latencies flow.Histogram
	total     events
	// judge is nil until a request has been timed.
	judge *judge
}

// NewMonitor returns a Monitor that has seen nothing.
func NewMonitor(t *flow.Tracker) *Monitor { return &Monitor{tracker: t} }

// Add takes the Step that the Tracker has just made of a packet of that length. The Step must have a flow, and be no copy.
func (m *Monitor) Add(s *flow.Step, p *roce.Packet, length uint32) {
	if wall := m.tracker.WallTime(s.Time); !m.history.holds(wall) {
		m.history.begin(wall)
	}
	index, way := s.Flow.Ports()
	if index >= maxPairs {
		m.history.crowded = true
		if s.Role == flow.Answer && s.Flow.Frames() >= minFrames {
			m.unjudged++
		}
		return
	}
	// A pair's number goes to another only when that gets a flow, and so before a flow's first frame.
	if index >= len(m.pairs) || s.Flow.Frames() == 1 || m.pairs[index] == nil {
		m.open(s.Flow)
	}
	two := m.pairs[index]
	r := m.history.count(&two.routes[way])
	r.now.bytes += uint64(length)
	switch {
	case s.Retransmitted > 0:
		r.now.retransmissions += uint32(s.Retransmitted)
		r.total.retransmissions += uint64(s.Retransmitted)
	case s.Role == flow.CNP:
		back := m.history.count(two.back(way))
		back.now.cnps++
		back.total.cnps++
		return
	default:
		two.bytes += int64(length)
	}
	if p.CE() {
		r.total.marked++
	}
	sample := m.sampler.Add(m.tracker, s, p)
	if sample == nil {
		return
	}
	asked := m.history.count(two.back(way))
	asked.total.timed++
	asked.latencies.Add(time.Duration(sample.Latency))
	if sample.Flow.Frames() < minFrames {
		return
	}
	if asked.judge == nil {
		asked.judge = new(judge)
	}
	m.add(asked, sample, two.bytes)
}

// Prefetch fetches into the cache what Add will need for a packet.
func (m *Monitor) Prefetch(u flow.Upcoming) {
	if m.sampler.Prefetch(u.Requester); u.Role == flow.Answer {
		m.baselines.prefetch(u.Requester)
	}
}

// back returns the route opposite to one. Between two QPs of one port, that is the same route.
func (p *pair) back(way int) *route {
	if p.routes[0].Route == p.routes[1].Route {
		return &p.routes[way]
	}
	return &p.routes[1-way]
}

// open makes sure that a flow's pair of ports is the one that has its number.
func (m *Monitor) open(f *flow.Flow) {
	index, way := f.Ports()
	if index >= len(m.pairs) {
		m.pairs = append(m.pairs, make([]*pair, index+1-len(m.pairs))...)
	}
	there := m.tracker.Key(f).Route
	if old := m.pairs[index]; old != nil {
		if *old.routes[way].Route == there {
			return
		}
		for i := range old.routes {
			if r := &old.routes[i]; r.isSlow() {
				m.end(r, false)
			}
		}
	}
	two := new(pair)
	two.routes[way].Route = new(there)
	if two.routes[1-way].Route = two.routes[way].Route; there.Src != there.Dst {
		two.routes[1-way].Route = new(there.Reverse())
	}
	m.pairs[index] = two
}

// keep remembers a slowdown that is over, in place of the oldest if need be.
func (m *Monitor) keep(s capfile.Slowdown) {
	if len(m.ended) == maxSlowdowns {
		m.ended, m.omitted = m.ended[1:], m.omitted+1
	}
	m.ended = append(m.ended, s)
}

// Began returns the slowdowns that have been confirmed since the last call, up to maxSlowdowns. They are valid until the next Add.
func (m *Monitor) Began() []capfile.Slowdown {
	began := m.began
	m.began = m.began[:0]
	return began
}

// Slowdowns returns those that are remembered, ended or not, in the order in which they began, and how many are not.
func (m *Monitor) Slowdowns() (all []capfile.Slowdown, omitted uint64) {
	all = slices.Clone(m.ended)
	for _, two := range m.pairs {
		for way := 0; two != nil && way < len(two.routes); way++ {
			if r := &two.routes[way]; r.isSlow() {
				all = append(all, r.slowdown())
			}
		}
	}
	slices.SortStableFunc(all, func(x, y capfile.Slowdown) int { return x.From.Compare(y.From) })
	return all, m.omitted
}

// Unjudged counts the answers whose latency there was no room to judge.
func (m *Monitor) Unjudged() uint64 { return m.unjudged }
