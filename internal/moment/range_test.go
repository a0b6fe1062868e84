package moment

import (
	"errors"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func zone(t *testing.T, name string) *time.Location {
	t.Helper()
	location, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	return location
}

func rangeOf(t *testing.T, since, until string, local *time.Location) (r Range) {
	t.Helper()
	for m, s := range map[*Moment]string{&r.Since: since, &r.Until: until} {
		var err error
		if *m, err = Parse(s, local); err != nil && s != "" {
			t.Fatal(err)
		}
	}
	return r
}

// shown gives a window as "DAY HH:MM ZONE" for each end, or the error.
func shown(w Window, err error, local *time.Location) string {
	if err != nil {
		return err.Error()
	}
	var ends []string
	for _, end := range []time.Time{w.From(), w.To()} {
		if ends = append(ends, ""); !end.IsZero() {
			ends[len(ends)-1] = end.In(local).Format("2 15:04 MST")
		}
	}
	return strings.Join(ends, "..")
}

// The clocks of New York go back on 1 November 2026, at 02:00.
func TestWhichDayATimeMeans(t *testing.T) {
	local := zone(t, "America/New_York")
	at := func(s string) time.Time {
		at, err := time.ParseInLocation("2006-01-02 15:04", "2026-"+s, local)
		if err != nil {
			t.Fatal(err)
		}
		return at
	}
	for _, c := range []struct{ covered, since, until, want string }{
		{"10-05 09:00,10-07 12:00", "14:05", "", "14:05 on 2 days (2026-10-05, 2026-10-06): give the date too, as in '2026-10-06 14:05:00 EDT'"},
		{"10-05 09:00,10-07 12:00", "", "10:00", "on 3 days"},
		{"10-01 09:00,10-21 12:00", "10:00", "10:03", "on 21 days (2026-10-01, 2026-10-02, 2026-10-03, 2026-10-04, 2026-10-05, ..., 2026-10-17"},
		{"10-05 15:00,10-06 14:30", "14:05", "", "6 14:05 EDT.."},
		{"10-05 15:00,10-07 12:00", "14:05", "14:08", "6 14:05 EDT..6 14:08 EDT"},
		{"10-05 09:00,10-05 09:10,10-07 14:06,10-07 14:07,10-09 09:00,10-09 09:10", "14:05", "14:08", "7 14:05 EDT..7 14:08 EDT"},
		{"10-05 14:06,10-05 14:10,10-06 14:06,10-06 14:10", "14:00", "", "on 2 days"},
		{"10-05 12:00,10-06 12:00", "23:58", "00:02", "5 23:58 EDT..6 00:02 EDT"},
		{"10-06 00:01,10-06 12:00", "23:58", "00:02", "5 23:58 EDT..6 00:02 EDT"},
		{"10-05 23:50,10-06 00:10", "23:00", "", "5 23:00 EDT.."},
		{"10-05 23:50,10-06 00:10", "00:20", "", "6 00:20 EDT.."},
		{"10-05 14:00,10-05 14:20", "14:10", "14:05", "swap them"},
		{"10-05 14:06,10-05 14:20", "14:10", "14:05", "swap them"},
		{"10-05 09:00,10-09 12:00", "2026-10-07 23:58", "00:02", "7 23:58 EDT..8 00:02 EDT"},
		{"10-05 09:00,10-09 12:00", "14:05", "2026-10-07 14:08", "7 14:05 EDT..7 14:08 EDT"},
		{"10-05 09:00,10-09 12:00", "+1h", "2h", "5 10:00 EDT..5 11:00 EDT"},
		{"10-05 15:00,10-06 14:30", "18:05 UTC", "", "6 14:05 EDT.."},
		{"11-01 00:00,11-01 03:00", "01:30", "", "twice on 2026-11-01, as the clocks went back from EDT to EST: add the zone, as in '2026-11-01 01:30:00 EST'"},
		{"11-01 00:00,11-01 03:00", "2026-11-01 01:30", "", "twice"},
		{"11-01 00:00,11-01 03:00", "01:30 EDT", "01:10 est", "1 01:30 EDT..1 01:10 EST"},
		{"11-01 00:00,11-01 03:00", "2026-11-01 01:30:00.000 EST", "", "1 01:30 EST.."},
		{"11-01 00:00,11-01 01:45", "01:30", "", "1 01:30 EDT.."},
		{"10-31 15:00,11-01 15:00", "14:05", "", "1 14:05 EST.."},
	} {
		var covered []Window
		for ends := strings.Split(c.covered, ","); len(ends) > 0; ends = ends[2:] {
			covered = append(covered, Between(at(ends[0]), at(ends[1])))
		}
		w, err := rangeOf(t, c.since, c.until, local).Resolve(covered)
		if got := shown(w, err, local); got != c.want && (!errors.Is(err, ErrUnclear) || !strings.Contains(got, c.want)) {
			t.Errorf("%s to %s in %s: %s, want %s", c.since, c.until, c.covered, got, c.want)
		}
	}

	w, again, err := rangeOf(t, "14:05", "14:08", local).ResolveStream(at("10-05 15:00").UnixNano())
	if got := shown(w, nil, local); got != "6 14:05 EDT..6 14:08 EDT" || again != at("10-07 14:05").UnixNano() || !errors.Is(err, ErrUnclear) {
		t.Errorf("in a stream: %s, until %v: %v", got, time.Unix(0, again), err)
	}
}

func TestAgoAndForeignZones(t *testing.T) {
	for _, s := range []string{"-10m", "10m ago", " “10m ago” "} {
		w, err := rangeOf(t, s, "", time.UTC).Resolve([]Window{{1, 2}})
		if ago := time.Since(w.From()); err != nil || ago < 10*time.Minute || ago > 11*time.Minute {
			t.Errorf("%s was %v ago: %v", s, ago, err)
		}
	}
	if _, err := Parse("2026-01-31 14:05 JST", zone(t, "Asia/Kolkata")); err == nil || !strings.Contains(err.Error(), "give its offset") {
		t.Errorf("another zone's name: %v", err)
	}
}
