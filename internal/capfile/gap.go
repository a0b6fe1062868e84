package capfile

import (
	"errors"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	// maxWaitingGaps bounds the gaps that wait for a frame to carry them.
	maxWaitingGaps = 16
	maxReason      = 256
)

// GapLoss sums the frames that gaps have counted.
type GapLoss struct{ Dropped, Missed uint64 }

// Add counts a gap's frames, if it knows them.
func (l *GapLoss) Add(gap packet.Gap) {
	switch {
	case !gap.Frames.Known:
	case gap.Dropped:
		l.Dropped += gap.Frames.N
	default:
		l.Missed += gap.Frames.N
	}
}

// AddDropped records that n matching frames were lost on an interface. Its
// next frame carries the count, on top of that frame's own Dropped.
func (w *Writer) AddDropped(index uint16, n uint64) {
	if w.format == Pcapng && n > 0 {
		w.links[index].dropped += n
		w.links[index].hasMetadata = true
	}
}

// AddGap records a stretch of possible loss, as a comment on the interface's
// next frame, or on its statistics if none comes.
func (w *Writer) AddGap(gap packet.Gap) {
	if w.format != Pcapng {
		return
	}
	l := &w.links[gap.Interface]
	l.hasMetadata = true
	l.gaps = MergeGap(l.gaps, gap)
}

// WaitingGaps returns the interface's gaps that no frame in the file carries.
func (w *Writer) WaitingGaps(index uint16) []packet.Gap { return w.links[index].gaps }

// MergeGap adds a gap to those of one interface. Once there are many, it widens the last instead.
func MergeGap(gaps []packet.Gap, gap packet.Gap) []packet.Gap {
	return appendGap(gaps, gap, maxWaitingGaps)
}

func appendGap(gaps []packet.Gap, gap packet.Gap, limit int) []packet.Gap {
	if len(gaps) < limit {
		return append(gaps, gap)
	}
	last := &gaps[len(gaps)-1]
	last.From, last.To = min(last.From, gap.From), max(last.To, gap.To)
	last.Frames = plus(last.Frames, gap.Frames)
	if last.Reason != gap.Reason {
		last.Reason = "several reasons"
	}
	return gaps
}

func appendGapComments(b []byte, gaps []packet.Gap) []byte {
	for _, gap := range gaps {
		b = appendComment(b, annotation{kindGap, []attribute{
			{"from", formatTime(gap.From)},
			{"to", formatTime(gap.To)},
			{"frames", gap.Frames.String()},
			{"reason", clip(gap.Reason, maxReason)},
		}}.String())
	}
	return b
}

// Gap returns the stretch that a kindGap comment on the given interface tells of.
func (c annotation) Gap(index uint16) (packet.Gap, error) {
	from, fromErr := time.Parse(timeLayout, c.Value("from"))
	to, toErr := time.Parse(timeLayout, c.Value("to"))
	gap := packet.Gap{From: from.UnixNano(), To: to.UnixNano(), Reason: c.Value("reason"), Interface: index}
	var framesErr error
	if frames := c.Value("frames"); frames != (packet.Count{}).String() {
		gap.Frames.Known = true
		gap.Frames.N, framesErr = strconv.ParseUint(frames, 10, 64)
	}
	if errors.Join(fromErr, toErr, framesErr) != nil {
		return packet.Gap{}, errors.New("a gap comment lacks a valid from, to or frames")
	}
	return gap, nil
}
