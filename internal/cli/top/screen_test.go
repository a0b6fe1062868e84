package top

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"

	tea "charm.land/bubbletea/v2"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/cli/top/monitor"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const longest = "2001:db8:aaaa:bbbb:cccc:dddd:eeee:%04x"

// crowded has more of everything than a window holds, and each as wide as it gets.
func crowded(command string) *monitor.Sample {
	s := &monitor.Sample{Seconds: 1}
	for i := range 16 {
		s.Ports = append(s.Ports, monitor.Port{Name: fmt.Sprintf("mlx5_%d:1", i), State: "ACTIVE", Notes: []string{command},
			Capture:  &monitor.Capture{Source: "verbs", Sniffer: true, Gaps: 1, Evicted: 5},
			Counters: []monitor.Counter{{Name: "packet_seq_err", Class: "loss", Interval: 1, Total: 2}}})
	}
	for i := range 40 {
		counts := &conn.Counts{Retransmissions: uint64(i), NAKs: uint64(i % 7), CNPs: uint64(i % 11), Operations: conn.Operations{Write: 3, Read: 1}}
		c := monitor.Connection{ID: new(i), Port: "mlx5_15:1", Transport: "RC"}
		for end := range c.Ends {
			c.Ends[end] = monitor.End{Address: new(fmt.Sprintf(longest, 0xa000+0x1000*end+i)), QPN: new(uint32(0xffff00 + i)),
				BitsPerSecond: new(4e11 - 1e9*float64(i)), Interval: counts, Total: counts}
		}
		c.Ends[i%2].Latency = &flow.Latency{Count: 1, P50: time.Duration(i%13) * 75 * time.Microsecond}
		c.Ends[0].Owner = &packet.Owner{PID: 4194000 - i, Command: command, Job: packet.Job{Launcher: "mpi", Rank: 127}}
		s.Connections = append(s.Connections, c)
	}
	return s
}

var ourStyles = regexp.MustCompile("\x1b\\[(1|7|1;7|31|33|)m")

func drawn(s *screen) string { return ourStyles.ReplaceAllString(s.View().Content, "") }

func typeIn(s *screen, keys string) {
	for _, r := range keys {
		key := tea.KeyPressMsg{Code: r}
		if unicode.IsPrint(r) {
			key.Text = string(r)
		}
		s.Update(key)
	}
}

func TestEveryWindowIsFilledAndNoneOverflows(t *testing.T) {
	for _, width := range []int{0, 1, 4, 20, 80, 200} {
		for _, height := range []int{0, 1, 3, 8, 24, 90} {
			s := newScreen(crowded("訓練\x1b[2J\n\u202e\xff"), byRate)
			s.color, s.save = true, func() {}
			for _, key := range "j\rjG\x1bGw?Gdj\t/訓x\x1bps" {
				s.Update(tea.WindowSizeMsg{Width: width, Height: height})
				typeIn(s, string(key))
				lines := strings.Split(drawn(s), "\n")
				if len(lines) != max(height, 1) {
					t.Fatalf("%dx%d after %q has %d lines", width, height, key, len(lines))
				}
				for _, l := range lines {
					if text.Width(l) > width || text.Line(l) != l {
						t.Fatalf("%dx%d after %q has the line %q", width, height, key, l)
					}
				}
			}
		}
	}
}

func TestPagingAt80ColumnsShowsEveryAddressWhole(t *testing.T) {
	s := newScreen(crowded("fifteen_letters"), byRate)
	var seen string
	for range 40 {
		page := drawn(s)
		for _, always := range []string{"Sniffer open on 16 ports", "had 16 gaps", "Evicted for want of room: 80", "more lines: press d", "q quit"} {
			if !strings.Contains(page, always) {
				t.Fatalf("no %q in:\n%s", always, page)
			}
		}
		seen += page
		s.Update(tea.KeyPressMsg{Code: tea.KeyPgDown})
	}
	for i := range 40 {
		for _, want := range []string{fmt.Sprintf(longest+" %#x", 0xa000+i, 0xffff00+i), fmt.Sprintf(longest+" %#x", 0xb000+i, 0xffff00+i),
			fmt.Sprintf("%d fifteen_letters rank 127", 4194000-i)} {
			if !strings.Contains(seen, want) {
				t.Fatalf("no page has %q; the last is:\n%s", want, drawn(s))
			}
		}
	}
}

func TestAWideWindowHasALineForEachConnection(t *testing.T) {
	s := newScreen(crowded("job"), byRate)
	s.Update(tea.WindowSizeMsg{Width: 200, Height: 120})
	if n := len(regexp.MustCompile(`(?m)job rank 127 .* W75 R25 .*:a0.. .*:b0.. .* RC$`).FindAllString(drawn(s), -1)); n != 40 {
		t.Errorf("%d whole lines in:\n%s", n, drawn(s))
	}
}

func TestEachOrderHasItsOwnFirst(t *testing.T) {
	s := newScreen(crowded("job"), byRate)
	for _, want := range []uint32{0, 39, 6, 10, 39, 12, 0, 0} {
		if got := *s.rows[0].Ends[0].QPN - 0xffff00; got != want {
			t.Errorf("by %s, connection %d is first, want %d", s.order, got, want)
		}
		typeIn(s, "s")
	}
}

func TestLatencyFitsItsColumn(t *testing.T) {
	for median, want := range map[time.Duration]string{850: "850ns", 999_600: "1.0ms", 1540: "1.5us", 44_020_000: "44ms", 9_960_000: "10ms", 2 * time.Minute: "120s"} {
		c := monitor.Connection{Ends: [2]monitor.End{{Latency: &flow.Latency{P50: 1}}, {Latency: &flow.Latency{P50: median}}}}
		if got := latencyText(&c); got != want {
			t.Errorf("%v is %q, want %q", median, got, want)
		}
	}
}

func TestSearch(t *testing.T) {
	connections := crowded("Job").Connections
	for search, want := range map[string]int{"EEEE:B00": 16, "0xffff27": 1, "16776999": 1, "job 4193999": 1, "rank 127": 40, "mlx5_15": 40, "other": 0} {
		if got := len(matching(connections, search)); got != want {
			t.Errorf("%q matches %d, want %d", search, got, want)
		}
	}
}

func TestAPauseHoldsTheTable(t *testing.T) {
	s := newScreen(crowded("before"), byRate)
	typeIn(s, "p")
	s.Update(crowded("after"))
	if page := drawn(s); !strings.Contains(page, "PAUSED") || strings.Contains(page, "after rank") {
		t.Errorf("paused:\n%s", page)
	}
	typeIn(s, "p")
	if page := drawn(s); strings.Contains(page, "PAUSED") || !strings.Contains(page, "after rank") {
		t.Errorf("resumed:\n%s", page)
	}
}

func TestScaled(t *testing.T) {
	for n, want := range map[float64]string{0: "0", 999.4: "999", 999.5: "1.00k", 9996: "10.0k", 99960: "100k", 999600: "1.00M", 3.97e11: "397G", 1.8e19: "18.0E"} {
		if got := scaled(n); got != want {
			t.Errorf("%v is %q, want %q", n, got, want)
		}
	}
}

func TestAnEmptyTableClaimsOnlyWhatIsKnown(t *testing.T) {
	captured := []monitor.Port{{Capture: &monitor.Capture{}}}
	for want, sample := range map[string]*monitor.Sample{
		"Measuring the first interval":   {Ports: captured},
		"No connection has had a frame.": {Ports: captured, Seconds: 1},
		"No QPs to list":                 {Ports: []monitor.Port{{QPs: new(0)}}},
		"no QP is known":                 {Ports: []monitor.Port{{}}},
	} {
		if page := drawn(newScreen(sample, byRate)); !strings.Contains(page, want) {
			t.Errorf("no %q in:\n%s", want, page)
		}
	}
}

func TestTheDetailPageHasTheQPAndKeepsWhatExplainedAFailure(t *testing.T) {
	sample := crowded("job")
	sample.Ports = nil
	c := &sample.Connections[30]
	c.Failure = &monitor.Failure{Kind: monitor.QPError, Text: "its QP failed"}
	c.Ends[0].QP = &packet.QP{State: "ERR", Path: packet.Path{MTU: 4096, Timeout: packet.SetTo[uint8](14), Retries: packet.SetTo[uint8](7), TrafficClass: packet.SetTo[uint8](0)}}
	s := newScreen(sample, byRate)
	started := 0
	s.diagnoses.start = func([]monitor.Connection) { started++ }
	s.Update(tea.WindowSizeMsg{Width: 160, Height: 50})
	found := monitor.Finding{Kind: "stall", Severity: conn.Error, Summary: "never \x1b answered.", Advice: "Look at the peer."}
	s.Update(diagnosed{results: map[monitor.Key]*monitor.Diagnosis{c.Key(): {Frames: 9, Findings: []monitor.Finding{found}}}})
	typeIn(s, "\r")
	s.Update(diagnosed{results: map[monitor.Key]*monitor.Diagnosis{c.Key(): {}}})
	page := drawn(s)
	for _, want := range []string{`ago: its QP failed`, `Owner +job, pid 4193970, rank 127`, `QP state +ERR +-`, `ACK time-out +14 \(67.1ms\)`, `Retries, RNR +7, -`,
		`Traffic class +0`, `error: \[stall\] never \\x1b answered.\n.*Look at the peer`, `Latency +p50 300`} {
		if !regexp.MustCompile(want).MatchString(page) {
			t.Errorf("no %q in:\n%s", want, page)
		}
	}
	s.Update(&monitor.Sample{})
	if page := drawn(s); started != 1 || !strings.Contains(page, "no longer listed") || !strings.Contains(page, "pid 4193970") {
		t.Errorf("after %d analyses:\n%s", started, page)
	}
}
