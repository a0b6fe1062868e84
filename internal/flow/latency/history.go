package latency

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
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

// Past is what a Monitor remembered at some time. It is quick to take, and any goroutine may use it.
type Past struct {
	seconds   []second
	blind     [][2]int64
	slowdowns []capfile.Slowdown
	omitted   uint64
}

// Past returns the seconds that are remembered now, and the slowdowns that were not over by a time.
func (m *Monitor) Past(since int64) Past {
	h := &m.history
	p := Past{seconds: slices.Clone(h.past), blind: slices.Clone(h.blind)}
	if h.number != 0 {
		p.seconds = append(p.seconds, h.present())
	}
	all, omitted := m.Slowdowns()
	p.slowdowns = slices.DeleteFunc(all, func(s capfile.Slowdown) bool { return s.To.UnixNano() < since })
	if len(p.slowdowns) == len(all) { // Otherwise those that were forgotten are too old to be missed.
		p.omitted = omitted
	}
	if excess := len(p.slowdowns) - slowdownsShown; excess > 0 {
		p.slowdowns, p.omitted = p.slowdowns[excess:], p.omitted+uint64(excess)
	}
	return p
}

// AddGap is like that of a Monitor.
func (p *Past) AddGap(from, to int64) {
	p.blind = append(p.blind, [2]int64{from / oneSecond, to / oneSecond})
}

// Timeline returns one that spans the last seconds with frames, and has only peers.
func (p *Past) Timeline() (t capfile.Timeline) {
	if n := len(p.seconds); n > 0 {
		t.Start, t.Seconds = time.Unix(p.seconds[0].unix, 0).UTC(), int(p.seconds[n-1].unix-p.seconds[0].unix)+1
		p.AddTo(&t)
	}
	return t
}

// AddTo gives a timeline the slowdowns, and the peers of its seconds.
func (p *Past) AddTo(t *capfile.Timeline) {
	start := t.Start.Unix()
	t.Slowdowns, t.SlowdownsOmitted = p.slowdowns, p.omitted
	seconds := slices.DeleteFunc(slices.Clone(p.seconds), func(s second) bool { return s.unix < start || s.unix >= start+int64(t.Seconds) })
	shown, omitted := choose(seconds)

	// seen is set for the seconds that lost no frame, and blank is the value of a route that a second does not list.
	seen := slices.Repeat([]bool{true}, t.Seconds)
	for _, gap := range p.blind {
		for i := max(gap[0], start); i <= min(gap[1], start+int64(t.Seconds)-1); i++ {
			seen[i-start] = false
		}
	}
	blank := make([]packet.Count, t.Seconds)
	for i := range blank {
		blank[i].Known = seen[i]
	}
	listed := map[flow.Route][]*traffic{}
	for _, route := range shown {
		listed[route] = make([]*traffic, t.Seconds)
	}
	for _, s := range seconds {
		if s.omitted > 0 {
			blank[s.unix-start].Known = false
		}
		for i := range s.routes {
			if own := listed[*s.routes[i].route]; own != nil {
				own[s.unix-start] = &s.routes[i]
			}
		}
	}
	t.Peers, t.PeersOmitted = nil, omitted
	for _, route := range shown {
		t.Peers = append(t.Peers, seriesOf(route, listed[route], blank, seen))
	}
}

// choose returns the routes to show, and at least how many others there were.
func choose(seconds []second) (shown []flow.Route, omitted uint64) {
	sums, most := map[flow.Route]*traffic{}, 0
	for _, s := range seconds {
		most = max(most, len(s.routes)+int(s.omitted))
		for _, t := range s.routes {
			if sum := sums[*t.route]; sum == nil {
				sums[*t.route] = new(t)
			} else {
				sum.bytes, sum.retransmissions, sum.slow = sum.bytes+t.bytes, max(sum.retransmissions, t.retransmissions), sum.slow || t.slow
			}
		}
	}
	shown = slices.SortedFunc(maps.Keys(sums), func(x, y flow.Route) int {
		return cmp.Or(compareTraffic(sums[x], sums[y]), slices.Compare(x.Src[:], y.Src[:]), slices.Compare(x.Dst[:], y.Dst[:]))
	})
	shown = shown[:min(len(shown), routesShown)]
	return shown, uint64(max(most, len(sums)) - len(shown))
}

// seriesOf keeps the latency of a second that lost frames, since the requests that were timed still tell it.
func seriesOf(route flow.Route, listed []*traffic, blank []packet.Count, seen []bool) capfile.PeerSeries {
	bytes, latency, retransmissions, cnps := slices.Clone(blank), slices.Clone(blank), slices.Clone(blank), slices.Clone(blank)
	for i, t := range listed {
		if t != nil && seen[i] {
			bytes[i], retransmissions[i], cnps[i] = packet.Exactly(t.bytes), packet.Exactly(uint64(t.retransmissions)), packet.Exactly(uint64(t.cnps))
		}
		if t != nil && (seen[i] || t.latency > 0) {
			latency[i] = packet.Exactly(uint64(t.latency))
		}
	}
	return capfile.PeerSeries{Src: route.Src, Dst: route.Dst, Bytes: capfile.Trimmed(bytes), Latency: capfile.Trimmed(latency),
		Retransmissions: capfile.Trimmed(retransmissions), CNPs: capfile.Trimmed(cnps)}
}
