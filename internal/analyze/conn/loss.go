package conn

import (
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
func (l *CaptureLoss) record(r *capfile.Record, before int64) {
	l.Frames.Add(r.Number)
	if r.Dropped != 0 {
		l.Dropped += uint64(r.Dropped)
		l.spans.add(Span{min(before, r.Time), r.Time})
	}
	for _, gap := range r.Gaps {
		l.addGap(gap)
	}
}

func (l *CaptureLoss) addGap(gap packet.Gap) {
	l.Gaps++
	if l.Reason == "" {
		l.Reason = gap.Reason
	}
	if gap.Reason == packet.StandbyReason {
		l.Pauses++
		l.pauses.add(Span{gap.From, gap.To})
	} else {
		l.spans.add(Span{gap.From, gap.To})
	}
}

type spanList []Span

// add joins neighbours when it is out of room, which errs on the side of doubt.
func (l *spanList) add(s Span) {
	spans := *l
	if len(spans) == maxSpans {
		for i := range maxSpans / 2 {
			x, y := spans[2*i], spans[2*i+1]
			spans[i] = Span{min(x.From, y.From), max(x.To, y.To)}
		}
		spans = spans[:maxSpans/2]
	}
	spans = append(spans, s)
	*l = spans
}

func (l *spanList) overlaps(s Span) bool {
	return slices.ContainsFunc(*l, func(lost Span) bool { return lost.From <= s.To && lost.To > s.From })
}

// During reports whether the capture may have lost frames within a span.
func (l *CaptureLoss) During(s Span) bool { return l.spans.overlaps(s) }

// PausedAfter reports whether a sniffer stood by too soon after a request to have seen its answer. On a busy port it
// comes back only for a moment around each retry, so the rest of the time until the next one cannot count.
func (l *CaptureLoss) PausedAfter(request int64) bool {
	return l.pauses.overlaps(Span{request, request + answerTime})
}

// finish takes in what only the end of the file tells. end is the time of the last frame.
func (l *CaptureLoss) finish(info *capfile.Info, end int64) {
	recorded := l.Gaps
	for _, gap := range info.Gaps {
		l.addGap(gap)
	}
	l.Gaps = max(recorded, uint64(len(info.Gaps)))
	l.Placed = info.Dropped.Known && (info.LossIsPlaced || info.Dropped.N == 0)
	if info.Dropped.Known && info.Dropped.N > l.Dropped && l.Gaps == 0 {
		from := int64(0)
		if info.LossIsPlaced {
			from = end
		}
		l.spans.add(Span{from, math.MaxInt64})
	}
	l.Dropped = max(l.Dropped, info.Dropped.N)
}
