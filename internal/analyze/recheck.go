package analyze

import (
	"reflect"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
)

// margin is how far around a window the frames are looked at. A QP with the usual timers has given up within it.
const margin = 30 * time.Second

// scope is what was selected, while more is analyzed.
type scope struct {
	window moment.Window
	// flows and routes are those of the frames that a filter selected. They are nil without a filter.
	flows  map[flow.Key]bool
	routes map[flow.Route]bool
}

// recheck returns the report to give for a selection. A window that cuts an exchange can make a late answer look like
// a stall, and a filter that hides a NAK can make another cause look right. So such faults are judged again, with the
// frames that were left out. If that contradicts them, the second report stands, as far as it is about the selection.
func recheck(r *Report, options Options) *Report {
	s := &scope{window: moment.Between(r.Selection.Since, r.Selection.Until)}
	inner, filtered := s.window.Widened(-margin), r.Selection.Filter != ""
	doubtful := slices.DeleteFunc(slices.Clone(r.Faults()), func(f finding.Finding) bool {
		return f.QPN == nil || f.Time.IsZero() || !filtered && inner.Holds(f.Time.UnixNano()) && inner.Holds(f.Last().UnixNano())
	})
	if len(doubtful) == 0 {
		return r
	}
	if filtered {
		s.flows, s.routes = map[flow.Key]bool{}, map[flow.Route]bool{}
		for _, c := range r.Connections {
			s.flows[c.Key(0)], s.flows[c.Key(1)], s.routes[c.Key(0).Route], s.routes[c.Key(1).Route] = true, true, true, true
		}
	}
	options.Times, options.scope = moment.Exactly(s.window.Widened(margin)), s
	second, err := run(options)
	if err != nil {
		return r
	}
	byFlow := map[flow.Key][]*finding.Finding{}
	for i := range second.Findings {
		f := &second.Findings[i]
		byFlow[f.Key()] = append(byFlow[f.Key()], f)
	}
	if !slices.ContainsFunc(doubtful, func(f finding.Finding) bool {
		return !slices.ContainsFunc(byFlow[f.Key()], func(g *finding.Finding) bool { return bearsOut(g, &f) })
	}) {
		return r
	}
	second.Frames, second.RoCEFrames, second.InfiniBandFrames, second.Selection = r.Frames, r.RoCEFrames, r.InfiniBandFrames, r.Selection
	second.Selection.Rechecked = true
	return second
}

// bearsOut reports whether a finding from all the frames shows that one from some of them says nothing wrong.
func bearsOut(full, partial *finding.Finding) bool {
	return full.Kind == partial.Kind && reflect.TypeOf(full.Evidence) == reflect.TypeOf(partial.Evidence) &&
		(partial.Cause == "" || partial.Cause == full.Cause) && !partial.Severity.Worse(full.Severity)
}

func (s *scope) hasConnection(c *conn.Connection) bool {
	return s.flows == nil || s.flows[c.Key(0)] || s.flows[c.Key(1)]
}

func (s *scope) hasFinding(f *finding.Finding) bool {
	switch c, _ := f.About.Connection(); {
	case !f.Time.IsZero() && !s.window.Overlaps(f.Time.UnixNano(), f.Last().UnixNano()):
		return false
	case s.flows == nil || s.flows[f.Key()] || f.Key() == flow.Key{}:
		return true
	case c != nil:
		return s.hasConnection(c)
	}
	return f.QPN == nil && s.routes[f.Key().Route]
}

// narrow leaves out the connections that the selection has no frame of.
func (s *scope) narrow(r *conn.Result) {
	r.Unlist(func(c *conn.Connection) bool {
		return !s.hasConnection(c) || !c.Start.IsZero() && !s.window.Overlaps(c.Start.UnixNano(), c.End.UnixNano())
	})
}
