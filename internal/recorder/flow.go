package recorder

import (
	"encoding/binary"
	"math/bits"
	"time"

	"github.com/rocecap/rocecap/roce"
)

const (
	// lastFrames of each flow are kept, and as many again before a retransmission and before its original.
	lastFrames = 64
	// keptRepeats is how many of an episode's first repeats are kept, and how many of its latest.
	keptRepeats = 16
	// keptNotices records of classNotice are kept, until the flow has sent noticeLife frames since.
	keptNotices, noticeLife = 16, 1 << 15
	// lately is how long trouble counts after a flow's last frame.
	lately = int64(2 * time.Minute)
	ways   = 8
)

// flow is the state of one (source, destination, destination QPN). Healthy traffic touches the first 128 bytes.
type flow struct {
	src, dst roce.GID
	qpn      uint32
	count    uint32
	// born is the position of the first frame: older records of this slot were another flow's.
	born uint64
	last int64
	// shelved counts the cells that the flow has on the shelf.
	shelved uint32
	pinned  pinner
	fatal   bool
	evicted bool
	_       uint8

	// requestAt and place tell when and where the last request was seen.
	requestAt  int64
	place      uint32
	requestPSN uint32
	topPSN     uint32
	answerPSN  uint32
	// pin is the number of the frame that set the pin, and original about that of its first transmission.
	pin, original    uint32
	repeats, notices uint16
	requests         bool
	answers          bool
	// refused is set if the last answer was a NAK of any kind.
	refused bool
	// oldestCell and newestCell are the ends of the flow's list on the shelf, which was trimmed at the count trimmed.
	oldestCell, newestCell, trimmed uint32
	// pinPSN is the PSN that an answers' pin waits to see passed.
	pinPSN  uint32
	fatalAt int64

	episode episode
	_       [32]byte
}

// pinner is what holds a flow's pin.
type pinner uint8

const (
	unpinned pinner = iota
	byAnswers
	byRequests
)

// wants reports whether the frame is one to keep beyond the ring.
func (f *flow) wants(rec *record) bool {
	age := f.count - rec.number
	if age <= lastFrames {
		return true
	}
	if rec.class == classNotice && f.notices-rec.ordinal <= keptNotices && age <= noticeLife {
		return true
	}
	if f.pinned == unpinned {
		return false
	}
	if f.pin-rec.number <= lastFrames || f.original-rec.number <= lastFrames {
		return true
	}
	return age <= f.count-f.pin && (rec.class == classFirstRepeat || rec.class == classRepeat && f.repeats-rec.ordinal <= keptRepeats)
}

// troubled reports whether the flow has failed, or may be failing, and was active after since.
func (f *flow) troubled(since int64) bool {
	return f.last >= since && (f.fatal || f.pinned == byRequests && (!f.episode.answered || f.episode.signalled))
}

// table is a set-associative cache of flows, so that neither a lookup nor an eviction looks at more than one set.
type table struct {
	sets  []set
	slots []flow
	used  int
}

// set fills one cache line.
type set struct {
	// tags are 0 for an empty slot.
	tags [ways]uint16
	// stamps holds bits 5 to 52 of the position of each flow's last frame.
	stamps [ways]stamp
}

type stamp struct{ low, middle, high uint16 }

func stampOf(position uint64) stamp {
	return stamp{uint16(position >> 5), uint16(position >> 21), uint16(position >> 37)}
}

// before returns how long before now the stamp was made.
func (s stamp) before(now uint64) uint64 {
	return (now>>5 - (uint64(s.low) | uint64(s.middle)<<16 | uint64(s.high)<<32)) & (1<<48 - 1)
}

func mix(a, b uint64) uint64 {
	high, low := bits.Mul64(a^0x9e3779b97f4a7c15, b^0xd6e8feb86659fd93)
	return high ^ low
}

// route hashes one direction between two addresses.
func route(src, dst *roce.GID) uint64 {
	le := binary.LittleEndian
	return mix(le.Uint64(src[:]), le.Uint64(src[8:])) + 3*mix(le.Uint64(dst[:]), le.Uint64(dst[8:]))
}

// spread maps a route and a number to one of n places, and to a tag that is never 0.
func spread(route uint64, number uint32, n int) (int, uint32) {
	hash := mix(route, uint64(number))
	place, _ := bits.Mul64(hash*0x9e3779b97f4a7c15, uint64(n))
	return int(place), uint32(hash) | 1
}

func (f *flow) is(src, dst *roce.GID, qpn uint32) bool {
	return f.qpn == qpn && f.src == *src && f.dst == *dst
}

// find returns a flow, or nil.
func (t *table) find(src, dst *roce.GID, qpn uint32) *flow {
	index, tag := spread(route(src, dst), qpn, len(t.sets))
	for way, held := range &t.sets[index].tags {
		if f := &t.slots[index*ways+way]; held == uint16(tag) && f.is(src, dst, qpn) {
			return f
		}
	}
	return nil
}

// flowOf returns the slot of the packet's flow, and makes one if need be.
func (r *Recorder) flowOf(p *roce.Packet, position uint64) uint32 {
	t := &r.flows
	index, tag := spread(route(&p.Src, &p.Dst), p.QPN, len(t.sets))
	s := &t.sets[index]
	for way := range ways {
		if slot := index*ways + way; s.tags[way] == uint16(tag) && t.slots[slot].is(&p.Src, &p.Dst, p.QPN) {
			s.stamps[way] = stampOf(position)
			return uint32(slot)
		}
	}
	way := r.vacate(index, position)
	s.tags[way], s.stamps[way] = uint16(tag), stampOf(position)
	t.slots[index*ways+way] = flow{src: p.Src, dst: p.Dst, qpn: p.QPN, born: position}
	return uint32(index*ways + way)
}

// vacate returns a free way of a set. In a full one it evicts the flow of the lowest worth that is idle the longest.
func (r *Recorder) vacate(index int, now uint64) int {
	s, slots := &r.flows.sets[index], r.flows.slots[index*ways:][:ways]
	victim, longest := 0, uint64(0)
	for way := range ways {
		if s.tags[way] == 0 {
			r.flows.used++
			return way
		}
		if idle := s.stamps[way].before(now); idle > longest {
			victim, longest = way, idle
		}
	}
	since := r.newest - lately
	if lowest := r.worth(&slots[victim], since); lowest != healthy {
		for way := range ways {
			w, idle := r.worth(&slots[way], since), s.stamps[way].before(now)
			if w < lowest || w == lowest && idle > longest {
				victim, lowest, longest = way, w, idle
			}
		}
	}
	r.evict(&slots[victim])
	return victim
}
