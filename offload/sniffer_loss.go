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
)

// backlog tells from the polls alone when the device may have had no buffer.
// It errs only toward suspicion.
type backlog struct {
	slots int
	// room is how many of the buffers that were posted at the time since are not yet seen to be used.
	room  int
	since time.Time
	// emptied is when the queue last held no frame, so none in it is older.
	emptied time.Time
}

// took accounts for a poll. If that used up the room, frames may have been lost from since on.
func (b *backlog) took(completions int, emptied bool, now time.Time) (since time.Time, full bool) {
	b.room -= completions
	since, full = b.since, b.room <= 0
	if full || emptied {
		b.room, b.since = b.slots-completions, now
	}
	if emptied {
		b.emptied = now
	}
	return since, full
}

type counterSet interface {
	Read() (map[string]uint64, error)
	Close() error
}

// lossRecord gathers gaps, and counts the frames missed. Any goroutine may use it.
type lossRecord struct {
	// sampling guards the counter, which is slow to read. It is taken before mu.
	sampling sync.Mutex
	counters counterSet
	value    uint32
	sampled  int64
	rose     bool // at the last sample

	mu        sync.Mutex
	gaps      []packet.Gap
	suspicion packet.Gap // waits for the next sample to put a number to it
	count     uint64
	uncounted bool
}

// attach takes over the counter set of a new queue.
func (l *lossRecord) attach(counters counterSet) {
	l.sampling.Lock()
	defer l.sampling.Unlock()
	values, err := counters.Read()
	value, ok := values[lossCounter]
	if err != nil || !ok {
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

func (l *lossRecord) sample() {
	l.sampling.Lock()
	defer l.sampling.Unlock()
	l.sampleLocked()
}

// sampleLocked reports whether the count is up to date. After a failed reading, the next covers both stretches.
func (l *lossRecord) sampleLocked() (ok bool) {
	l.mu.Lock()
	gap := l.suspicion
	l.suspicion = packet.Gap{}
	l.mu.Unlock()

	if l.counters != nil {
		before := time.Now().UnixNano()
		values, err := l.counters.Read()
		value, found := values[lossCounter]
		if ok = err == nil && found; ok {
			if rise := uint32(value) - l.value; rise != 0 {
				gap = packet.Gap{From: l.sampled, To: time.Now().UnixNano(), Frames: packet.Exactly(uint64(rise)), Reason: queueFull}
			} else if gap.From < l.sampled && l.rose {
				gap = packet.Gap{} // the tail of what the last sample counted
			}
			l.rose = uint32(value) != l.value
			l.value, l.sampled = uint32(value), before
		}
	}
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
}

func (l *lossRecord) add(gap packet.Gap) {
	l.mu.Lock()
	defer l.mu.Unlock()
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

func (l *lossRecord) takeGaps(to []packet.Gap) []packet.Gap {
	l.mu.Lock()
	defer l.mu.Unlock()
	to = append(to, l.gaps...)
	l.gaps = l.gaps[:0]
	return to
}

// forgetCount makes the total unknown for good: for a time, nothing counted.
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
