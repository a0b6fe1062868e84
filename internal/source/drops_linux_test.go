package source

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestFramesOnTheirWayAreNotDrops(t *testing.T) {
	d := newSocketDrops(1)
	dropped := func(first, second uint64) [2]uint64 {
		stats := []packet.Stats{{RoCE: 100, Matched: byFilter{first, second}}}
		d.complete(stats, []uint64{8})
		return [2]uint64(stats[0].Dropped[:2])
	}
	if got := dropped(3, 2); got != [2]uint64{} {
		t.Errorf("before any frame has come: %v", got)
	}
	later := time.Now().Add(time.Second).UnixNano()
	d.deliver([]packet.Frame{{Filters: 3}, {Filters: 2}, {Filters: 1, Time: later}}, 0, false)
	if got := dropped(9, 2); got != [2]uint64{2, 0} {
		t.Errorf("once the frames have passed the count: %v, want 2 and 0", got)
	}
	d.deliver(nil, 0, true)
	if got := dropped(10, 2); got != [2]uint64{8, 0} {
		t.Errorf("at the end: %v, want 8 and 0", got)
	}
}

func TestTheSocketsBoundEachFiltersDrops(t *testing.T) {
	d := newSocketDrops(1)
	dropped := func() [2]uint64 {
		stats := []packet.Stats{{RoCE: 100, Matched: byFilter{100, 50}}}
		d.complete(stats, []uint64{7})
		return [2]uint64(stats[0].Dropped[:2])
	}
	if got := dropped(); got != [2]uint64{7, 0} {
		t.Errorf("at once: %v, want all 7 for the filter that takes every frame", got)
	}
	d.deliver(nil, time.Now().Add(time.Second).UnixNano(), false)
	if got := dropped(); got != [2]uint64{7, 7} {
		t.Errorf("with frames held up in the kernel: %v, want no more than the sockets refused", got)
	}
}
