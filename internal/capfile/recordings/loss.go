package recordings

import (
	"math"
	"slices"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
)

// windowLoss moves the loss that frames tell of to the next one that is selected, and leaves out that of other times.
type windowLoss struct {
	gaps []packet.Gap
	// outside counts the frames that were dropped at other times.
	outside uint64
	on      []linkLoss
}

type linkLoss struct {
	dropped uint64
	// previous is the time of the interface's frame before.
	previous int64
}

func (l *windowLoss) note(r *capfile.Record, w moment.Window) {
	for int(r.Interface) >= len(l.on) {
		l.on = append(l.on, linkLoss{previous: math.MinInt64})
	}
	link := &l.on[r.Interface]
	if r.Dropped != 0 && w.Overlaps(min(link.previous, r.Time), r.Time) {
		link.dropped += uint64(r.Dropped)
	} else {
		l.outside += uint64(r.Dropped)
	}
	link.previous = r.Time
	for _, gap := range r.Gaps {
		if w.Overlaps(gap.From, gap.To) {
			l.gaps = capfile.MergeGap(l.gaps, gap)
		}
	}
}

func (l *windowLoss) take(index uint16) (dropped uint32, gaps []packet.Gap) {
	dropped, gaps = uint32(min(l.on[index].dropped, math.MaxUint32)), l.gaps
	l.on[index].dropped, l.gaps = 0, nil
	return dropped, gaps
}

// narrow takes the loss of other times off the total. Loss at no known place stays.
func (l *windowLoss) narrow(info *capfile.Info, w moment.Window) {
	hadGaps := len(info.Gaps) > 0
	info.Gaps = slices.DeleteFunc(info.Gaps, func(gap packet.Gap) bool {
		outside := !w.Overlaps(gap.From, gap.To)
		if outside {
			l.outside += gap.Frames.N
		}
		return outside
	})
	info.Dropped.N -= min(info.Dropped.N, l.outside)
	if hadGaps && len(info.Gaps) == 0 && info.Dropped == packet.Exactly(0) {
		info.LossIsPlaced = true
	}
}
