package daemon

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

const (
	// While frames flow, and for busyFor after the last, the source's drops are counted every dropInterval.
	dropInterval, busyFor = int64(50 * time.Millisecond), int64(2 * time.Second)
	// stampLead is how much earlier than a drop the frame that tells of it may be stamped.
	stampLead = int64(2 * time.Millisecond)
	// placeTime is how long a source may take to tell where the drops that it has counted were.
	placeTime = int64(150 * time.Millisecond)
	// settleTime is how long a source may take to tell both the place and the count.
	settleTime = 2 * placeTime
)

// loss puts each frame that a policy lost on the record once, on the frame that follows it or in a gap.
//
// Only the source's count for the policy's filter says how many were dropped. Frames and gaps say where, but their
// numbers are for all the filters together.
type loss struct {
	// counted is the source's count for the policy's slot, and countedAt when that was read.
	counted   uint64
	countedAt int64
	// owed counts the drops that are not on the record yet. They lie between from and to, and become a gap at due.
	owed          uint64
	from, to, due int64
	// carries says that all the tap's drops are the policy's. A frame's Dropped can then go on the record as it is, if
	// the frame before it is from carriesFrom or later.
	carries     bool
	carriesFrom int64
	// early counts the drops that are already in a gap, but that such a frame's Dropped will include too.
	early uint64
	// lastFrame is the time of the tap's last frame, whichever policies it matched.
	lastFrame int64
	// ahead has the source's gaps whose end the frames have not reached. A source tells of a gap before the frames that
	// it has buffered, and those could push the gap out of the recorder, or start another file.
	ahead []packet.Gap
	// uncounted spans the latest gaps in which the source could not yet count the policy's own drops.
	uncounted      packet.Gap
	uncountedTaken bool
	// missedUnknownUntil is the end of the last time in which the source could not count the frames that it missed.
	missedUnknownUntil int64
}

// count takes the source's count, which was read between before and now, and returns its rise.
func (l *loss) count(total uint64, before, now int64) uint64 {
	rise := total - min(total, l.counted)
	if rise > 0 {
		if l.owed == 0 {
			l.from, l.due = min(cmp.Or(l.lastFrame, l.countedAt), l.countedAt), now+placeTime
			if l.from-l.uncounted.To > int64(longestLag) { // No count lags that long, so these drops are not that gap's.
				l.uncounted = packet.Gap{}
			}
		}
		l.counted, l.owed, l.to = total, l.owed+rise, now
	}
	l.countedAt = before
	return rise
}

// wantsCount reports whether the count must be read before the batch is dispatched.
func (l *loss) wantsCount(batch *packet.Batch, lastDrop, now int64) bool {
	busy := len(batch.Frames) > 0 || now-l.lastFrame < busyFor
	return len(batch.Gaps) > 0 || lastDrop > l.countedAt-stampLead || busy && now-l.countedAt >= dropInterval
}

// ownsAllDrops reports whether every frame that the selections take is one for that slot.
func ownsAllDrops(selections []source.Selection, slot int) bool {
	if slot >= len(selections) || selections[slot].Filter == nil {
		return false
	}
	selects := func(s source.Selection) bool { return s.Filter != nil }
	return selections[slot].Filter.String() == "" ||
		!slices.ContainsFunc(selections[:slot], selects) && !slices.ContainsFunc(selections[slot+1:], selects)
}

// place returns the drops that a frame carries.
func (l *loss) place(f *packet.Frame) uint32 {
	told := min(uint64(f.Dropped), l.early)
	placed := min(uint64(f.Dropped)-told, l.owed)
	l.early, l.owed, l.due = l.early-told, l.owed-placed, l.to+placeTime
	return uint32(placed)
}

// stopCarrying is for drops in a gap that the Dropped of later frames may include, in a share that is unknown.
func (l *loss) stopCarrying() { l.early, l.carriesFrom = 0, max(l.carriesFrom, l.to) }

// own returns a gap of the source with the policy's own count.
func (l *loss) own(gap packet.Gap) packet.Gap {
	switch {
	case !gap.Dropped:
	case l.carries && gap.Frames.Known && gap.Frames.N <= l.owed:
		l.owed -= gap.Frames.N
		l.from, l.due = gap.To, l.to+placeTime
	default:
		if l.uncounted.To == 0 || l.uncountedTaken || gap.From-l.uncounted.To > settleTime {
			l.uncounted, l.uncountedTaken = gap, false
		}
		l.uncounted.From, l.uncounted.To = min(l.uncounted.From, gap.From), max(l.uncounted.To, gap.To)
		gap.Frames = packet.Count{}
	}
	return gap
}

// takeOwed returns a gap for the drops that are not on the record yet.
func (l *loss) takeOwed() packet.Gap {
	gap := packet.Gap{From: min(l.from, l.to), To: l.to, Frames: packet.Exactly(l.owed), Reason: "the buffer was full", Dropped: true}
	if l.uncounted.To != 0 {
		gap.From, gap.To, gap.Reason, l.uncountedTaken = l.uncounted.From, l.uncounted.To, l.uncounted.Reason, true
	}
	l.owed = 0
	return gap
}

// waitsBefore reports whether some loss that is not on the record yet may have begun by that time.
func (l *loss) waitsBefore(at int64) bool {
	return l.owed > 0 && cmp.Or(l.uncounted.From, l.from) <= at ||
		slices.ContainsFunc(l.ahead, func(gap packet.Gap) bool { return gap.From <= at })
}

func (l *loss) knowsMissedSince(from time.Time) bool { return l.missedUnknownUntil < from.UnixNano() }

// noteMissedKnown takes whether the source knew what it missed since the last call.
func (r *rail) noteMissedKnown(known bool, now time.Time) {
	if !known {
		r.counts.Missed, r.loss.missedUnknownUntil = packet.Count{}, math.MaxInt64
	} else if r.loss.missedUnknownUntil == math.MaxInt64 {
		r.loss.missedUnknownUntil = now.UnixNano()
	}
}

// countDrops is called without the mutex, by either goroutine.
func (t *tap) countDrops() {
	before := time.Now().UnixNano()
	totals := t.drops()
	now := time.Now().UnixNano()
	t.mu.Lock()
	defer t.mu.Unlock()
	for slot, r := range t.rails() {
		r.counts.Dropped += r.loss.count(totals[slot], before, now)
	}
}

// takeGaps keeps a source's gaps until the frames reach their ends.
func (r *rail) takeGaps(gaps []packet.Gap) {
	for _, gap := range gaps {
		if to := time.Unix(0, gap.To); gap.Reason == packet.StandbyReason && to.After(r.activeSince) {
			r.activeSince = to
		}
		if !gap.Dropped && gap.Frames.Known {
			r.counts.Missed = r.counts.Missed.Plus(gap.Frames)
		}
	}
	r.loss.ahead = append(r.loss.ahead, gaps...)
	slices.SortStableFunc(r.loss.ahead, func(a, b packet.Gap) int { return cmp.Compare(a.To, b.To) })
}

// recordGaps records the source's gaps that have ended by that time.
func (r *rail) recordGaps(until int64) {
	for l := &r.loss; len(l.ahead) > 0 && l.ahead[0].To <= until; l.ahead = l.ahead[1:] {
		r.addGap(l.own(l.ahead[0]))
	}
}

// takeDrops handles the drops between a frame and the one before it on its interface, and returns how many the frame
// carries for the policy. Where the policy's share of them is unknown, or it does not get the frame, it gets a gap.
func (r *rail) takeDrops(f *packet.Frame, previous int64, getsFrame bool) (carried uint32) {
	l := &r.loss
	if getsFrame && l.carries && previous >= l.carriesFrom {
		return l.place(f)
	}
	r.noteDropsTold(previous)
	l.stopCarrying()
	if l.owed > 0 {
		l.uncounted = packet.Gap{}
		r.addGapEverywhere(l.takeOwed())
	}
	return 0
}

// noteDropsTold takes a time before which an interface has no more drops to tell. Another interface still may.
func (r *rail) noteDropsTold(until int64) {
	if len(r.tap.interfaces) == 1 {
		r.loss.from = cmp.Or(until, r.loss.from)
	}
}

// recordDueLoss records what the frames have passed, and the drops that no frame has followed.
func (r *rail) recordDueLoss(now time.Time) {
	l, horizon := &r.loss, r.tap.horizon
	if l.to > now.UnixNano() || len(l.ahead) > 0 && l.ahead[0].To > now.UnixNano()+settleTime { // The clock was set back.
		horizon = math.MaxInt64
	}
	if r.recordGaps(horizon); horizon > l.due {
		r.recordAllDrops()
	}
}

// recordAllLoss records the known loss without waiting for the frames that would place it.
func (r *rail) recordAllLoss() {
	r.recordGaps(math.MaxInt64)
	r.recordAllDrops()
}

func (r *rail) recordAllDrops() {
	if l := &r.loss; l.owed > 0 {
		if len(r.tap.interfaces) > 1 { // Each interface's next frame tells only its own part.
			l.stopCarrying()
		} else if l.uncounted.To == 0 {
			l.early += l.owed
		}
		r.addGapEverywhere(l.takeOwed())
	}
}

// addFrameCounts gives the status what has become of the policy's frames.
func (r *rail) addFrameCounts(s *control.PortStatus) {
	s.Matched, s.Written = r.taken+s.Dropped, r.taken
	if r.recording != nil {
		files := r.recording.Stats()
		s.Written, s.Dropped, s.Queued, s.Files = files.Written, s.Dropped+files.Dropped, files.Queued, files.Files
		s.Error = cmp.Or(s.Error, files.Error)
	}
	if err := r.tap.store.FolderError(r.Name); err != nil {
		s.Error = cmp.Or(s.Error, err.Error())
	}
}
