package mirror

import (
	"strings"
	"testing"

	"github.com/rocecap/rocecap/packet"
)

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
			now = reading{now.arrived + test.arrived, now.dropped + test.dropped/2, now.oversize + test.dropped/2}
			p.Sample()
			warnings += strings.Count(p.Warning((second+1)*test.seen), "enable_roce")
		}
		now = reading{} // a reset
		if missed, gaps := p.Sample(), p.Gaps(); warnings != test.warnings || missed.N != 10*test.dropped || (len(gaps) > 0) != (test.dropped > 0) {
			t.Errorf("%s: %d warnings, %v missed, %d gaps", name, warnings, missed, len(gaps))
		}
	}
}
