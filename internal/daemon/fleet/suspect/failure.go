package suspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/nvmeof"
	"github.com/rocecap/rocecap/internal/daemon/incident/evidence"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
)

// failureGap is the longest quiet time within one route's failure.
const failureGap = 10 * time.Second

// reason is where the ends' own verdicts put a failure.
type reason uint8

const (
	// onTheWay is frames that were lost, damaged or delayed, for all that the ends know.
	onTheWay reason = iota
	// disagreement is ends whose settings or requests do not fit, which can be the fault of either.
	disagreement
	// unlocated is a host's report that names no peer and no cause.
	unlocated
	// The rest point at one end.
	linkDown
	pausing
	// program is a host whose program refuses requests, or takes no answers.
	program
	// gone is requests that arrive where no QP answers.
	gone
)

// failure is what went wrong on one route at one time, by all who saw it. Without a route, both ends are one port.
type failure struct {
	span
	// ends are the sender of the requests and their receiver.
	ends     [2]*port
	observed []*observation
	severity conn.Severity
	kind     finding.Kind
	cause    finding.Cause
	reason   reason
	// at is the end that the reason points at, or nil.
	at *port
	// lost[i] is set if frames from ends[i] are known to have been lost, and passed[i] if they are known to have arrived.
	lost, passed [2]bool
	// witnessed says how the route's own receiver showed that.
	witnessed witness
	// anchor is set for a guessed failure. It is the one that the guessing host's verdict is about, and this may be a mere consequence of that.
	anchor *failure
	// blame is its suspect, and followed is set if it is only a consequence of that.
	blame    *blame
	followed bool
}

type witness uint8

const (
	noWitness witness = iota
	sawNothing
	sawAndAnswered
	sawDamage
)

func (f *failure) local() bool { return f.ends[0] == f.ends[1] }

// side returns which end a port is.
func (f *failure) side(p *port) int { return max(slices.Index(f.ends[:], p), 0) }

func (f *failure) other(p *port) *port { return f.ends[1-f.side(p)] }

func (e *episode) addFailures(observed []*observation, window moment.Window) {
	type place struct {
		ends [2]*port
		// A port's faults of different kinds have nothing to do with each other.
		reason reason
	}
	placeOf := func(o *observation) place {
		if o.Src == (flow.Addr{}) || o.Dst == (flow.Addr{}) {
			p := e.portOf(o)
			return place{[2]*port{p, p}, o.ownReason()}
		}
		return place{ends: [2]*port{e.portAt(o.Src), e.portAt(o.Dst)}}
	}
	for _, same := range groups(observed, placeOf) {
		for _, run := range spells(same) {
			f := &failure{ends: placeOf(run[0]).ends, observed: run}
			if f.judge(); len(f.incidents()) > 0 || window.Overlaps(f.from.UnixNano(), f.to.UnixNano()) {
				e.failures = append(e.failures, f)
			}
		}
	}
	slices.SortStableFunc(e.failures, func(a, b *failure) int { return a.from.Compare(b.from) })
	anchors := map[*report]*failure{}
	for _, f := range e.failures {
		for _, o := range f.observed {
			if !o.guessed && !f.local() {
				anchors[o.by] = cmp.Or(anchors[o.by], f)
			}
		}
	}
	routes := map[[2]*port][]*failure{}
	for _, f := range e.failures {
		if !slices.ContainsFunc(f.observed, func(o *observation) bool { return !o.guessed }) {
			f.anchor = anchors[f.observed[0].by]
		}
		for _, p := range distinct(f.ends[:]) {
			p.failures = append(p.failures, f)
		}
		for _, h := range distinct([]*host{f.ends[0].host, f.ends[1].host}) {
			h.failures = append(h.failures, f)
		}
		if f.reason != onTheWay || f.severity != conn.Error {
			continue
		}
		for _, back := range routes[[2]*port{f.ends[1], f.ends[0]}] {
			for i := 0; i < 2 && back.near(f.span, slack); i++ {
				f.lost[i], f.passed[i] = f.lost[i] || back.lost[1-i], f.passed[i] || back.passed[1-i]
				back.lost[1-i], back.passed[1-i] = f.lost[i], f.passed[i]
			}
		}
		routes[f.ends] = append(routes[f.ends], f)
	}
}

// spells divides one place's observations, which are in order of time, after a quiet time, or where the route worked in between.
func spells(observed []*observation) (all [][]*observation) {
	var held, end time.Time
	for i, run := range runs(observed, func(o *observation) span { return o.span }, 0) {
		mended := slices.ContainsFunc(run, func(o *observation) bool { return o.by.at(o.Worked).After(held) })
		if i == 0 || run[0].from.Sub(end) > failureGap || mended && run[0].Severity == conn.Error {
			all = append(all, nil)
		}
		all[len(all)-1] = append(all[len(all)-1], run...)
		for _, o := range run {
			held, end = moment.Later(held, o.middle()), moment.Later(end, o.to)
		}
	}
	return all
}

func (f *failure) incidents() []string {
	return each(those(f.observed, func(o *observation) bool { return o.counts }), func(o *observation) string { return o.by.ID })
}

// ownReason is what an observation says of the observer's own port.
func (o *observation) ownReason() reason {
	switch {
	case o.Saw == evidence.LinkDown:
		return linkDown
	case o.Pause == conn.Outgoing:
		return pausing
	}
	return unlocated
}

// seenFrom returns the end at which an observation was made, or -1 for a third host, such as one with a mirror port.
func (f *failure) seenFrom(o *observation) int {
	here := func(end int) bool { return f.ends[end].host.name == o.by.Host }
	switch {
	case here(1) && (!here(0) || o.End == evidence.Receiver):
		return 1
	case here(0):
		return 0
	}
	return -1
}

// judge goes by the first of the gravest observations and the other views of that, since later ones may be its consequences.
func (f *failure) judge() {
	lead := slices.MaxFunc(f.observed, func(a, b *observation) int {
		return cmp.Or(falseFirst(!a.guessed, !b.guessed), a.Severity.Rank()-b.Severity.Rank())
	})
	views := those(f.observed, func(o *observation) bool {
		if o.guessed != lead.guessed {
			return false
		}
		if lead.DstQPN != 0 && o.DstQPN == lead.DstQPN {
			return o.near(lead.span, slack)
		}
		return o.Severity == lead.Severity && o.from.Before(lead.middle().Add(leastOverlap))
	})
	f.span, f.severity, f.kind = lead.span, lead.Severity, lead.Kind
	for _, o := range views {
		if o.Severity == lead.Severity {
			f.span, f.kind = f.with(o.span), cmp.Or(f.kind, o.Kind)
		}
	}
	if f.local() && lead.Src == (flow.Addr{}) {
		f.reason, f.cause, f.at = lead.ownReason(), lead.Cause, f.ends[0]
		return
	}
	slices.SortStableFunc(views, func(a, b *observation) int {
		return cmp.Or(b.Severity.Rank()-a.Severity.Rank(), falseFirst(a.ownReason() == unlocated, b.ownReason() == unlocated), falseFirst(a.Cause == "", b.Cause == ""))
	})
	f.cause = views[0].Cause
	for _, o := range views {
		if o.Severity == f.severity && f.pointedBy(o) {
			return
		}
	}
	f.findDirection(views)
}

// pointedBy sets the reason, if an observation shows that the fault is not on the way.
func (f *failure) pointedBy(o *observation) bool {
	end := f.seenFrom(o)
	// A stall without a cause, and not a loss that was made good.
	stalled := o.Severity == conn.Error && f.cause == "" && o.Kind != finding.MTU
	switch {
	case end >= 0 && o.ownReason() != unlocated:
		f.reason, f.at = o.ownReason(), f.ends[end]
	case o.Cause == finding.PeerGone, stalled && end == 1 && o.Saw == evidence.Unanswered:
		f.reason, f.at = gone, f.ends[1]
	case slices.Contains([]finding.Cause{finding.NoReceive, finding.Paging, finding.PeerNotReady}, o.Cause),
		slices.Contains([]finding.Kind{finding.RNR, finding.RemoteOperation, finding.CMReject, nvmeof.Error}, o.Kind):
		f.reason, f.at = program, f.ends[1]
	case o.Cause == finding.ShortTimeout, stalled && end == 0 && o.Saw == evidence.Answered:
		f.reason, f.at = program, f.ends[0]
	case slices.Contains([]finding.Cause{finding.PSNMismatch, finding.PathMTU, finding.RoCEVersion, finding.PKey, finding.GIDMismatch}, o.Cause),
		slices.Contains([]finding.Kind{finding.RemoteAccess, finding.InvalidRequest, finding.DSCPMismatch}, o.Kind):
		f.reason = disagreement
	default:
		return false
	}
	f.kind, f.cause = o.Kind, o.Cause
	return true
}

func (f *failure) findDirection(views []*observation) {
	for _, o := range views {
		switch end := f.seenFrom(o); {
		case end >= 0 && (o.Cause == finding.ICRC || o.Kind == finding.BadICRC):
			f.lost[1-end], f.witnessed, f.cause = true, sawDamage, finding.ICRC
			return
		case end == 1 && o.Saw == evidence.Answered && f.cause != finding.Paused:
			f.lost[1], f.passed[0], f.witnessed = true, f.severity == conn.Error, sawAndAnswered
		}
	}
	sent := slices.ContainsFunc(views, func(o *observation) bool { return f.seenFrom(o) == 0 && o.Saw == evidence.Unanswered })
	// A receiver has nothing to tell of a request that came once or twice, so its silence counts only against a QP's last tries.
	if sent && f.severity == conn.Error && f.witnessed == noWitness && f.cause != finding.Paused && slices.ContainsFunc(f.ends[1].host.reports, f.missedAt) {
		f.lost[0], f.witnessed = true, sawNothing
	}
}

// missedAt reports whether the receiver would have told of the requests that were sent again, had they arrived.
func (f *failure) missedAt(r *report) bool {
	if !r.watched(f.span) {
		return false
	}
	route := f.observed[0].Route()
	between := func(a, b flow.Addr) bool { return a == route.Src && b == route.Dst || a == route.Dst && b == route.Src }
	// Under a filter, other traffic of the two addresses shows that it keeps theirs.
	kept := !r.Evidence.Filtered || slices.ContainsFunc(r.Evidence.Healthy, func(p evidence.Pair) bool { return between(p.A, p.B) })
	for _, seen := range r.Evidence.Faults {
		if seen.Route() == route && (span{r.at(seen.From), r.at(moment.Later(seen.From, seen.To))}).near(f.span, slack) {
			return false
		}
		kept = kept || between(seen.Src, seen.Dst)
	}
	return kept && (slices.Contains(r.GIDs, route.Dst.IP()) || slices.Contains(r.addressesOf(f.ends[1].name), route.Dst.IP()))
}
