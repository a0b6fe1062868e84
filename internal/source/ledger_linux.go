package source

import (
	"math/bits"
	"sync"
	"time"

	"github.com/rocecap/rocecap/packet"
)

// quietAfter is how long after a count, with no frame coming, all that it includes has come.
const quietAfter = 500 * time.Millisecond

type byFilter = [packet.MaxFilters]uint64

// ledger finds each filter's drops for sockets, which count what they drop but
// not what it had matched: they are the frames that were matched and never came.
type ledger struct {
	mu                 sync.Mutex
	delivered, dropped []byFilter // by interface
	// matched is the kernel's counts at countedAt. They are settled when the frames reach that time.
	matched   []byFilter
	countedAt int64
	drained   bool
}

func newLedger(interfaces int) *ledger {
	return &ledger{delivered: make([]byFilter, interfaces), dropped: make([]byFilter, interfaces), matched: make([]byFilter, interfaces)}
}

func (l *ledger) deliver(frames []packet.Frame, last bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.drained = last
	if len(frames) == 0 && l.countedAt != 0 && time.Now().UnixNano()-l.countedAt > int64(quietAfter) {
		l.settle()
	}
	for i := range frames {
		f := &frames[i]
		// A frame is counted just before it is stamped.
		if l.countedAt != 0 && f.Time > l.countedAt+int64(time.Millisecond) {
			l.settle()
		}
		for filters := f.Filters; filters != 0; filters &= filters - 1 {
			l.delivered[f.Interface][bits.TrailingZeros32(filters)]++
		}
	}
}

func (l *ledger) settle() {
	l.countedAt = 0
	for i := range l.matched {
		for f, matched := range l.matched[i] {
			l.dropped[i][f] = max(l.dropped[i][f], matched-min(matched, l.delivered[i][f]))
		}
	}
}

// complete puts the drops in the kernel's counts. They lag and never fall, and are exact once all is drained.
func (l *ledger) complete(stats []packet.Stats) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.countedAt == 0 || l.drained {
		l.countedAt = time.Now().UnixNano()
		for i := range stats {
			l.matched[i] = stats[i].Matched
		}
	}
	if l.drained {
		clear(l.dropped)
		l.settle()
	}
	for i := range stats {
		stats[i].Dropped = l.dropped[i]
	}
}
