package mpi

import (
	"encoding/binary"
	"maps"
	"net/netip"
	"time"

	// This fork's layers, unlike the original's, fill no tables of 6 MiB when the program starts.
	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/tcpassembly"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

const (
	// Segments that wait for an earlier one take pages of 1,900 bytes: 8 MiB for one direction, and 64 MiB for all.
	pagesEach, pagesInAll = 4400, 35_000
	// holeLasts is for how many frames a segment may be missing, before those that wait for it go on without it.
	holeLasts = 1 << 20
)

// tcpDecoder follows the TCP connections that began with Open MPI's handshake.
type tcpDecoder struct {
	*Decoder
	// assembler is nil until there is one. It is told a frame's number in place of its time.
	assembler *tcpassembly.Assembler
	streams   map[[2]netip.AddrPort]*tcpStream
	// opening is the stream that the assembler is about to ask for. serial numbers them, and ended counts those in streams.
	opening       *tcpStream
	serial, ended uint64
	flushedAt     uint64
	jobs          map[uint32]bool
	generations   generations
	// numbers has the one number that stands for each communicator which processes number differently, and taken those in use.
	numbers map[globalID]uint32
	taken   map[[2]uint32]bool
}

type globalID struct {
	job uint32
	id  [16]byte
}

// tcpStream is one direction of a connection.
type tcpStream struct {
	*tcpDecoder
	ob1Reader
	id    gopacket.Flow
	route flow.Route
	// first is the sequence number of the handshake.
	first uint32
	// next follows the bytes that the assembler has passed on, and end the last that were on the wire, which lastFrame carried.
	next, end uint32
	lastFrame uint64
	// communicators has what the sender's own numbers stand for.
	communicators map[uint32]uint32
	peer          *tcpStream
	over          bool
}

// Other takes a frame that is not RoCE.
func (d *Decoder) Other(r *capfile.Record) {
	if s, ok := roce.ParseSegment(r.Link, r.Data, int(r.Length)); ok && (s.Length > 0 || s.Ends) {
		d.tcp.add(&s, r.Number)
	}
}

func (d *tcpDecoder) add(s *roce.Segment, frame uint64) {
	stream := d.streams[[2]netip.AddrPort{s.Src, s.Dst}]
	// A stream has its first number from either direction's handshake, so another one is that of a new connection.
	if roce.IsMPIHandshake(s.Data) && (stream == nil || s.Seq != stream.first) {
		if stream = d.open(s, stream, frame); stream == nil {
			d.undecoded[overLimit].one(frame)
			return
		}
	}
	switch {
	case stream == nil && len(s.Data) < min(s.Length, roce.MPIHandshakeLen):
		d.undecoded[noPayload].one(frame)
	case stream == nil && s.Length > 0:
		d.undecoded[noHandshake].one(frame)
	case stream != nil && !stream.over:
		if end := s.Seq + uint32(s.Length); s.Length > 0 && int32(end-stream.end) > 0 {
			stream.end, stream.lastFrame = end, frame
		}
		tcp := layers.TCP{Seq: s.Seq, FIN: s.Ends && len(s.Data) == s.Length}
		if tcp.Payload = s.Data; len(s.Data) == 0 && s.Length > 0 {
			d.undecoded[noPayload].one(frame)
		}
		d.assembler.AssembleWithTimestamp(stream.id, &tcp, time.Unix(0, int64(frame)))
	}
	if d.assembler != nil && frame-d.flushedAt >= holeLasts {
		d.assembler.FlushWithOptions(tcpassembly.FlushOptions{T: time.Unix(0, int64(d.flushedAt))})
		d.flushedAt = frame
	}
}

// open follows both directions of the connection that has this handshake. It returns nil if there is no room.
func (d *tcpDecoder) open(s *roce.Segment, old *tcpStream, frame uint64) *tcpStream {
	if d.assembler == nil {
		d.assembler, d.streams = tcpassembly.NewAssembler(tcpassembly.NewStreamPool(d)), map[[2]netip.AddrPort]*tcpStream{}
		d.jobs, d.numbers, d.taken = map[uint32]bool{}, map[globalID]uint32{}, map[[2]uint32]bool{}
		d.generations.named = map[uint32]bool{}
		d.assembler.MaxBufferedPagesPerConnection, d.assembler.MaxBufferedPagesTotal = pagesEach, pagesInAll
	}
	if d.serial-d.ended >= 2*maxLinks {
		return nil
	}
	// Those that are over stay while there is room, so that a late copy of a segment is known for one.
	if len(d.streams) >= 4*maxLinks {
		maps.DeleteFunc(d.streams, func(_ [2]netip.AddrPort, old *tcpStream) bool { return old.over })
	}
	there := d.openStream(s.Src, s.Dst, s.Seq, frame)
	if old != nil && old.first == s.Seq+roce.MPIHandshakeLen { // Its answer came first, as in two hosts' merged files.
		there.peer = old.peer
	} else {
		there.peer = d.openStream(s.Dst, s.Src, s.Ack, frame)
	}
	there.peer.peer = there
	return there
}

func (d *tcpDecoder) openStream(src, dst netip.AddrPort, first uint32, frame uint64) *tcpStream {
	d.serial++
	d.opening = &tcpStream{tcpDecoder: d, first: first, next: first, end: first, route: flow.Route{Src: src.Addr().As16(), Dst: dst.Addr().As16()},
		id: gopacket.NewFlow(gopacket.EndpointInvalid, binary.BigEndian.AppendUint64(nil, d.serial), nil)}
	d.streams[[2]netip.AddrPort{src, dst}] = d.opening
	d.assembler.AssembleWithTimestamp(d.opening.id, &layers.TCP{SYN: true, Seq: first - 1}, time.Unix(0, int64(frame)))
	return d.opening
}

// New is for the assembler.
func (d *tcpDecoder) New(_, _ gopacket.Flow) tcpassembly.Stream { return d.opening }

func (d *tcpDecoder) finish() {
	if d.assembler != nil {
		d.assembler.FlushAll()
	}
}

// Reassembled is for the assembler.
func (s *tcpStream) Reassembled(pieces []tcpassembly.Reassembly) {
	for _, piece := range pieces {
		s.follow(max(piece.Skip, 0), piece.Bytes, uint64(piece.Seen.UnixNano()))
	}
}

// follow takes the stream's next bytes, after some that the capture lacks.
func (s *tcpStream) follow(lacking int, data []byte, frame uint64) {
	s.next += uint32(lacking + len(data))
	s.skip(uint64(lacking))
	if s.read(data, frame, s.take); s.lost == noHandshake && len(data) > 0 {
		s.undecoded[noHandshake].one(frame)
	} else if s.lost != following && s.lost != noHandshake {
		s.undecoded[s.lost].add(seen{uint64(lacking + len(data)), frame})
	}
}

// ReassemblyComplete is for the assembler.
func (s *tcpStream) ReassemblyComplete() {
	s.follow(max(int(int32(s.end-s.next)), 0), nil, s.lastFrame)
	if s.over, s.ended = true, s.ended+1; s.lost == afterHole || s.lost == following && len(s.header) > 0 {
		s.holes++
	}
}

func (s *tcpStream) take(f *ob1Frame, frame uint64) {
	if f.introduces != nil {
		s.introduce(f.introduces)
	}
	switch l := f.layout; {
	case f.unknown:
		s.undecoded[otherComponent].one(frame)
	case l != nil && l.Starts != "":
		s.message(f, frame)
	case f.closes || l != nil && !l.Carries:
		s.certain.Control++
	}
}

// introduce takes the sender's own number for a communicator. That stands for it in all processes, if no other has it yet.
func (s *tcpStream) introduce(header []byte) {
	l, job := &ob1Layouts[ob1Communicator], s.process.job()
	own, id := uint32(l.Communicator.in(header)), globalID{job, [16]byte(header[l.GlobalID.Offset:])}
	number, known := s.numbers[id]
	if !known {
		if number = own; s.taken[[2]uint32{job, own}] {
			number = mostCommunicators + uint32(len(s.numbers))
		}
		if len(s.numbers) < maxSenders {
			s.numbers[id], s.taken[[2]uint32{job, number}], s.generations.named[number] = number, true, true
		}
	}
	if s.communicators == nil {
		s.communicators = map[uint32]uint32{}
	}
	s.communicators[own] = number
	s.ranks.learn(member{communicator: number, process: s.process}, Rank(l.Source.in(header)))
}

func (s *tcpStream) message(f *ob1Frame, frame uint64) {
	l := f.layout
	m := Message{Frame: frame, Tag: int32(l.Tag.in(f.header)), Bytes: f.data, Protocol: l.Starts, Route: Route{
		Communicator: uint32(l.Communicator.in(f.header)), From: Rank(l.Source.in(f.header)), To: UnknownRank,
		Src: s.route.Src, Dst: s.route.Dst, Transport: overTCP, ends: [2]process{s.process, s.peer.process},
	}}
	// A message has the receiver's number for its communicator, once that has told it.
	if f.introduces != nil {
		m.Communicator = s.communicators[uint32(ob1Layouts[ob1Communicator].Communicator.in(f.introduces))]
	} else if number, ok := s.peer.communicators[m.Communicator]; ok {
		m.Communicator = number
	} else {
		s.generations.add(&m)
	}
	if len(s.jobs) < maxLinks {
		s.jobs[s.process.job()] = true
	}
	if l.Length.Size != 0 {
		m.Bytes = l.Length.in(f.header)
	}
	if m.From < 0 || m.Bytes >= maxMessage {
		s.undecoded[otherComponent].one(frame)
		return
	}
	// Only a synchronous send asks for an acknowledgement of a message that has gone whole.
	if l == &ob1Layouts[ob1Rendezvous] && m.Bytes == f.data {
		m.Protocol, m.Synchronous = eager, true
	}
	s.certain.count(m.Protocol)
	s.certain.addPair(Pair{Route: m.Route, Messages: 1, Bytes: m.Bytes})
	s.certain.list(m)
}
