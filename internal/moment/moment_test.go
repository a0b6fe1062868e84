package moment

import (
	"testing"
	"time"
)

func TestParsePast(t *testing.T) {
	now := time.Date(2026, 1, 31, 14, 0, 0, 0, time.FixedZone("", 3600))
	for text, ago := range map[string]time.Duration{
		"10m": 10 * time.Minute, "-90s": 90 * time.Second, "2h ago": 2 * time.Hour, "13:30": 30 * time.Minute, "15:00": 23 * time.Hour,
		"2026-01-31T12:00:00Z": time.Hour, "2026-01-31T13:59:59.500": time.Second / 2,
	} {
		if got, err := ParsePast(text, now); err != nil || now.Sub(got) != ago {
			t.Errorf("%s is %v, %v", text, got, err)
		}
	}
	if got, err := ParsePast("yesterday", now); err == nil {
		t.Errorf("yesterday is %v", got)
	}
}
