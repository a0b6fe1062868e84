package recorder

import (
	"encoding/binary"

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
)

// record is what is kept with each frame's bytes.
type record struct {
	time int64
	// order numbers the records of all the shards together, from 1.
	order                    uint64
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

const maxGapBytes = 256

func (rec *record) frame(data []byte) packet.Frame {
	return packet.Frame{Data: data, Time: rec.time, Length: rec.length, Dropped: rec.dropped, Filters: rec.filters,
		Interface: rec.iface, Direction: rec.direction}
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
