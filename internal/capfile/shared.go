package capfile

import (
	"hash/maphash"
	"slices"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// sharedPrefix is how much of a frame is compared: up to the end of a BTH over IPv4, which any snap length keeps.
	sharedPrefix = 54
	// maxRemembered bounds each table of frames.
	maxRemembered = 1 << 18
	// UnrecordedReason is that of the gap after an incident without routine files.
	UnrecordedReason = "nothing was recorded between incidents"
)

// fingerprint tells a frame from all others, whichever file holds it.
type fingerprint struct {
	time int64
	hash uint64
}

// shared finds the frames that several Shared files hold: an incident and a routine file, or two policies' files.
// Such copies have the very same time, so a merge yields them one after the other.
type shared struct {
	seed maphash.Seed
	// now counts how often each file has yielded each frame of the latest time. File -1 has the most of any.
	now    map[holder]int
	latest int64
	// single has frames that only one of several open files had. After the clock was set back, another comes to them late.
	single map[fingerprint]int
	// interrupted is the time from which a file last went back, while others had yet to yield their copies of that time.
	interrupted int64
	// messages are the CM messages so far, which later files repeat as context.
	messages map[fingerprint]bool
	packet   roce.Packet
	// unrecorded has the gaps that have begun, by Host.
	unrecorded map[string]unrecorded
}

type holder struct {
	fingerprint
	file int
}

type unrecorded struct {
	gap    packet.Gap
	filter string
}

func (s *shared) fingerprintOf(r *Record, time int64) fingerprint {
	hash := maphash.Bytes(s.seed, r.Data[:min(len(r.Data), sharedPrefix)])
	return fingerprint{time, hash ^ uint64(r.Length)<<8 ^ uint64(r.Direction)}
}

func remember[V any](table *map[fingerprint]V, frame fingerprint, value V) {
	if len(*table) == maxRemembered {
		clear(*table)
	}
	put(table, frame, value)
}

// isCopy reports whether the frame of f, which is first in the merge, has been handed out from another file.
func (r *Reader) isCopy(f *file) bool {
	s, record := &r.shared, &f.record
	f.wentBack = f.wentBack || f.frames > 1 && record.Time < f.previous
	if f.previous = record.Time; record.Time == 0 {
		return false
	}
	if record.Context {
		return s.isKnownMessage(record, record.ContextTime)
	}
	if len(s.now) > 0 && (record.Time != s.latest || len(s.now) >= maxRemembered) {
		if record.Time < s.latest {
			s.interrupt()
		}
		clear(s.now)
	}
	s.latest = record.Time
	if tied := r.active.tied(); tied || len(s.now) > 0 {
		frame := s.fingerprintOf(record, record.Time)
		own, most := holder{frame, f.index}, holder{frame, -1}
		if put(&s.now, own, s.now[own]+1); s.now[own] <= s.now[most] {
			return true
		}
		s.now[most] = s.now[own]
	}
	if f.wentBack || record.Time == s.interrupted {
		frame := s.fingerprintOf(record, record.Time)
		if other, ok := s.single[frame]; ok && other != f.index {
			return true
		}
		remember(&s.single, frame, f.index)
	} else if len(r.active) > 1 && len(s.now) == 0 && f.part().Incident {
		remember(&s.single, s.fingerprintOf(record, record.Time), f.index)
	}
	s.isKnownMessage(record, record.Time)
	return false
}

func (s *shared) interrupt() {
	s.interrupted = s.latest
	for h := range s.now {
		if h.file >= 0 {
			remember(&s.single, h.fingerprint, h.file)
		}
	}
}

// isKnownMessage notes a CM message, and reports whether it was noted before.
func (s *shared) isKnownMessage(r *Record, time int64) bool {
	const shortest, longest = 256, 560
	if len(r.Data) < shortest || len(r.Data) > longest || !r.Parse(&s.packet) || !s.packet.IsCM() {
		return false
	}
	frame := s.fingerprintOf(r, time)
	known := s.messages[frame]
	remember(&s.messages, frame, true)
	return known
}

// skipCopy leaves out the frame of f, and the loss that the frame's first holder has told of too.
func (r *Reader) skipCopy(f *file) {
	twice := min(f.record.Dropped, r.lastDropped)
	put(&r.countedTwice, f.record.Interface, r.countedTwice[f.record.Interface]+uint64(twice))
	r.move(&r.info.Trailing, &f.pending)
	r.lossUnplaced = r.lossUnplaced || f.record.Dropped > twice
}

// covers reports whether f has all frames of a host that a filter selects.
func (f *file) covers(host, filter string) bool {
	return f.part().Host == host && (f.filter == "" || f.filter == filter)
}

// beginUnrecorded starts a gap where an incident without routine files ends, unless another goes on.
func (r *Reader) beginUnrecorded(f *file) {
	host := f.part().Host
	if f.part().Incident && f.part().Recorded == 0 && f.frames > 0 && !slices.ContainsFunc(r.active, func(g *file) bool { return g.covers(host, f.filter) }) {
		gap := packet.Gap{From: max(f.previous, f.end), Reason: UnrecordedReason, Interface: f.record.Interface}
		put(&r.shared.unrecorded, host, unrecorded{gap, f.filter})
	}
}

// endUnrecorded ends such a gap at the first frame of f.
func (r *Reader) endUnrecorded(f *file) {
	host := f.part().Host
	u, ok := r.shared.unrecorded[host]
	if !ok {
		return
	}
	delete(r.shared.unrecorded, host)
	if u.gap.To = f.record.Time; u.gap.From < u.gap.To {
		f.pending.Gaps = append(f.pending.Gaps, u.gap)
		r.addGap(u.gap)
	}
}
