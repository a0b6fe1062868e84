package suspect

import (
	"cmp"
	"slices"
	"time"
)

const (
	// A summary can wait for longestDelay on its way to the server. A larger change in a host's offset is a step of its clock.
	longestDelay = 10 * time.Second
	// longestReuse is how long after its own time a snapshot may serve another incident, with the usual settings.
	longestReuse = 6 * time.Minute
)

// lineUpClocks sets each report's shift, so that all times are by the clock that most hosts have. asked has a report
// for each request that was obeyed.
func lineUpClocks(reports, asked []*report) {
	byNode := groups(reports, func(r *report) string { return r.Node })
	offsets, known := []time.Duration{0}, map[string]time.Duration{} // The server's own clock has a vote too.
	for _, own := range byNode {
		if stamped := those(own, (*report).stamped); len(stamped) > 0 {
			offset := shiftToServer(stamped)
			offsets, known[own[0].Node] = append(offsets, offset), offset
		}
	}
	usual := median(offsets)
	for _, r := range reports {
		if r.stamped() {
			r.shift -= usual
		}
	}
	for node := range known {
		known[node] -= usual
	}
	byRequests(reports, asked, known)
}

func (r *report) stamped() bool { return !r.Sent.IsZero() && !r.Stored.IsZero() }

// shiftToServer takes the summary that was quickest on its way for the offset of one host's clock, and returns the latest.
func shiftToServer(own []*report) time.Duration {
	offset := func(r *report) time.Duration { return r.Stored.Sub(r.Sent) }
	slices.SortStableFunc(own, func(a, b *report) int { return a.Stored.Compare(b.Stored) })
	for rest := own; len(rest) > 0; {
		n, least := 1, offset(rest[0])
		for ; n < len(rest) && rest[n].Stored.Sub(rest[0].Stored) < time.Hour && (offset(rest[n])-least).Abs() < longestDelay; n++ {
			least = min(least, offset(rest[n]))
		}
		for _, r := range rest[:n] {
			r.shift = least
		}
		rest = rest[n:]
	}
	return own[len(own)-1].shift
}

// byRequests places the hosts whose summaries do not say when they were sent. A host that is asked dates its
// snapshot at the asking host's trigger, which ties their clocks together.
func byRequests(reports, asked []*report, known map[string]time.Duration) {
	type tie struct {
		node  string
		ahead time.Duration
	}
	ties := map[string][]tie{}
	for _, r := range asked {
		// A snapshot that was taken for another incident ties them only to within a few minutes.
		if o, ahead := r.origin, r.Time.Sub(r.origin.Time); (r.first || ahead.Abs() > longestReuse) && (!r.stamped() || !o.stamped()) {
			ties[o.Node], ties[r.Node] = append(ties[o.Node], tie{r.Node, ahead}), append(ties[r.Node], tie{o.Node, -ahead})
		}
	}
	spread := func(nodes []string) []string {
		for i := 0; i < len(nodes); i++ {
			for _, t := range ties[nodes[i]] {
				if _, placed := known[t.node]; !placed {
					known[t.node], nodes = known[nodes[i]]-t.ahead, append(nodes, t.node)
				}
			}
		}
		return nodes
	}
	lags := map[string]time.Duration{}
	for _, r := range reports {
		if lag, met := lags[r.Node]; !met || r.Stored.Sub(r.Time).Abs() < lag {
			lags[r.Node] = r.Stored.Sub(r.Time).Abs()
		}
	}
	spread(distinct(each(those(reports, (*report).stamped), func(r *report) string { return r.Node })))
	for _, r := range reports {
		if _, placed := known[r.Node]; !placed {
			known[r.Node] = 0
			tied := spread([]string{r.Node})
			usual := median(each(tied, func(node string) time.Duration { return known[node] }))
			// Where they are far apart, the one that is nearest to the server's clock is right.
			if best := slices.MinFunc(tied, func(a, b string) int { return cmp.Compare(lags[a], lags[b]) }); (known[best]-usual).Abs() > episodeGap && lags[best] < episodeGap {
				usual = known[best]
			}
			for _, node := range tied {
				known[node] -= usual
			}
		}
		if r.stamped() {
			continue
		}
		// No incident is stored before it fires, so its host's clock is ahead by that much at least.
		if r.shift = known[r.Node]; !r.Stored.IsZero() && len(ties[r.Node]) == 0 && r.Time.Sub(r.Stored) > episodeGap {
			r.shift = r.Stored.Sub(r.Time)
		}
	}
}

// median takes the smaller correction of two.
func median(offsets []time.Duration) time.Duration {
	slices.Sort(offsets)
	middle := []time.Duration{offsets[(len(offsets)-1)/2], offsets[len(offsets)/2]}
	return slices.MinFunc(middle, func(a, b time.Duration) int { return cmp.Compare(a.Abs(), b.Abs()) })
}
