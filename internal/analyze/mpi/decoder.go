package mpi

import (
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const (
	maxLinks = 1 << 16
	// maxSenders and maxKept bound the ranks and the messages held for all open connections.
	maxSenders, maxKept = 1 << 18, 1 << 16
	maxPairs            = 1 << 16
	maxListed           = 200
)

// Decoder is a conn.Decoder that follows Open MPI's messages.
type Decoder struct {
	links         map[flow.ID]*link
	senders, kept int

	// These have the workers that sent the wire-up's datagrams, and their QPs.
	replies   map[reply]process
	workerQPs map[workerAt]uint32
	tcp       tcpDecoder

	// doubtful has the connections that may be another library's, and doubtfulSends counts all that they sent.
	certain, doubtful tally
	doubtfulSends     seen
	// shown is set once a connection over UCX has proved to be Open MPI's.
	shown     bool
	ranks     ranks
	undecoded [len(reasons)]seen
	// holes tell that the figures are too low.
	holes uint64
}

// New returns a Decoder, to give to conn.New. The frames that are not RoCE go to Other.
func New() *Decoder {
	d := &Decoder{links: map[flow.ID]*link{}, replies: map[reply]process{}, workerQPs: map[workerAt]uint32{}, ranks: ranks{}}
	d.tcp.Decoder = d
	return d
}

// Connected does nothing: UCX sets its queue pairs up without CM.
func (*Decoder) Connected(flow.ID, *roce.CM, *roce.CM, func() conn.Sender) {}

// Frame reads the sends of reliable connections, and counts the operations that it cannot read.
func (d *Decoder) Frame(c flow.ID, from int, p *roce.Packet, r *capfile.Record, step *flow.Step) {
	op := p.Opcode
	switch {
	case op.IsCNP():
	case !op.Known() || op.Transport() != roce.RC:
		if d.undecoded[otherTransport].one(r.Number); op == roce.UD|roce.OpSendOnly {
			d.datagram(p)
		}
	case !step.Fresh && op != roce.OpSendMiddle && op != roce.OpSendLast: // Those may have come before the frame that they follow.
	case op.Family() == roce.FamilySend:
		d.send(c, from, p, r.Number)
	case op == roce.OpWriteFirst, op == roce.OpWriteOnly, op == roce.OpWriteOnlyImmediate,
		op == roce.OpReadRequest, op == roce.OpCompareSwap, op == roce.OpFetchAdd:
		d.undecoded[oneSided].one(r.Number)
	}
}

// Merged joins the two directions of a connection.
func (d *Decoder) Merged(kept, gone flow.ID) {
	old := d.links[gone]
	if old == nil {
		return
	}
	delete(d.links, gone)
	if d.links[kept] == nil {
		d.links[kept] = new(link)
	}
	d.links[kept][1] = old[0]
}

// Closed adds c to the summary, and frees what was held for it.
func (d *Decoder) Closed(c flow.ID, how conn.Ending) {
	if l := d.links[c]; l != nil {
		delete(d.links, c)
		d.settle(l, how)
	}
}

func (d *Decoder) send(c flow.ID, from int, p *roce.Packet, frame uint64) {
	op := p.Opcode
	starts := op == roce.OpSendFirst || op == roce.OpSendOnly || op == roce.OpSendOnlyImmediate || op == roce.OpSendOnlyInvalidate
	l := d.links[c]
	if l == nil {
		if !starts {
			return
		}
		if len(d.links) >= maxLinks {
			d.undecoded[overLimit].one(frame)
			return
		}
		l = new(link)
		d.links[c] = l
	}
	f := &l[from]
	payload, length := p.Payload()
	if !starts {
		f.extend(p.PSN, length, op != roce.OpSendMiddle)
		return
	}
	f.abandon()
	if f.sends.count == 0 {
		f.key = flow.KeyOf(p)
	}
	f.sends.one(frame)
	m, verdict := parse(payload, length)
	switch {
	case verdict == cutShort:
		f.cut.one(frame)
	case verdict == misfit || op != roce.OpSendFirst && op != roce.OpSendOnly:
		f.misfits.one(frame)
	case m.Starts != "":
		d.message(f, &l[1-from], &m, p, frame)
	default:
		f.takeControl(&m, &l[1-from])
	}
}

func (d *Decoder) message(f, peer *direction, m *activeMessage, p *roce.Packet, frame uint64) {
	tag, rank, communicator := m.envelope()
	f.signs.add(tag, rank, communicator)
	s := f.senders[rankIn{communicator, rank}]
	if s == nil {
		// A process has one rank in a communicator, until a collective has made another with the same id. Bytes that are not
		// envelopes name a new communicator each time, and must not use up the room.
		_, changes := f.ranks[communicator]
		if changes && (communicator == world || f.signs.collective+peer.signs.collective == 0) ||
			d.senders >= maxSenders || len(f.senders) >= 8 && 2*f.misfits.count > f.sends.count {
			f.misfits.one(frame)
			return
		}
		if f.senders == nil {
			f.senders, f.ranks = map[rankIn]*sender{}, map[uint32]Rank{}
		}
		if f.ranks[communicator] = rank; changes {
			f.ranks[communicator] = UnknownRank
		}
		s = new(sender)
		f.senders[rankIn{communicator, rank}] = s
		d.senders++
	}
	f.count(m)
	protocol, size := m.Starts, m.size()
	s.messages++
	s.bytes += size
	listed := -1
	if len(f.first) < maxListed && d.kept < maxKept {
		listed = len(f.first)
		d.kept++
		f.first = append(f.first, Message{
			Frame: frame, Route: Route{Communicator: communicator, From: rank}, Tag: tag, Bytes: size,
			Protocol: protocol, Synchronous: m.Synchronous,
		})
	}
	if protocol == eager && p.Opcode == roce.OpSendFirst {
		f.open.sender, f.open.listed, f.open.nextPSN = s, listed, nextPSN(p.PSN)
	}
}
