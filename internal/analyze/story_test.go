package analyze

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// expectStory takes a line for each step: its stage, its time since began, its source, and after a colon a part of its sentence.
func expectStory(t *testing.T, r *Report, want ...string) {
	t.Helper()
	if r.Story == nil {
		t.Fatalf("no story for %s", r.Verdict)
	}
	var got []string
	ok := len(r.Story.Steps) == len(want)
	for i, s := range r.Story.Steps {
		head := fmt.Sprintf("%s %s %s", s.Stage, s.Time.Sub(began).Round(time.Millisecond), s.Source)
		if s.Time.IsZero() {
			head = fmt.Sprintf("%s %s", s.Stage, s.Source)
		}
		if s.Side == story.Remote {
			head += " remote"
		}
		if s.Unknown {
			head += " unknown"
		}
		if got = append(got, head+": "+s.Text); ok {
			wantHead, part, _ := strings.Cut(want[i], ": ")
			ok = head == wantHead && strings.Contains(s.Text, part)
		}
	}
	if !ok {
		t.Errorf("got\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func series(name, class string, from int, values ...uint64) capfile.TimelineSeries {
	s := capfile.TimelineSeries{Of: "mlx5_0:1", Name: name, Class: class, PerSecond: capfile.PerSecond{From: from}}
	for _, n := range values {
		s.Values = append(s.Values, packet.Exactly(n))
	}
	return s
}

func TestStoryFromFramesAlone(t *testing.T) {
	s := newStage()
	s.worked()
	s.stall()
	expectStory(t, s.analyze(t, "a"),
		"connected -1s frames unknown: already running when the capture begins",
		"healthy -1s frames: 1.0 s until 03:04:05.000 UTC, at a median latency of 25 us",
		"first-sign 0s frames: sent PSN 100, and had to send it again 67.0 ms later",
		"failure 67ms frames: The last try was at 03:04:05.469 UTC",
		"exit 3s frames unknown: does not show")
}

func TestStoryCorrectsThePeersClock(t *testing.T) {
	for _, ahead := range []time.Duration{0, 40 * time.Second, -time.Hour} {
		s := newStage()
		s.b.ahead = ahead
		s.worked()
		s.stall()
		s.qp(&s.a, func(q *packet.QP) { s.a.failed(gaveUp)(q); s.a.destroyed(2 * time.Second)(q) })
		s.qp(&s.b, func(q *packet.QP) {
			s.b.destroyed(-300 * time.Millisecond)(q)
			q.Created = s.b.clock(-61 * time.Second)
		})
		s.a.triggered(gaveUp+time.Millisecond, false)
		r := s.analyze(t, "ab")
		expectStory(t, r,
			"connected -1m1s journal remote: QP 0x12 at 192.0.2.2 was created by train, pid 7",
			"connected -1m0s journal: time-out 67.1 ms, retry count 7",
			"healthy -1s frames: until 03:04:04.700 UTC",
			"first-sign -300ms journal remote: was destroyed",
			"first-sign 0s frames: PSN 100",
			"failure 67ms frames: Cause: the peer's QP was gone",
			"failure 536ms journal: QP 0x11 at 192.0.2.1 was put in the error state",
			"failure 537ms trigger: a counter rose",
			"exit 2s journal: QP 0x11 at 192.0.2.1 was destroyed")
		if len(r.Story.Notes) == 0 != (ahead == 0) {
			t.Errorf("a clock %s ahead has the notes %q", ahead, r.Story.Notes)
		}
	}
}

// withoutFrames has a QP fail on a port that has always had CNPs, and whose loss began 3 s before.
func withoutFrames() *stage {
	s := newStage()
	s.qp(&s.a, func(q *packet.QP) { s.a.failed(gaveUp)(q); s.a.destroyed(2 * time.Second)(q) })
	s.qp(&s.a, func(q *packet.QP) { q.LQPN, q.RQPN, q.Destroyed = 0x21, 0x22, s.a.clock(2*time.Second) })
	s.a.timeline().Series = []capfile.TimelineSeries{
		series("port_rcv_data", "traffic", 0, slices.Repeat([]uint64{1 << 20}, 10)...), series("port_xmit_data", "traffic", 0, 1<<30),
		series("np_cnp_sent", "congestion", 0, slices.Repeat([]uint64{9}, 20)...), series("packet_seq_err", "loss", 7, 5, 0, 6),
		series("req_transport_retries_exceeded", "qp-errors", 10, 1),
	}
	return s
}

func TestStoryWithoutFrames(t *testing.T) {
	s := withoutFrames()
	want := []string{
		"connected -1m0s journal: was created",
		"healthy -10s timeline: received 7 MiB and sent 1 GiB in the 7.0 s",
		"first-sign -3s timeline: rose: packet_seq_err +11.",
		"failure 536ms journal: was put in the error state",
		"failure 536ms timeline: req_transport_retries_exceeded +1.",
		"exit 2s journal: with the 1 other QP that train, pid 7 is known to have had",
	}
	r, err := OfHost(s.a.qps, s.a.timelines, nil)
	if err != nil || r.Story != nil {
		t.Fatalf("got %v and the story %v before anybody asked", err, r.Story)
	}
	r.Focus(story.Subject{QP: &s.a.qps[0]})
	if expectStory(t, r, want...); !strings.HasPrefix(r.Verdict, "error: QP 0x11 of mlx5_0") {
		t.Error(r.Verdict)
	}
	s.a.triggered(time.Second, false)
	expectStory(t, s.analyze(t, "a"), slices.Insert(want, 5, "failure 1s trigger: a counter rose")...)

	r, _ = OfHost(nil, nil, nil)
	r.Focus(story.Subject{QP: &s.a.qps[0]})
	expectStory(t, r, "connected -1m0s journal: ", "healthy -1m0s journal unknown: Nothing shows what it carried", "failure 536ms journal: ", "exit 2s journal: destroyed.")
	r.Focus(story.Subject{QP: &s.a.qps[1]})
	if expectStory(t, r, "connected -1m0s journal: ", "healthy -1m0s journal unknown: ", "exit 2s journal: "); !strings.HasPrefix(r.Verdict, "info: ") {
		t.Errorf("a QP without frames must not be called healthy: %s", r.Verdict)
	}
}

func TestStoryReachesBackWithTheTimeline(t *testing.T) {
	s := newStage()
	s.worked()
	s.stall()
	s.qp(&s.a, nil)
	seconds := func(from int, values ...uint64) capfile.PerSecond { return series("", "", from, values...).PerSecond }
	s.a.timeline().Peers = []capfile.PeerSeries{{Src: flow.Addr(hostA), Dst: flow.Addr(hostB), Bytes: seconds(0, slices.Repeat([]uint64{1 << 20}, 10)...),
		Latency: seconds(0, slices.Repeat([]uint64{7000}, 10)...), Retransmissions: seconds(1, 4)}}
	s.a.linkDown("mlx5_0:1", -20*time.Millisecond)
	r := s.analyze(t, "a")
	r.Focus(story.Subject{Connection: r.Connections[0]})
	expectStory(t, r, "connected -1m0s journal: ",
		"healthy -8s timeline: sent 7 MiB in the 7.0 s until 03:04:04.000 UTC, at a median latency of 7 us",
		"healthy -1s frames: ", "first-sign -20ms timeline: The link of mlx5_0:1 went down", "first-sign 0s frames: ",
		"failure 67ms frames: Cause: a link was down", "exit 10s journal unknown: in RTS")
}

func TestStoryOfALink(t *testing.T) {
	s := newStage()
	s.a.links = []capfile.LinkDown{{Port: "mlx5_0:1", From: began, To: began.Add(2 * time.Second), InUse: true}}
	s.a.timeline().Series = []capfile.TimelineSeries{series("symbol_error", "link", 6, 80, 90, 70)}
	s.a.triggered(0, false)
	expectStory(t, s.analyze(t, "a"), "first-sign -4s timeline: symbol_error +240", "failure 0s timeline: The link of mlx5_0:1 went down",
		"failure 0s trigger: ", "recovered 2s timeline: came back")
}

func TestStoryOfACMConnection(t *testing.T) {
	s := newStage()
	cm := func(at time.Duration, from *host, message roce.CM) {
		var b roce.Builder
		b.SetCM(message)
		s.send(at, from, b, false)
	}
	cm(-3*time.Second, &s.a, roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: 0x11, PSN: 500, Retries: 7})
	cm(-2*time.Second, &s.b, roce.CM{Kind: roce.CMRep, LocalID: 2, RemoteID: 1, QPN: 0x12, PSN: 90})
	s.worked()
	s.stall()
	cm(2*time.Second, &s.a, roce.CM{Kind: roce.CMDReq, LocalID: 1, RemoteID: 2, QPN: 0x12})
	expectStory(t, s.analyze(t, "a"), "connected -2s frames: 192.0.2.2 accepted a CM connection from 192.0.2.1", "healthy -2s frames: ",
		"first-sign 0s frames: ", "failure 67ms frames: ", "exit 2s frames: 192.0.2.1 asked CM to disconnect")
}

// A handshake that was put into a file as context has the time of its place there, and its own beside that.
func TestStoryDatesAHandshakeThatIsContext(t *testing.T) {
	s := newScript(t)
	captured := time.Unix(0, s.record.Time).Add(-time.Hour)
	s.record.Context, s.record.ContextTime = true, captured.UnixNano()
	s.cm(false, roce.CM{Kind: roce.CMReq, LocalID: 1, QPN: s.qpA})
	s.cm(true, roce.CM{Kind: roce.CMRep, LocalID: 2, RemoteID: 1, QPN: s.qpB, PSN: 10})
	s.record.Context, s.record.ContextTime = false, 0
	s.exchange(10, 5)
	s.wait(time.Minute)
	s.record.File++
	s.exchange(15, 5)
	r := s.finish()
	r.Focus(story.Subject{Connection: r.Connections[0]})
	if steps := r.Story.Steps; !steps[0].Time.Equal(captured) || steps[1].Time.Before(r.Start) || !strings.Contains(steps[1].Text, "with gaps") {
		t.Errorf("want the handshake at %s, and the minute between the files as a gap: %v", captured, steps)
	}
}

func TestFocusFollowsTheQPThatWasAskedAbout(t *testing.T) {
	s := newStage()
	s.worked()
	s.stall()
	s.neighbour(nil)
	s.qp(&s.a, nil)
	s.qp(&s.a, func(q *packet.QP) { q.LQPN, q.RQPN = 0x21, 0x22 })
	live := s.analyze(t, "a")
	data, _ := json.Marshal(live)
	stored, err := FromJSON(data, nil, nil)
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range []*Report{live, stored} {
		r.Focus(story.Subject{QP: &s.a.qps[1]})
		if r.Lead() != nil || !strings.HasPrefix(r.Verdict, "ok: no sign of a fault in the 300 frames of QP 0x21") {
			t.Error(r.Verdict)
		}
		expectStory(t, r, "connected -1m0s journal: QP 0x21", "healthy -100ms frames: 9.4 KiB")
		r.Focus(story.Subject{QP: &s.a.qps[0]})
		if r.Cause() != "one-path" || !strings.HasPrefix(r.Verdict, "error: QP 0x11") {
			t.Error(r.Verdict)
		}
		// This QP had the same number, long before.
		r.Focus(story.Subject{QP: &packet.QP{Device: "mlx5_0", LQPN: 0x11, RQPN: 0x12, Created: began.Add(-time.Hour), Destroyed: began.Add(-time.Minute)}})
		if r.Lead() != nil || r.Story.Connection != nil {
			t.Error(r.Verdict)
		}
	}
}

func TestAPeersRequestDatesTheIncident(t *testing.T) {
	for at, want := range map[time.Duration]string{gaveUp: "error: ", time.Minute: "info: b asked for this end. The capture shows no fault at that time, only 1 earlier one."} {
		s := newStage()
		s.worked()
		s.stall()
		s.a.triggered(at, true)
		s.a.incident.Triggers[0].Text = "b asked for this end"
		if r := s.analyze(t, "a"); !strings.HasPrefix(r.Verdict, want) {
			t.Errorf("asked at %s: %s", at, r.Verdict)
		}
	}
}

// Whatever is asked about in the recorded captures, its story is in order and says nothing that its evidence contradicts.
func TestEveryStoryIsSound(t *testing.T) {
	paths, _ := filepath.Glob(filepath.Join(testenv.RepoDir(t), "testdata", "softroce", "causes", "*.responder-view.*"))
	told := 0
	for _, path := range append(paths, testenv.SoftRoCE(t)...) {
		options := Options{Paths: []string{path}}
		if own := strings.Replace(path, ".responder-view", "", 1); own != path {
			options = Options{Paths: []string{own}, Peer: []string{path}}
		}
		r, err := Run(options)
		if err != nil {
			t.Fatal(err)
		}
		if (r.Story == nil) != (r.Lead() == nil && r.Incident == nil) {
			t.Errorf("%s: the story is %v for %s", path, r.Story, r.Verdict)
		}
		checkStory(t, path, r)
		for i := range min(len(r.Faults()), 20) {
			r.Focus(story.Subject{Finding: &r.Findings[i]})
			checkStory(t, path, r)
			told++
		}
		for _, c := range r.Connections[:min(len(r.Connections), 20)] {
			if r.Focus(story.Subject{Connection: c}); strings.HasPrefix(r.Verdict, "ok") && c.Severity.Worse(conn.Info) {
				t.Errorf("%s: %s", path, r.Verdict)
			}
			checkStory(t, path, r)
		}
	}
	if told < 50 {
		t.Errorf("only %d findings were told", told)
	}
}

func checkStory(t *testing.T, path string, r *Report) {
	t.Helper()
	if r.Story == nil {
		return
	}
	var out strings.Builder
	if err := r.Story.WriteText(&out); err != nil {
		t.Fatal(err)
	}
	var wrong []string
	has := map[story.Stage]bool{}
	for i, s := range r.Story.Steps {
		has[s.Stage] = true
		for what, bad := range map[string]bool{
			"is no sentence":            !strings.HasSuffix(s.Text, ".") || strings.Contains(s.Text, "%!") || strings.Contains(s.Text, ".."),
			"has no time":               s.Time.IsZero() && !s.Unknown,
			"is before the one before":  i > 0 && s.Time.Before(r.Story.Steps[i-1].Time) && s.Stage != story.Recovered,
			"cites a frame of no file":  s.Side == story.Local && len(s.Frames) > 0 && (slices.Max(s.Frames) > r.Frames || slices.Min(s.Frames) == 0),
			"recovers from an error":    s.Stage == story.Recovered && r.Story.Connection != nil && r.Story.Connection.Severity == conn.Error,
			"is healthy during a fault": s.Stage == story.Healthy && r.Lead() != nil && s.End.After(r.Course(r.Lead()).From),
		} {
			if bad {
				wrong = append(wrong, fmt.Sprintf("step %d %s", i+1, what))
			}
		}
	}
	if r.Lead() != nil && !has[story.Failure] {
		wrong = append(wrong, "there is no failure")
	}
	if wrong != nil {
		t.Errorf("%s: %s:\n%s", filepath.Base(path), strings.Join(wrong, ", "), &out)
	}
}
