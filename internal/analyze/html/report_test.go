package html

import (
	"errors"
	"fmt"
	"io"
	"net/netip"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

func render(t *testing.T, r *analyze.Report) string {
	t.Helper()
	var page strings.Builder
	if err := Write(&page, r); err != nil {
		t.Fatal(err)
	}
	return page.String()
}

func diagnose(t *testing.T, name string, peers ...string) *analyze.Report {
	t.Helper()
	path := func(name string) string {
		return filepath.Join(testenv.RepoDir(t), "testdata", "softroce", name+".pcap")
	}
	options := analyze.Options{Paths: []string{path(name)}, MPI: strings.Contains(name, "mpi")}
	for _, peer := range peers {
		options.Peer = append(options.Peer, path(peer))
	}
	r, err := analyze.Run(options)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// large is a result of n busy connections, of which every other one lost frames and the last stalled.
func large(n int) *analyze.Report {
	start := time.Unix(1_700_000_000, 0)
	d := conn.Direction{Frames: 123_456, Bytes: 1 << 30, BitsPerSecond: 25e9, Retransmissions: 1234, NAKs: 500,
		Throughput: conn.Throughput{Start: start.UnixNano(), Step: 1e6}}
	for i := range int64(1000) {
		p := conn.Point{Time: start.UnixNano() + i*1e6, PSN: 1<<24 - 1000 + i*7919%2000, Frame: uint64(i + 1)}
		d.Points = append(d.Points, p)
		d.Marks = append(d.Marks, conn.Mark{Point: p, Kind: markStyles[i%4].mark})
		d.Throughput.Bytes = append(d.Throughput.Bytes, uint64(i*7919%1000))
		d.AckLatency.Buckets = append(d.AckLatency.Buckets, flow.Bucket{From: time.Duration(i * i), To: time.Duration(i*i + 1), Count: 1})
	}
	r := &conn.Result{Frames: 1e6, RoCEFrames: 1e6, Start: start, End: start.Add(2 * time.Second), Throughput: d.Throughput}
	var found []finding.Finding
	for i := range n {
		number := uint32(0x1000 + i)
		owner := &packet.Owner{PID: 100_000 + i, Command: "trainer"}
		c := &conn.Connection{ID: i + 1, Transport: "RC", Directions: [2]conn.Direction{d, d}, Ends: [2]conn.End{
			{Address: flow.Addr(netip.MustParseAddr("2001:db8:aaaa:bbbb:cccc:dddd:eeee:1").As16()), QPN: &number, Owner: owner},
			{Address: flow.Addr(netip.MustParseAddr("2001:db8:aaaa:bbbb:cccc:dddd:eeee:2").As16()), QPN: &number},
		}}
		if i%2 == 1 {
			f := finding.Finding{Src: c.Ends[0].Address, Dst: c.Ends[1].Address, QPN: &number, Owner: owner, Connection: c.ID}
			f.Kind, f.Severity, f.Summary, f.Advice = finding.Loss, conn.Warning, c.String()+": lost.", strings.Repeat("Look. ", 30)
			if i == n-1 {
				f.Kind, f.Severity = finding.Stall, conn.Error
			}
			c.Severity, found = f.Severity, append(found, f)
		}
		r.Connections = append(r.Connections, c)
		r.QPs = append(r.QPs, packet.QP{Device: "mlx5_0", Port: 1, LQPN: number, Type: "RC", State: "RTS", Owner: *owner})
	}
	slices.Reverse(found)
	return &analyze.Report{Result: r, List: finding.List{Findings: found}}
}

const attack = "</script></title><img src=x onerror=alert(1)>\"'\u202e\x1b\xff"

// hostile has the attack in every string of a report, those added in future too.
func hostile(t *testing.T) *analyze.Report {
	t.Helper()
	var fill func(v reflect.Value, length int)
	fill = func(v reflect.Value, length int) {
		if !v.CanSet() {
			return
		}
		switch v.Kind() {
		case reflect.String:
			if v.Type() == reflect.TypeFor[string]() { // not the enumerations
				v.SetString(attack)
			}
		case reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), length)
		case reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i), length)
			}
		case reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), length, length))
			fallthrough
		case reflect.Array:
			for i := range v.Len() {
				fill(v.Index(i), 2)
			}
		}
	}
	var r *analyze.Report
	fill(reflect.ValueOf(&r).Elem(), pageSize+1)
	r.Counters[0].Samples[1] = capfile.Sample{Time: 1, Value: 1}
	r.Counters[0].Port = "other" + attack
	// Without times, the figures would have nothing to draw.
	r.Start, r.End = time.Unix(1e9, 0), time.Unix(1e9+9, 0)
	r.Incident.Triggers[0].Time = r.Start
	for i := range r.Story.Steps {
		r.Story.Steps[i].Stage, r.Story.Steps[i].Time = story.Failure, r.End
	}
	r.Story.Ports = nil
	return r
}

func TestHostileStringsStayText(t *testing.T) {
	var out strings.Builder
	if err := WriteWith(&out, hostile(t), Preface{Title: attack, Lines: []string{attack}, Marks: []Mark{{time.Unix(1e9+1, 0), attack}}}); err != nil {
		t.Fatal(err)
	}
	page := out.String()
	for _, raw := range []string{"<img", "</script></title>", "\u202e", "\x1b", "\xff", "ZgotmplZ", "NaN", "Inf"} {
		if i := strings.Index(page, raw); i >= 0 {
			t.Errorf("the page has %q: %q", raw, page[max(0, i-80):i+len(raw)])
		}
	}
	sections := strings.Split(page, "<section")[1:]
	if len(sections) != 14 {
		t.Errorf("%d sections, want all 14", len(sections))
	}
	for _, section := range sections {
		if !strings.Contains(section, "&lt;img src=x") && !strings.HasPrefix(section, ` id="traffic"`) && !strings.HasPrefix(section, ` id="slow"`) {
			t.Errorf("the text is missing from <section%.30s", section)
		}
	}
}

func TestStaysLight(t *testing.T) {
	for _, n := range []int{10_000, 30_000} {
		page := render(t, large(n))
		elements := strings.Count(page, "<") - strings.Count(page, "</")
		t.Logf("%d connections: %d bytes, %d elements", n, len(page), elements)
		if len(page) > 5<<20 || elements > 25_000 {
			t.Errorf("%d connections: %d bytes and %d elements", n, len(page), elements)
		}
		_, rest, _ := strings.Cut(page, `<article class="card" id="`)
		if want := fmt.Sprintf(`connection-%d"`, n); !strings.HasPrefix(rest, want) {
			t.Errorf("the first card is %.20s, want the stalled %s", rest, want)
		}
	}
}

func TestTableCountsWhatItLeavesOut(t *testing.T) {
	rows := newTable("", "Text")
	for range 5000 {
		rows.add(strings.Repeat("<", 1000))
	}
	if len(rows.Rows)+rows.Omitted != 5000 || len(rows.Rows)*maxCell*len(`\u003c`) > smallTable*11/10 {
		t.Errorf("%d rows kept and %d omitted", len(rows.Rows), rows.Omitted)
	}
}

func TestRealCaptures(t *testing.T) {
	wanted := map[string][]string{
		"01-rc-send":       {"verdict ok", "PSN against time", "Throughput", "ACK latency", "DSCP", "ECN"},
		"06a-loss-seqnak":  {"verdict warning", "Close-up", "NAK: PSN 4106", "NAK: PSN 4143", "NAK: PSN 4188", "Retry: PSN 4106"},
		"07-rnr-exceeded":  {"verdict error", "RNR NAK: PSN"},
		"08-blackhole":     {"verdict error", "6 retries marked"},
		"09-remote-access": {"verdict error", "NAK: PSN"},
		"10-cm-reject":     {"verdict error", "cm-reject"},
		"12-nvmeof":        {"verdict ok", `id="nvme"`, "Slowest commands"},
		"13-mpi-ucx":       {"verdict ok", "from rank to rank in communicator 0", `title="0 to 1: 290.1 KiB in 11 messages"`, "Open MPI"},
	}
	for _, path := range testenv.SoftRoCE(t) {
		name := strings.TrimSuffix(filepath.Base(path), ".pcap")
		page := render(t, diagnose(t, name))
		for _, want := range wanted[name] {
			if !strings.Contains(page, want) {
				t.Errorf("%s: no %q", name, want)
			}
		}
		for _, unwanted := range []string{"NaN", "Inf ", "ZgotmplZ", "%!", "://", filepath.Dir(path)} {
			if strings.Contains(page, unwanted) {
				t.Errorf("%s: has %q", name, unwanted)
			}
		}
	}
}

func TestPeerSectionNamesTheLostFrames(t *testing.T) {
	page := render(t, diagnose(t, "06a-loss-seqnak", "06a-loss-seqnak.responder-view"))
	_, section, _ := strings.Cut(page, `<section id="peer"`)
	section, _, _ = strings.Cut(section, "</section>")
	for _, psn := range []string{">4106<", ">4143<", ">4188<"} {
		if !strings.Contains(section, psn) {
			t.Errorf("no %s in %s", psn, section)
		}
	}
}

// Retries within 60 ms at the end of a minute would be one blot on the whole plot.
func TestCloseUpSeparatesRetries(t *testing.T) {
	var d conn.Direction
	for i := range int64(600) {
		d.Points = append(d.Points, conn.Point{Time: i * 1e8, PSN: 1<<24 - 595 + i})
	}
	for range 6 {
		last := d.Points[len(d.Points)-1]
		last.Time += 1e7
		d.Points, d.Marks = append(d.Points, last), append(d.Marks, conn.Mark{Point: last, Kind: conn.MarkRetransmission})
	}
	charts := sequenceCharts(&d, "", finding.Finding{}, 0)
	if len(charts) != 2 || len(charts[1].Symbols) != 6 {
		t.Fatalf("want a close-up with 6 marks, got %d charts", len(charts))
	}
	near := charts[1]
	for i := 1; i < 6; i++ {
		if gap := near.Symbols[i].X - near.Symbols[i-1].X; gap < 40 {
			t.Errorf("retry %d is %g pixels from the one before", i, gap)
		}
	}
	if got := near.Callouts[0].Text; got != "PSN 4: 6 retries marked" {
		t.Errorf("callout %q does not have the wire's PSN", got)
	}
}

func TestEmptyCaptureIsNotCalledHealthy(t *testing.T) {
	r := &analyze.Report{Result: &conn.Result{}}
	r.Word(r.Result)
	page := render(t, r)
	if !strings.Contains(page, "verdict info") || !strings.Contains(page, "<dd>unknown</dd>") {
		t.Errorf("want no verdict and unknown loss in %s", page)
	}
}

func TestWriteErrorIsReturned(t *testing.T) {
	reader, writer := io.Pipe()
	_ = reader.Close()
	if err := Write(writer, large(2)); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("got %v", err)
	}
}

func TestCoarseningKeepsTheRate(t *testing.T) {
	got := coarsen(conn.Throughput{Step: 10, Bytes: slices.Repeat([]uint64{7}, 300)})
	if got.Step != 30 || !slices.Equal(got.Bytes, slices.Repeat([]uint64{21}, 100)) {
		t.Errorf("got %v", got)
	}
}

func TestFormats(t *testing.T) {
	for _, c := range [][2]string{
		{count(1234567), "1,234,567"}, {count(-123), "-123"},
		{duration(999_700.0), "1ms"}, {duration(67_108_864.0), "67.1ms"},
		{tickText(1.0005e9, 5e5, unit{1e9, "s"}), "1.0005 s"}, {clip("aaaaé", 5), "aaaa…"},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
