package suspect

import (
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
)

const (
	// noCoincidence is how many faults at once are taken to have one cause. Two may well be unrelated.
	noCoincidence = 3
	// standsOut is how many times as many pairs as the others a suspect must fail with, to be a fault of its own.
	standsOut = 3
	// mostAlternatives is how many of the fabric's members are still listed by themselves.
	mostAlternatives = 8
)

// byFabric puts the fabric in the place of many faults of the network that began at once.
func (e *episode) byFabric(all []*blame) []*blame {
	type class struct {
		severity conn.Severity
		down     bool
	}
	type member struct {
		*blame
		first *failure
	}
	network := each(those(all, func(b *blame) bool {
		return b.reason == onTheWay || b.reason == linkDown || b.reason == unlocated && b.first().cause == finding.Paused
	}), func(b *blame) member { return member{b, b.first()} })
	slices.SortStableFunc(network, func(x, y member) int { return x.first.from.Compare(y.first.from) })
	for _, alike := range groups(network, func(m member) class { return class{m.first.severity, m.reason == linkDown} }) {
		for len(alike) > 0 {
			n := 1
			for n < len(alike) && alike[n].first.from.Sub(alike[0].first.from) <= atOnce {
				n++
			}
			if n < noCoincidence {
				alike = alike[1:]
				continue
			}
			for n < len(alike) && alike[n].first.from.Sub(alike[n-1].first.from) <= slack {
				n++
			}
			if fabric := e.fabricOf(each(alike[:n], func(m member) *blame { return m.blame })); fabric != nil {
				all = append(all, fabric)
			}
			alike = alike[n:]
		}
	}
	return slices.DeleteFunc(all, func(b *blame) bool {
		return b.within != nil && (len(b.within.members) > mostAlternatives || b.reason != linkDown && !b.peersWorked())
	})
}

// fabricOf returns nil if too few of the suspects are alike.
func (e *episode) fabricOf(members []*blame) *blame {
	reach := map[*blame]int{}
	for _, b := range members {
		reach[b] = len(pairsOf(those(b.host.failures, func(f *failure) bool { return f.reason == onTheWay && f.blame != nil })))
	}
	slices.SortStableFunc(members, func(x, y *blame) int { return reach[y] - reach[x] })
	for len(members) >= noCoincidence && members[0].reason == onTheWay && members[0].peer == nil && reach[members[0]] > standsOut*reach[members[noCoincidence-1]] {
		members = members[1:]
	}
	if len(distinct(each(members, func(b *blame) *host { return b.host }))) < noCoincidence {
		return nil
	}
	fabric := &blame{episode: e, kind: Fabric, reason: onTheWay, members: members}
	if members[0].reason == linkDown {
		fabric.reason = linkDown
	}
	for _, b := range members {
		b.within = fabric
		fabric.take(b.failures...)
		fabric.follow(b.followers...)
	}
	return fabric
}

// peers returns the ports at the other ends of a host's failures.
func (b *blame) peers() []*port {
	routed := those(b.failures, func(f *failure) bool { return !f.local() })
	return distinct(each(routed, func(f *failure) *port { return f.other(f.endAt(b.host)) }))
}

// workingPeers returns those of its peers that had healthy traffic with others meanwhile.
func (b *blame) workingPeers() []*port {
	during := b.first().span
	return those(b.peers(), func(p *port) bool {
		return slices.ContainsFunc(p.healthy, func(h health) bool { return h.peer.host != b.host && h.covers(during) })
	})
}

func (b *blame) peersWorked() bool { return len(b.workingPeers()) > 0 }
