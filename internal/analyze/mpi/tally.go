package mpi

import (
	"cmp"
	"slices"
)

// reason is why something was not decoded.
type reason uint8

const (
	following reason = iota // and so decoded
	noPayload
	unknownHeader
	notUCX
	otherLibrary
	oneSided
	otherTransport
	noHandshake
	afterHole
	unknownFraming
	otherComponent
	overLimit
)

var reasons = [...]string{
	noPayload:      "sends captured without their payload",
	unknownHeader:  "sends on UCX connections that do not fit the known format",
	notUCX:         "sends on connections not recognised as UCX",
	otherLibrary:   "sends on UCX connections whose ranks and tags are not packed as Open MPI's",
	oneSided:       "RDMA reads, writes and atomics, which carry no envelope",
	otherTransport: "frames of transports other than RC, such as UCX's wire-up on UD",
	noHandshake:    "TCP segments of connections with no Open MPI handshake in the capture, such as the launcher's",
	afterHole:      "bytes of Open MPI over TCP after a header that the capture lacks",
	unknownFraming: "bytes of Open MPI over TCP after a header that does not fit the known format",
	otherComponent: "sends of Open MPI over TCP that are not point-to-point messages, such as one-sided ones, or are big-endian",
	overLimit:      "sends on connections past the limit of those open at once",
}

// seen counts operations, and remembers the first.
type seen struct{ count, frame uint64 }

func (s *seen) add(o seen) {
	if o.count > 0 && (s.count == 0 || o.frame < s.frame) {
		s.frame = o.frame
	}
	s.count += o.count
}

func (s *seen) one(frame uint64) { s.add(seen{1, frame}) }

func (c *Counts) count(protocol string) {
	switch protocol {
	case eager:
		c.Eager++
	case fragmented:
		c.Fragmented++
	default:
		c.Rendezvous++
	}
}

func (c *Counts) add(o Counts) {
	*c = Counts{c.Messages + o.Messages, c.Bytes + o.Bytes, c.Eager + o.Eager, c.Fragmented + o.Fragmented, c.Rendezvous + o.Rendezvous, c.Control + o.Control}
}

// tally adds up the messages of some connections.
type tally struct {
	Counts
	pairs map[Route]*Pair
	// first has the earliest messages, and perhaps as many again. unlisted counts those that pairs has no room for.
	first    []Message
	unlisted uint64
}

func (t *tally) addPair(p Pair) {
	t.Messages, t.Bytes = t.Messages+p.Messages, t.Bytes+p.Bytes
	switch sum := t.pairs[p.Route]; {
	case sum != nil:
		sum.Messages, sum.Bytes = sum.Messages+p.Messages, sum.Bytes+p.Bytes
	case len(t.pairs) == maxPairs:
		t.unlisted += p.Messages
	case t.pairs == nil:
		t.pairs = map[Route]*Pair{p.Route: new(p)}
	default:
		t.pairs[p.Route] = new(p)
	}
}

func (t *tally) list(m Message) {
	if t.first = append(t.first, m); len(t.first) == 2*maxListed {
		t.first = t.earliest()
	}
}

func (t *tally) earliest() []Message {
	slices.SortStableFunc(t.first, func(a, b Message) int { return cmp.Compare(a.Frame, b.Frame) })
	return t.first[:min(len(t.first), maxListed)]
}

func (t *tally) join(o *tally) {
	all := t.Counts
	for _, p := range o.pairs {
		t.addPair(*p)
	}
	all.add(o.Counts)
	t.Counts, t.first, t.unlisted = all, append(t.first, o.first...), t.unlisted+o.unlisted
}
