package latency

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// keptSeconds is as far back as a port's counters go.
	keptSeconds = 1024
	// routesPerSecond are kept of each second, and routesShown are in a timeline: the troubled ones first, then the busiest.
	routesPerSecond, routesShown = 128, 64
	// slowdownsShown are in a timeline, the latest first.
	slowdownsShown = 1024
	oneSecond      = int64(time.Second)
	// lateFrames is how far before a second a frame may be, and still count for it. Further back, the clock was set.
	lateFrames = int64(10 * time.Millisecond)
)

// traffic is what a route carried in one second.
type traffic struct {
	route                 *flow.Route
	bytes                 uint64
	latency               time.Duration
	retransmissions, cnps uint32
	slow                  bool
}

// compareTraffic puts first what is most worth keeping.
func compareTraffic(x, y *traffic) int {
	rank := func(t *traffic) int {
		switch {
		case t.slow:
			return 2
		case t.retransmissions > 0:
			return 1
		}
		return 0
	}
	return cmp.Or(rank(y)-rank(x), cmp.Compare(y.bytes, x.bytes))
}

// second has the routes that carried anything in it. It does not change once it is made.
type second struct {
	unix   int64
	routes []traffic
	// omitted counts the routes that there was no room for, and is at least 1 if one was not even followed.
	omitted uint64
}

// history is the traffic of the last seconds. One without frames takes no room and no work.
type history struct {
	past []second
	// number counts the seconds that have had frames. The last began at start, and active are its routes.
	number  uint64
	start   int64
	active  []*route
	crowded bool
	// blind are the stretches of seconds in which frames may have been lost.
	blind   [][2]int64
	scratch []traffic
}

func (h *history) holds(wall int64) bool {
	return uint64(wall-h.start+lateFrames) < uint64(oneSecond+lateFrames) && h.number != 0
}

// count returns the route, after listing it for the present second.
func (h *history) count(r *route) *route {
	if r.counted != h.number {
		r.counted, r.now, h.active = h.number, traffic{route: r.Route}, append(h.active, r)
		r.latencies.Reset()
	}
	return r
}

// begin ends the present second, and begins the one that has a time.
func (h *history) begin(wall int64) {
	if h.number != 0 {
		h.past = append(h.past, h.present())
	}
	unix := wall / oneSecond
	for len(h.past) > 0 && h.past[0].unix < unix-keptSeconds {
		h.past[0], h.past = second{}, h.past[1:]
	}
	for len(h.past) > 0 && h.past[len(h.past)-1].unix >= unix { // The clock was set back.
		h.past = h.past[:len(h.past)-1]
	}
	clear(h.active)
	h.number, h.start, h.active, h.crowded = h.number+1, unix*oneSecond, h.active[:0], false
}

func (h *history) present() second {
	all := h.scratch[:0]
	for _, r := range h.active {
		r.now.latency, r.now.slow = r.latencies.Median(), r.isSlow()
		all = append(all, r.now)
	}
	if h.scratch = all; len(all) > routesPerSecond {
		slices.SortStableFunc(all, func(x, y traffic) int { return compareTraffic(&x, &y) })
	}
	s := second{unix: h.start / oneSecond, routes: slices.Clone(all[:min(len(all), routesPerSecond)])}
	if s.omitted = uint64(len(all) - len(s.routes)); h.crowded {
		s.omitted++
	}
	return s
}

// AddGap tells that frames may have been lost between two times of the capture's own clock.
func (m *Monitor) AddGap(from, to int64) {
	h, gap := &m.history, [2]int64{from / oneSecond, to / oneSecond}
	if n := len(h.blind); n > 0 && (gap[0] <= h.blind[n-1][1]+1 && gap[1] >= h.blind[n-1][0]-1 || n == 2*keptSeconds) {
		gap, h.blind = [2]int64{min(gap[0], h.blind[n-1][0]), max(gap[1], h.blind[n-1][1])}, h.blind[:n-1]
	}
	for len(h.blind) > 0 && h.blind[0][1] < h.start/oneSecond-keptSeconds {
		h.blind = h.blind[1:]
	}
	h.blind = append(h.blind, gap)
}
