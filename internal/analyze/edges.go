package analyze

import (
	"reflect"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
)

// margin is how far around a window the frames are looked at. A QP with the usual timers has given up within it.
const margin = 30 * time.Second

// checkEdges returns the report to give for a window. One that cuts an exchange can make a late answer look like a
// stall, or the last retry like the only try. So a fault near an edge is judged again with the frames around the window.
// If that comes out otherwise, the wider report stands, with only the findings that touch the window.
func checkEdges(r *Report, options Options) *Report {
	asked := moment.Between(r.Selection.Since, r.Selection.Until)
	inner, outer := asked.Widened(-margin), asked.Widened(margin)
	doubtful := slices.DeleteFunc(slices.Clone(r.Faults()), func(f finding.Finding) bool {
		return f.QPN == nil || f.Time.IsZero() || inner.Holds(f.Time.UnixNano()) && inner.Holds(f.Last().UnixNano())
	})
	if asked == moment.Always || len(doubtful) == 0 {
		return r
	}
	options.Times, options.asked = moment.Exactly(outer), &asked
	wider, err := run(options)
	if err != nil {
		return r
	}
	confirmed := map[judgement]bool{}
	for i := range wider.Findings {
		confirmed[judgementOf(&wider.Findings[i])] = true
	}
	if !slices.ContainsFunc(doubtful, func(f finding.Finding) bool { return !confirmed[judgementOf(&f)] }) {
		return r
	}
	wider.Selection.Since, wider.Selection.Until, wider.Selection.Margin = r.Selection.Since, r.Selection.Until, margin
	return wider
}

// judgement is what must not depend on where a window ends.
type judgement struct {
	flow     flow.Key
	kind     finding.Kind
	cause    finding.Cause
	rank     int
	evidence reflect.Type
}

func judgementOf(f *finding.Finding) judgement {
	return judgement{f.Key(), f.Kind, f.Cause, f.Severity.Rank(), reflect.TypeOf(f.Evidence)}
}

// touching limits keep, which may be nil, to the findings that touch a window.
func touching(w moment.Window, keep func(*finding.Finding) bool) func(*finding.Finding) bool {
	return func(f *finding.Finding) bool {
		return (f.Time.IsZero() || w.Overlaps(f.Time.UnixNano(), f.Last().UnixNano())) && (keep == nil || keep(f))
	}
}
