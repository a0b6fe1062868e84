package html

import (
	"slices"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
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

func routeCharts(r *analyze.Report, route flow.Route, slowed []capfile.Slowdown) (charts []*chart) {
	seconds := r.SecondsOf(route)
	for _, one := range []struct {
		title    string
		readings []reading
		units    []unit
	}{{"Median latency", medians(seconds), timeUnits}, {"Throughput", secondRates(seconds), rateUnits}} {
		if len(one.readings) == 0 {
			continue
		}
		v := view{conn.Span{From: seconds[0].From, To: seconds[len(seconds)-1].To}}
		c := newChart(one.title, false, smallHeight, v.x(), interval{})
		c.Caption = arrows(route.String())
		c.clockAxis(v.From)
		for _, s := range slowed {
			if s.Route() == route && len(c.Bands) < maxSlowBands {
				c.shade("band", v.across(spanBetween(s.From, s.To)), "slow from "+text.Span(s.From, s.To))
			}
		}
		v.plotLines(c, []line{{"", "data", one.readings}}, one.units)
		charts = append(charts, c)
	}
	return charts
}

func medians(seconds []conn.RouteSecond) (all []reading) {
	for _, s := range seconds {
		if s.Latency > 0 {
			all = append(all, reading{s.Span, float64(s.Latency)})
		}
	}
	return all
}

func secondRates(seconds []conn.RouteSecond) (all []reading) {
	for _, s := range seconds {
		if s.Whole {
			all = append(all, reading{s.Span, 8 * float64(s.Bytes)})
		}
	}
	return all
}
