package finding

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// A pause ends a group if it is pauseFactor times the usual one. One under shortestPause never does, and one over longestPause always.
	pauseFactor   = 20
	shortestPause = 2 * time.Second
	longestPause  = time.Minute
	// fewestSources with like trouble toward one host are one problem, and so are fewestDestinations of one host.
	// The second is higher, since a host's own capture has that host in all its findings.
	fewestSources, fewestDestinations = 2, 3
	// maxGroups bounds the groups without a listed finding, and maxPeers the hosts that a group lists.
	maxGroups, maxPeers = 1000, 32
)

// Group is findings that are one problem: alike, close in time, and on one route or with one host in common.
type Group struct {
	// ID numbers the groups from 1. It is 0 in a problem that is a single finding.
	ID       int           `json:"id"`
	Kind     Kind          `json:"kind"`
	Severity conn.Severity `json:"severity"`
	Cause    Cause         `json:"cause,omitzero"`
	// Summary ends with that of the first finding, as an example. Advice is that finding's.
	Summary string `json:"summary"`
	Advice  string `json:"advice"`
	// Count is how many findings it has, of which Omitted are not listed. QPs is how many QPs sent their frames.
	Count   uint64 `json:"count"`
	Omitted uint64 `json:"omitted,omitzero"`
	QPs     uint64 `json:"qps"`
	// Incomplete is set if there was no room to count all the findings of its kind.
	Incomplete bool `json:"incomplete,omitzero"`
	// Src or Dst is absent if there are several. PeerCount then says how many, and Peers has those with the most findings.
	Src       flow.Addr `json:"src,omitzero"`
	Dst       flow.Addr `json:"dst,omitzero"`
	PeerCount int       `json:"peer_count,omitzero"`
	Peers     []Peer    `json:"peers,omitempty"`
	// BothWays is set if some of its findings are about flows from Dst to Src.
	BothWays bool      `json:"both_ways,omitzero"`
	Time     time.Time `json:"time,omitzero"`
	End      time.Time `json:"end,omitzero"`
	Earlier  bool      `json:"earlier,omitzero"`
	// Loss has each direction that lost frames, the worse one first.
	Loss []LossRate `json:"loss,omitempty"`

	// Members are its listed findings, in their order.
	Members []*Finding `json:"-"`
	example string
	// needless is set if its frames were sent again though they had arrived.
	needless bool
	// overtaken and late are set if most of its frames may only have been that, and not lost.
	overtaken, late bool
}

// Peer is one of the hosts that a group's common host has trouble with.
type Peer struct {
	Address flow.Addr `json:"address"`
	Count   uint64    `json:"count"`
}

// likeness is all that the findings of a group have in common, beside a host.
type likeness struct {
	class
	judgement
	// evidence and variant part what one kind covers: a lost frame and a lost CM message, or two reasons to refuse.
	evidence reflect.Type
	variant  uint32
	earlier  bool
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
}

// runOf returns the run of one finding, unless that is about no QP.
func runOf(f *Finding) (*run, bool) {
	key := f.Key()
	if c, _ := f.About.Connection(); c == nil && f.Kind != QPError || key.Route == (flow.Route{}) || f.Time.IsZero() {
		return nil, false
	}
	r := &run{likeness: likeness{class: class{f.Kind, f.Severity}, evidence: reflect.TypeOf(f.Evidence), earlier: f.Earlier},
		route: key.Route, start: f.Time, end: later(f.Time, cmp.Or(f.share.last, f.end)), count: 1, toll: tollOf(f)}
	if r.arrived = f.Kind == Loss && f.BothEnds.Shows == NothingLost; f.why != nil {
		r.cause = f.why.cause()
	}
	if v, ok := f.Evidence.(varied); ok {
		r.variant = v.variant()
	} else if f.share.answered {
		r.variant = 1
	}
	if c, from := f.About.Connection(); c != nil && f.QPN == nil && c.Ends[from].QPN != nil {
		key.Source = *c.Ends[from].QPN + 1
	}
	if f.Kind == QPError {
		r.moreQPs = f.Count
	} else {
		r.flows = []uint64{key.Hash()}
	}
	return r, true
}

func (r *run) add(other *run) {
	if other.start.Before(r.start) {
		r.start = other.start
	}
	r.end = later(r.end, other.end)
	r.bothWays = r.bothWays || other.bothWays
	r.count, r.moreQPs = r.count+other.count, r.moreQPs+other.moreQPs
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
		end = later(end, r.end)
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

// commonHosts returns the runs' route, without the end in which they differ.
func commonHosts(runs []*run) flow.Route {
	common := runs[0].route
	for _, r := range runs {
		if r.route.Src != common.Src {
			common.Src = flow.Addr{}
		}
		if r.route.Dst != common.Dst {
			common.Dst = flow.Addr{}
		}
	}
	return common
}

// peersOf returns the hosts in which runs differ, with the most findings first.
func peersOf(runs []*run) (peers []Peer) {
	common, places := commonHosts(runs), map[flow.Addr]int{}
	for _, r := range runs {
		host := r.route.Src
		if host == common.Src {
			host = r.route.Dst
		}
		if _, ok := places[host]; !ok {
			places[host], peers = len(peers), append(peers, Peer{Address: host})
		}
		peers[places[host]].Count += r.count
	}
	slices.SortStableFunc(peers, func(x, y Peer) int { return cmp.Compare(y.Count, x.Count) })
	return peers
}

// group gathers like findings, which have their causes and sentences by now.
func (l *List) group(result *conn.Result) {
	var runs []*run
	for i := range l.Findings {
		l.Findings[i].Group = 0
		if r, ok := runOf(&l.Findings[i]); ok {
			r.members, runs = []int{i}, append(runs, r)
		}
	}
	type problem struct {
		*run
		parts []*run
	}
	var found []problem
	for _, set := range problems(append(runs, l.unlistedRuns(runs)...)) {
		if sum := joined(set); sum.count > 1 {
			slices.Sort(sum.members)
			found = append(found, problem{sum, set})
		}
	}
	place := func(p problem) int {
		if len(p.members) == 0 {
			return len(l.Findings)
		}
		return p.members[0]
	}
	slices.SortStableFunc(found, func(x, y problem) int {
		return cmp.Or(cmp.Compare(place(x), place(y)), y.severity.Rank()-x.severity.Rank(), cmp.Compare(y.count, x.count))
	})
	l.Groups = nil
	for _, p := range found {
		if len(p.members) == 0 && len(l.Groups) >= maxGroups {
			break
		}
		for _, i := range p.members {
			l.Findings[i].Group = len(l.Groups) + 1
		}
		l.Groups = append(l.Groups, l.newGroup(p.run, p.parts, result))
	}
	l.leadWithTheLargest()
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Group != 0 {
			l.Groups[f.Group-1].Members = append(l.Groups[f.Group-1].Members, f)
		}
	}
	for i := range l.Groups {
		l.Groups[i].word()
	}
}

func (l *List) newGroup(sum *run, parts []*run, result *conn.Result) Group {
	sum.compactFlows()
	common := commonHosts(parts)
	g := Group{ID: len(l.Groups) + 1, Kind: sum.kind, Severity: sum.severity, Cause: sum.cause, Earlier: sum.earlier,
		Count: sum.count, Omitted: sum.count - uint64(len(sum.members)), QPs: uint64(len(sum.flows)) + sum.moreQPs,
		Incomplete: l.unlisted.dropped[sum.class], Src: common.Src, Dst: common.Dst, BothWays: sum.bothWays, Time: sum.start, End: sum.end}
	if g.End.After(result.End) && result.End.After(g.Time) && !sum.toll.remote && g.Kind != QPError {
		g.End = result.End
	}
	g.needless = sum.kind == Loss && (sum.arrived || sum.cause == Reordering)
	if peers := peersOf(parts); len(peers) > 1 {
		g.PeerCount, g.Peers = len(peers), slices.Clone(peers[:min(len(peers), maxPeers)])
	}
	if !sum.losesFrames() {
		return g
	}
	g.overtaken, g.late = g.Cause == "" && 2*sum.toll.overtaken > sum.count, g.Cause == "" && 2*sum.toll.late > sum.count
	var ways [2][]LossRate
	for _, r := range parts {
		there, back := r.rates()
		ways[0], ways[1] = append(ways[0], there), append(ways[1], back)
	}
	for way, route := range []flow.Route{common, common.Reverse()} {
		if rate := sumRates(ways[way]); rate.Lost > 0 {
			rate.Src, rate.Dst, rate.AtLeast = route.Src, route.Dst, rate.AtLeast || g.Incomplete
			g.Loss = append(g.Loss, rate)
		}
	}
	return g
}

// leadWithTheLargest keeps a stray finding from leading a verdict ahead of many of its kind. An incident's trigger chooses for it.
func (l *List) leadWithTheLargest() {
	const muchLarger = 4
	lead := l.Lead()
	if lead == nil || l.Incident != nil {
		return
	}
	count := func(f *Finding) uint64 {
		if f.Group == 0 {
			return 1
		}
		return l.Groups[f.Group-1].Count
	}
	best, most := 0, muchLarger*count(lead)
	for i := range l.Faults() {
		f := &l.Findings[i]
		if f.Kind == lead.Kind && f.Severity == lead.Severity && (f.Cause != "" || lead.Cause == "") && count(f) > most {
			best, most = i, count(f)
		}
	}
	first := l.Findings[best]
	copy(l.Findings[1:], l.Findings[:best])
	l.Findings[0] = first
}

// Problems returns each group and each finding that is in none, in the order of the findings.
func (l *List) Problems() (all []Group) {
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Group == 0 || l.Groups[f.Group-1].Members[0] == f {
			all = append(all, l.ProblemOf(f))
		}
	}
	for _, g := range l.Groups {
		if len(g.Members) == 0 {
			all = append(all, g)
		}
	}
	rank := func(g *Group) int {
		if g.Earlier || g.Severity == conn.Info {
			return g.Severity.Rank()
		}
		return g.Severity.Rank() + conn.Error.Rank()
	}
	slices.SortStableFunc(all, func(x, y Group) int { return rank(&y) - rank(&x) })
	return all
}

// ProblemOf returns a finding's group, or else the finding as a group of one whose summary has its time.
func (l *List) ProblemOf(f *Finding) Group {
	if f.Group != 0 {
		return l.Groups[f.Group-1]
	}
	return Group{Kind: f.Kind, Severity: f.Severity, Cause: f.Cause, Summary: f.TimedSummary(), Advice: f.Advice,
		Count: 1, Time: f.Time, Earlier: f.Earlier, Members: []*Finding{f}}
}
