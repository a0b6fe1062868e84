package html

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

const (
	laneHeight, rowHeight = 62, 12
	// A figure has this many ports, counters and sources of pauses. The tables further down have the rest.
	maxPorts, maxCounters, maxPauses = 8, 8, 4
	// A plot is drawn in preference to a coarser or wider one if it has fewestSteps in view.
	fewestSteps = 8
)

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
