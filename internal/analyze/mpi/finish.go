package mpi

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze/conn"
)

const (
	noPayload = iota
	unknownHeader
	notUCX
	oneSided
	otherTransport
	overLimit
)

var reasons = [...]string{
	noPayload:      "sends captured without their payload",
	unknownHeader:  "sends on UCX connections that do not fit the known format",
	notUCX:         "sends on connections not recognised as UCX",
	oneSided:       "RDMA reads, writes and atomics, which carry no envelope",
	otherTransport: "frames of transports other than RC, such as UCX's wire-up on UD",
	overLimit:      "sends on connections past the limit of those open at once",
}

// settle judges a connection, and adds it to the summary.
func (d *Decoder) settle(l *link, how conn.Ending) {
	isUCX := l.isUCX()
	for i := range l {
		f := &l[i]
		d.senders -= len(f.senders)
		d.kept -= len(f.first)
		d.undecoded[noPayload].add(f.cut)
		if isUCX {
			if d.accept(f, &l[1-i]); how.Incomplete[i] {
				d.holes++
			}
		} else {
			d.undecoded[notUCX].add(seen{f.sends.count - f.cut.count, f.sends.frame})
		}
	}
}

func (d *Decoder) accept(f, peer *direction) {
	f.abandon()
	d.undecoded[unknownHeader].add(f.misfits)
	d.unfinished += f.unfinished
	sum := &d.summary
	sum.Eager += f.eager
	sum.Fragmented += f.fragmented
	sum.Rendezvous += f.rendezvous
	sum.Control += f.control
	for _, communicator := range slices.Sorted(maps.Keys(f.senders)) {
		s, route := f.senders[communicator], f.route(communicator, peer)
		sum.Messages += s.messages
		sum.Bytes += s.bytes
		if d.pairs[route] == nil {
			if len(d.pairs) == maxPairs {
				d.unlisted += s.messages
				continue
			}
			d.pairs[route] = &Pair{Route: route}
		}
		d.pairs[route].Messages += s.messages
		d.pairs[route].Bytes += s.bytes
	}
	if len(f.first) == 0 {
		return
	}
	for _, m := range f.first {
		m.Route = f.route(m.Communicator, peer)
		sum.First = append(sum.First, m)
	}
	slices.SortFunc(sum.First, func(a, b Message) int { return cmp.Compare(a.Frame, b.Frame) })
	sum.First = sum.First[:min(len(sum.First), maxListed)]
}

func (f *direction) route(communicator uint32, peer *direction) Route {
	route := Route{Communicator: communicator, From: f.senders[communicator].rank, To: UnknownRank, Src: f.key.Src, Dst: f.key.Dst, qpn: f.key.QPN}
	if receiver := peer.senders[communicator]; receiver != nil {
		route.To = receiver.rank
	}
	return route
}

// Forgotten counts the sends that there was no room to follow.
func (d *Decoder) Forgotten() uint64 { return d.undecoded[overLimit].count }

// Finish returns the summary, which is never nil: it says so if there was no MPI.
// Every connection must have been closed. Those that are given name the processes at their ends.
func (d *Decoder) Finish(connections []*conn.Connection) *Summary {
	sum := &d.summary
	sum.CheckedOn = CheckedOn
	// JSON gets empty lists, not nulls.
	sum.Pairs, sum.Undecoded, sum.First = []Pair{}, []Undecoded{}, append([]Message{}, sum.First...)
	var flows []Pair
	for _, p := range d.pairs {
		flows = append(flows, *p)
	}
	found := newReceivers(flows, connections)
	for i := range flows {
		found.resolve(&flows[i].Route)
	}
	for i := range sum.First {
		found.resolve(&sum.First[i].Route)
	}
	byRoute := func(a, b Pair) int {
		return cmp.Or(cmp.Compare(a.Communicator, b.Communicator), cmp.Compare(a.From, b.From), cmp.Compare(a.To, b.To),
			bytes.Compare(a.Src[:], b.Src[:]), bytes.Compare(a.Dst[:], b.Dst[:]))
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
	sum.Notes = d.notes(found)
	return sum
}

func (d *Decoder) notes(found *receivers) []string {
	notes := []string{}
	switch {
	case d.undecoded[noPayload].count > 0:
		notes = append(notes, "MPI's headers are in the payload, which this capture lacks. Capture whole frames to decode them.")
	case d.summary.Messages == 0:
		notes = append(notes, "No traffic of Open MPI over UCX was recognised.")
	}
	if d.holes+d.unfinished > 0 {
		notes = append(notes, "The capture lacks frames of these connections, so counts and sizes may be too low.")
	}
	if slices.ContainsFunc(d.summary.Pairs, func(p Pair) bool { return p.To == UnknownRank }) {
		notes = append(notes, strings.TrimSpace("A receiver's rank is not on the wire, and nothing here shows those marked '?': "+
			"analyze this file together with the receivers' own. "+found.remainder()))
	}
	if slices.ContainsFunc(d.summary.Pairs, func(p Pair) bool { return p.ToBy == byHost }) {
		notes = append(notes, "Each rank sends from a host of its own, so a host's rank is taken for the receiver. A rank that never sends would not show.")
	}
	if d.unlisted > 0 {
		notes = append(notes, fmt.Sprintf("The table is full at %d pairs, and leaves out %d messages.", maxPairs, d.unlisted))
	}
	return notes
}
