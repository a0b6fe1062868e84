package joblog

import (
	"testing"
	"time"
)

func TestStamps(t *testing.T) {
	tokyo := now.In(time.FixedZone("JST", 9*3600)) // 18:00 on 2 January
	for input, want := range map[string]struct {
		utc         string
		precision   time.Duration
		zoneAssumed bool
	}{
		"2026-12-30T08:00:00.123456789Z stderr F": {"2026-12-30 08:00:00.123456789", 1, false},
		"2026-12-30 08:00:00,123 - INFO -":        {"2026-12-29 23:00:00.123", time.Millisecond, true},
		"2026-12-30T08:00:00-0530 n1":             {"2026-12-30 13:30:00", time.Second, false},
		"2026/12/30 08:00:00 INFO":                {"2026-12-29 23:00:00", time.Second, true},
		"Wed 2026-12-30 08:00:00 JST n1":          {"2026-12-29 23:00:00", time.Second, false},
		"Wed Dec 30 08:00:00 UTC 2020":            {"2020-12-30 08:00:00", time.Second, false},
		"Wed Dec 30 08:00:00 CST 2020":            {"2020-12-29 23:00:00", time.Second, true},
		"Wed, 30 Dec 2026 08:00:00 +0100":         {"2026-12-30 07:00:00", time.Second, false},
		"Tue Mar  5 10:18:50 2019[1,2]<stdout>:":  {"2019-03-05 01:18:50", time.Second, true},
		"Jan  2 17:59:59 n1":                      {"2027-01-02 08:59:59", time.Second, true},
		"Jan  2 18:02:00 n1":                      {"2027-01-02 09:02:00", time.Second, true}, // a clock that is ahead
		"Jan  3 09:00:00 n1":                      {"2026-01-03 00:00:00", time.Second, true},
		"Feb 29 09:00:00 n1":                      {"2024-02-29 00:00:00", time.Second, true},
		"[Dec30 09:00]":                           {"2026-12-30 00:00:00", time.Minute, true},
		"W20261230 09:00:00.500000 2024 a.cc:1]":  {"2026-12-30 00:00:00.5", time.Microsecond, true},
		"[E102 09:00:00.500000000 Process":        {"2027-01-02 00:00:00.5", 1, true},
		"INFO 12-30 09:00:00 engine.py:1]":        {"2026-12-30 00:00:00", time.Second, true},
		"[1798844598.093615] [n1:1:0]":            {"2027-01-01 23:03:18.093615", time.Microsecond, false},
		"17:00":                                   {"2027-01-02 08:00:00", time.Minute, true},
		"19:00:01":                                {"2027-01-01 10:00:01", time.Second, true},
		"10:00 UTC":                               {"2027-01-01 10:00:00", time.Minute, false},
		"12:30 AM":                                {"2027-01-01 15:30:00", time.Minute, true},
		"14:00-14:30":                             {"2027-01-02 05:00:00", time.Minute, true},
	} {
		got, ok := findStamp(input, tokyo, true)
		if utc := got.time.Format("2006-01-02 15:04:05.999999999"); !ok || utc != want.utc || got.precision != want.precision || got.zoneAssumed != want.zoneAssumed {
			t.Errorf("%q is %s, within %v, zone assumed %t; want %v", input, utc, got.precision, got.zoneAssumed, want)
		}
	}
	for _, input := range []string{"2026-02-30 08:00:00", "25:00", "gpu-01:12:34 [0]", "00:00:00:00:255:255", "[01:02:03<00:10:00, 1it/s]", "0000:03:00.0", "91798844598.093615", "10.0.0.1:22"} {
		if got, ok := findStamp(input, tokyo, false); ok {
			t.Errorf("%q is taken as %v", input, got.time)
		}
	}
}
