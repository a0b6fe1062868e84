package timeline

import (
	"testing"
	"time"
)

func TestGoesBackOnlyOnAStep(t *testing.T) {
	line := New()
	first := line.Stamp(line.Observe(time.Now()))
	if got := line.Stamp(line.latest - 5000); got != first {
		t.Errorf("an early stamp moved the time by %d ns", got-first)
	}
	line.offset += int64(time.Hour) // as if the wall clock had since been set back
	got := line.Stamp(line.Observe(time.Now()))
	if now := time.Now().UnixNano(); got < first-MinStep || got > now+MinStep {
		t.Errorf("after a step: %d, want %d to %d", got, first, now)
	}
}
