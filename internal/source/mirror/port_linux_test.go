package mirror

import (
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func none() uint64 { return 0 }

func TestDropsOnlyInRxDroppedMakeMissedUnknown(t *testing.T) {
	var now reading
	p := &Port{read: func() (reading, error) { return now, nil }, missed: packet.Exactly(0)}
	passedOn := func() uint64 { return 3 }
	p.Sample(passedOn)
	if now.discarded = 3; p.Sample(passedOn) != packet.Exactly(0) {
		t.Error("frames that the capture saw and the kernel had no use for count as missed")
	}
	if now.discarded = 4; p.Sample(passedOn).Known || len(p.Gaps()) != 1 {
		t.Error("a drop that nothing explains leaves the count known, or makes no gap")
	}
}

func TestADropJustAfterAReadingLiesInTheNextGap(t *testing.T) {
	var now reading
	p := &Port{read: func() (reading, error) { return now, nil }, missed: packet.Exactly(0)}
	var droppedAt int64
	p.Sample(func() uint64 { // It is called after the counters are read.
		now.dropped, droppedAt = 1, time.Now().UnixNano()
		time.Sleep(time.Millisecond)
		return 0
	})
	p.Sample(none)
	if gaps := p.Gaps(); len(gaps) != 1 || gaps[0].From > droppedAt || gaps[0].To < droppedAt {
		t.Errorf("gaps %+v, want one around %d", gaps, droppedAt)
	}
}

func TestWarningAndMissed(t *testing.T) {
	for name, test := range map[string]struct {
		arrived, dropped, seen uint64 // each second
		warnings               int
	}{
		"idle":                  {0, 0, 0, 0},
		"a stray frame":         {1, 0, 0, 0},
		"all seen":              {1000, 0, 1000, 0},
		"overrun":               {1000, 900, 100, 0},
		"taken by the RDMA end": {1000, 0, 1, 1},
	} {
		var now reading
		p := &Port{read: func() (reading, error) { return now, nil }, missed: packet.Exactly(0)}
		warnings := 0
		for second := range uint64(10) {
			now = reading{now.arrived + test.arrived, now.dropped + test.dropped/2, now.oversize + test.dropped/2, now.discarded + test.dropped}
			p.Sample(none)
			warnings += strings.Count(p.Warning((second+1)*test.seen), "enable_roce")
		}
		now = reading{} // a reset
		if missed, gaps := p.Sample(none), p.Gaps(); warnings != test.warnings || missed.N != 10*test.dropped || (len(gaps) > 0) != (test.dropped > 0) {
			t.Errorf("%s: %d warnings, %v missed, %d gaps", name, warnings, missed, len(gaps))
		}
	}
}
