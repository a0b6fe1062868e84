package offload

import (
	"testing"
	"time"
)

func TestAFullPipeIsAGapOnlyIfAWholeQueueFollows(t *testing.T) {
	type read struct {
		millisecond, frames int
		full                bool
	}
	for name, test := range map[string]struct {
		reads []read
		end   int
		gaps  int
	}{
		"never full":          {[]read{{10, 0, false}, {20, 9000, false}, {30, 18000, false}}, 40, 0},
		"the queue held":      {[]read{{10, 0, true}, {11, 500, false}, {5000, 900, false}, {5001, 9000, false}}, 5002, 0},
		"a whole queue":       {[]read{{10, 0, true}, {11, 500, false}, {30, 4096, false}, {40, 9000, false}}, 50, 1},
		"a queue, then quiet": {[]read{{10, 0, true}, {11, 500, false}, {9000, 4200, false}}, 9001, 1},
		"ended while behind":  {[]read{{10, 0, true}}, 11, 1},
	} {
		at := func(millisecond int) int64 { return int64(time.Hour + time.Duration(millisecond)*time.Millisecond) }
		h, before, gaps := holdUp{slots: 4096}, at(0), 0
		for _, r := range test.reads {
			if gap, lost := h.read(before, at(r.millisecond), uint64(r.frames), r.full); lost {
				if gaps++; gap.From != at(0) || gap.Frames.Known {
					t.Errorf("%s: the gap is %+v", name, gap)
				}
			}
			before = at(r.millisecond)
		}
		if _, lost := h.atEnd(at(test.end), uint64(test.reads[len(test.reads)-1].frames)); lost {
			gaps++
		}
		if gaps != test.gaps {
			t.Errorf("%s: %d gaps", name, gaps)
		}
	}
}
