package finding

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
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

// weighed has the cause that like listed findings were given, by their destination and by their source.
type weighed map[weighedKey]*weighedRun

type weighedKey struct {
	likeness
	flow.Route
}

type weighedRun struct {
	judgement
	start, end time.Time
	mixed      bool
}

func (r *run) weighedKeys() [2]weighedKey {
	like := r.likeness
	like.judgement = judgement{}
	return [2]weighedKey{{like, flow.Route{Dst: r.route.Dst}}, {like, flow.Route{Src: r.route.Src}}}
}

func (w weighed) add(r *run) {
	for _, key := range r.weighedKeys() {
		if w[key] == nil {
			w[key] = &weighedRun{judgement: r.judgement, start: r.start}
		}
		all := w[key]
		if all.end, all.mixed = moment.Later(all.end, r.end), all.mixed || all.judgement != r.judgement; r.start.Before(all.start) {
			all.start = r.start
		}
	}
}

// judge returns the one judgement of the like findings toward a run's destination, or failing those from its source, at that time.
func (w weighed) judge(r *run) judgement {
	keys := r.weighedKeys()
	if all := cmp.Or(w[keys[0]], w[keys[1]]); all != nil && !all.mixed && r.start.Sub(all.end) <= longestPause && all.start.Sub(r.end) <= longestPause {
		return all.judgement
	}
	return judgement{}
}

// unlistedRuns returns copies of the runs, with what is known only at the end: whether they were over before the trigger,
// and their cause. Only listed findings are weighed, so the others take theirs.
func (l *List) unlistedRuns(listed []*run) []*run {
	causes := weighed{}
	for _, r := range listed {
		if !l.Findings[r.members[0]].share.ruled {
			causes.add(r)
		}
	}
	runs, triggers := make([]*run, len(l.unlisted.runs)), fired(l.Incident)
	for i, kept := range l.unlisted.runs {
		r := *kept
		span := Finding{Time: r.start, end: r.end}
		r.earlier = r.severity != conn.Info && span.relate(triggers) == earlier
		if r.cause == "" {
			r.judgement = causes.judge(&r)
		}
		runs[i] = &r
	}
	return runs
}
