package daemon

import (
	"time"

	"github.com/rocecap/rocecap/packet"
)

// loss puts a policy's dropped frames on the record, once: on its next frame
// or, if none follows, as a gap.
type loss struct {
	// pending is what the policy's next frame will carry, by interface.
	pending []uint32
	// placed counts the drops that are on the record.
	placed uint64
	// early counts those that a gap has told of, and a later frame will tell of again.
	early uint64
	// countedAt is when the source's count was last seen to rise.
	countedAt int64
}

func (l *loss) observe(f *packet.Frame) {
	told := min(uint64(f.Dropped), l.early)
	l.early -= told
	l.pending[f.Interface] += f.Dropped - uint32(told)
}

func (l *loss) place(iface uint16) uint32 {
	dropped := l.pending[iface]
	if dropped != 0 {
		l.pending[iface] = 0
		l.placed += uint64(dropped)
	}
	return dropped
}

// unplaced returns a gap for the drops that no frame has followed. All frames
// from before countedAt must have been handed over.
func (l *loss) unplaced(counted uint64, lastFrame int64) (packet.Gap, bool) {
	if counted <= l.placed {
		return packet.Gap{}, false
	}
	missing := counted - l.placed
	l.placed = counted
	unseen := missing
	for i, dropped := range l.pending {
		unseen -= min(unseen, uint64(dropped))
		l.pending[i] = 0
	}
	l.early += unseen
	if lastFrame == 0 {
		lastFrame = l.countedAt - int64(time.Second)
	}
	return packet.Gap{From: min(lastFrame, l.countedAt), To: l.countedAt, Frames: packet.Exactly(missing), Reason: "the buffer was full"}, true
}
