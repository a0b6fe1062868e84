package text

import (
	"testing"
	"time"
)

func TestTimesAreInUTCWithTheZone(t *testing.T) {
	at := time.Date(2026, 3, 1, 1, 59, 58, 120e6, time.FixedZone("EET", 2*60*60))
	for _, c := range [][2]string{
		{Clock(at), "23:59:58.120 UTC"},
		{Date(at), "2026-02-28 23:59:58.120 UTC"},
		{Span(at, at.Add(time.Microsecond)), "23:59:58.120 UTC"},
		{Span(at, time.Time{}), "23:59:58.120 UTC"},
		{Span(at, at.Add(time.Second)), "23:59:58.120 to 23:59:59.120 UTC"},
		{Span(at, at.Add(time.Minute)), "2026-02-28 23:59:58.120 to 2026-03-01 00:00:58.120 UTC"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestPercent(t *testing.T) {
	for share, want := range map[float64]string{0: "0%", 0.00013: "0.013%", 0.001: "0.10%", 0.00999: "1.0%", 0.02: "2.0%",
		0.0999: "10%", 0.354: "35%", 0.99999: "99.9%", 1: "100%"} {
		if got := Percent(share); got != want {
			t.Errorf("%v is %q, want %q", share, got, want)
		}
	}
}
