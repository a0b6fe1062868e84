package source

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestSilenceIsToldOnceAndOnlyWhenFramesAreDue(t *testing.T) {
	rising := []uint64{5, 9, 20, 30, 40, 50, 60, 70}
	for name, test := range map[string]struct {
		traffic, frames []uint64
		mayPause        bool
		standbyAt       []int
		warnAt          int
	}{
		"idle":                     {traffic: []uint64{5, 5, 5, 5}, warnAt: -1},
		"frames late":              {traffic: []uint64{5, 9, 9, 9}, frames: []uint64{0, 0, 4, 4}, warnAt: -1},
		"reset":                    {traffic: []uint64{5, 0, 0, 0}, warnAt: -1},
		"bypassed":                 {traffic: rising, warnAt: 2},
		"standing by":              {traffic: rising, mayPause: true, standbyAt: []int{1, 2, 3, 4, 5, 6, 7}, warnAt: -1},
		"stood by between checks":  {traffic: []uint64{5, 900, 900, 900, 900}, mayPause: true, warnAt: -1},
		"bypassed after a standby": {traffic: rising, mayPause: true, standbyAt: []int{1}, warnAt: 6},
	} {
		w := &silenceWatch{interfaces: []int{0}, hardware: true, mayPause: test.mayPause}
		for i := range test.traffic {
			stats := make([]packet.Stats, 1)
			if test.frames != nil {
				stats[0].RoCE = test.frames[i]
			}
			warning := w.check(stats, []packet.Interface{{Source: "tc"}}, slices.Contains(test.standbyAt, i),
				func() packet.Count { return packet.Exactly(test.traffic[i]) })
			if strings.Contains(warning, "bypasses") != (i == test.warnAt) {
				t.Errorf("%s: check %d said %q", name, i, warning)
			}
		}
	}
}

func TestSilenceChecksOfAllPortsBecomeRareAndCoincide(t *testing.T) {
	start, wakeUps := time.Unix(1_700_000_003, 0), map[int64]bool{}
	for port := range 8 {
		opened := start.Add(time.Duration(port) * 370 * time.Millisecond)
		for now := opened; now.Sub(start) < time.Hour; {
			next := nextSilenceCheck(now, now.Sub(opened))
			if wait := next.Sub(now); next.Nanosecond() != 0 || wait < shortestSilence/2 || now.Sub(opened) < 7*time.Second && wait > 2*time.Second {
				t.Fatalf("%v after opening, the next check is at %v", now.Sub(opened), next)
			}
			now, wakeUps[next.Unix()] = next.Add(time.Millisecond), true
		}
	}
	if most := int(time.Hour/longestSilence) + 40; len(wakeUps) > most {
		t.Errorf("eight ports woke the process %d times in an hour, want at most %d", len(wakeUps), most)
	}
}
