package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// Latency is a time in which a peer answered far more slowly than before.
const Latency Kind = "latency"

const (
	// Slowdowns that begin within together of each other, overlap, and share a host, are one finding.
	together = 2 * time.Second
	// Other peers are compared with their last recentSeconds before a slowdown.
	recentSeconds = 60
	// peersNamed is how many of a finding's routes its sentence names.
	peersNamed = 3
	// A route was congested if it had fewestMarks CNPs or CE marks, and one for each tripsPerMark round trips that were timed.
	// Frames would be the wrong measure, since a NIC limits its CNPs by time.
	fewestMarks, tripsPerMark = 8, 20
)

// slowdown is the routes that slowed together. The first is the one whose figures are given.
type slowdown struct {
	routes []capfile.Slowdown
	// uneven is set if the figures of the first, which is then the worst, do not hold for all.
	uneven bool
	// steady counts the other routes from the first one's source that were timed meanwhile, and did not slow.
	steady int
	// counters name those of loss or congestion that rose meanwhile on the capturing host, and not just before.
	counters   []string
	infiniBand bool
}

// latencyRule asks keep, unless it is nil, about each route, so that one which is left out has no part in another's finding.
func latencyRule(r *conn.Result, keep func(*Finding) bool) (findings []*Finding) {
	all := slowdownsOf(r)
	kept := slices.DeleteFunc(slices.Clone(all), func(s capfile.Slowdown) bool { return keep != nil && !keep(latencyFinding(s)) })
	for _, routes := range slowedTogether(kept) {
		s := worstFirst(routes)
		f := latencyFinding(s.routes...)
		s.steady, s.counters, s.infiniBand = steadyPeers(r, f, all), countersThen(r, f), r.Protocol() == "InfiniBand"
		f.Evidence = s
		f.why = pausedThen(f, r)
		findings = append(findings, f)
	}
	return findings
}

// latencyFinding spans all the routes, and has the addresses and frames of the first.
func latencyFinding(routes ...capfile.Slowdown) *Finding {
	first := &routes[0]
	f := &Finding{Kind: Latency, Severity: conn.Warning, Src: first.Src, Dst: first.Dst, Count: uint64(len(routes))}
	f.Time = slices.MinFunc(routes, func(x, y capfile.Slowdown) int { return x.From.Compare(y.From) }).From
	f.end = slices.MaxFunc(routes, func(x, y capfile.Slowdown) int { return x.To.Compare(y.To) }).To
	f.Frames = slices.DeleteFunc([]uint64{first.FirstFrame, first.LastFrame}, func(frame uint64) bool { return frame == 0 })
	return f
}

// slowedTogether divides slowdowns, which are in order, into sets that each have one host in all their routes.
func slowedTogether(all []capfile.Slowdown) (sets [][]capfile.Slowdown) {
	byHost, taken := map[flow.Addr][]int{}, make([]bool, len(all))
	for i, s := range all {
		if byHost[s.Src] = append(byHost[s.Src], i); s.Dst != s.Src {
			byHost[s.Dst] = append(byHost[s.Dst], i)
		}
	}
	for first, s := range all {
		if taken[first] {
			continue
		}
		var most []int
		for _, host := range [...]flow.Addr{s.Src, s.Dst} {
			at, _ := slices.BinarySearch(byHost[host], first)
			members, has := []int{first}, map[flow.Route]bool{s.Route(): true}
			for _, i := range byHost[host][at+1:] {
				if all[i].From.Sub(s.From) > together || !all[i].From.Before(s.To) {
					break
				}
				if !taken[i] && !has[all[i].Route()] {
					members, has[all[i].Route()] = append(members, i), true
				}
			}
			if len(members) > len(most) {
				most = members
			}
		}
		var set []capfile.Slowdown
		for _, i := range most {
			set, taken[i] = append(set, all[i]), true
		}
		sets = append(sets, set)
	}
	return sets
}

// worstFirst leads with the route whose latency rose by the largest factor, unless all are alike.
func worstFirst(routes []capfile.Slowdown) slowdown {
	if !slices.ContainsFunc(routes, func(one capfile.Slowdown) bool { return !slowedAlike(&routes[0], &one) }) {
		return slowdown{routes: routes}
	}
	factor := func(s *capfile.Slowdown) float64 { return float64(s.During) / float64(max(s.Usual, 1)) }
	slices.SortStableFunc(routes, func(x, y capfile.Slowdown) int { return cmp.Compare(factor(&y), factor(&x)) })
	return slowdown{routes: routes, uneven: true}
}

// slowedAlike reports whether the figures of one slowdown hold for another: the latencies to a fifth, and the times to a tenth of its length.
func slowedAlike(x, y *capfile.Slowdown) bool {
	near, slack := func(a, b time.Duration) bool { return (a - b).Abs() <= a/5 }, x.To.Sub(x.From)/10
	return near(x.Usual, y.Usual) && near(x.During, y.During) && x.From.Sub(y.From).Abs() <= slack && x.To.Sub(y.To).Abs() <= slack &&
		near(x.Worst, y.Worst) && x.Ended == y.Ended && x.FromStart == y.FromStart && x.Intermittent == y.Intermittent
}

// slowdownsOf returns those of the frames and of the daemon, in order. The daemon saw more frames than its incident holds,
// so where both tell of one, its account stands.
func slowdownsOf(r *conn.Result) (all []capfile.Slowdown) {
	byRoute := map[flow.Route][]int{}
	add := func(s capfile.Slowdown) *capfile.Slowdown {
		for _, i := range byRoute[s.Route()] {
			if !all[i].From.After(s.To) && !s.From.After(all[i].To) {
				return &all[i]
			}
		}
		byRoute[s.Route()], all = append(byRoute[s.Route()], len(all)), append(all, s)
		return &all[len(all)-1]
	}
	for i := range r.Timelines {
		for _, s := range r.Timelines[i].Slowdowns {
			// Incidents that were merged may each tell of it, as far as it had come.
			if known := add(s); s.To.After(known.To) || s.Ended && s.To.Equal(known.To) {
				*known = s
			}
		}
	}
	for _, s := range r.Peers.Slowdowns {
		known := add(s)
		if known.FirstFrame, known.LastFrame = s.FirstFrame, s.LastFrame; s.To.Sub(known.To) > together {
			known.To, known.Ended = s.To, s.Ended
		}
	}
	slices.SortStableFunc(all, func(x, y capfile.Slowdown) int { return x.From.Compare(y.From) })
	return all
}

// secondsOf returns the timeline's seconds that a finding touches: from the first, up to but without the last.
func secondsOf(t *capfile.Timeline, f *Finding) (from, to int) {
	second := func(at time.Time) int { return int(min(max(at.Unix()-t.Start.Unix(), 0), int64(t.Seconds))) }
	return second(f.Time), second(f.end.Add(time.Second))
}

// steadyPeers counts the other routes from a finding's source whose latency stayed under twice what it was just before.
func steadyPeers(r *conn.Result, f *Finding, slowed []capfile.Slowdown) int {
	steady := map[flow.Addr]bool{}
	for _, t := range append([]capfile.Timeline{r.Peers.Timeline}, r.Timelines...) {
		from, to := secondsOf(&t, f)
		for _, p := range t.Peers {
			if p.Src != f.Src || p.Dst == f.Dst {
				continue
			}
			if before, during := medianOf(p.Latency, from-recentSeconds, from), medianOf(p.Latency, from+1, to-1); during > 0 && during < 2*before {
				steady[p.Dst] = true
			}
		}
	}
	for i := 0; i < len(slowed) && slowed[i].From.Before(f.end); i++ {
		if slowed[i].Src == f.Src {
			delete(steady, slowed[i].Dst)
		}
	}
	return len(steady)
}

// medianOf leaves out the seconds that are unknown or 0.
func medianOf(series capfile.PerSecond, from, to int) time.Duration {
	var h flow.Histogram
	for second := from; second < to; second++ {
		if value := series.At(second); value.Known && value.N > 0 {
			h.Add(time.Duration(value.N))
		}
	}
	return h.Median()
}

// countersThen names the counters of trouble that rose far faster during a finding than in as long a time before it.
func countersThen(r *conn.Result, f *Finding) (names []string) {
	const most, factor = 3, 4
	for i := range r.Timelines {
		from, to := secondsOf(&r.Timelines[i], f)
		for _, s := range r.Timelines[i].Series {
			if len(names) == most || !slices.Contains([]string{"loss", "congestion", "pause", "discards", "link"}, s.Class) {
				continue
			}
			var before, during uint64
			for second := from; second < to; second++ {
				before, during = before+s.At(second-(to-from)).N, during+s.At(second).N
			}
			if name := text.Line(s.Name); during > factor*before && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// fired reports whether a trigger is the daemon's finding of this slowdown.
func (s slowdown) fired(t *capfile.Trigger) bool {
	return t.Flow.QPN == 0 && slices.ContainsFunc(s.routes, func(one capfile.Slowdown) bool { return one.Route() == t.Flow.Route })
}

// Slowdowns returns the routes of a finding of the kind Latency, and nil for any other.
func (f *Finding) Slowdowns() []capfile.Slowdown {
	if s, ok := f.Evidence.(slowdown); ok {
		return s.routes
	}
	return f.SlowRoutes
}

// latencyNotes tell what the search for slowdowns had no room for.
func latencyNotes(r *conn.Result) (notes []string) {
	omitted := r.Peers.SlowdownsOmitted
	for i := range r.Timelines {
		omitted += r.Timelines[i].SlowdownsOmitted
	}
	if omitted > 0 {
		notes = append(notes, fmt.Sprintf("There was no room for %s, the oldest.", text.Count(omitted, "more slowdown")))
	}
	if n := r.Peers.Unjudged; n > 0 {
		notes = append(notes, fmt.Sprintf("There are too many connections to look for slowdowns on all: the latency of %s was not judged.", text.Count(n, "answer")))
	}
	return notes
}

// total has the sums of the routes' counts. It is partial if all are.
func (s slowdown) total() capfile.Slowdown {
	total := capfile.Slowdown{Partial: true}
	for _, one := range s.routes {
		total.Partial = total.Partial && one.Partial
		total.Retransmissions, total.CNPs, total.Marked = total.Retransmissions+one.Retransmissions, total.CNPs+one.CNPs, total.Marked+one.Marked
	}
	return total
}

// shared returns the address that every route has, if there are several routes between different ports.
func (s slowdown) shared() (flow.Addr, bool) {
	first := s.routes[0].Route()
	all := func(addr flow.Addr) bool {
		return !slices.ContainsFunc(s.routes, func(one capfile.Slowdown) bool { return one.Src != addr && one.Dst != addr })
	}
	if all(first.Src) {
		return first.Src, !all(first.Dst)
	}
	return first.Dst, all(first.Dst)
}

func (s slowdown) peers() string {
	var names []string
	for _, one := range s.routes[:min(len(s.routes), peersNamed)] {
		names = append(names, one.Route().String())
	}
	if more := len(s.routes) - len(names); more > 0 {
		return strings.Join(names, ", ") + " and " + text.Count(more, "more route")
	}
	return strings.Join(names, ", ")
}

// course tells how the latency of one route went.
func course(s *capfile.Slowdown) (what string) {
	usual, during, lasted, span := text.Elapsed(s.Usual), text.Elapsed(s.During), text.Elapsed(s.To.Sub(s.From)), text.Span(s.From, s.To)
	switch {
	case s.FromStart:
		what = fmt.Sprintf("was %s from the first requests timed, for %s, from %s, and then fell to %s", during, lasted, span, usual)
	case s.Ended:
		what = fmt.Sprintf("rose from %s to %s for %s, from %s", usual, during, lasted, span)
	default:
		what = fmt.Sprintf("rose from %s to %s at %s, and was still that high %s later, when it was last timed", usual, during, text.Clock(s.From), lasted)
	}
	if s.Intermittent {
		what += ", with usual round trips in between"
	}
	if s.Worst > 0 {
		what += fmt.Sprintf("; at its worst it was %s, for about %s", text.Elapsed(s.Worst), text.Elapsed(s.WorstFor))
	}
	return what
}

func (s slowdown) Describe(f *Finding) (what, advice string) {
	total := s.total()
	if what = "latency " + course(&s.routes[0]); s.uneven {
		what = fmt.Sprintf("the routes slowed by different amounts or for different times; on the worst, %s, %s", s.routes[0].Route(), what)
	}
	if f.why == nil {
		what = s.peers() + ": " + what
	} else {
		what = "on " + s.peers() + ", " + what
	}
	return what + "; " + s.coincided(&total), s.advice(&total)
}

func (s slowdown) coincided(total *capfile.Slowdown) string {
	var parts []string
	if total.CNPs > 0 {
		parts = append(parts, text.Count(total.CNPs, "CNP")+" came back")
	}
	if total.Marked > 0 {
		parts = append(parts, "switches marked "+text.Count(total.Marked, "frame")+" CE")
	}
	if total.Retransmissions > 0 {
		parts = append(parts, "the sender repeated "+text.Count(total.Retransmissions, "frame"))
	}
	if len(s.counters) > 0 {
		parts = append(parts, strings.Join(s.counters, ", ")+" rose")
	}
	if len(parts) == 0 {
		parts = []string{"there was no CNP or retry"}
	}
	if total.Partial {
		parts = append(parts, "other requests between the same addresses did not slow")
	} else if s.steady > 0 {
		parts = append(parts, text.Count(s.steady, "other peer")+" did not slow")
	}
	return "meanwhile " + strings.Join(parts, ", and ")
}

func wasCongested(s capfile.Slowdown) bool {
	return max(s.CNPs, s.Marked) >= max(fewestMarks, s.Timed/tripsPerMark)
}

func (s slowdown) advice(total *capfile.Slowdown) string {
	where := "The delay is in the network or at the responder."
	if addr, ok := s.shared(); ok && s.steady == 0 {
		where = fmt.Sprintf("All these routes share %s, so start with that port and its switch.", addr)
	} else if s.steady > 0 {
		where = "The sender's own port is not the cause: the delay is further along the path, or at the responder."
	}
	switch {
	case slices.ContainsFunc(s.routes, wasCongested):
		return "A switch on the path was congested: look for incast, or for other traffic that began at that time."
	case total.Partial:
		return "Only some connections or operations were slow: suspect the path or the traffic class that they use, or the responder's memory if they are READs."
	case s.infiniBand:
		return where + " Check port_xmit_wait along the path, and whether the subnet manager changed the routes at that time."
	}
	return where + " Check the switches' queues and pause counters for that time, whether the route changed, and the responder's load."
}
