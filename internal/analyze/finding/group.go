package finding

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

// maxGroups bounds the groups without a listed finding, and maxPeers the hosts that a group lists.
const maxGroups, maxPeers = 1000, 32

// Group is findings that are one problem: alike, close in time, and on one route or with one host in common.
type Group struct {
	// ID numbers the groups from 1. It is 0 in a problem that is a single finding.
	ID       int           `json:"id"`
	Kind     Kind          `json:"kind"`
	Severity conn.Severity `json:"severity"`
	Cause    Cause         `json:"cause,omitzero"`
	// Summary ends with that of the first finding, as an example, or of the longest if it has a Total. Advice is that finding's.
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
	// Total is how long its slowdowns took, or how long its priority was paused. Those have no QPs.
	Total time.Duration `json:"total_ns,omitzero"`
	// Loss has each direction that lost frames, the worse one first.
	Loss []LossRate `json:"loss,omitempty"`

	// Members are its listed findings, in their order.
	Members []*Finding `json:"-"`
	example string
	// pauses is nil unless it tells of one source's pauses.
	pauses *conn.PauseSource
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
		Incomplete: l.unlisted.dropped[sum.class], Src: common.Src, Dst: common.Dst, BothWays: sum.bothWays, Time: sum.start, End: sum.end,
		Total: sum.lasted, pauses: sum.pauses}
	if g.End.After(result.End) && result.End.After(g.Time) && !sum.toll.remote && g.Kind != QPError && g.Total == 0 {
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
