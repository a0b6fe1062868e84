package suspect

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
)

// candidate is a port, or a host if port is nil, with the open failures that it would explain.
type candidate struct {
	host     *host
	port     *port
	failures []*failure
	// pairs counts the pairs of ports among them, and sure those that are more than a guess.
	pairs, sure int
}

// byCommonEnd takes the host or the port that explains the most pairs, again and again. What is left is a pair's own fault.
// The failures have one reason and one severity.
func (e *episode) byCommonEnd(open []*failure) (all []*blame) {
	if len(open) == 0 {
		return nil
	}
	alike := func(f *failure) bool {
		return f.blame == nil && (f.anchor == nil || f.anchor.blame == nil) && f.reason == open[0].reason && f.severity == open[0].severity
	}
	var queue []*candidate
	var ports []*port
	for _, f := range open {
		ports = append(ports, f.ends[:]...)
	}
	for _, own := range groups(distinct(ports), func(p *port) *host { return p.host }) {
		queue = append(queue, &candidate{host: own[0].host})
		for _, p := range own {
			queue = append(queue, &candidate{host: p.host, port: p})
		}
	}
	queue = those(queue, func(c *candidate) bool { return c.weigh(alike) })
	// The best is last. Of two as good, that is the host, which is a candidate only if it says more than its port.
	order := func(a, b *candidate) int {
		return cmp.Or(a.sure-b.sure, a.pairs-b.pairs, falseFirst(a.port == nil, b.port == nil))
	}
	slices.SortStableFunc(queue, order)
	for len(queue) > 0 {
		c := queue[len(queue)-1]
		queue = queue[:len(queue)-1]
		switch before := *c; {
		case !c.weigh(alike):
		case order(c, &before) < 0: // A better one has taken some of its failures.
			at, _ := slices.BinarySearchFunc(queue, c, order)
			queue = slices.Insert(queue, at, c)
		default:
			b := &blame{episode: e, kind: Host, reason: open[0].reason, host: c.host}
			if c.port != nil && b.reason == onTheWay && !c.host.foreign {
				b.kind = Port
			}
			b.take(c.failures...)
			all, queue = append(all, b), append(queue, c) // It may have failed at another time too.
		}
	}
	return append(all, e.byPair(those(open, func(f *failure) bool { return alike(f) && f.anchor == nil }))...)
}

// weigh finds what it would explain now, and reports whether it can be to blame for that.
func (c *candidate) weigh(open func(*failure) bool) bool {
	all, ports := c.host.failures, c.host.ports
	if c.port != nil {
		all, ports = c.port.failures, []*port{c.port}
	}
	all = those(all, func(f *failure) bool { return open(f) && f.ends[0].host != f.ends[1].host })
	c.pairs = 0
	for _, failures := range outages(all, func(gap span, _ *failure) bool { return workedIn(ports, gap, nil) }) {
		if c.port != nil {
			failures = c.port.oneWay(failures)
		}
		if pairs := len(pairsOf(failures)); pairs > c.pairs && c.explains(failures, pairs, ports) {
			c.failures, c.pairs, c.sure = failures, pairs, len(pairsOf(those(failures, func(f *failure) bool { return f.anchor == nil })))
		}
	}
	return c.pairs > 0 && c.sure > 0
}

func (c *candidate) explains(failures []*failure, pairs int, ports []*port) bool {
	own := distinct(each(failures, func(f *failure) *port { return f.endAt(c.host) }))
	peers := distinct(each(failures, func(f *failure) *host { return f.other(f.endAt(c.host)).host }))
	silent := failures[0].reason == onTheWay && c.host.silent(failures[0].from)
	if c.port != nil && pairs < 2 || c.port == nil && !silent && (len(own) < 2 || len(peers) < 2) {
		return false
	}
	var healthy float64
	for _, p := range ports {
		_, n := p.healthyDespite(failures)
		healthy += n
	}
	// A fault that stops traffic spares nobody, while random loss and delay can.
	if failures[0].severity == conn.Error {
		healthy *= 2
	}
	return float64(pairs) > healthy
}

// outages divides failures, which are in order of time, wherever traffic is seen to have worked between
// two that do not overlap. Warnings stay together, since loss and delay come and go.
func outages(failures []*failure, over func(gap span, next *failure) bool) (all [][]*failure) {
	var last time.Time
	for i, run := range runs(failures, func(f *failure) span { return f.span }, 0) {
		if i == 0 || run[0].severity == conn.Error && over(span{last, run[0].from}, run[0]) {
			all = append(all, nil)
		}
		all[len(all)-1], last = append(all[len(all)-1], run...), run[len(run)-1].middle()
	}
	return all
}

// workedIn reports whether a port had healthy traffic in a time: with a certain host, unless that is nil.
func workedIn(ports []*port, gap span, with *host) bool {
	return slices.ContainsFunc(ports, func(p *port) bool {
		return slices.ContainsFunc(p.healthy, func(h health) bool { return h.near(gap, -leastOverlap) && (with == nil || h.peer.host == with) })
	})
}

func (f *failure) endAt(h *host) *port {
	if f.ends[0].host == h {
		return f.ends[0]
	}
	return f.ends[1]
}

// pairsOf returns one failure for each two ports.
func pairsOf(failures []*failure) (pairs []*failure) {
	seen := make(map[[2]*port]bool, len(failures))
	for _, f := range failures {
		if !f.local() && !seen[f.ends] && !seen[[2]*port{f.ends[1], f.ends[0]}] {
			seen[f.ends], pairs = true, append(pairs, f)
		}
	}
	return pairs
}

// oneWay returns the failures that a fault in one direction of the port explains. Frames that are lost to it from
// one peer, and from it to another, are two faults. With more peers than that, it is bad both ways.
func (p *port) oneWay(failures []*failure) []*failure {
	if len(pairsOf(failures)) > 2 {
		return failures
	}
	out := those(failures, func(f *failure) bool { return !f.passed[f.side(p)] })
	if in := those(failures, func(f *failure) bool { return !f.passed[1-f.side(p)] }); len(in) > len(out) {
		return in
	}
	return out
}

// healthyDespite returns the peers with which the port worked during some failures, which are in order of time.
func (p *port) healthyDespite(failures []*failure) (peers []*port, count float64) {
	for _, f := range distinct([]*failure{failures[0], failures[len(failures)/2]}) {
		// A peer that fails as well, on another QP, does not speak for the port.
		failing := map[*port]bool{}
		for _, other := range p.failures {
			if other.near(f.span, 0) && other.cause != finding.OnePath && other.reason == f.reason && !f.severity.Worse(other.severity) {
				failing[other.other(p)] = true
			}
		}
		if healthy, n := p.healthyPeers(f.span, failing); n > count {
			peers, count = healthy, n
		}
	}
	return peers, count
}

// atOnce is how close in time faults must be to be taken for one event.
const atOnce = 5 * time.Second

func (e *episode) byPair(open []*failure) (all []*blame) {
	var faults [][]*failure
	for _, same := range groups(open, func(f *failure) [2]string {
		a, b := f.ends[0].host.name, f.ends[1].host.name
		return [2]string{min(a, b), max(a, b)}
	}) {
		faults = append(faults, outages(same, func(gap span, next *failure) bool { return workedIn(next.ends[:1], gap, next.ends[1].host) })...)
	}
	for _, same := range faults {
		b := &blame{episode: e, kind: Pair, reason: same[0].reason, host: same[0].ends[0].host, peer: same[0].ends[1].host}
		b.take(same...)
		all = append(all, b)
		if b.host == b.peer {
			b.kind, b.peer = Host, nil
			continue
		}
		if there, back := b.loses(b.host), b.loses(b.peer); there != back {
			if b.kind = Direction; back {
				b.host, b.peer = b.peer, b.host
			}
		}
		if len(b.healthyAt(b.host)) > 0 && len(b.healthyAt(b.peer)) == 0 {
			b.host, b.peer = b.peer, b.host
		}
	}
	return all
}

// loses reports whether frames from a host are known to have been lost.
func (b *blame) loses(h *host) bool {
	return slices.ContainsFunc(b.gravest(), func(f *failure) bool { return f.touches(h) && f.lost[f.side(f.endAt(h))] })
}

// gravest returns its failures of the worst severity, in order of time.
func (b *blame) gravest() []*failure {
	worst := b.first().severity
	all := those(b.failures, func(f *failure) bool { return f.severity == worst })
	slices.SortStableFunc(all, func(x, y *failure) int { return x.from.Compare(y.from) })
	return all
}

// healthyAt returns the peers with which a host's ports in these failures went on working.
func (b *blame) healthyAt(h *host) (peers []*port) {
	failures := b.gravest()
	for _, p := range b.portsOf(h) {
		healthy, _ := p.healthyDespite(failures)
		peers = append(peers, those(healthy, func(peer *port) bool { return b.peer == nil || peer.host != b.peer && peer.host != b.host })...)
	}
	return distinct(peers)
}
