package suspect

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/moment"
)

// linkSettles is how long after a link is back the switch may still drop its frames.
const linkSettles = 5 * time.Second

// blame is a suspect within one episode.
type blame struct {
	episode *episode
	kind    Kind
	reason  reason
	// host is nil for the fabric, and peer nil except for a pair or a direction.
	host, peer *host
	// failures are those that it caused, and followers those that came of them.
	failures, followers []*failure
	// members are the suspects that the fabric stands for, and within is the fabric that this one may be part of.
	members []*blame
	within  *blame
	// after is a suspect that came just before, and of which this one may be a consequence.
	after *blame
}

func (b *blame) take(failures ...*failure) {
	for _, f := range failures {
		f.blame, b.failures = b, append(b.failures, f)
	}
}

func (b *blame) follow(failures ...*failure) {
	for _, f := range failures {
		f.blame, f.followed, b.followers = b, true, append(b.followers, f)
	}
}

// first returns the earliest of its gravest failures.
func (b *blame) first() *failure {
	return slices.MinFunc(b.failures, func(x, y *failure) int {
		if x.severity != y.severity {
			return y.severity.Rank() - x.severity.Rank()
		}
		return x.from.Compare(y.from)
	})
}

// portsOf returns those of a host that its failures involve.
func (b *blame) portsOf(h *host) (ports []*port) {
	for _, f := range b.failures {
		if f.at != nil && f.at.host == h {
			ports = append(ports, f.at)
		} else {
			ports = append(ports, those(f.ends[:], func(p *port) bool { return p.host == h })...)
		}
	}
	if ports = distinct(ports); len(ports) > 1 {
		return slices.DeleteFunc(ports, func(p *port) bool { return p.vague() && p.name == "" })
	}
	return ports
}

func (e *episode) open(keep func(*failure) bool) []*failure {
	return those(e.failures, func(f *failure) bool { return f.blame == nil && keep(f) })
}

// blames gives each failure to one suspect: first by the ends' own verdicts, and then by what the rest have in common.
func (e *episode) blames() (all []*blame) {
	for _, r := range []reason{linkDown, pausing, program} {
		all = append(all, e.byVerdict(r)...)
	}
	e.extendGone()
	for _, severity := range []conn.Severity{conn.Error, conn.Warning} {
		for _, r := range []reason{onTheWay, disagreement} {
			all = append(all, e.byCommonEnd(e.open(func(f *failure) bool { return f.reason == r && f.severity == severity }))...)
		}
		if severity == conn.Error {
			all = e.byExits(all)
			e.addLesser(all)
		}
	}
	all = append(all, e.byHostsOwnWord()...)
	e.failures = those(e.failures, func(f *failure) bool { return f.blame != nil })
	return e.byFabric(all)
}

// byVerdict blames the ends that a reason points at.
func (e *episode) byVerdict(r reason) (all []*blame) {
	pointed := e.open(func(f *failure) bool { return f.reason == r })
	for _, same := range groups(pointed, func(f *failure) *host { return f.at.host }) {
		b := &blame{episode: e, kind: Host, reason: r, host: same[0].at.host}
		b.take(same...)
		all = append(all, b)
		if r == program {
			continue
		}
		if len(b.portsOf(b.host)) == 1 {
			b.kind = Port
		}
		for _, own := range groups(same, func(f *failure) *port { return f.at }) {
			b.takeVictims(own)
		}
	}
	// Pauses spread, so they also hold back traffic between other hosts.
	for _, f := range e.open(func(f *failure) bool { return r == pausing && f.cause == finding.Paused }) {
		if i := slices.IndexFunc(all, func(b *blame) bool { return b.span().near(f.span, slack) }); i >= 0 {
			all[i].follow(f)
		}
	}
	return all
}

// takeVictims adds what failed at a port while it was down or pausing.
func (b *blame) takeVictims(own []*failure) {
	p, spells := own[0].at, runs(own, func(f *failure) span { return f.span }, 0)
	candidates := p.failures
	if p.vague() {
		candidates = p.host.failures
	}
	for _, run := range spells {
		outage := spanOf(run)
		for _, f := range candidates {
			switch {
			case f.blame != nil || f.reason != onTheWay:
			case b.reason == linkDown && outage.from.Sub(f.middle()) <= 2*slack && f.from.Sub(outage.to) <= linkSettles,
				b.reason == pausing && outage.from.Sub(f.middle()) <= slack && moment.Earlier(outage.to, f.to).Sub(moment.Later(outage.from, f.from)) >= f.length()/2:
				b.take(f)
			}
		}
	}
}

func spanOf(failures []*failure) span {
	s := failures[0].span
	for _, f := range failures {
		s = s.with(f.span)
	}
	return s
}

func (b *blame) span() span { return spanOf(b.failures) }

// addLesser gives a suspect the warnings at its port or between its pair, as a fault often shows as loss before a QP fails.
func (e *episode) addLesser(all []*blame) {
	for _, b := range all {
		if b.reason != onTheWay {
			continue
		}
		ports, during := b.portsOf(b.host), b.span()
		for _, f := range b.host.failures {
			mine := slices.Contains(ports, f.ends[0]) || slices.Contains(ports, f.ends[1])
			if f.blame == nil && f.reason == onTheWay && mine && f.near(during, failureGap) && (b.peer == nil || f.touches(b.peer)) {
				b.take(f)
			}
		}
	}
}

func (f *failure) touches(h *host) bool { return f.ends[0].host == h || f.ends[1].host == h }

// byHostsOwnWord adds a report without a peer to what else failed at its host then, or else has it stand alone.
func (e *episode) byHostsOwnWord() (all []*blame) {
	for _, f := range e.open(func(f *failure) bool { return f.anchor == nil }) {
		h := f.ends[0].host
		i := slices.IndexFunc(h.failures, func(other *failure) bool {
			return other.blame != nil && other.near(f.span, failureGap) && !f.severity.Worse(other.severity)
		})
		switch {
		case i < 0:
			b := &blame{episode: e, kind: Host, reason: unlocated, host: h}
			b.take(f)
			all = append(all, b)
		case h.failures[i].blame.reason == unlocated:
			h.failures[i].blame.take(f)
		default:
			h.failures[i].blame.follow(f)
		}
	}
	return all
}
