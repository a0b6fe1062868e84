package source

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestFramesOnTheirWayAreNotDrops(t *testing.T) {
	l := newLedger(1)
	dropped := func(first, second uint64) [2]uint64 {
		stats := []packet.Stats{{Matched: byFilter{first, second}}}
		l.complete(stats)
		return [2]uint64(stats[0].Dropped[:2])
	}
	if got := dropped(3, 2); got != [2]uint64{} {
		t.Errorf("before any frame has come: %v", got)
	}
	later := time.Now().Add(time.Second).UnixNano()
	l.deliver([]packet.Frame{{Filters: 3}, {Filters: 2}, {Filters: 1, Time: later}}, false)
	if got := dropped(9, 2); got != [2]uint64{2, 0} {
		t.Errorf("once the frames have passed the count: %v, want 2 and 0", got)
	}
	l.deliver(nil, true)
	if got := dropped(10, 2); got != [2]uint64{8, 0} {
		t.Errorf("at the end: %v, want 8 and 0", got)
	}
}
