package analysis

import (
	"encoding/binary"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	recentFrames = 32
	linkCookedV2 = 276
	// A copy at the same place follows within echoTime, or mirrorTime where the flow is known to be doubled.
	echoTime   = 100_000
	mirrorTime = 2_000_000
	// handoverTime of silence lets another place take over a flow, as when a file is rotated or a bond fails over.
	handoverTime = 1_000_000
)

// sighting is a frame as seen at one place: an interface, a direction and a hop.
type sighting struct {
	place    uint64
	identity uint64
	ipID     uint16
}

func sightingOf(r *capread.Record, p *roce.Packet, fr *frame) sighting {
	s := sighting{place: uint64(r.Interface)<<24 | uint64(r.Direction)<<16 | uint64(p.VLANs[0]&0xfff)}
	data := r.Data
	if (r.Link == packet.LinkEthernet || r.Link == linkCookedV2) && len(data) >= 12 {
		s.place ^= binary.LittleEndian.Uint64(data[4:]) * 0x9e3779b97f4a7c15
	}
	const ipv4ToBTHEnd = 20 + 8 + 12
	if ip := p.HeaderEnd() - p.Opcode.HeaderLen() - ipv4ToBTHEnd; p.Version == roce.V2 && ip >= 0 && ip+20 <= len(data) &&
		data[ip] == 0x45 && [4]byte(data[ip+16:]) == [4]byte(p.Dst[12:]) {
		s.ipID = binary.BigEndian.Uint16(data[ip+4:])
	}
	s.identity = uint64(fr.psn) | uint64(fr.opcode)<<24 | uint64(fr.syndrome)<<32 | uint64(s.ipID)<<40
	return s
}

type recentFrame struct {
	// identity has, in its top byte, a bit for each place that saw the frame, and echoed.
	identity uint64
	time     int64
}

const (
	placeShift = 56
	echoed     = 1 << 63
)

// sightings tells a frame that the capture holds twice from one that was sent twice.
type sightings struct {
	recent []recentFrame
	stored uint64
	echoes uint64
	// lead is the place that is believed: the last to see something new.
	lead       uint64
	leadBit    uint64
	places     []uint64
	lastIPID   uint16
	countingID bool
	// firstCopied is set once a repeat of the first frame has been taken for a copy.
	firstCopied bool
	// The highest PSNs seen, each with bit 24 set.
	topRequest, topAnswer uint32
}

func (s *sightings) bitOf(place uint64) uint64 {
	if place == s.lead && s.leadBit != 0 {
		return s.leadBit
	}
	const most = 7
	for i, p := range s.places {
		if p == place {
			return 1 << (placeShift + i)
		}
	}
	if len(s.places) == most {
		s.places = s.places[:0]
	}
	s.places = append(s.places, place)
	return 1 << (placeShift + len(s.places) - 1)
}

// isCopy reports whether the capture already holds this very frame, and otherwise remembers it.
func (f *flow) isCopy(seen *sighting, fr *frame) bool {
	s := &f.sightings
	bit := s.bitOf(seen.place)
	top := &s.topRequest
	if fr.role == roleAnswer {
		top = &s.topAnswer
	}
	ordered := fr.role == roleRequest || fr.role == roleAnswer || fr.role == roleDatagram
	ahead := distance(*top, fr.psn)
	if ordered && (*top == 0 || ahead > 0) {
		*top = fr.psn | 1<<24
	} else if s.stored != 0 {
		if f.matchesRecent(seen, fr, bit) || seen.place != s.lead && !f.handsOver(fr, ahead) {
			return true
		}
		if ordered && ahead < -maxWindow {
			*top = fr.psn | 1<<24
		}
	}
	s.countingID = s.countingID || s.stored != 0 && seen.ipID != s.lastIPID
	s.lead, s.leadBit, s.lastIPID = seen.place, bit, seen.ipID
	entry := recentFrame{seen.identity | bit, fr.time}
	if len(s.recent) < recentFrames {
		s.recent = append(s.recent, entry)
	} else {
		s.recent[s.stored%recentFrames] = entry
	}
	s.stored++
	return false
}

func (f *flow) matchesRecent(seen *sighting, fr *frame, bit uint64) bool {
	s := &f.sightings
	var newest *recentFrame
	var age uint64
	for i := s.stored - uint64(len(s.recent)); i < s.stored; i++ {
		old := &s.recent[i%recentFrames]
		if old.identity&(1<<placeShift-1) != seen.identity {
			continue
		}
		if old.identity&bit == 0 {
			old.identity |= bit
			return true
		}
		newest, age = old, s.stored-i
	}
	if newest == nil {
		return false
	}
	elapsed := fr.time - newest.time
	var echo bool
	switch {
	case newest.identity&echoed != 0:
	case s.echoes > 0 && s.echoes*4 >= s.stored-age:
		echo = elapsed < mirrorTime
	case fr.role == roleRequest && f.askedSince(newest.time), fr.role == roleAnswer && f.repeatedSince(newest.time):
	case fr.role == roleRequest || fr.role == roleAnswer:
		echo = elapsed < echoTime && (age == 1 || age == s.stored)
	}
	if echo {
		newest.identity |= echoed
		s.echoes++
	}
	return echo
}

// askedSince reports whether the responder has given the flow a reason to go back.
func (f *flow) askedSince(t int64) bool {
	if f.episode != nil && f.episode.refused.frame != 0 && f.episode.refused.time >= t {
		return true
	}
	return f.waiting() && f.refusal(-1) != nil
}

// repeatedSince reports whether the other end has repeated a request, and so earned the same answer again.
func (f *flow) repeatedSince(t int64) bool {
	to := f.conn.flows[1-f.end]
	return to != nil && to.episode != nil && to.episode.resent != 0 && to.episode.lastTry.time >= t
}

// handsOver reports whether an old PSN at a new place is news all the same.
func (f *flow) handsOver(fr *frame, ahead int64) bool {
	if fr.time-f.last.time < handoverTime {
		return false
	}
	if fr.role != roleRequest {
		return ahead == 0 || fr.role == roleCNP
	}
	psn := extend(f.next, fr.psn)
	if !f.heard {
		return f.episode != nil && psn == f.episode.psn || psn == f.next-1
	}
	return psn == f.acked
}
