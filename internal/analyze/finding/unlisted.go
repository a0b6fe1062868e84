package finding

import (
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// maxRuns bounds what is kept of the findings that are not listed, and maxRunFlows the flows that all runs tell apart.
	maxRuns     = 1 << 16
	maxRunFlows = 1 << 20
)

// unlisted sums the findings past the limit of the list, by route and second, so that their groups still count them.
type unlisted struct {
	runs  []*run
	byKey map[runKey]*run
	flows int
	// dropped has the classes of which it had no room for all.
	dropped map[class]bool
}

type runKey struct {
	likeness
	route  flow.Route
	second int64
}

// leaveOut takes a finding that will not be listed. Its About must not have been released yet.
func (l *List) leaveOut(f *Finding) {
	f.identify()
	one, ok := runOf(f)
	if !ok {
		return
	}
	u := &l.unlisted
	if u.byKey == nil {
		u.byKey, u.dropped = map[runKey]*run{}, map[class]bool{}
	}
	key := runKey{one.likeness, one.route, one.start.Unix()}
	r := u.byKey[key]
	if r == nil && len(u.runs) == maxRuns {
		u.dropped[one.class] = true
		return
	}
	if u.flows >= maxRunFlows {
		one.flows, u.dropped[one.class] = nil, true
	}
	if r == nil {
		u.byKey[key], u.runs, u.flows = one, append(u.runs, one), u.flows+len(one.flows)
		return
	}
	u.flows -= len(r.flows)
	if r.add(one); len(r.flows) == cap(r.flows) {
		r.compactFlows()
		r.flows = slices.Grow(r.flows, len(r.flows)/2)
	}
	u.flows += len(r.flows)
}

// unlistedRuns returns copies of the runs, with what is known only at the end: whether they were over before the trigger, and
// their cause. Only listed findings are weighed, so the others take the cause that all like ones toward that host were given.
func (l *List) unlistedRuns(listed []*run) []*run {
	type toward struct {
		likeness
		host flow.Addr
	}
	const several Cause = "several"
	weighed := map[toward]Cause{}
	for _, r := range listed {
		if f := &l.Findings[r.members[0]]; !f.share.ruled {
			key := toward{r.likeness, r.route.Dst}
			key.cause = ""
			if cause, ok := weighed[key]; !ok {
				weighed[key] = r.cause
			} else if cause != r.cause {
				weighed[key] = several
			}
		}
	}
	runs, triggers := make([]*run, len(l.unlisted.runs)), fired(l.Incident)
	for i, kept := range l.unlisted.runs {
		r := *kept
		r.flows = slices.Clip(r.flows)
		span := Finding{Time: r.start, end: r.end}
		r.earlier = r.severity != conn.Info && span.relate(triggers) == earlier
		if cause, ok := weighed[toward{r.likeness, r.route.Dst}]; ok && cause != several {
			r.cause = cause
		}
		runs[i] = &r
	}
	return runs
}
