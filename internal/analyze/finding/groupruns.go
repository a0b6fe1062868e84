package finding

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
)

const (
	// A pause ends a group if it is pauseFactor times the usual one. One under shortestPause never does, and one over longestPause always.
	pauseFactor   = 20
	shortestPause = 2 * time.Second
	longestPause  = time.Minute
	// fewestSources with like trouble toward one host are one problem, and so are fewestDestinations of one host.
	// The second is higher, since a host's own capture has that host in all its findings.
	fewestSources, fewestDestinations = 2, 3
)

// likeness is all that the findings of a group have in common, beside a host.
type likeness struct {
	class
	judgement
	// evidence and variant part what one kind covers: a lost frame and a lost CM message, or two reasons to refuse.
	evidence reflect.Type
	variant  uint32
	earlier  bool
	// pauses is the source and priority of a finding about pauses, which has no route.
	pauses *conn.PauseSource
}

// judgement is what weighing makes of a finding.
type judgement struct {
	cause Cause
	// arrived is set if the other end's capture shows that nothing was lost.
	arrived bool
}

// varied is evidence of which only that with the same variant is alike.
type varied interface{ variant() uint32 }

// losesFrames reports whether the findings are frames that the network lost, and so have a rate.
func (k *likeness) losesFrames() bool {
	return k.kind == Loss && k.evidence == reflect.TypeFor[*loss]() && k.cause != Reordering && !k.arrived
}

// mutual reports whether the trouble of a route and that of the way back are one: either way may be to blame, or neither end alone.
func (k *likeness) mutual() bool {
	return k.losesFrames() || k.kind == Stall && k.cause == "" || slices.Contains([]Cause{PathMTU, RoCEVersion, PKey, LinkDown}, k.cause)
}

// run is like findings on one route, close in time.
type run struct {
	likeness
	route      flow.Route
	start, end time.Time
	count      uint64
	// bothWays is set if some are about the way back.
	bothWays bool
	// members index the listed findings.
	members []int
	// flows has a hash of each sender, and moreQPs counts those that a finding names only by their number.
	flows   []uint64
	moreQPs uint64
	toll    toll
	// lasted sums how long the slowdowns took, or the time that was paused.
	lasted time.Duration
}

// runOf returns the run of one finding, unless that is about no QP, route or source of pauses.
func runOf(f *Finding) (*run, bool) {
	key := f.Key()
	c, from := f.About.Connection()
	p, paused := f.why.(*pause)
	paused = paused && f.Kind == PFC
	onRoute := key.Route != (flow.Route{}) && (c != nil || f.Kind == QPError || f.Kind == Latency)
	if !onRoute && !paused || f.Time.IsZero() {
		return nil, false
	}
	r := &run{likeness: likeness{class: class{f.Kind, f.Severity}, evidence: reflect.TypeOf(f.Evidence), earlier: f.Earlier},
		route: key.Route, start: f.Time, end: moment.Later(f.Time, cmp.Or(f.share.last, f.end)), count: 1, toll: tollOf(f)}
	if r.arrived = f.Kind == Loss && f.BothEnds.Shows == NothingLost; f.why != nil {
		r.cause = f.why.cause()
	}
	if v, ok := f.Evidence.(varied); ok {
		r.variant = v.variant()
	} else if f.share.answered {
		r.variant = 1
	}
	if c != nil && f.QPN == nil && c.Ends[from].QPN != nil {
		key.Source = *c.Ends[from].QPN + 1
	}
	switch {
	case paused:
		r.pauses, r.lasted = p.source, p.Paused
	case f.Kind == Latency:
		r.lasted = r.end.Sub(r.start)
	case f.Kind == QPError:
		r.moreQPs = f.Count
	default:
		r.flows = []uint64{key.Hash()}
	}
	return r, true
}

func (r *run) add(other *run) {
	if other.start.Before(r.start) {
		r.start = other.start
	}
	r.end = moment.Later(r.end, other.end)
	r.bothWays = r.bothWays || other.bothWays
	r.count, r.moreQPs, r.lasted = r.count+other.count, r.moreQPs+other.moreQPs, r.lasted+other.lasted
	r.members, r.flows = append(r.members, other.members...), append(r.flows, other.flows...)
	r.toll.add(&other.toll)
}

func (r *run) compactFlows() {
	slices.Sort(r.flows)
	r.flows = slices.Compact(r.flows)
}

// joined returns the sum of runs, on the route of the first.
func joined(runs []*run) *run {
	sum := &run{likeness: runs[0].likeness, route: runs[0].route, start: runs[0].start}
	for _, r := range runs {
		sum.add(r)
	}
	return sum
}

// rates returns what a run on one route lost along that route, and on the way back.
func (r *run) rates() (there, back LossRate) {
	rates, way := r.toll.rates(r.end.Sub(r.start)), wayOf(r.route)
	if r.route.Src == r.route.Dst {
		return sumRates(rates[:]), LossRate{}
	}
	return rates[way], rates[1-way]
}

// bursts parts runs wherever there was a long pause between them.
func bursts(runs []*run) (parts [][]*run) {
	slices.SortStableFunc(runs, func(x, y *run) int { return x.start.Compare(y.start) })
	type step struct {
		length time.Duration
		count  uint64
	}
	var steps []step
	var total uint64
	for i, r := range runs {
		if total += r.count; r.count > 1 {
			steps = append(steps, step{r.end.Sub(r.start) / time.Duration(r.count), r.count - 1})
		}
		if i > 0 {
			steps = append(steps, step{r.start.Sub(runs[i-1].start), 1})
		}
	}
	slices.SortFunc(steps, func(x, y step) int { return cmp.Compare(x.length, y.length) })
	var usual time.Duration
	for i, below := 0, uint64(0); 2*below < total-1; i++ {
		usual, below = steps[i].length, below+steps[i].count
	}
	pause := min(max(pauseFactor*min(usual, longestPause), shortestPause), longestPause)
	first, end := 0, runs[0].end
	for i, r := range runs {
		if r.start.Sub(end) > pause {
			parts, first = append(parts, runs[first:i]), i
		}
		end = moment.Later(end, r.end)
	}
	return append(parts, runs[first:])
}

// burstsBy returns the bursts of the like runs that have the same hosts. Their order depends only on that of the runs.
func burstsBy(runs []*run, hosts func(*run) flow.Route) (parts [][]*run) {
	type key struct {
		likeness
		flow.Route
	}
	var sets [][]*run
	places := map[key]int{}
	for _, r := range runs {
		k := key{r.likeness, hosts(r)}
		if _, ok := places[k]; !ok {
			places[k], sets = len(sets), append(sets, nil)
		}
		sets[places[k]] = append(sets[places[k]], r)
	}
	for _, set := range sets {
		parts = append(parts, bursts(set)...)
	}
	return parts
}

// pair returns the route, or for mutual trouble the same one of the two.
func (r *run) pair() flow.Route {
	if r.mutual() && wayOf(r.route) == 1 {
		return r.route.Reverse()
	}
	return r.route
}

// onWorseRoute returns the sum of runs between two hosts, on the route that lost more frames or has more findings.
func onWorseRoute(runs []*run) *run {
	sum := joined(runs)
	var there, back uint64
	for _, r := range runs {
		if r.route != sum.route {
			back += r.count
		}
	}
	if there, sum.bothWays = sum.count-back, back > 0; sum.losesFrames() {
		along, against := sum.rates()
		there, back = along.Lost, against.Lost
	}
	if back > there {
		sum.route = sum.route.Reverse()
	}
	return sum
}

// problems returns sets of runs, each of which is one burst between two hosts.
func problems(runs []*run) (sets [][]*run) {
	var rest []*run
	for _, burst := range burstsBy(runs, (*run).pair) {
		rest = append(rest, onWorseRoute(burst))
	}
	for _, by := range []struct {
		host   func(*run) flow.Route
		fewest int
	}{
		{func(r *run) flow.Route { return flow.Route{Dst: r.route.Dst} }, fewestSources},
		{func(r *run) flow.Route { return flow.Route{Src: r.route.Src} }, fewestDestinations},
	} {
		parts := burstsBy(rest, by.host)
		rest = nil
		for _, burst := range parts {
			if len(burst) >= by.fewest && len(peersOf(burst)) >= by.fewest {
				sets = append(sets, burst)
			} else {
				rest = append(rest, burst...)
			}
		}
	}
	for i := range rest {
		sets = append(sets, rest[i:i+1])
	}
	return sets
}
