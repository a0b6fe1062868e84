package finding

import (
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

// pausedThen explains a finding by the pauses of its time, or returns nil. Its own priority must have been paused on its own
// link from the start, and for a good part of that time.
func pausedThen(f *Finding, r *conn.Result) explanation {
	if len(r.Pauses.Sources) == 0 || f.Time.IsZero() {
		return nil
	}
	window, need := pauseWindow(f, r), 0.5
	if f.Kind == Latency {
		need = conn.HeavyPause
	}
	connections := connectionsOf(f, r)
	// Frames come first, and they name the sender.
	for _, s := range r.Pauses.Sources {
		stretch, share := pausedWithin(s, window)
		if share < need && f.Kind == Loss {
			// A loss is given two more waits after its last try, so with one retry it is over in a third of its time.
			if first, most := pausedWithin(s, conn.Span{From: window.From, To: window.From + max((window.To-window.From)/3, 1)}); most >= stormShare {
				stretch, share = first, most
			}
		}
		if share >= need {
			if of, ok := holdsAny(r, s, connections, flow.Route{Src: f.Src, Dst: f.Dst}); ok {
				return &pause{source: s, Stretch: stretch, of: of, flowed: r.Pauses.AnsweredThroughout(s, stretch.Span())}
			}
		}
	}
	return nil
}

// pauseWindow returns the time in which a pause would explain a finding.
func pauseWindow(f *Finding, r *conn.Result) conn.Span {
	end := f.end
	if f.Kind == Stall && f.Count <= 1 && end.Sub(f.Time) > time.Second {
		end = f.Time.Add(time.Second) // Its sender has no retries, so it gave up long before the capture ended.
	}
	if r.End.After(f.Time) && r.End.Before(end) && len(r.Timelines) == 0 {
		end = r.End
	}
	return conn.Span{From: f.Time.UnixNano(), To: max(end.UnixNano(), f.Time.UnixNano()+1)}
}

func overlap(a, b conn.Span) int64 { return max(min(a.To, b.To)-max(a.From, b.From), 0) }

// pausedWithin returns the share of a window that a source paused, and the stretch with the most of that. The share is 0
// if the pauses came too late to have begun the trouble.
func pausedWithin(s *conn.PauseSource, window conn.Span) (most conn.Stretch, share float64) {
	length := float64(window.To - window.From)
	start, early := conn.Span{From: window.From, To: window.From + max(int64(length/4), 1)}, false
	var paused, largest float64
	for _, stretch := range s.During(window) {
		span := stretch.Span()
		part := float64(overlap(span, window)) * stretch.Share()
		if paused, early = paused+part, early || overlap(span, start) > 0; part > largest {
			most, largest = stretch, part
		}
	}
	if s.Counters != nil && largest > 0 {
		paused = countedWithin(s.Readings, window)
		early = early || countedWithin(s.Readings, start) >= conn.HeavyPause*float64(start.To-start.From)
	}
	if !early {
		return most, 0
	}
	return most, paused / length
}

// countedWithin returns the nanoseconds of a window that a counter shows paused. A reading does not tell when in its second
// that was. Where one long pause begins or ends, it adjoins the rest of that pause. Otherwise it is spread evenly.
func countedWithin(readings []conn.Rise, window conn.Span) (paused float64) {
	const quiet = conn.HeavyPause / 4
	for i := sort.Search(len(readings), func(i int) bool { return readings[i].To > window.From }); i < len(readings) && readings[i].From < window.To; i++ {
		r := readings[i]
		// beside returns the share of the reading so many after this one, or 0 if the counter stood still in between.
		beside := func(by int) float64 {
			if j := i + by; j >= 0 && j < len(readings) && readings[j].From-r.From == int64(by)*(r.To-r.From) {
				return readings[j].Share()
			}
			return 0
		}
		continues := func(by int) bool { return beside(by) >= stormShare || beside(by) >= quiet && beside(2*by) < quiet }
		part, held := float64(overlap(r.Span, window)), int64(r.Share()*float64(r.To-r.From))
		switch begins, ends := beside(-1) < quiet, beside(1) < quiet; {
		case begins && continues(1):
			paused += float64(overlap(conn.Span{From: r.To - held, To: r.To}, window))
		case ends && continues(-1):
			paused += float64(overlap(conn.Span{From: r.From, To: r.From + held}, window))
		case begins && ends && r.Share() >= conn.HeavyPause && window.To-window.From >= int64(longPause) && r.To-r.From <= 2*int64(time.Second):
			paused += min(part, float64(held))
		default:
			paused += part * r.Share()
		}
	}
	return paused
}

// connectionsOf returns a finding's connection as the result has it, or else one of each priority between its two addresses.
func connectionsOf(f *Finding, r *conn.Result) []*conn.Connection {
	if c, _ := f.About.Connection(); c != nil && (c.Priorities[0].Known || c.Priorities[1].Known || c.InfiniBand) {
		return []*conn.Connection{c}
	}
	return r.OnePerPriority(flow.Route{Src: f.Src, Dst: f.Dst})
}

// holdsAny falls back on the port's counters for a route of which the capture has no connection.
func holdsAny(r *conn.Result, s *conn.PauseSource, connections []*conn.Connection, route flow.Route) (conn.Priority, bool) {
	for _, c := range connections {
		if of, ok := holds(r, s, c); ok {
			return of, true
		}
	}
	if len(connections) > 0 || s.Counters == nil || len(r.Pauses.Ports) > 1 || !r.Pauses.Concerns(s, route) {
		return conn.Priority{}, false
	}
	if busiest, known := busiestPriority(s.Counters); known {
		return conn.Priority{}, s.Priority == conn.WholeLink || s.Priority == busiest
	}
	return conn.Priority{}, !slices.ContainsFunc(s.Counters.Meters[conn.PauseTimeIn], func(m conn.Meter) bool { return m.Priority != s.Priority })
}

// busiestPriority returns the priority that received the most bytes, if the port counts them.
func busiestPriority(port *conn.PortCounters) (priority int, known bool) {
	var most uint64
	for _, m := range port.Meters[conn.PriorityBytes] {
		if n := m.Total(); n > most {
			priority, most = m.Priority, n
		}
	}
	return priority, most > 0
}
