package recorder

import (
	"encoding/binary"
	"unsafe"

	"github.com/rocecap/rocecap/packet"
)

// class is why a record may deserve to outlive the ring.
type class uint8

const (
	classPlain       class = iota
	classFirstRepeat       // among the first repeats of an episode's PSN
	classRepeat            // a later one
	classSignal            // a NAK, a CM message or the answer to a retry
	classGap               // no frame, but a gap of the source
	classPad               // the unused end of the ring
)

// record heads each frame's bytes.
type record struct {
	time                     int64
	length, dropped, filters uint32
	size                     uint32
	// slot indexes the flow's retention, and number counts the flow's frames.
	slot, number uint32
	// ordinal counts the flow's repeats or signals, by class.
	ordinal uint16
	// essential is how many bytes to keep when room is short.
	essential uint16
	iface     uint16
	direction packet.Direction
	class     class
}

const (
	recordSize = int(unsafe.Sizeof(record{}))
	// stride is how much is cleared ahead at a time, so that the tail, which readers watch, seldom changes.
	stride      = 8 << 10
	maxGapBytes = 256
)

func footprint(size int) int { return (recordSize + size + 7) &^ 7 }

func recordAt(memory []byte, offset int) *record {
	return (*record)(unsafe.Pointer(&memory[offset : offset+recordSize][0]))
}

// next returns the record at the start of rest, which runs to the end of the ring or beyond the record,
// and the bytes that it takes. Padding has no record.
func next(rest []byte, toEnd int) (*record, int) {
	if toEnd < recordSize {
		return nil, toEnd
	}
	rec := recordAt(rest, 0)
	if rec.class == classPad {
		return nil, toEnd
	}
	return rec, footprint(int(rec.size))
}

func (rec *record) frame(data []byte) packet.Frame {
	return packet.Frame{Data: data, Time: rec.time, Length: rec.length, Dropped: rec.dropped, Filters: rec.filters,
		Interface: rec.iface, Direction: rec.direction}
}

// ring holds records end to end. A position counts all the bytes so far and is never 0, so no two records share one.
type ring struct {
	bytes                  []byte
	head, tail             uint64
	headOffset, tailOffset int
}

func newRing(bytes []byte) ring {
	return ring{bytes: bytes, head: uint64(len(bytes)), tail: uint64(len(bytes))}
}

// place copies data to the head of the ring, and returns its record, of which only the size is set.
func (r *Recorder) place(data []byte) *record {
	g := &r.ring
	need := footprint(len(data))
	if toEnd := len(g.bytes) - g.headOffset; need > toEnd {
		r.clear(toEnd)
		if toEnd >= recordSize {
			recordAt(g.bytes, g.headOffset).class = classPad
		}
		g.head, g.headOffset = g.head+uint64(toEnd), 0
	}
	if int(g.head-g.tail)+need > len(g.bytes) {
		r.clear(need)
	}
	rec := recordAt(g.bytes, g.headOffset)
	rec.size = uint32(len(data))
	copy(g.bytes[g.headOffset+recordSize:], data)
	g.head += uint64(need)
	g.headOffset += need
	return rec
}

// clear makes room for need bytes, and rescues what the flows still want of the frames that were there.
func (r *Recorder) clear(need int) {
	g := &r.ring
	if int(g.head-g.tail)+need <= len(g.bytes) {
		return
	}
	overwritten := r.shared.overwritten.Load()
	for until := g.head + uint64(need+stride) - uint64(len(g.bytes)); g.tail < until; {
		rest := g.bytes[g.tailOffset:]
		rec, size := next(rest, len(rest))
		if rec != nil {
			overwritten = rec.time
			if rec.class != classGap {
				if k := &r.flows[rec.slot]; k.cells != 0 || k.wants(rec) {
					r.rescue(k, rec, rest[recordSize:][:rec.size])
				}
			}
		}
		g.tail += uint64(size)
		if g.tailOffset += size; g.tailOffset == len(g.bytes) {
			g.tailOffset = 0
		}
	}
	if g.tail > r.shared.head.Load() {
		r.publish()
	}
	r.shared.overwritten.Store(overwritten)
	r.shared.tail.Swap(g.tail) // unlike a store, a swap also holds back the writes that follow
}

func appendGap(b []byte, gap packet.Gap) []byte {
	b = binary.LittleEndian.AppendUint64(b, uint64(gap.From))
	b = binary.LittleEndian.AppendUint64(b, gap.Frames.N)
	b = append(b, 0, 0)
	if gap.Frames.Known {
		b[16] = 1
	}
	if gap.Dropped {
		b[17] = 1
	}
	return append(b, gap.Reason[:min(len(gap.Reason), maxGapBytes-len(b))]...)
}

func (rec *record) gap(data []byte) packet.Gap {
	return packet.Gap{From: int64(binary.LittleEndian.Uint64(data)), To: rec.time, Interface: rec.iface,
		Frames: packet.Count{N: binary.LittleEndian.Uint64(data[8:]), Known: data[16] != 0}, Dropped: data[17] != 0, Reason: string(data[18:])}
}
