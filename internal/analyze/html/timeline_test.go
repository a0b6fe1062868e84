package html

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/packet"
)

func inZone(t *testing.T, name string) *time.Location {
	t.Helper()
	zone, err := time.LoadLocation(name)
	if err != nil {
		t.Fatal(err)
	}
	before := time.Local
	time.Local = zone
	t.Cleanup(func() { time.Local = before })
	return zone
}

func TestClockAxis(t *testing.T) {
	zone := inZone(t, "America/St_Johns") // Its offset is not in whole hours, and changes on 8 March 2026.
	for _, c := range []struct {
		day         int
		length      time.Duration
		ticks, name string
	}{
		{1, 10 * time.Microsecond, "22:00:00.000000 22:00:00.000005", "2026-03-01 NST"},
		{1, 2 * time.Second, "22:00:00.0 22:00:00.5 22:00:01.0 22:00:01.5", "2026-03-01 NST"},
		{1, 15 * time.Minute, "22:00 22:02 22:04 22:06 22:08 22:10 22:12 22:14", "2026-03-01 NST"},
		{7, 18 * time.Hour, "Mar 8 03:00 06:00 09:00 12:00 15:00", "2026-03-07 NST to 2026-03-08 NDT"},
		{1, 4 * day, "2026-03-02 2026-03-03 2026-03-04 2026-03-05", "2026-03-01 to 2026-03-05 NST"},
	} {
		plot := newChart("", false, 100, interval{0, float64(c.length)}, interval{})
		plot.clockAxis(time.Date(2026, 3, c.day, 22, 0, 0, 0, zone).UnixNano())
		var got []string
		for _, tick := range plot.XTicks {
			got = append(got, tick.Text)
		}
		if strings.Join(got, " ") != c.ticks || plot.Clock != c.name {
			t.Errorf("%s: got %q, named %q", c.length, got, plot.Clock)
		}
	}
}

func TestTicksNeverCrowd(t *testing.T) {
	inZone(t, "Australia/Lord_Howe")
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		length := time.Duration(1000+random.IntN(1000)) << random.IntN(43)
		c := newChart("", true, 100, interval{0, float64(length)}, interval{})
		if c.clockAxis(1.75e18 + random.Int64N(int64(365*day))); len(c.XTicks) < 2 {
			t.Fatalf("%s has %d ticks", length, len(c.XTicks))
		}
		for i, tick := range c.XTicks[1:] {
			if before := c.XTicks[i]; tick.X-before.X < characterWidth*float64(len(tick.Text)+len(before.Text))/2 {
				t.Fatalf("%s: %v overlaps %v", length, tick, before)
			}
		}
	}
}

func TestEveryTimeIsInTheUsersZone(t *testing.T) {
	inZone(t, "Asia/Tokyo")
	r := diagnose(t, "20-many-qps-loss", "20-many-qps-loss.responder-view")
	page := render(t, r)
	if i := strings.Index(strings.ReplaceAll(page, "JST (UTC&#43;09:00)", ""), "UTC"); i >= 0 {
		t.Errorf("a time is in UTC: %s", page[i-80:i+20])
	}
	if want := r.Story.Steps[0].Time.Add(9 * time.Hour).Format("<time>15:04:05.000</time>"); !strings.Contains(page, want) {
		t.Errorf("no %s", want)
	}
}

func laneOf(t *testing.T, f *timeFigure, title string) *chart {
	t.Helper()
	i := slices.IndexFunc(f.Lanes, func(l *lane) bool { return strings.HasPrefix(l.Title, title) })
	if i < 0 {
		t.Fatalf("%q has no lane %q", f.Title, title)
	}
	return f.Lanes[i].Chart
}

func TestAGapIsNotDrawnAsZero(t *testing.T) {
	start := time.Unix(1.7e9, 0)
	bytes := slices.Repeat([]uint64{1000}, 50)
	clear(bytes[20:30])
	r := &analyze.Report{Result: &conn.Result{Start: start, End: start.Add(50 * time.Second), Throughput: conn.Throughput{Start: start.UnixNano(), Step: 1e9, Bytes: bytes}}}
	for strokes, gaps := range [][]conn.Span{nil, {spanBetween(start.Add(20*time.Second), start.Add(30*time.Second))}} {
		r.Gaps = gaps
		for _, c := range []*chart{laneOf(t, timeFigures(r, nil)[0], "Throughput"), trafficCards(r)[0].Charts[0]} {
			// A line that stays level has no vertical stroke.
			if d := c.Paths[1].D; strings.Count(d, "M") != strokes+1 || strings.Contains(d, "V") != (gaps == nil) || len(c.Bands) != len(gaps) {
				t.Errorf("with the gaps %v, the line is %s and the bands are %v", gaps, d, c.Bands)
			}
		}
	}
}

// quarterHour has 15 minutes of a port's timeline, at whose end its link goes down and a QP fails.
func quarterHour(t *testing.T) (r *analyze.Report, failed time.Time) {
	t.Helper()
	start, random := time.Date(2026, 3, 1, 4, 25, 0, 0, time.UTC), rand.New(rand.NewPCG(3, 4))
	failed = start.Add(890*time.Second + 400*time.Millisecond)
	timeline := capfile.Timeline{Port: "mlx5_0:1", Start: start, Seconds: 900}
	add := func(name, class string, from, to int, about uint64) {
		s := capfile.TimelineSeries{Of: timeline.Port, Name: name, Class: class, PerSecond: capfile.PerSecond{From: from}}
		for second := from; second < to; second++ {
			s.Values = append(s.Values, packet.Count{N: about + random.Uint64N(about/4+1), Known: second < 200 || second > 260})
		}
		timeline.Series = append(timeline.Series, s)
	}
	add("port_rcv_data", "traffic", 0, 887, 2e10)
	add("port_xmit_data", "traffic", 0, 887, 3e10)
	add("np_cnp_sent", "congestion", 0, 887, 900)
	add("symbol_error", "link", 870, 887, 40)
	add("req_transport_retries_exceeded", "qp-errors", 890, 891, 1)
	own := netip.MustParseAddr("192.0.2.1")
	qps := []packet.QP{{Device: "mlx5_0", Port: 1, LQPN: 0x11, RQPN: 0x12, State: "ERR", GID: own, PortGIDs: []netip.Addr{own}, PeerGID: own.Next(),
		Created: start.Add(-3 * day), Destroyed: failed.Add(2 * time.Second), States: []packet.StateChange{{State: "ERR", Time: failed, Cause: packet.CauseDevice}}}}
	r, err := analyze.OfHost(qps, []capfile.Timeline{timeline}, []capfile.LinkDown{{Port: timeline.Port, From: failed.Add(-3400 * time.Millisecond), InUse: true}})
	if err != nil {
		t.Fatal(err)
	}
	r.Focus(story.Subject{QP: &qps[0]})
	return r, failed
}

func TestALongTimelineGetsACloseUp(t *testing.T) {
	r, failed := quarterHour(t)
	figures := timeFigures(r, []Mark{{failed, "the log's error"}})
	if len(figures) != 2 || length(figures[0].Span) > float64(time.Minute) || length(figures[1].Span) > float64(16*time.Minute) {
		t.Fatalf("want a close-up and 15 minutes, without the QP's 3 days: %d figures", len(figures))
	}
	for _, f := range figures {
		laneOf(t, f, "Throughput")
		link, counter := laneOf(t, f, "Link of mlx5_0:1"), laneOf(t, f, "req_transport")
		down, mark := link.Bands[len(link.Bands)-1], f.Rules[0].X
		if down.Class != "down" || down.X >= mark || mark != counter.atX(f.at(failed.UnixNano())) {
			t.Errorf("%s: the link is %v, and the mark at %g", f.Title, down, mark)
		}
		if !slices.ContainsFunc(f.Pins, func(p pin) bool { return p.Class == "failure" && p.X < mark && mark < p.X+p.Width }) {
			t.Errorf("%s: no failure at %g among %v", f.Title, mark, f.Pins)
		}
	}
	if bands := laneOf(t, figures[1], "Throughput").Bands; len(bands) != 1 {
		t.Errorf("want the minute that was not read as a gap: %v", bands)
	}
}
