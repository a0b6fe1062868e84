package conn

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

const (
	maxSpans = 4096
	// answerTime is far longer than a working peer takes to answer.
	answerTime = int64(10 * time.Millisecond)
)

// Span is a stretch of time on the capture's own clock.
type Span struct{ From, To int64 }

// CaptureLoss is what the capture admits to having lost.
type CaptureLoss struct {
	// Frames are those that told of a loss.
	Frames        flow.Frames
	Dropped, Gaps uint64
	// Reason is that of the first gap.
	Reason string
	// Placed is set at the end if the capture's loss is known, and so is when it happened.
	Placed bool
	// Pauses counts the Gaps in which a sniffer stood by. They are in pauses, and all other losses in spans.
	Pauses        uint64
	spans, pauses spanList
}

// record notes the losses that a frame tells of. before is the time of the frame before it.
func (l *CaptureLoss) record(r *capfile.Record, before int64, portOf func(uint16) Port) {
	l.Frames.Add(r.Number)
	if r.Dropped != 0 {
		l.Dropped += uint64(r.Dropped)
		l.spans.add(Span{min(before, r.Time), r.Time}, portOf(r.Interface))
	}
	for _, gap := range r.Gaps {
		l.addGap(gap, portOf(gap.Interface))
	}
}

func (l *CaptureLoss) addGap(gap packet.Gap, on Port) {
	l.Gaps++
	if l.Reason == "" {
		l.Reason = gap.Reason
	}
	if gap.Reason == packet.StandbyReason {
		l.Pauses++
		l.pauses.add(Span{gap.From, gap.To}, on)
	} else {
		l.spans.add(Span{gap.From, gap.To}, on)
	}
}

// spanList has the spans of each port.
type spanList map[Port][]Span

// add joins neighbours when it is out of room, which errs on the side of doubt.
func (l *spanList) add(s Span, on Port) {
	if *l == nil {
		*l = spanList{}
	}
	spans := (*l)[on]
	if len(spans) == maxSpans {
		for i := range maxSpans / 2 {
			x, y := spans[2*i], spans[2*i+1]
			spans[i] = Span{min(x.From, y.From), max(x.To, y.To)}
		}
		spans = spans[:maxSpans/2]
	}
	(*l)[on] = append(spans, s)
}

func (l *spanList) overlaps(s Span, on Port) bool {
	for port, spans := range *l {
		if port.meets(on) && slices.ContainsFunc(spans, func(lost Span) bool { return lost.From <= s.To && lost.To > s.From }) {
			return true
		}
	}
	return false
}

// placed returns the losses of all ports whose time is known.
func (l *CaptureLoss) placed() []Span {
	var all []Span
	for _, list := range []spanList{l.spans, l.pauses} {
		for _, spans := range list {
			all = append(all, spans...)
		}
	}
	return slices.DeleteFunc(all, func(s Span) bool { return s == Span{0, math.MaxInt64} })
}

// Joined sorts spans, and makes one of those that are at most apart from each other. It reuses the slice.
func Joined(spans []Span, apart int64) []Span {
	slices.SortFunc(spans, func(x, y Span) int { return cmp.Compare(x.From, y.From) })
	joined := spans[:0]
	for _, s := range spans {
		if last := len(joined) - 1; last >= 0 && s.From-apart <= joined[last].To {
			joined[last].To = max(joined[last].To, s.To)
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// During reports whether the capture may have lost a port's frames within a span.
func (l *CaptureLoss) During(s Span, on Port) bool { return l.spans.overlaps(s, on) }

// PausedAfter reports whether a sniffer stood by too soon after a request to have seen its answer. On a busy port it
// comes back only for a moment around each retry, so the rest of the time until the next one cannot count.
func (l *CaptureLoss) PausedAfter(request int64, on Port) bool {
	return l.pauses.overlaps(Span{request, request + answerTime}, on)
}

// finish takes in what only the end of the file tells. end is the time of the last frame.
func (l *CaptureLoss) finish(info *capfile.Info, end int64, portOf func(uint16) Port) {
	recorded := l.Gaps
	for _, gap := range info.Gaps {
		l.addGap(gap, portOf(gap.Interface))
	}
	l.Gaps = max(recorded, uint64(len(info.Gaps)))
	l.Placed = info.Dropped.Known && (info.LossIsPlaced || info.Dropped.N == 0)
	if info.Dropped.Known && info.Dropped.N > l.Dropped && l.Gaps == 0 {
		from := int64(0)
		if info.LossIsPlaced {
			from = end
		}
		l.spans.add(Span{from, math.MaxInt64}, AnyPort)
	}
	l.Dropped = max(l.Dropped, info.Dropped.N)
}
