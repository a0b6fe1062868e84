package flow

import (
	"encoding/binary"
	"hash/crc32"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// Without an IPv4 identification to go by, a copy must come within copyFrames of its flow.
	copyFrames = 32
	// EchoTime is how soon a copy at the same place follows, and mirrorTime where the flow is known to be doubled.
	EchoTime, mirrorTime = int64(100 * time.Microsecond), int64(2 * time.Millisecond)
	// handoverTime of silence lets another place take over a flow, as when a file is rotated or a bond fails over.
	handoverTime = int64(time.Millisecond)
)

// observed is what tells a frame from its retransmissions, and where it was seen.
type observed struct {
	identity uint64
	// place is a hash of the interface, the direction and the hop.
	place, port, ipID uint16
	untimed           bool
}

func (s *observed) read(in *Input, p *roce.Packet, fr *Frame, flow uint64) {
	data, place := in.Data, uint64(in.Interface)<<24|uint64(in.Direction)<<16|uint64(p.VLANs[0]&0xfff)
	var hop uint64
	if (in.Link == packet.LinkEthernet || in.Link == packet.LinkCooked2) && len(data) >= 12 {
		hop = binary.LittleEndian.Uint64(data[4:])
	}
	s.place, s.untimed = uint16((place*odd^hop)*odd>>48), in.Untimed
	s.port, _ = p.SourcePort()
	s.ipID, _ = p.IPID()
	s.identity = flow + uint64(s.port)<<48 ^ uint64(fr.PSN) ^ uint64(fr.Opcode)<<24 ^ uint64(fr.Syndrome)<<32 ^ uint64(s.ipID)*0xd6e8feb86659fd93
}

// sighting is a frame that was taken as sent.
type sighting struct {
	identity uint64
	time     int64
	// number counts the frames of its flow before it.
	number uint32
	// older is the sighting before it in the same chain of the index.
	older uint32
	// place saw it first, and elsewhere last. echoed is set once the same place has seen it twice.
	place, elsewhere uint16
	echoed           bool
}

// recentFrames holds the latest frames of all flows. Only a frame that might be a copy is looked
// up, and only then is the index brought up to date, so traffic in order pays for neither.
type recentFrames struct {
	ring           []sighting
	index          []uint32
	added, indexed uint32
}

func newRecentFrames(m *memory, flows int) recentFrames {
	size := 1 << 15
	for size > 256 && size > flows/2 {
		size /= 2
	}
	return recentFrames{ring: carve[sighting](m, size), index: carve[uint32](m, size)}
}

func (r *recentFrames) at(position uint32) *sighting { return &r.ring[position&uint32(len(r.ring)-1)] }

func (r *recentFrames) add(seen *observed, time int64, number uint32) {
	r.added++
	s := r.at(r.added)
	s.identity, s.time, s.number, s.place, s.elsewhere, s.echoed = seen.identity, time, number, seen.place, seen.place, false
}

// find returns the latest sighting of a frame, or nil.
func (r *recentFrames) find(identity uint64) *sighting {
	size := uint32(len(r.ring))
	if r.added-r.indexed > size {
		r.indexed = r.added - size
	}
	for r.indexed != r.added {
		r.indexed++
		s := r.at(r.indexed)
		head := &r.index[spread(s.identity, len(r.index))]
		if s.older = *head; r.indexed-*head-1 < size-1 && r.at(*head).identity == s.identity {
			s.older = r.at(*head).older
		}
		*head = r.indexed
	}
	const longestChain = 64
	position := r.index[spread(identity, len(r.index))]
	for n := 0; n < longestChain && position != 0 && r.added-position < size; n++ {
		if s := r.at(position); s.identity == identity {
			return s
		}
		position = r.at(position).older
	}
	return nil
}

// isExact reports whether a frame has the very time of an earlier one that looks the same. A merge makes
// such copies, in any number.
func (s *sighting) isExact(seen *observed, time int64) bool { return s.time == time && !seen.untimed }

// isManagementCopy takes one repeat of an IPv4 identification for a copy, so that a constant there cannot hide every retry.
func (t *Tracker) isManagementCopy(seen *observed, p *roce.Packet) bool {
	// Some senders give all their datagrams one PSN.
	payload, _ := p.Payload()
	seen.identity ^= uint64(crc32.ChecksumIEEE(payload))
	if s := t.recent.find(seen.identity); s != nil {
		if t.step.Exact = s.isExact(seen, t.now.Time); t.step.Exact || seen.ipID != 0 && !s.echoed {
			s.echoed = true
			return true
		}
	}
	t.recent.add(seen, t.now.Time, 0)
	return false
}

// isCopy tells a frame that the stream holds twice from one that was sent twice.
func (t *Tracker) isCopy(f *Flow, seen *observed, fr *Frame, corrupt bool) bool {
	ahead := int32(-1)
	switch {
	case f.frames == 0:
		return false
	case fr.Role == Request && !f.is(started), (fr.Role == Answer || fr.Role == Datagram) && !f.is(hasTop):
		ahead = 1
	case fr.Role == Request:
		ahead = Distance(Wire(f.next-1), fr.PSN)
	case fr.Role == Answer || fr.Role == Datagram:
		ahead = Distance(f.top, fr.PSN)
	}
	if ahead > 0 && !corrupt || t.isSentAnew(f, seen, fr) {
		return false
	}
	if s := t.recent.find(seen.identity); s != nil && t.copies(f, s, seen, fr) {
		return true
	}
	return ahead <= 0 && seen.place != f.place && !t.handsOver(f, fr, ahead)
}

// isSentAnew spares most retries the search of the recent frames: it reports whether a frame cannot be a copy of any.
func (t *Tracker) isSentAnew(f *Flow, seen *observed, fr *Frame) bool {
	if seen.place != f.place || f.is(moved) || f.echoes != 0 || fr.Time <= f.last.time() {
		return false
	}
	if f.is(countsIDs) {
		return seen.ipID-f.ipID-1 < idReach
	}
	return seen.ipID == 0 && f.is(inbound|outbound) && t.sendsItself
}

// copies reports whether a frame is a copy of an earlier one that looks the same.
func (t *Tracker) copies(f *Flow, s *sighting, seen *observed, fr *Frame) bool {
	age, elapsed := f.frames-s.number, fr.Time-s.time
	doubled := f.echoes > 0 && (uint32(f.echoes)*4 >= s.number || f.echoes == 1<<16-1)
	switch {
	case s.isExact(seen, fr.Time) && (doubled || !t.isCalledFor(f, fr, s.time)):
		if !s.echoed && seen.place == s.place && f.echoes < 1<<16-1 {
			s.echoed = true
			f.echoes++
		}
		t.step.Exact = true
		return true
	case f.is(countsIDs) && (elapsed < mirrorTime || seen.ipID != 0 && !fr.corrupt):
		return true // A retransmission would have a new identification, unless something rewrites that.
	case seen.ipID != 0 && f.frames == 1 && !f.is(firstCopied):
		f.flags |= firstCopied // One frame cannot show whether the sender counts.
		return true
	case age == 0 || age > copyFrames || s.time < f.first.time():
		return false
	case seen.place != s.place && seen.place != s.elsewhere:
		s.elsewhere = seen.place
		return true
	case s.echoed:
		return false
	case doubled:
		s.echoed = elapsed < mirrorTime
	case f.is(inbound|outbound) && t.sendsItself:
		// No mirror made this host's own capture, and adaptive retransmission is as quick as an echo.
	case (fr.Role == Request || fr.Role == Answer) && !t.isCalledFor(f, fr, s.time):
		s.echoed = elapsed < EchoTime && (age == 1 || age == f.frames)
	}
	if s.echoed && f.echoes < 1<<16-1 {
		f.echoes++
	}
	return s.echoed
}

// isCalledFor reports whether the other end has given a reason to send a frame again. Then even the same time
// proves no copy, since a source may give one time to all the frames that it reads together.
func (t *Tracker) isCalledFor(f *Flow, fr *Frame, since int64) bool {
	return fr.Role == Request && (t.askedSince(f, since) || t.mayBeOriginal(f, fr)) || fr.Role == Answer && t.repeatedSince(f, since)
}

// mayBeOriginal reports whether a frame has a PSN that drew a NAK, and so may arrive both as the retry and as the first transmission.
func (t *Tracker) mayBeOriginal(f *Flow, fr *Frame) bool {
	e := t.Episode(f)
	return e != nil && e.awaitsOriginal() && fr.PSN == e.PSN() && fr.Time > e.LastTry.Time
}

// askedSince reports whether the responder has given the flow a reason to go back.
func (t *Tracker) askedSince(f *Flow, time int64) bool {
	if e := t.Episode(f); e != nil && e.Refused.Frame != 0 && e.Refused.Time >= time {
		return true
	}
	other := t.candidate(f)
	return other != nil && t.detailOf(other).heldNAK() != nil
}

// repeatedSince reports whether the other end has repeated a request, and so earned the same answer again.
func (t *Tracker) repeatedSince(f *Flow, time int64) bool {
	to := t.Peer(f)
	if to == nil {
		return false
	}
	e := t.Episode(to)
	return e != nil && e.Resent != 0 && (e.LastTry.Time >= time || e.copies.repeated < e.Resent)
}

// handsOver reports whether an old PSN at a new place was sent again all the same.
func (t *Tracker) handsOver(f *Flow, fr *Frame, ahead int32) bool {
	if fr.Time-f.last.time() < handoverTime {
		return false
	}
	if fr.Role != Request {
		return ahead == 0 || fr.Role == CNP
	}
	psn := Extend(f.next, fr.PSN)
	if !f.is(heard) {
		e := t.Episode(f)
		return e != nil && psn == e.psn || psn == f.next-1
	}
	return psn == f.acked
}
