package suspect

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

// jobEnds is how long after a failure a job's processes may take to exit.
const jobEnds = time.Minute

// blind reports whether nothing is known of a failure but that requests got no answer.
func (f *failure) blind() bool {
	return f.reason == onTheWay && f.cause == "" && f.lost == [2]bool{}
}

// extendGone takes requests to a host whose QPs were gone to have met the same, where that host's summary does not tell.
func (e *episode) extendGone() {
	since := map[*host]time.Time{}
	for _, f := range slices.Backward(e.open(func(f *failure) bool { return f.reason == gone })) {
		since[f.at.host] = f.from
	}
	for _, f := range e.open((*failure).blind) {
		if at, ok := since[f.ends[1].host]; ok && f.severity == conn.Error && f.anchor == nil && at.Sub(f.from) < leastOverlap {
			f.reason, f.at = gone, f.ends[1]
		}
	}
}

// precedes reports whether a program can have exited over a failure by the time that another began.
func (f *failure) precedes(next *failure) bool {
	return f.severity == conn.Error && next.from.After(f.middle()) && next.from.Sub(f.to) < jobEnds
}

// byExits decides, for each host whose QPs were gone, whether its program ended over an earlier failure or ended first.
func (e *episode) byExits(all []*blame) []*blame {
	exits := groups(e.open(func(f *failure) bool { return f.reason == gone }), func(f *failure) *host { return f.at.host })
	if len(exits) == 0 {
		return all
	}
	job := e.jobs(exits)
	roots := groups(those(all, func(b *blame) bool { return b.first().severity == conn.Error }), func(b *blame) *host { return job(b.host) })
	firsts := map[*host]*blame{}
	for _, same := range roots {
		firsts[job(same[0].host)] = slices.MinFunc(same, func(x, y *blame) int { return x.first().from.Compare(y.first().from) })
	}
	ended := map[*host]int{}
	for _, same := range exits {
		ended[job(same[0].at.host)]++
	}
	for _, same := range exits {
		first, h := same[0], same[0].at.host
		own := slices.IndexFunc(h.failures, func(f *failure) bool { return f.blame != nil && f.precedes(first) })
		switch root := firsts[job(h)]; {
		case own >= 0:
			h.failures[own].blame.follow(same...)
		// A launcher ends all of a job's processes, so one that ends alone may have had a reason of its own.
		case root != nil && ended[job(h)] > 1 && (root.first().precedes(first) || root.reason == gone && root.first().near(first.span, jobEnds)):
			root.follow(same...)
		default:
			b := &blame{episode: e, kind: Host, reason: gone, host: h}
			if root != nil && root.first().precedes(first) {
				b.after = root
			} else if root == nil || first.from.Before(root.first().from) {
				firsts[job(h)] = b
			}
			b.take(same...)
			all = append(all, b)
		}
	}
	// Once a job is ending, requests also go unanswered at hosts that have not told why.
	return slices.DeleteFunc(all, func(b *blame) bool {
		root := firsts[job(b.host)]
		if root == nil || root == b || ended[job(b.host)] == 0 || !root.first().precedes(b.first()) || slices.ContainsFunc(b.failures, func(f *failure) bool { return !f.blind() }) {
			return false
		}
		root.follow(slices.Concat(b.failures, b.followers)...)
		return true
	})
}

// jobs returns a function that gives the same host for all that talked to each other, directly or not. Hosts with no incident
// publish nothing and leave holes in that, so many whose QPs went at once are taken for one job too.
func (e *episode) jobs(exits [][]*failure) func(*host) *host {
	parent := map[*host]*host{}
	find := func(h *host) *host {
		for parent[h] != nil {
			if above := parent[parent[h]]; above != nil {
				parent[h] = above
			}
			h = parent[h]
		}
		return h
	}
	join := func(a, b *port) {
		if x, y := find(a.host), find(b.host); x != y {
			parent[x] = y
		}
	}
	for _, f := range e.failures {
		join(f.ends[0], f.ends[1])
	}
	for _, p := range e.byAddress {
		for _, h := range p.healthy {
			join(p, h.peer)
		}
	}
	for _, wave := range runs(exits, func(same []*failure) span { return span{same[0].from, same[0].from} }, atOnce) {
		for i := 0; i < len(wave) && len(wave) >= noCoincidence; i++ {
			join(wave[0][0].at, wave[i][0].at)
		}
	}
	return find
}
