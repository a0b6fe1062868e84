package mpi

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

// settle judges a connection, and adds it to a tally.
func (d *Decoder) settle(l *link, how conn.Ending) {
	isUCX, whose := l.isUCX(), l.library()
	d.shown = d.shown || isUCX && whose == shownOpenMPI
	for i := range l {
		f, peer := &l[i], &l[1-i]
		d.senders -= len(f.senders)
		d.kept -= len(f.first)
		d.undecoded[noPayload].add(f.cut)
		switch whole := (seen{f.sends.count - f.cut.count, f.sends.frame}); {
		case !isUCX:
			d.undecoded[notUCX].add(whole)
		case whose == notOpenMPI:
			d.undecoded[otherLibrary].add(whole)
		case whose == eitherLibrary:
			d.doubtfulSends.add(whole)
			d.accept(f, peer, &d.doubtful, how.Incomplete[i])
		default:
			d.accept(f, peer, &d.certain, how.Incomplete[i])
		}
	}
}

func (d *Decoder) accept(f, peer *direction, t *tally, incomplete bool) {
	if f.abandon(); incomplete || f.unfinished > 0 {
		d.holes++
	}
	d.undecoded[unknownHeader].add(f.misfits)
	t.add(f.counts)
	route := func(from rankIn) Route {
		r := Route{Communicator: from.communicator, From: from.rank, To: UnknownRank, Src: f.key.Src, Dst: f.key.Dst,
			Transport: overRDMA, qpn: f.key.QPN, ends: [2]process{d.processOf(f, peer), d.processOf(peer, f)}}
		if rank, ok := peer.ranks[from.communicator]; ok && f.ranks[from.communicator] != UnknownRank {
			r.To = rank
		}
		return r
	}
	for _, from := range slices.SortedFunc(maps.Keys(f.senders), func(a, b rankIn) int {
		return cmp.Or(cmp.Compare(a.communicator, b.communicator), cmp.Compare(a.rank, b.rank))
	}) {
		t.addPair(Pair{Route: route(from), Messages: f.senders[from].messages, Bytes: f.senders[from].bytes})
	}
	for _, m := range f.first {
		m.Route = route(rankIn{m.Communicator, m.From})
		t.list(m)
	}
}

// Forgotten counts the sends that there was no room to follow.
func (d *Decoder) Forgotten() uint64 { return d.undecoded[overLimit].count }

// Finish returns the summary, which is never nil: it says so if there was no MPI.
// Every connection must have been closed. Those that are given name the processes at their ends.
func (d *Decoder) Finish(connections []*conn.Connection) *Summary {
	d.tcp.finish()
	found := newReceivers(connections, d.ranks, &d.tcp.generations)
	d.settleDoubts(found)
	// JSON gets empty lists, not nulls.
	sum := &Summary{CheckedOn: CheckedOn, Counts: d.certain.Counts, Assumed: d.isAssumed(found),
		Pairs: []Pair{}, Undecoded: []Undecoded{}, First: append([]Message{}, d.certain.earliest()...)}
	var flows []Pair
	for _, p := range d.certain.pairs {
		flows = append(flows, *p)
	}
	undecoded := found.undecodedPairs(flows, connections)
	found.study(flows)
	for i := range flows {
		found.resolve(&flows[i].Route)
	}
	for i := range sum.First {
		found.resolve(&sum.First[i].Route)
	}
	flows = append(flows, undecoded...)
	byRoute := func(a, b Pair) int {
		return cmp.Or(cmp.Compare(a.Communicator, b.Communicator), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To),
			bytes.Compare(a.Src[:], b.Src[:]), bytes.Compare(a.Dst[:], b.Dst[:]), cmp.Compare(a.Transport, b.Transport), cmp.Compare(min(a.Messages, 1), min(b.Messages, 1)))
	}
	slices.SortFunc(flows, func(a, b Pair) int { return cmp.Or(byRoute(a, b), cmp.Compare(a.ToBy, b.ToBy)) })
	for _, p := range flows {
		if last := len(sum.Pairs) - 1; last >= 0 && byRoute(sum.Pairs[last], p) == 0 {
			sum.Pairs[last].Messages += p.Messages
			sum.Pairs[last].Bytes += p.Bytes
		} else {
			sum.Pairs = append(sum.Pairs, p)
		}
	}
	slices.SortStableFunc(sum.Pairs, func(a, b Pair) int { return cmp.Compare(b.Bytes, a.Bytes) })
	for i, s := range d.undecoded {
		if s.count > 0 {
			sum.Undecoded = append(sum.Undecoded, Undecoded{Reason: reasons[i], Count: s.count, FirstFrame: s.frame})
		}
	}
	sum.Notes = d.notes(sum)
	return sum
}

func (d *Decoder) notes(sum *Summary) []string {
	notes := []string{}
	note := func(applies bool, sentences string) {
		if applies {
			notes = append(notes, sentences)
		}
	}
	somePair := func(is func(Pair) bool) bool { return slices.ContainsFunc(sum.Pairs, is) }
	cut, foreign := d.undecoded[noPayload].count > 0, d.undecoded[otherLibrary].count > 0
	note(cut, "MPI's headers are in the payload, which this capture lacks. Capture whole frames to decode them.")
	note(foreign, "Another library than Open MPI, such as MPICH, sends over UCX here. Its ranks and tags are not decoded.")
	note(!cut && !foreign && sum.Messages == 0, "No traffic of Open MPI was recognised.")
	note(sum.Messages == 0 && d.undecoded[noHandshake].count > 0,
		"Open MPI over TCP is known only by the first bytes of each connection. Start the capture, and any --since, before the job.")
	note(sum.Assumed, "The library is assumed to be Open MPI: none of its collectives, and no rank from the launcher, shows that. With another, ranks and tags are wrong.")
	note(d.holes > 0, "The capture lacks frames of these connections, or parts of them, so counts and sizes may be too low.")
	note(somePair(func(p Pair) bool { return p.Undecoded }), "Rows without messages give the payload on the wire, between the ranks that the launcher gave the QPs' owners.")
	note(somePair(func(p Pair) bool { return p.To == UnknownRank || p.From == UnknownRank }),
		"Nothing here shows the ranks that are marked '?'. The other hosts' files may, if they are analyzed together with this one.")
	note(somePair(func(p Pair) bool { return p.Communicator != world && p.To != UnknownRank && p.Transport == overRDMA }),
		"Outside communicator 0, a receiver has the rank with which it sent there. That is wrong if the job freed the communicator, and used its id again with other ranks.")
	note(len(d.tcp.jobs) > 1, fmt.Sprintf("The messages of %d jobs are added together.", len(d.tcp.jobs)))
	note(somePair(func(p Pair) bool { return p.ToBy == byHost }),
		"Each rank sends from a host of its own, so a host's rank is taken for the receiver. A rank that never sends would not show.")
	if i := slices.IndexFunc(sum.Pairs, func(p Pair) bool { return p.ToBy == byElimination }); i >= 0 {
		note(true, fmt.Sprintf("%s is taken for rank %s, the only one that is left, if the job has no higher ranks than those seen here.", sum.Pairs[i].Dst, sum.Pairs[i].To))
	}
	note(d.certain.unlisted > 0, fmt.Sprintf("The table is full at %d pairs, and leaves out %d messages.", maxPairs, d.certain.unlisted))
	return notes
}
