package html

import (
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/flow"
)

// plot is one way to draw a quantity over time.
type plot struct {
	// of says whose it is, and how it was measured.
	of    string
	lines []line
	// known are the times for which there could be a reading.
	known []conn.Span
	// lives, unless it is zero, is the only time in which the plot has anything to show.
	lives conn.Span
}

// evidence is what the lanes of the figures draw.
type evidence struct {
	*analyze.Report
	about *story.Story
	// framed are the times of which the capture has every frame.
	framed []conn.Span
	// The plots of each quantity begin with the one that says most about the story's subject.
	throughput, latency []plot
	resent              []conn.Rise
	ports               []portTracks
}

type portTracks struct {
	finding.Port
	tracks []*conn.Track
}

func gather(r *analyze.Report) *evidence {
	e := &evidence{Report: r, about: cmp.Or(r.Story, &story.Story{})}
	if plausible(r.Start) {
		from, end := r.Start.UnixNano(), r.End.UnixNano()
		if plausible(r.Stopped) {
			end = r.Stopped.UnixNano()
		}
		for _, gap := range append(slices.Clip(r.Gaps), conn.Span{From: end, To: end}) {
			if to := min(gap.From, end); to > from {
				e.framed = append(e.framed, conn.Span{From: from, To: to})
			}
			from = max(from, gap.To)
		}
	}
	e.gatherConnection()
	e.gatherRoute()
	if r.Throughput.Step > 0 && len(r.Throughput.Bytes) > 0 {
		e.throughput = append(e.throughput, e.framePlots("all frames", []trafficLine{{Throughput: r.Throughput}})...)
	}
	e.latency = append(e.latency, e.latencyPlot("all connections", &r.Latencies))
	e.gatherPorts()
	return e
}

// framePlots returns coarse steps first, which are a rate where fine ones would be single frames, and then the fine ones for a close-up.
func (e *evidence) framePlots(of string, flows []trafficLine) []plot {
	plots := []plot{{of: of, known: e.framed}, {of: of, known: e.framed}}
	for i, f := range flows {
		if f.Step > 0 && len(f.Bytes) > 0 {
			for fine, t := range []conn.Throughput{coarsen(f.Throughput), f.Throughput} {
				plots[fine].lines = append(plots[fine].lines, line{f.name, lineClasses[i], e.withSilence(t)})
			}
		}
	}
	return plots
}

// withSilence returns the rates, and 0 for the times before and after in which the capture would have had frames.
func (e *evidence) withSilence(t conn.Throughput) []reading {
	var before, after []reading
	end := t.Start + t.Step*int64(len(t.Bytes))
	for _, s := range e.framed {
		if s.From < t.Start {
			before = append(before, reading{conn.Span{From: s.From, To: min(s.To, t.Start)}, 0})
		}
		if s.To > end {
			after = append(after, reading{conn.Span{From: max(s.From, end), To: s.To}, 0})
		}
	}
	return slices.Concat(before, rates(t, e.Report), after)
}

func (e *evidence) latencyPlot(of string, p *conn.LatencyPlot) plot {
	mean, worst := line{name: "mean", class: "data"}, line{name: "highest", class: "worst"}
	for i, step := range p.Steps {
		if span := (conn.Span{From: p.Start + int64(i)*p.Step, To: p.Start + int64(i+1)*p.Step}); step.Count > 0 {
			mean.readings = append(mean.readings, reading{span, max(step.Sum/float64(step.Count), 1)})
			worst.readings = append(worst.readings, reading{span, max(float64(step.Max), 1)})
		}
	}
	if !slices.ContainsFunc(p.Steps, func(step conn.LatencyStep) bool { return step.Count > 1 }) {
		return plot{of: of, lines: []line{{"each request", "data", mean.readings}}, known: e.framed}
	}
	return plot{of: of, lines: []line{worst, mean}, known: e.framed}
}

func (e *evidence) gatherConnection() {
	c := e.about.Connection
	if c == nil {
		return
	}
	var flows []trafficLine
	timed := &c.Directions[0]
	for from := range c.Directions {
		d := &c.Directions[from]
		flows = append(flows, trafficLine{"from " + c.Ends[from].Address.String(), d.Throughput})
		if d.AckLatency.Count+d.ReadLatency.Count > timed.AckLatency.Count+timed.ReadLatency.Count {
			timed = d
		}
	}
	if c.Ends[0].Address != e.about.Route.Src {
		slices.Reverse(flows) // The sender has the same colour as in its route's lanes.
	}
	e.throughput = e.framePlots("this connection", flows)
	if timed.Latencies != nil {
		e.latency = append(e.latency, e.latencyPlot("this connection", timed.Latencies))
	}
	for _, plots := range [][]plot{e.throughput, e.latency} {
		for i := range plots {
			plots[i].lives = spanBetween(c.Start, c.End)
		}
	}
}

func (e *evidence) gatherRoute() {
	route := e.about.Route
	if route == (flow.Route{}) {
		return
	}
	rate, latency := plot{of: "between the hosts"}, plot{of: "median, between the hosts"}
	for i, way := range slices.Compact([]flow.Route{route, route.Reverse()}) {
		seconds, name := e.SecondsOf(way), "from "+way.Src.String()
		rate.lines = append(rate.lines, line{name, lineClasses[i], secondRates(seconds)})
		latency.lines = append(latency.lines, line{name, lineClasses[i], medians(seconds)})
		for _, s := range seconds {
			if latency.known = append(latency.known, s.Span); s.Whole {
				rate.known = append(rate.known, s.Span)
			}
			if s.Retransmissions > 0 {
				e.resent = append(e.resent, conn.Rise{Span: s.Span, N: s.Retransmissions})
			}
		}
	}
	slices.SortStableFunc(e.resent, func(x, y conn.Rise) int { return cmp.Compare(x.From, y.From) })
	rate.known, latency.known = conn.Joined(rate.known, 0), conn.Joined(latency.known, 0)
	e.throughput, e.latency = append(e.throughput, rate), append(e.latency, latency)
}

// gatherPorts takes those of the story, or else all of this end.
func (e *evidence) gatherPorts() {
	ports, hosts := e.about.Ports, e.Hosts()
	if len(ports) == 0 && len(hosts) > 0 {
		for _, name := range hosts[0].Ports() {
			ports = append(ports, finding.Port{Host: hosts[0], Name: name})
		}
	}
	tracks := map[*conn.Result][]*conn.Track{}
	for _, port := range ports[:min(len(ports), maxPorts)] {
		if tracks[port.Result] == nil {
			tracks[port.Result] = port.Tracks()
		}
		own := slices.DeleteFunc(slices.Clone(tracks[port.Result]), func(t *conn.Track) bool { return t.Port != port.Name })
		e.ports = append(e.ports, portTracks{port, own})
		if ways, ok := conn.BytesOf(own, port.Name); ok && !port.Remote {
			p := plot{of: "port " + clip(port.Name, maxName), known: ways[0].Known}
			for i, name := range []string{"sent", "received"} {
				p.lines = append(p.lines, line{name, lineClasses[i], trackRates(ways[1-i])})
			}
			e.throughput = append(e.throughput, p)
		}
	}
}

// trackRates returns the bits a second of a counter of bytes, which are 0 where it was read and did not rise.
func trackRates(t *conn.Track) (all []reading) {
	rises := t.Rises
	for i, known := range t.Known {
		from := known.From
		for ; len(rises) > 0 && rises[0].From < known.To; rises = rises[1:] {
			rise := rises[0]
			if i > 0 && rise.From == known.From {
				from = rise.To // It may include what passed while the counter was not read.
				continue
			}
			rate := float64(rise.N) * 8e9 / max(length(rise.Span), 1)
			if last := len(all) - 1; last >= 0 && all[last].Span == rise.Span {
				all[last].value += rate
				continue
			} else if rise.From > from {
				all = append(all, reading{conn.Span{From: from, To: rise.From}, 0})
			}
			all, from = append(all, reading{rise.Span, rate}), rise.To
		}
		if from < known.To {
			all = append(all, reading{conn.Span{From: from, To: known.To}, 0})
		}
	}
	return all
}
