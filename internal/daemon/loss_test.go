package daemon

import (
	"testing"

	"github.com/rocecap/rocecap/packet"
)

func TestDropsGoOnTheRecordOnce(t *testing.T) {
	l := loss{pending: make([]uint32, 1), countedAt: 200}
	l.observe(&packet.Frame{Dropped: 3})
	if got := l.place(0); got != 3 {
		t.Errorf("the next frame carries %d, want 3", got)
	}
	if gap, ok := l.unplaced(3, 100); ok {
		t.Errorf("drops that a frame carried are also the gap %+v", gap)
	}
	if gap, ok := l.unplaced(10, 100); !ok || gap.Frames.N != 7 || gap.From != 100 || gap.To != 200 {
		t.Errorf("drops followed by silence give %+v, want 7 from 100 to 200", gap)
	}
	l.observe(&packet.Frame{Dropped: 9})
	if got := l.place(0); got != 2 {
		t.Errorf("the frame after the silence carries %d, want only the 2 new ones", got)
	}
}
