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
	p.slowdowns, p.omitted = m.Slowdowns()
	return p.Since(since)
}

// Since returns the Past with only the slowdowns that were not over by a time.
func (p Past) Since(at int64) Past {
	all := len(p.slowdowns)
	p.slowdowns = slices.DeleteFunc(slices.Clone(p.slowdowns), func(s capfile.Slowdown) bool { return s.To.UnixNano() < at })
	if len(p.slowdowns) < all { // Those that were forgotten are too old to be missed.
		p.omitted = 0
	}
	p.keepLatest()
	return p
}

func (p *Past) keepLatest() {
	if excess := len(p.slowdowns) - slowdownsShown; excess > 0 {
		p.slowdowns, p.omitted = p.slowdowns[excess:], p.omitted+uint64(excess)
	}
}

// Add adds the Past of a Monitor that took other frames of the same stream.
func (p *Past) Add(other Past) {
	all := slices.Concat(p.seconds, other.seconds)
	slices.SortStableFunc(all, func(x, y second) int { return cmp.Compare(x.unix, y.unix) })
	p.seconds = all[:0]
	for _, s := range all {
		if n := len(p.seconds); n > 0 && p.seconds[n-1].unix == s.unix {
			p.seconds[n-1] = p.seconds[n-1].plus(s)
		} else {
			p.seconds = append(p.seconds, s)
		}
	}
	p.blind, p.slowdowns, p.omitted = slices.Concat(p.blind, other.blind), slices.Concat(p.slowdowns, other.slowdowns), p.omitted+other.omitted
	slices.SortStableFunc(p.slowdowns, func(x, y capfile.Slowdown) int { return x.From.Compare(y.From) })
	p.keepLatest()
}

// plus returns a second as two Monitors saw it. A route is in both if the second one took over from the first.
func (s second) plus(other second) second {
	s.routes, s.omitted = slices.Clone(s.routes), s.omitted+other.omitted
	index := map[flow.Route]int{}
	for i, t := range s.routes {
		index[*t.route] = i
	}
	for _, t := range other.routes {
		if i, ok := index[*t.route]; ok {
			sum := &s.routes[i]
			sum.bytes, sum.retransmissions, sum.cnps = sum.bytes+t.bytes, sum.retransmissions+t.retransmissions, sum.cnps+t.cnps
			sum.latency, sum.slow = cmp.Or(t.latency, sum.latency), sum.slow || t.slow
		} else {
			s.routes = append(s.routes, t)
		}
	}
	return s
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
