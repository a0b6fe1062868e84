package html

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// The names of the lanes stand to the left of laneLeft.
	laneLeft = 230
	// maxRules is how many triggers, and how many marks, a figure draws.
	maxRules = 16
	// A close-up is drawn if it shows less than one part in closeUpGain of the whole.
	closeUpGain = 2.2
)

// timeFigure is lanes on one axis of clock time.
type timeFigure struct {
	view
	Title, Caption, Clock string
	Width, Height         int
	Top, Bottom           float64
	Lanes                 []*lane
	Axis                  *chart
	XTicks                []label
	Rules                 []rule
	Pins                  []pin
	Legend                []legendEntry
}

type lane struct {
	Title, Hint string
	// Plain is set for a name that is not ours, and Total stands beside it.
	Plain bool
	Total string
	Top   float64
	Lines []laneText
	Chart *chart
}

type laneText struct {
	Y           float64
	Class, Text string
}

// rule is a line across all lanes.
type rule struct {
	X, Y                      float64
	Class, Text, Anchor, Hint string
}

// timeFigures returns all the time that the evidence covers, and a close-up if the failure is a small part of that.
func timeFigures(r *analyze.Report, marks []Mark) []*timeFigure {
	whole, ok := wholeTime(r, marks)
	if !ok {
		return nil
	}
	e := gather(r)
	all := newTimeFigure(e, "All the evidence", whole, marks)
	near, ok := closeUp(r, whole)
	if !ok {
		return []*timeFigure{all}
	}
	all.shade(all.Axis, "zoom", near, "The time of the close-up")
	return []*timeFigure{newTimeFigure(e, "Close-up", near, marks), all}
}

func widened(s conn.Span, before, after float64) conn.Span {
	return conn.Span{From: s.From - int64(before*length(s)), To: s.To + int64(after*length(s))}
}

// plausible keeps out the times of a damaged file, whose differences would overflow.
func plausible(t time.Time) bool { return t.Year() >= 1970 && t.Year() < 2200 }

// wholeTime leaves out a connection's start if that would squeeze the rest: a QP may be days older than the evidence.
func wholeTime(r *analyze.Report, marks []Mark) (conn.Span, bool) {
	var h hull
	take := func(from, to time.Time, within float64) {
		s := spanBetween(from, to)
		if plausible(from) && (to.IsZero() || plausible(to)) && (!h.ok || within == 0 || float64(h.From-s.From) <= within && float64(s.To-h.To) <= within) {
			h.add(s)
		}
	}
	take(r.Start, r.End, 0)
	for _, t := range r.Timelines {
		take(t.Start, t.Start.Add(time.Duration(t.Seconds)*time.Second), 0)
	}
	steps := cmp.Or(r.Story, &story.Story{}).Steps
	for _, early := range []bool{false, true} {
		covered := length(h.Span)
		for _, s := range steps {
			if !early && s.Stage != story.Connected && s.Stage != story.Healthy && s.Stage != story.Exit {
				take(s.Time, s.End, 0)
			} else if early {
				take(s.Time, s.End, covered)
			}
		}
	}
	if r.Incident != nil {
		take(r.Incident.Triggers[0].Time, time.Time{}, 0)
	}
	for _, m := range marks {
		take(m.Time, time.Time{}, max(length(h.Span), float64(time.Minute)))
	}
	return widened(h.Span, margin, margin), length(h.Span) > 0
}

// closeUp tries the time from the first sign to the failure's end, then what the frames have of that, then all the frames, and then the connection's.
func closeUp(r *analyze.Report, whole conn.Span) (conn.Span, bool) {
	var trouble, inFrames, frames, own hull
	for _, s := range cmp.Or(r.Story, &story.Story{}).Steps {
		if s.Stage != story.FirstSign && s.Stage != story.Failure || !plausible(s.Time) ||
			trouble.ok && s.Stage == story.Failure && s.Source == story.Timeline {
			continue
		}
		if trouble.add(spanBetween(s.Time, s.End)); s.Source == story.Frames {
			inFrames.add(spanBetween(s.Time, s.End))
		}
	}
	if plausible(r.Start) {
		frames.add(spanBetween(r.Start, r.End))
	}
	if r.Story != nil && r.Story.Connection != nil && plausible(r.Story.Connection.Start) {
		own.add(spanBetween(r.Story.Connection.Start, r.Story.Connection.End))
	}
	// A connection that was young when it failed is shown from its start.
	if own.ok && trouble.ok && float64(trouble.From-own.From) < 10*length(trouble.Span) && length(trouble.Span) < float64(time.Second/10) {
		trouble.From = min(trouble.From, own.From)
	}
	// Without frames, the evidence comes by the second.
	if seconds := int64(10 * time.Second); trouble.ok && !inFrames.ok {
		trouble.add(conn.Span{From: trouble.From - seconds, To: trouble.To + seconds/2})
	}
	for _, s := range []conn.Span{widened(trouble.Span, 0.5, 0.12), widened(inFrames.Span, 0.5, 0.12),
		widened(frames.Span, margin, margin), widened(own.Span, margin, 0.3)} {
		if s.From, s.To = max(s.From, whole.From), min(s.To, whole.To); length(s) > 0 && length(s)*closeUpGain < length(whole) {
			return s, true
		}
	}
	return conn.Span{}, false
}

func newTimeFigure(e *evidence, title string, span conn.Span, marks []Mark) *timeFigure {
	f := &timeFigure{view: view{span}, Title: title, Caption: duration(length(span)), Width: wideWidth}
	if length(span) > float64(time.Minute) {
		f.Caption = time.Duration(length(span)).Round(time.Second).String()
	}
	f.addRules(e.Report, marks)
	f.Bottom = f.Top
	for _, add := range []func(){func() { f.addStory(e.Report) }, func() { f.addTraffic(e) }, func() { f.addPorts(e) }} {
		before := f.Bottom
		if add(); f.Bottom > before {
			f.Bottom += 6
		}
	}
	f.Axis = f.chart(f.Top, f.Bottom)
	f.Axis.clockAxis(span.From)
	f.XTicks, f.Clock, f.Height = f.Axis.XTicks, f.Axis.Clock, int(f.Bottom)+marginBottom
	if slices.ContainsFunc(f.Lanes, func(l *lane) bool {
		return slices.ContainsFunc(l.Chart.Bands, func(b band) bool { return b.Class == "gap" })
	}) {
		f.Legend = append(f.Legend, legendEntry{"gap", "Not known:", "a gap in the capture, or a time that was not kept"})
	}
	return f
}

func (f *timeFigure) chart(top, bottom float64) *chart {
	c := newChart("", true, 0, f.x(), interval{})
	c.Left, c.Right, c.Top, c.Bottom = laneLeft, wideWidth-12, top, bottom
	return c
}

// addRow adds a lane that is one line of text high.
func (f *timeFigure) addRow(title, hint string, height float64) *chart {
	c := f.chart(f.Bottom+4, f.Bottom+4+height)
	c.Bare = true
	f.Lanes, f.Bottom = append(f.Lanes, &lane{Title: clip(title, 34), Hint: cmp.Or(hint, title), Top: c.Top - 1, Chart: c}), c.Bottom+4
	return c
}

// addRules labels as many as have room, the marks above the triggers.
func (f *timeFigure) addRules(r *analyze.Report, marks []Mark) {
	var triggers []Mark
	if r.Incident != nil {
		for _, t := range r.Incident.Triggers {
			triggers = append(triggers, Mark{t.Time, t.Text})
		}
	}
	c := f.chart(0, 0)
	for row, all := range [][]Mark{marks, triggers} {
		all = slices.DeleteFunc(slices.Clone(all), func(m Mark) bool { return !plausible(m.Time) || !f.shows(spanBetween(m.Time, m.Time)) })
		slices.SortStableFunc(all, func(x, y Mark) int { return x.Time.Compare(y.Time) })
		if len(all) > 0 {
			f.Top += 15
		}
		free := 0.0
		for _, m := range all[:min(len(all), maxRules)] {
			one := rule{X: c.atX(f.at(m.Time.UnixNano())), Y: f.Top, Class: "info", Text: clip(m.Label, maxName), Anchor: "middle",
				Hint: exactClock(m.Time.UnixNano()) + ": " + arrows(m.Label)}
			if row == 1 {
				one.Class, one.Text = "error", "trigger"
			}
			half := characterWidth * float64(text.Width(one.Text)) / 2
			left := one.X - half
			if one.X+half > wideWidth {
				one.Anchor, left = "end", one.X-2*half
			}
			if left < free {
				one.Text = ""
			} else {
				free = left + 2*half + 6
			}
			f.Rules = append(f.Rules, one)
		}
	}
}
