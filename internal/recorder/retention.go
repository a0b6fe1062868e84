package recorder

import (
	"math"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// lastFrames of each flow are kept, and as many again before a retransmission and before its original.
	lastFrames = 64
	// keptRepeats is how many of an episode's first repeats are kept, and how many of its latest.
	keptRepeats = 16
	// keptSignals records of classSignal are kept, until the flow has sent signalLife frames since.
	keptSignals, signalLife = 16, 1 << 15
	// A flow has moved on after lastFrames new requests and settleTime with no retry, or after movedOn new requests.
	settleTime, movedOn = int64(time.Second), 1 << 14
	// overdueAfter is far longer than an answer takes, and shorter than the usual retry timers.
	overdueAfter = int64(4 * time.Millisecond)
)

// retention says which of a flow's frames outlive the ring. It fills one cache line. Snapshots read it without a lock.
// A connection that reuses a QPN takes over the old one's, whose frames then age out as its own would.
type retention struct {
	// last is the time of the last frame. troubledAt is that of the troubled end of the connection, or 0.
	last, troubledAt int64
	// count numbers the flow's frames.
	count uint32
	// cells counts those that the rescued frames take. They form a list, which was last trimmed at the count trimmed.
	cells, oldestCell, newestCell, trimmed uint32
	// pin is the number of the frame that set the pin, and original about that of its first transmission.
	pin, original uint32
	// pinPSN is the PSN that is being retried, and lastPSN that of the last request.
	pinPSN, lastPSN uint32
	// fresh counts the new requests since the last retry.
	repeats, signals, fresh uint16
	pinned                  pinReason
	// irregular is set while an end of the connection has an episode or is troubled, so that each frame may change troubledAt.
	irregular bool
	evicted   bool
	// holds counts the Holds that have the flow. While there is one, the pin stays where it is.
	holds uint8
}

// pinReason is why the frames before a point in a flow are kept.
type pinReason uint8

const (
	unpinned pinReason = iota
	byAnswers
	byRetry
	byHold
)

// wants reports whether the frame is one to keep beyond the ring.
func (k *retention) wants(rec *record) bool {
	age := k.count - rec.number
	if age <= lastFrames {
		return true
	}
	if rec.class == classSignal && k.signals-rec.ordinal <= keptSignals && age <= signalLife {
		return true
	}
	if k.pinned == unpinned {
		return false
	}
	if k.pin-rec.number <= lastFrames || k.original-rec.number <= lastFrames {
		return true
	}
	return age <= k.count-k.pin && (rec.class == classFirstRepeat || rec.class == classRepeat && k.repeats-rec.ordinal <= keptRepeats)
}

// troubled reports whether the flow's connection still counted as troubled at a time, or was so later.
func (k *retention) troubled(at int64) bool {
	return k.holds != 0 || k.troubledAt != 0 && k.troubledAt >= at-flow.TroubleLasts
}

// goesOn reports whether the flow has sent since that time, with no sign of trouble. In a crowd, such flows would only evict one another.
func (k *retention) goesOn(since int64) bool {
	return k.last > since && k.pinned == unpinned && !k.irregular
}

// reset starts afresh for another flow. The count skips ahead, so that no frame that the ring has of the old one is wanted.
func (k *retention) reset() { *k = retention{count: k.count + 2*flow.Window} }

func (k *retention) markSignal(rec *record) {
	rec.class, rec.ordinal = classSignal, k.signals
	k.signals++
}

func (k *retention) markRepeat(rec *record) {
	rec.class, rec.ordinal = classRepeat, k.repeats
	if k.repeats < keptRepeats {
		rec.class = classFirstRepeat
	}
	if k.repeats++; k.repeats == 0 {
		k.repeats = keptRepeats
	}
}

// retainManagement keeps CM messages whole.
func (k *retention) retainManagement(rec *record) {
	k.markSignal(rec)
	rec.essential = math.MaxUint16
}

func (r *shard) retainRequest(k *retention, rec *record, s *flow.Step) {
	switch {
	case s.Retransmitted > 0:
		e := r.tracker.Episode(s.Flow)
		if e != nil && k.holds == 0 && (k.pinned != byRetry || k.pinPSN != e.PSN()) {
			back := min(max(flow.Distance(e.PSN(), k.lastPSN), 0), flow.Window)
			k.pinned, k.pinPSN, k.pin, k.original, k.repeats = byRetry, e.PSN(), k.count, k.count-1-uint32(back), 0
		}
		if k.fresh = 0; s.Repeats {
			k.markRepeat(rec)
		}
	case k.pinned == byRetry && s.Fresh && k.holds == 0:
		e := r.tracker.Episode(s.Flow)
		if k.fresh++; k.fresh >= movedOn || k.fresh >= lastFrames && (e == nil || s.Time-e.LastTry.Time > settleTime) {
			k.pinned = unpinned
		}
	}
	k.lastPSN = s.PSN
}

func (r *shard) retainAnswer(k *retention, rec *record, s *flow.Step) {
	switch irregular := s.Refuses() || s.Behind; {
	case k.pinned == byAnswers && !irregular && k.holds == 0:
		k.pinned = unpinned
	case k.pinned == unpinned && irregular:
		// Answers that repeat would push out those that came before the trouble.
		k.pinned, k.pin, k.original = byAnswers, k.count, k.count
	}
	if s.Refuses() || k.irregular && r.answersRetry(s) {
		k.markSignal(rec)
	}
}

// answersRetry reports whether the frame is the first answer since a retry. That shows which direction is at fault.
func (r *shard) answersRetry(s *flow.Step) bool {
	peer := r.tracker.Peer(s.Flow)
	if peer == nil {
		return false
	}
	e := r.tracker.Episode(peer)
	return e != nil && e.AnsweredAt == s.Moment
}

// review copies the tracker's judgement of a connection to both its ends, where snapshots can read it.
func (r *shard) review(f *flow.Flow) {
	var troubledAt int64
	ends, irregular := [2]*flow.Flow{f, r.tracker.LikelyPeer(f)}, false
	for _, end := range ends {
		if end == nil {
			continue
		}
		k, e := &r.flows[r.tracker.ID(end)], r.tracker.Episode(end)
		irregular = irregular || e != nil
		if r.tracker.Troubled(end) || e != nil && e.Stalled && k.pinned == byRetry {
			troubledAt = max(troubledAt, k.last)
		}
	}
	for _, end := range ends {
		if end != nil {
			k := &r.flows[r.tracker.ID(end)]
			k.troubledAt, k.irregular = troubledAt, irregular || troubledAt != 0
		}
	}
	r.troubledAt = max(r.troubledAt, troubledAt)
}

// priority orders flows by how much their rescued frames matter.
type priority uint8

const (
	healthy priority = iota
	// overdue is a connection that has waited long for an answer. Its first retry may still be seconds away.
	overdue
	troubled
)

func (r *shard) priority(slot uint32) priority {
	k := &r.flows[slot]
	if k.troubled(r.newest) {
		return troubled
	}
	if slot >= r.managementSlots {
		return healthy
	}
	f, wait := r.tracker.Flow(flow.ID(slot)), min(overdueAfter, r.newest-r.shared.overwritten.Load())
	if r.tracker.Overdue(f, wait) {
		return overdue
	}
	if r.newest-k.last > wait {
		if peer := r.tracker.LikelyPeer(f); peer != nil && r.tracker.Overdue(peer, wait) {
			return overdue
		}
	}
	return healthy
}
