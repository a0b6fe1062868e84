package text

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/packet"
)

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{Elapsed(3758 * time.Millisecond), "3.8 s"},
		{Elapsed(400 * time.Microsecond), "0.4 ms"},
		{Elapsed(12300 * time.Nanosecond), "12 us"},
		{Elapsed(-time.Second), "0 us"},
		{Brief(1234567), "1.23ms"},
		{Brief(-1234567), "-1.23ms"},
		{Brief(999), "999ns"},
		{Brief(90 * time.Second), "1m30s"},
		{BitRate(999.6), "1 kb/s"},
		{BitRate(12.34e9), "12.3 Gb/s"},
		{Count(1, "frame"), "1 frame"},
		{Count(0, "frame"), "0 frames"},
		{Owner(packet.Owner{Command: "a\n", PID: 7, Job: packet.Job{Launcher: "slurm", Rank: 3}}), `a\n, pid 7, rank 3`},
		{Owner(packet.Owner{Command: "nvme_rdma", Kernel: true}), "kernel nvme_rdma"},
		{Owner(packet.Owner{PID: 7}), "pid 7"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}

func TestParseDuration(t *testing.T) {
	for s, want := range map[string]time.Duration{
		"1.5d": 36 * time.Hour, "1h 30min": 90 * time.Minute, "2 weeks": 336 * time.Hour, "010S": 10 * time.Second,
		"0.3s": 300 * time.Millisecond, "0": 0, "0.0": 0, "+.5m": 30 * time.Second, "5.s": 5 * time.Second,
	} {
		if got, err := ParseDuration(s); got != want || err != nil {
			t.Errorf("%s is %v, %v", s, got, err)
		}
	}
	for s, want := range map[string]string{"": "not a duration", "-1s": "not a duration", "1M": "not a duration", "1h30": "not a duration", "30": "no unit", "300000d": "too long"} {
		if _, err := ParseDuration(s); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", s, err, want)
		}
	}
	if got, err := ParseSeconds("1767225600.123456789"); got != 1767225600123456789 || err != nil {
		t.Errorf("a Unix time is %d, %v", got, err)
	}
}

func TestWrap(t *testing.T) {
	const s = "Sniffer open on 網網網: use --no-capture, or see /a-long/path-name\x1b"
	if got, want := Wrap(s, 36), []string{"Sniffer open on 網網網: use", "  --no-capture, or see", `  /a-long/path-name\x1b`}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for width := 4; width < 80; width++ {
		lines := Wrap(s, width)
		if slices.ContainsFunc(lines, func(line string) bool { return Width(line) > width }) ||
			strings.ReplaceAll(strings.Join(lines, ""), " ", "") != strings.ReplaceAll(Line(s), " ", "") {
			t.Errorf("in %d columns: %q", width, lines)
		}
	}
}

func TestTable(t *testing.T) {
	var page Page
	page.Table(" ", [][]string{{"A", "B"}, {"網\t", "c d"}, {"", "e"}})
	if got, want := page.String(), " A     B\n 網\\t  c d\n       e\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
