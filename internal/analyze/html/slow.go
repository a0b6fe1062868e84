package html

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// maxSlowCharts is how many of the routes that slowed get charts. The table has them all. A chart marks maxSlowBands of their times.
const maxSlowCharts, maxSlowBands = 4, 50

// slowCards show each route that slowed, with its latency and its rate second by second.
func slowCards(r *analyze.Report) []card {
	var slowed []capfile.Slowdown
	for i := range r.Findings {
		slowed = append(slowed, r.Findings[i].Slowdowns()...)
	}
	if len(slowed) == 0 {
		return nil
	}
	t := newTable("", "Requests", "When", "#Usual", "#Then", "#Resent", "#CNPs", "#CE marks")
	var out card
	var charted []flow.Route
	for _, s := range slowed {
		t.add(arrows(s.Route().String()), text.Span(s.From, s.To), duration(s.Usual), duration(s.During),
			unlessZero(s.Retransmissions), unlessZero(s.CNPs), unlessZero(s.Marked))
		if len(charted) < maxSlowCharts && !slices.Contains(charted, s.Route()) {
			charted, out.Charts = append(charted, s.Route()), append(out.Charts, routeCharts(r, s.Route(), slowed)...)
		}
	}
	out.Tables = []*table{t.dropEmptyColumns()}
	return []card{out}
}

// routeCharts prefers the daemon's timeline, which reaches back beyond the frames.
func routeCharts(r *analyze.Report, route flow.Route, slowed []capfile.Slowdown) []*chart {
	for _, t := range append(slices.Clip(r.Timelines), r.Peers.Timeline) {
		i := slices.IndexFunc(t.Peers, func(p capfile.PeerSeries) bool { return p.Route() == route })
		if i < 0 {
			continue
		}
		origin := r.Start
		if origin.IsZero() {
			origin = t.Start
		}
		latency := secondsChart("Median latency", &t, origin, timeUnits, func(second int) (float64, bool) {
			n := t.Peers[i].Latency.At(second)
			return float64(n.N), n.Known && n.N > 0
		})
		rate := secondsChart("Throughput", &t, origin, rateUnits, func(second int) (float64, bool) {
			n := t.Peers[i].Bytes.At(second)
			return 8 * float64(n.N), n.Known
		})
		charts := slices.DeleteFunc([]*chart{latency, rate}, func(c *chart) bool { return c == nil })
		for _, c := range charts {
			c.Caption = arrows(route.String())
			for _, s := range slowed {
				if s.Route() == route && len(c.Bands) < maxSlowBands {
					c.shade("band", interval{float64(s.From.Sub(origin)), float64(s.To.Sub(origin))}, "slow from "+text.Span(s.From, s.To))
				}
			}
		}
		return charts
	}
	return nil
}

// secondsChart plots a value for each second of a timeline, and leaves a gap where there is none. It is nil without any.
func secondsChart(title string, t *capfile.Timeline, origin time.Time, units []unit, value func(second int) (float64, bool)) *chart {
	var stretches [][]point
	x, y, open := nothing, interval{0, 1}, false
	for second := max(t.Seconds-2*maxCounterPoints, 0); second < t.Seconds; second++ {
		v, known := value(second)
		if known && !open {
			stretches = append(stretches, nil)
		}
		if open = known; !known {
			continue
		}
		from, last := float64(t.Start.Sub(origin))+1e9*float64(second), &stretches[len(stretches)-1]
		// The last point only ends the step before it, so the next second takes its place.
		*last = append((*last)[:max(len(*last)-1, 0)], point{from, v}, point{from + 1e9, v})
		x, y = x.with(from).with(from+1e9), y.with(v*1.05)
	}
	if stretches == nil {
		return nil
	}
	c := newChart(title, false, smallHeight, x, y)
	c.timeAxis()
	c.valueAxis(units)
	for _, points := range stretches {
		c.steps("data", points)
	}
	return c
}
