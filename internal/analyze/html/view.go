package html

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

// margin is the share of its time that a figure adds at each end.
const margin = 0.012

// view is the time that a chart shows. Its x counts nanoseconds from the start, which a float holds exactly enough.
type view struct{ conn.Span }

// reading is a value that held for a time.
type reading struct {
	conn.Span
	value float64
}

// line is readings in order. Where one does not adjoin the next, nothing is known, and the line breaks.
type line struct {
	name, class string
	readings    []reading
}

// lineClasses are those of the two directions.
var lineClasses = [2]string{"data", "second"}

func spanBetween(from, to time.Time) conn.Span {
	if to.Before(from) {
		to = from
	}
	return conn.Span{From: from.UnixNano(), To: to.UnixNano()}
}

func length(s conn.Span) float64 { return float64(s.To - s.From) }

// hull gathers the least span that holds some others.
type hull struct {
	conn.Span
	ok bool
}

func (h *hull) add(s conn.Span) {
	if !h.ok {
		h.Span, h.ok = s, true
	}
	h.From, h.To = min(h.From, s.From), max(h.To, s.To)
}

func spanOf(lines []line) (span conn.Span, ok bool) {
	var h hull
	for _, l := range lines {
		if n := len(l.readings); n > 0 {
			h.add(conn.Span{From: l.readings[0].From, To: l.readings[n-1].To})
		}
	}
	return h.Span, h.ok
}

func (v view) x() interval { return interval{0, length(v.Span)} }

func (v view) at(ns int64) float64 { return float64(ns - v.From) }

func (v view) across(s conn.Span) interval {
	return interval{v.at(max(s.From, v.From-1)), v.at(min(s.To, v.To+1))}
}

func (v view) shows(s conn.Span) bool { return s.To >= v.From && s.From <= v.To }

// share returns how much of the view a span takes.
func (v view) share(s conn.Span) float64 {
	return float64(max(min(s.To, v.To)-max(s.From, v.From), 0)) / length(v.Span)
}

func (v view) shade(c *chart, class string, s conn.Span, hint string) {
	if v.shows(s) {
		c.shade(class, v.across(s), hint)
	}
}

func (v view) shadeGaps(c *chart, gaps []conn.Span) {
	for _, gap := range gaps {
		v.shade(c, "gap", gap, "A gap: the capture may lack frames here")
	}
}

// shadeUnknown marks all that lies outside some spans, which are in order.
func (v view) shadeUnknown(c *chart, known []conn.Span, hint string) {
	from := v.From
	for _, s := range append(slices.Clip(known), conn.Span{From: v.To, To: v.To}) {
		// The margins of a figure are no gap.
		if to := min(s.From, v.To); to > from && (from > v.From && to < v.To || float64(to-from) > length(v.Span)*margin) {
			v.shade(c, "gap", conn.Span{From: from, To: to}, hint)
		}
		from = max(from, s.To)
	}
}

// within returns the readings that the view shows, with those that share a pixel joined. The highest stands for them.
func (v view) within(readings []reading) (shown []reading) {
	pixel := length(v.Span) / wideWidth
	for _, r := range readings {
		if r.To <= v.From || r.From >= v.To {
			continue
		}
		if last := len(shown) - 1; last >= 0 && float64(r.To-shown[last].From) < pixel {
			shown[last].To, shown[last].value = r.To, max(shown[last].value, r.value)
		} else {
			shown = append(shown, r)
		}
	}
	return shown
}

// plotLines scales and labels y, and draws the lines. Times that differ by far get a logarithmic scale.
func (v view) plotLines(c *chart, lines []line, among []unit) (logarithmic bool) {
	extent := nothing
	for _, l := range lines {
		for _, r := range v.within(l.readings) {
			extent = extent.with(r.value)
		}
	}
	scale := func(value float64) float64 { return value }
	if logarithmic = among[0] == timeUnits[0] && extent.low >= 1 && extent.high > 30*extent.low; logarithmic {
		scale, c.y = math.Log10, interval{math.Floor(math.Log10(extent.low) - 0.1), math.Log10(extent.high) + 0.15}
		for decade := c.y.low; decade <= c.y.high; decade += math.Ceil(c.y.length() * 14 / (c.Bottom - c.Top)) {
			c.yTick(decade, tickText(math.Pow(10, decade), math.Pow(10, decade), unitFor(math.Pow(10, decade), among)))
		}
	} else {
		c.y = interval{0, max(extent.high*1.08, 1)}
		c.valueAxis(among)
	}
	for _, l := range lines {
		shown := v.within(l.readings)
		if len(shown) > 0 && l.name != "" {
			c.Key = append(c.Key, legendEntry{Kind: l.class, Name: l.name})
		}
		v.drawSteps(c, l.class, shown, scale)
	}
	return logarithmic
}

// drawSteps draws a line that holds each value for its time, and shades the area below. What is too short to be seen is a dot.
func (v view) drawSteps(c *chart, class string, readings []reading, scale func(float64) float64) {
	var stroke, area strings.Builder
	var dots []point
	for len(readings) > 0 {
		left := c.atX(v.at(readings[0].From))
		d, n := fmt.Sprintf("M%g %g", left, c.atY(scale(readings[0].value))), 1
		var rest strings.Builder
		for ; n < len(readings) && readings[n].From <= readings[n-1].To; n++ {
			if y := c.atY(scale(readings[n].value)); y != c.atY(scale(readings[n-1].value)) {
				fmt.Fprintf(&rest, "H%gV%g", c.atX(v.at(readings[n].From)), y)
			}
		}
		d += fmt.Sprintf("%sH%g", rest.String(), c.atX(v.at(readings[n-1].To)))
		if c.atX(v.at(readings[n-1].To))-left < 3 {
			dots = append(dots, point{v.at(readings[0].From), scale(readings[0].value)})
		} else {
			stroke.WriteString(d)
			fmt.Fprintf(&area, "%sV%gH%gZ", d, c.Bottom, left)
		}
		readings = readings[n:]
	}
	if stroke.Len() > 0 {
		c.Paths = append(c.Paths, path{Class: "area " + class, D: area.String()}, path{Class: "line " + class, D: stroke.String()})
	}
	c.dots("dense "+class, dots)
}
