package html

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	laneHeight, rowHeight = 62, 12
	// A figure has this many ports, counters and sources of pauses. The tables further down have the rest.
	maxPorts, maxCounters, maxPauses = 8, 8, 4
	// A plot is drawn in preference to a coarser or wider one if it has fewestSteps in view.
	fewestSteps = 8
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

// choose returns the first plot that is fine enough for the view, and then one that covers much more of it, if any does.
func (v view) choose(plots []plot) (chosen []plot) {
	var covered float64
	var coarse []plot
	for _, p := range plots {
		shown, step := 0, math.Inf(1)
		for _, l := range p.lines {
			for _, r := range l.readings {
				if v.shows(r.Span) && r.value > 0 {
					shown, step = shown+1, min(step, length(r.Span))
				}
			}
		}
		var share float64
		for _, known := range p.known {
			share += v.share(known)
		}
		if p.lives != (conn.Span{}) {
			share = min(share, v.share(p.lives))
		}
		switch {
		case shown == 0 || share < 0.03:
		case step*fewestSteps > length(v.Span):
			if step*2 <= length(v.Span) {
				coarse = append(coarse, p)
			}
		case len(chosen) < 2 && share > 3*covered:
			chosen, covered = append(chosen, p), share
		}
	}
	if chosen == nil {
		return coarse[:min(len(coarse), 1)]
	}
	return chosen
}

// addTraffic draws the frames, the throughput and the latency.
func (f *timeFigure) addTraffic(e *evidence) {
	f.addFaults(e)
	f.addFrames(e)
	for _, p := range f.choose(e.throughput) {
		f.addPlot("Throughput", p, rateUnits)
	}
	for _, p := range f.choose(e.latency) {
		f.addPlot("Latency", p, timeUnits)
	}
	// The frames' own marks are more exact, where they reach.
	if e.about.Connection == nil || len(e.resent) > 0 && e.resent[0].To <= e.Start.UnixNano() {
		f.addRises("Frames sent again", "Frames sent again between the two hosts", "resent", e.resent, 0)
	}
}

func (f *timeFigure) addPlot(title string, p plot, among []unit) {
	c := f.chart(f.Bottom+10, f.Bottom+10+laneHeight)
	f.shadeUnknown(c, p.known, "Not known")
	l := &lane{Title: title, Hint: title + ": " + p.of, Top: c.Top - 4, Chart: c}
	if f.plotLines(c, p.lines, among) {
		l.Title += ", logarithmic"
	}
	l.Lines = []laneText{{c.Top + 21, "", clip(p.of, 27)}}
	for _, key := range c.Key {
		l.Lines = append(l.Lines, laneText{c.Top + 21 + 14*float64(len(l.Lines)), key.Kind, "● " + shortened(key.Name, 24)})
	}
	f.Lanes, f.Bottom = append(f.Lanes, l), c.Bottom+4
}

// shortened cuts the middle out of a long name, as the end of an IPv6 address is what tells hosts apart.
func shortened(name string, most int) string {
	if len(name) <= most {
		return name
	}
	return name[:most/2-2] + "…" + name[len(name)-most/2-1:]
}

// addFaults shows when the other errors and warnings were, of any connection.
func (f *timeFigure) addFaults(e *evidence) {
	var c *chart
	for _, severity := range []conn.Severity{conn.Warning, conn.Error} {
		var spans []conn.Span
		for i := range e.Faults() {
			if fault := &e.Findings[i]; fault.Severity == severity && fault != e.Lead() && plausible(fault.Time) {
				course := e.Course(fault)
				spans = append(spans, spanBetween(course.From, cmp.Or(course.LastTry, course.To)))
			}
		}
		for _, s := range conn.Joined(spans, 0) {
			if c == nil && f.shows(s) {
				c = f.addRow("Other faults", "The other errors and warnings, of any connection", rowHeight)
			}
			f.shade(c, "fault "+string(severity), s, "From "+exactClock(s.From)+": see the findings")
		}
	}
}

// addFrames shows what time the capture has frames of, and on that the retries and NAKs of the story's connection.
func (f *timeFigure) addFrames(e *evidence) {
	if !slices.ContainsFunc(e.framed, f.shows) && !slices.ContainsFunc(e.Gaps, f.shows) {
		return
	}
	c := f.addRow("Frames", "The time of which the capture has frames", rowHeight)
	for _, s := range e.framed {
		f.shade(c, "held", s, "The capture has this time's frames")
	}
	f.shadeUnknown(c, e.framed, "The capture lacks this time's frames, or some of them")
	if e.about.Connection == nil {
		return
	}
	for _, style := range markStyles {
		taken := map[int]bool{}
		for from := range e.about.Connection.Directions {
			for _, m := range e.about.Connection.Directions[from].Marks {
				if x := c.atX(f.at(m.Time)); m.Kind == style.mark && f.shows(conn.Span{From: m.Time, To: m.Time}) && !taken[int(x/6)] {
					taken[int(x/6)], c.Symbols = true, append(c.Symbols, symbol{x, (c.Top + c.Bottom) / 2, style.Kind, markHint(style.Name, m)})
				}
			}
		}
		if len(taken) > 0 {
			f.Legend = append(f.Legend, style.legendEntry)
		}
	}
}

// ownSpan returns a time that a host recorded by this end's clock.
func ownSpan(s conn.Span, ahead time.Duration) conn.Span {
	return conn.Span{From: s.From - int64(ahead), To: s.To - int64(ahead)}
}

// addPorts draws each port's link, the pauses, and the counters of trouble that rose in view.
func (f *timeFigure) addPorts(e *evidence) {
	type counter struct {
		*conn.Track
		port *portTracks
	}
	var risen []counter
	for i := range e.ports {
		port := &e.ports[i]
		f.addLink(port)
		for _, t := range port.tracks {
			if t.IsTrouble() && t.Within(ownSpan(f.Span, -port.Ahead)) > 0 {
				risen = append(risen, counter{t, port})
			}
		}
	}
	f.addPauses(e)
	gravity := []string{"qp-errors", "link", "loss", "discards", "pause", "rnr", "congestion"}
	slices.SortStableFunc(risen, func(x, y counter) int { return slices.Index(gravity, x.Class) - slices.Index(gravity, y.Class) })
	for _, t := range risen[:min(len(risen), maxCounters)] {
		class, name := "resent", t.Name
		if t.Class == "qp-errors" || t.Class == "link" {
			class = "nak"
		}
		if t.port.Remote {
			name += ", peer"
		} else if len(e.ports) > 1 && !e.ports[1].Remote && !e.ports[0].Remote {
			name = t.Port + " " + name
		}
		if c := f.addRises(name, t.Name+" of "+portName(t.port.Port), class, t.Rises, t.port.Ahead); c != nil {
			known := slices.Clone(t.Known)
			for i := range known {
				known[i] = ownSpan(known[i], t.port.Ahead)
			}
			f.shadeUnknown(c, known, "The counter was not read")
		}
	}
	if more := len(risen) - maxCounters; more > 0 {
		f.addRow("and "+plural(more, "more counter"), "", rowHeight)
	}
}

func portName(p finding.Port) string {
	if p.Remote {
		return clip(p.Name, maxName) + ", peer"
	}
	return clip(p.Name, maxName)
}

// addRises draws a column for each rise, and says how much that is in all. It returns nil if there is none in view.
func (f *timeFigure) addRises(title, hint, class string, rises []conn.Rise, ahead time.Duration) *chart {
	var readings []reading
	var total uint64
	for _, rise := range rises {
		if s := ownSpan(rise.Span, ahead); s.To > f.From && s.From < f.To {
			readings, total = append(readings, reading{s, float64(rise.N)}), total+rise.N
		}
	}
	// One reading that fills the view says nothing of when.
	if len(readings) == 0 || length(readings[0].Span) > 2*length(f.Span) {
		return nil
	}
	readings, hint = f.within(readings), hint+": "+count(total)+" in this time"
	c := f.addRow(title, hint, rowHeight+2)
	c.Bare, c.y = false, interval{0, slices.MaxFunc(readings, func(x, y reading) int { return cmp.Compare(x.value, y.value) }).value}
	l := f.Lanes[len(f.Lanes)-1]
	l.Title, l.Plain, l.Total = clip(title, 30), true, "+"+briefCount(total)
	var d strings.Builder
	for _, r := range readings {
		left := c.atX(f.at(r.From))
		fmt.Fprintf(&d, "M%g %gV%gH%.1fV%gZ", left, c.Bottom, min(c.atY(r.value), c.Bottom-3), max(c.atX(f.at(r.To))-1, left+2), c.Bottom)
	}
	c.Paths = append(c.Paths, path{Class: "bars " + class, D: d.String(), Hint: hint})
	return c
}

func briefCount(n uint64) string {
	if n < 10_000 {
		return count(n)
	}
	u := unitFor(float64(n), countUnits)
	return fmt.Sprintf("%.3g%s", float64(n)/u.size, u.name)
}

func (f *timeFigure) addLink(port *portTracks) {
	var known []conn.Span
	for _, t := range port.Timelines {
		for second := 0; t.Port == port.Name && second < t.Seconds; second++ {
			from := port.OwnTime(t.Start).UnixNano() + int64(second)*1e9
			switch last := len(known) - 1; {
			case !t.LinkDown.At(second).Known:
			case last >= 0 && known[last].To == from:
				known[last].To += 1e9
			default:
				known = append(known, conn.Span{From: from, To: from + 1e9})
			}
		}
	}
	var outages []conn.Span
	for _, down := range port.Outages(port.Name) {
		s := spanBetween(port.OwnTime(down.From), port.OwnTime(down.To))
		if down.To.IsZero() {
			s.To = max(f.To, s.From)
		}
		outages = append(outages, s)
	}
	if known = conn.Joined(append(known, outages...), 0); !slices.ContainsFunc(known, f.shows) {
		return
	}
	c := f.addRow("Link of "+portName(port.Port), "", rowHeight-4)
	f.Lanes[len(f.Lanes)-1].Top -= 2
	for _, s := range known {
		f.shade(c, "up", s, "The link was up")
	}
	f.shadeUnknown(c, known, "The link was not followed")
	for _, s := range conn.Joined(outages, 0) {
		f.shade(c, "down", s, "The link was down from "+exactClock(s.From))
	}
}

// addPauses draws those of frames. A counter of pauses has its own lane.
func (f *timeFigure) addPauses(e *evidence) {
	drawn := 0
	for _, host := range e.Hosts() {
		for _, source := range host.Pauses.Sources {
			stretches := source.During(ownSpan(f.Span, -host.Ahead))
			if source.Counter != "" || len(stretches) == 0 || drawn == maxPauses {
				continue
			}
			drawn++
			title := "Pauses of priority " + number(source.Priority)
			if source.Priority == conn.WholeLink {
				title = "Pauses of the link"
			}
			c := f.addRow(title, title+" by "+source.Sender, rowHeight)
			for _, s := range stretches {
				f.shade(c, "paused", ownSpan(s.Span(), host.Ahead), "Paused by "+source.Sender+" for "+text.Percent(s.Share())+" of this time")
			}
		}
	}
}
