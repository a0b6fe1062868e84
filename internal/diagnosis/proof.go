package diagnosis

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/peer"
)

// proof is what the comparison of two captures showed, arranged for looking up a finding.
type proof struct {
	directions map[route]peer.Direction
	lost       map[flow][]peer.Lost
	reverse    map[flow]flow
}

func newProof(c *peer.Comparison, ends ...[]*analysis.Connection) *proof {
	p := &proof{map[route]peer.Direction{}, map[flow][]peer.Lost{}, map[flow]flow{}}
	for _, d := range c.Directions {
		p.directions[route{d.Src.String(), d.Dst.String()}] = d
	}
	for _, l := range c.Lost {
		key := flow{route{l.Src.String(), l.Dst.String()}, l.QPN}
		p.lost[key] = append(p.lost[key], l)
	}
	for _, c := range slices.Concat(ends...) {
		if there, back := flowOf(new(c.About(0))), flowOf(new(c.About(1))); c.Paired != "" {
			p.reverse[there], p.reverse[back] = back, there
		}
	}
	return p
}

// culprit returns the lost frame that is nearest to a finding's PSN: a request, or failing that an answer.
func (p *proof) culprit(key flow, psn uint32) (found *peer.Lost) {
	try := func(lost []peer.Lost, answers bool) {
		for i := range lost {
			// A lost answer explains no retry of a later PSN, and nor does a lost request.
			if l := &lost[i]; l.Answer == answers && ahead(psn, l.PSN) >= 0 && near(psn, l.PSN) &&
				(found == nil || ahead(l.PSN, found.PSN) > 0) {
				found = l
			}
		}
	}
	try(p.lost[key], false)
	try(p.lost[p.reverse[key]], true)
	return found
}

// advise replaces the guess that one capture allows with what both show.
func (p *proof) advise(f *analysis.Finding) {
	if f.PSN == nil || f.Kind == analysis.KindMTU {
		return
	}
	key, stall := flowOf(f), f.Kind == analysis.KindStall
	there, compared := p.directions[key.route]
	back := p.directions[key.back()]
	whole := compared && there.Lost+there.Uncertain+there.NotCompared+back.Lost+back.Uncertain+back.NotCompared == 0
	switch l := p.culprit(key, *f.PSN); {
	case l != nil:
		f.Advice = lostAdvice(l, stall) + f.Hint
	case whole && stall:
		f.Advice = fmt.Sprintf("Nothing was lost between the two captures, so the fault is within a host: see the QP's state and the kernel log at %s, then at %s.", f.Dst, f.Src)
	case whole:
		f.Advice = "Nothing was lost between the two captures, so frames came out of order or late, unless a host discarded them: " +
			"look for per-packet load balancing, long queues or a short ACK time-out."
	case stall:
		f.Advice = "The two captures do not show whether the requests or the answers were lost: " +
			"capture at both ends from before the traffic until after it, with the same filter." + f.Hint
	}
}

func lostAdvice(l *peer.Lost, stall bool) string {
	what, remedy := "The request was", "if this is frequent, check the drop counters, PFC and ECN in that direction."
	switch {
	case stall && l.Answer:
		what = "The answers were"
	case stall:
		what = "The requests were"
	case l.Answer:
		what = "The answer was"
	}
	if stall {
		remedy = "check the links, routes and ACLs in that direction."
	}
	proviso := ""
	if l.AfterEnd {
		proviso = ", if the capture there was still running"
	}
	return fmt.Sprintf("%s lost on the way from %s to %s%s: %s", what, l.Src, l.Dst, proviso, remedy)
}
