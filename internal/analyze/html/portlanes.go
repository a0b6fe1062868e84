package html

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/text"
)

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
