// Package packet holds the types that every source of frames and every
// consumer share. Frames move one way, in batches, with no allocation each.
package packet

// MaxFilters is how many filters one source can apply at a time.
const MaxFilters = 32

// Direction tells whether the host received a frame or sent it.
type Direction uint8

// The values are those of the pcapng direction flag.
const (
	DirectionUnknown Direction = iota
	DirectionIn
	DirectionOut
)

// String returns "in", "out" or "unknown".
func (d Direction) String() string {
	switch d {
	case DirectionIn:
		return "in"
	case DirectionOut:
		return "out"
	default:
		return "unknown"
	}
}

// Frame is one captured frame.
type Frame struct {
	// Data starts at the link header. It is borrowed from the source, must not
	// be written to, and is valid until the source's next Read.
	Data []byte
	// Time is the wall-clock time in nanoseconds since the Unix epoch.
	Time int64
	// Length is the length on the wire, which exceeds len(Data) if the frame was cut.
	Length uint32
	// Dropped counts the matching frames that the capture lost on this
	// interface since the frame before, whichever filters they matched.
	Dropped uint32
	// Filters has bit i set if filter i matched. It is 0 for a CM message that
	// is passed on only as context, and for a pause frame that is only evidence.
	Filters uint32
	// Interface indexes the source's Interfaces.
	Interface uint16
	// Direction is relative to the capturing host.
	Direction Direction
}

// Gap is a stretch of time in which a source may have lost frames at places
// that it cannot tell.
type Gap struct {
	// From and To are wall-clock nanoseconds since the Unix epoch.
	From, To int64
	// Frames is how many were lost.
	Frames Count
	// Reason is a short phrase, such as "receive queue full".
	Reason string
	// Interface indexes the source's Interfaces.
	Interface uint16
	// Dropped is set if Frames were lost after a filter had selected them. Otherwise they count as missed.
	// Files do not keep it.
	Dropped bool
}

// Batch is what one Read returns. Reusing it avoids allocation.
type Batch struct {
	// Frames are in time order.
	Frames []Frame
	// Gaps are those that the source learned of since the last batch.
	Gaps []Gap
	// QPs are the host's QPs that have appeared or changed since the last batch.
	QPs []QP
	// Horizon is a time before which the source has no more frames, or 0 if it does not say.
	// An empty batch alone does not show that: a filter may have emptied it.
	Horizon int64
}

// Reset empties the batch and keeps its memory.
func (b *Batch) Reset() {
	b.Frames = b.Frames[:0]
	b.Gaps = b.Gaps[:0]
	b.QPs = b.QPs[:0]
	b.Horizon = 0
}
