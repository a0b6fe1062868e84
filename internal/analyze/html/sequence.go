package html

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	sequenceHeight = 250
	maxSymbols     = 16 // of one kind in one chart; further marks are dots of its colour
	// A close-up shows this many PSNs before the trouble.
	leadIn = 8
)

type legendEntry struct{ Kind, Name, Meaning string }

// markStyles is in drawing order: the rarer and graver lie on top.
var markStyles = []struct {
	mark conn.MarkKind
	legendEntry
}{
	{conn.MarkCNP, legendEntry{"cnp", "CNP", "the receiver saw congestion and asks for a lower rate"}},
	{conn.MarkRetransmission, legendEntry{"resent", "Retry", "the sender went back to this PSN"}},
	{conn.MarkRNR, legendEntry{"rnr", "RNR NAK", "the receiver had no buffer posted"}},
	{conn.MarkNAK, legendEntry{"nak", "NAK", "the receiver missed or refused this PSN"}},
}

// legend explains the marks that the connection has.
func legend(c *conn.Connection) []legendEntry {
	a, b := &c.Directions[0], &c.Directions[1]
	var entries []legendEntry
	if len(a.Points)+len(b.Points) > 0 {
		entries = append(entries, legendEntry{"data", "Request frame", "(a sample, if there are many)"})
	}
	for _, s := range markStyles {
		is := func(m conn.Mark) bool { return m.Kind == s.mark }
		if slices.ContainsFunc(a.Marks, is) || slices.ContainsFunc(b.Marks, is) {
			entries = append(entries, s.legendEntry)
		}
	}
	return entries
}

// sequence is the requests of one direction, with times counted from origin.
type sequence struct {
	*conn.Direction
	origin int64
}

func (s sequence) at(p conn.Point) point {
	return point{float64(p.Time - s.origin), float64(p.PSN)}
}

// extent is the box around the points and marks that keep accepts.
func (s sequence) extent(keep func(point) bool) (x, y interval) {
	x, y = nothing, nothing
	take := func(p point) {
		if keep(p) {
			x, y = x.with(p.x), y.with(p.y)
		}
	}
	for _, p := range s.Points {
		take(s.at(p))
	}
	for _, m := range s.Marks {
		take(s.at(m.Point))
	}
	return x, y
}

// episode returns the marks that belong to the finding, or else to the first PSN in trouble.
func (s sequence) episode(f finding.Finding) []conn.Mark {
	if len(s.Marks) == 0 {
		return nil
	}
	if f.Side != "" {
		f.Frames = nil // they are another file's
	}
	first := max(0, slices.IndexFunc(s.Marks, func(m conn.Mark) bool {
		return f.PSN != nil && uint32(m.PSN&flow.PSNMask) == *f.PSN || slices.Contains(f.Frames, m.Frame)
	}))
	var marks []conn.Mark
	for _, m := range s.Marks {
		if m.PSN == s.Marks[first].PSN || slices.Contains(f.Frames, m.Frame) {
			marks = append(marks, m)
		}
	}
	return marks
}

// window is the box that shows an episode from the first try of its PSN.
func (s sequence) window(episode []conn.Mark) (x, y interval) {
	x = nothing
	lowest := episode[0].PSN
	for _, m := range episode {
		x, lowest = x.with(s.at(m.Point).x), min(lowest, m.PSN)
	}
	if i := slices.IndexFunc(s.Points, func(p conn.Point) bool { return p.PSN == lowest }); i >= 0 {
		x = x.with(s.at(s.Points[i]).x)
	}
	share := 0.6
	if len(episode) > 3 {
		share = 0.1 // the retries are the picture, and not what surrounds them
	}
	around := x.padded(share, 2000)
	return s.extent(func(p point) bool { return around.contains(p.x) && p.y >= float64(lowest-leadIn) })
}

// sequenceCharts plots PSN against time, with a close-up of the trouble if that shows more.
func sequenceCharts(d *conn.Direction, name string, f finding.Finding, origin int64) []*chart {
	if len(d.Points)+len(d.Marks) == 0 {
		return nil
	}
	s := sequence{d, origin}
	x, y := s.extent(func(point) bool { return true })
	episode := s.episode(f)
	if len(episode) == 0 {
		return []*chart{s.plot("PSN against time", name, true, sequenceHeight*3/4, x, y)}
	}
	nearX, nearY := s.window(episode)
	if nearX.length() >= x.length()/2 && nearY.length() >= y.length()/3 {
		whole := s.plot("PSN against time", name, true, sequenceHeight, x, y)
		s.annotate(whole, episode)
		return []*chart{whole}
	}
	whole := s.plot("PSN against time", name, false, sequenceHeight, x, y)
	whole.shade("band", nearX, "The time of the close-up")
	near := s.plot("Close-up", fmt.Sprintf("the shaded time, around PSN %d", episode[0].PSN&flow.PSNMask), false, sequenceHeight, nearX, nearY)
	s.annotate(near, episode)
	return []*chart{whole, near}
}

func (s sequence) annotate(c *chart, episode []conn.Mark) {
	first := episode[0]
	retries := 0
	for _, m := range episode {
		if m.PSN == first.PSN && m.Kind == conn.MarkRetransmission {
			retries++
		}
	}
	text := fmt.Sprintf("PSN %d", first.PSN&flow.PSNMask)
	if retries > 1 {
		text += fmt.Sprintf(": %d retries marked", retries)
	}
	c.callout(s.at(first.Point), text)
}

func (s sequence) plot(title, caption string, wide bool, height int, x, y interval) *chart {
	c := newChart(title, wide, height, x.padded(0.03, 100), y.padded(0.07, 1))
	c.Caption = caption
	c.clockAxis(s.origin)
	values, _ := ticks(c.y, 6)
	for _, v := range values {
		c.yTick(v, number(int64(v)&flow.PSNMask))
	}
	inside := func(p point) bool { return c.x.contains(p.x) && c.y.contains(p.y) }
	var points []point
	for _, p := range s.Points {
		if inside(s.at(p)) {
			points = append(points, s.at(p))
		}
	}
	c.dots("data", points)
	for _, style := range markStyles {
		var crowd []point
		symbols := 0
		for _, m := range s.Marks {
			p := s.at(m.Point)
			switch {
			case m.Kind != style.mark || !inside(p):
			case symbols == maxSymbols:
				crowd = append(crowd, p)
			default:
				symbols++
				c.Symbols = append(c.Symbols, symbol{c.atX(p.x), c.atY(p.y), style.Kind, markHint(style.Name, m)})
			}
		}
		c.dots(style.Kind, crowd)
	}
	return c
}

func markHint(name string, m conn.Mark) string {
	return fmt.Sprintf("%s: PSN %d, frame %d, at %s", name, m.PSN&flow.PSNMask, m.Frame, exactClock(m.Time))
}
