package text

import (
	"testing"
	"time"
	_ "time/tzdata"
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

func TestTimesInTheUsersZone(t *testing.T) {
	defer func(was *time.Location) { time.Local = was }(time.Local)
	at := time.Date(2026, 11, 1, 5, 59, 58, 120e6, time.UTC) // New York's clocks go back two seconds later.
	sentence := "Seen at " + Clock(at) + ", slow from " + Span(at, at.Add(time.Minute)) + ", and gone by " + Date(at.Add(-6*time.Hour)) + "; not 99:00:00 UTC."
	for name, want := range map[string][5]string{
		"UTC": {"2026-11-01 05:59:58.120 UTC", "2026-11-01T05:59:58Z", "UTC", sentence, "2026-10-31 23:59:58.120 UTC"},
		"Asia/Kolkata": {"2026-11-01 11:29:58.120 IST", "2026-11-01T11:29:58+05:30", "IST (UTC+05:30)",
			"Seen at 11:29:58.120 IST, slow from 11:29:58.120 to 11:30:58.120 IST, and gone by 2026-11-01 05:29:58.120 IST; not 99:00:00 UTC.", "2026-11-01 05:29:58.120 IST"},
		"America/New_York": {"2026-11-01 01:59:58.120 EDT", "2026-11-01T01:59:58-04:00", "EDT (UTC-04:00)",
			"Seen at 01:59:58.120 EDT, slow from 01:59:58.120 EDT to 01:00:58.120 EST, and gone by 2026-10-31 19:59:58.120 EDT; not 99:00:00 UTC.", "2026-10-31 19:59:58.120 EDT"},
		"America/Sao_Paulo": {"2026-11-01 02:59:58.120 -03", "2026-11-01T02:59:58-03:00", "UTC-03:00",
			"Seen at 02:59:58.120 -03, slow from 02:59:58.120 to 03:00:58.120 -03, and gone by 2026-10-31 20:59:58.120 -03; not 99:00:00 UTC.", "2026-10-31 20:59:58.120 -03"},
	} {
		var err error
		if time.Local, err = time.LoadLocation(name); err != nil {
			t.Fatal(err)
		}
		if got := [5]string{Stamp(at), Cell(at, 0), Zone(at), Local(sentence, at), LocalWithDates(Clock(at.Add(-6*time.Hour)), at)}; got != want {
			t.Errorf("in %s:\n got %q\nwant %q", name, got, want)
		}
	}
}
