package offload

import (
	"slices"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

const (
	lossInterval = 100 * time.Millisecond
	// The device counts here the frames that found no buffer. It is 32 bits wide.
	lossCounter = "out_of_buffer"
	// A trickle of fewer frames than this is not worth a firmware command until somebody asks for the count.
	framesWorthASample = 64
)

// backlog works out from the polls alone when the device may have had no buffer. It may suspect a loss that did not
// happen, but never misses one.
type backlog struct {
	slots int
	// room counts the buffers that were posted at the time in since, less the completions seen after it.
	room  int
	since time.Time
	// emptied is when the queue last held no frame, so none in it is older.
	emptied time.Time
}

// took accounts for a poll. If that used up the room, frames may have been lost from since on. It needs the time at
// which the poll began, because the queue can overflow between the poll and any later look at the clock.
func (b *backlog) took(completions int, emptied bool, began time.Time) (since time.Time, full bool) {
	b.room -= completions
	since, full = b.since, b.room <= 0
	if full || emptied {
		b.room, b.since = b.slots-completions, began
	}
	if emptied {
		b.emptied = began
	}
	return since, full
}

// wasEmptyAt takes other evidence than a poll's, when the last poll found nothing.
func (b *backlog) wasEmptyAt(t time.Time) {
	if t.After(b.emptied) {
		b.since, b.emptied = t, t
	}
}

type counterSet interface {
	Read(name string) (uint64, error)
	Close() error
}

// lossRecord gathers gaps, and counts the frames missed. Any goroutine may use it.
type lossRecord struct {
	// added, unless nil, is called for each gap. due is signalled when the counter should be read soon.
	added func()
	due   chan struct{}

	// sampling guards the counter, which is slow to read. It is taken before mu.
	sampling sync.Mutex
	counters counterSet
	value    uint32
	sampled  int64
	rose     bool // at the last sample

	mu        sync.Mutex
	gaps      []packet.Gap
	suspicion packet.Gap // a possible loss, which the next sample confirms or rules out
	count     uint64
	uncounted bool
	// unsampled counts the frames read since the last sample, and none was lost between that sample and safeUntil.
	unsampled int
	safeUntil int64
	// stale is set if the last reading failed, or showed a loss that may go on.
	stale bool
}

// attach takes over the counter set of a new queue.
func (l *lossRecord) attach(counters counterSet) {
	l.sampling.Lock()
	defer l.sampling.Unlock()
	value, err := counters.Read(lossCounter)
	if err != nil {
		_ = counters.Close() // the set goes with the QP anyway
		l.forgetCount()
		return
	}
	l.counters, l.value, l.sampled = counters, uint32(value), time.Now().UnixNano()
}

// detach takes the last sample of a queue.
func (l *lossRecord) detach() {
	l.sampling.Lock()
	defer l.sampling.Unlock()
	if !l.sampleLocked() {
		l.forgetCount()
	}
	if l.counters != nil {
		_ = l.counters.Close() // the set goes with the QP anyway
		l.counters = nil
	}
}

// took accounts for a poll's frames. The queue had room until since, unless a loss is suspected already.
func (l *lossRecord) took(frames int, since int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.unsampled < framesWorthASample && l.suspicion.Reason == "" && !l.stale {
		l.safeUntil = since
	}
	if l.unsampled += frames; l.unsampled >= framesWorthASample {
		signal(l.due)
	}
}

// refresh samples, unless no frame has come since the last time. A queue that gets none loses none.
func (l *lossRecord) refresh() {
	l.sampling.Lock()
	defer l.sampling.Unlock()
	l.mu.Lock()
	needed := l.unsampled > 0 || l.stale || l.suspicion.Reason != ""
	l.mu.Unlock()
	if needed {
		l.sampleLocked()
	}
}

// sampleLocked reports whether the count is up to date. After a failed reading, the next covers both stretches.
func (l *lossRecord) sampleLocked() (ok bool) {
	l.mu.Lock()
	gap, safeUntil := l.suspicion, l.safeUntil
	l.suspicion, l.unsampled, l.stale = packet.Gap{}, 0, true
	l.mu.Unlock()

	if l.counters != nil {
		before := time.Now().UnixNano()
		value, err := l.counters.Read(lossCounter)
		if ok = err == nil; ok {
			if rise := uint32(value) - l.value; rise != 0 {
				gap = packet.Gap{From: max(l.sampled, safeUntil), To: time.Now().UnixNano(), Frames: packet.Exactly(uint64(rise)), Reason: queueFull}
			} else if gap.From < l.sampled && l.rose {
				gap = packet.Gap{} // the tail of what the last sample counted
			}
			l.rose = uint32(value) != l.value
			l.value, l.sampled = uint32(value), before
		}
	}
	l.mu.Lock()
	l.stale = l.counters != nil && (!ok || l.rose)
	l.mu.Unlock()
	if gap.Reason != "" {
		l.add(gap)
	}
	return ok
}

// suspect notes a stretch in which the queue may have had no buffer.
func (l *lossRecord) suspect(from, to int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.suspicion.Reason == "" {
		l.suspicion = packet.Gap{From: from, Reason: queueMaybeFull}
	}
	l.suspicion.To = to
	signal(l.due)
}

func (l *lossRecord) add(gap packet.Gap) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.added != nil {
		defer l.added()
	}
	gap.From = min(gap.From, gap.To) // the clock may have been set back
	if gap.Frames.Known {
		l.count += gap.Frames.N
	}
	// Merging bounds the list while nobody reads.
	if i := slices.IndexFunc(l.gaps, func(g packet.Gap) bool { return g.Reason == gap.Reason }); i >= 0 {
		old := &l.gaps[i]
		old.From, old.To, old.Frames = min(old.From, gap.From), max(old.To, gap.To), old.Frames.Plus(gap.Frames)
		return
	}
	l.gaps = append(l.gaps, gap)
}

func (l *lossRecord) hasGaps() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.gaps) > 0
}

func (l *lossRecord) takeGaps(to []packet.Gap) []packet.Gap {
	l.mu.Lock()
	defer l.mu.Unlock()
	to = append(to, l.gaps...)
	l.gaps = l.gaps[:0]
	return to
}

// forgetCount makes the total unknown from now on, after a time in which no counter was running.
func (l *lossRecord) forgetCount() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.uncounted = true
}

func (l *lossRecord) missed() packet.Count {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.uncounted {
		return packet.Count{}
	}
	return packet.Exactly(l.count)
}
