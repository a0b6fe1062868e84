package daemon

import (
	"encoding/json"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// peersOfTimeline spells out the fields, so that renaming one fails here.
type peersOfTimeline struct {
	Peers []struct {
		Src, Dst                     string
		Bytes, Retransmissions, CNPs perSecond
		Latency                      perSecond `json:"latency_ns"`
	}
	Slowdowns []struct {
		From   time.Time
		Usual  time.Duration `json:"usual_ns"`
		During time.Duration `json:"during_ns"`
	}
}

func TestASlowPeerIsAnIncidentThatKnowsWhatCameBefore(t *testing.T) {
	const delay = 60 * time.Millisecond
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, before: 100ms, after: 10ms}, triggers: [{event: latency}]}]`).start().ready(1)
	sender, err := w.Sender(netlab.Far)
	must(t, err)
	psn := 0
	for began := time.Now(); time.Since(began) < 2500*time.Millisecond || psn < 200; psn++ {
		must(t, sender.Send(exchanges(mainQP, psn, 1, 64)...))
		time.Sleep(5 * time.Millisecond)
	}
	// Four at a time push the fast requests out of the last frames that the recorder keeps of a flow.
	slowFrom := time.Now()
	for range 25 {
		must(t, sender.Send(requests(mainQP, psn, 4, 64)...))
		time.Sleep(delay)
		must(t, sender.Send(answer(mainQP, psn, roce.SyndromeACK), answer(mainQP, psn+1, roce.SyndromeACK),
			answer(mainQP, psn+2, roce.SyndromeACK), answer(mainQP, psn+3, roce.SyndromeACK)))
		psn += 4
	}
	must(t, sender.Close())
	i := d.incident("all", 1)
	d.stop()

	var document struct {
		Verdict   string
		Timelines []peersOfTimeline
		Analysis  struct{ Start time.Time }
	}
	must(t, json.Unmarshal(content(t, strings.TrimSuffix(i.capture, ".pcapng")+".json"), &document))
	got := document.Timelines[0]
	if len(got.Slowdowns) != 1 || len(got.Peers) != 2 {
		t.Fatalf("the timeline has %+v", got)
	}
	if s := got.Slowdowns[0]; s.From.Sub(slowFrom).Abs() > time.Second || s.Usual > delay/8 || s.During < delay || !s.From.Before(document.Analysis.Start) {
		t.Errorf("it was slow from %v, the frames begin at %v, and the timeline has %+v", slowFrom, document.Analysis.Start, s)
	}
	wasFast := slices.ContainsFunc(got.Peers[0].Latency.Values, func(ns *int) bool { return ns != nil && *ns > 0 && *ns < int(delay/8) })
	if p := got.Peers[0]; p.Src != "203.0.113.1" || p.Dst != "203.0.113.2" || !wasFast || p.Bytes.total() < 10*len(request(mainQP, 0, 64)) {
		t.Errorf("the first peer is %+v", p)
	}
	if !strings.HasPrefix(document.Verdict, "warning: ") || !strings.Contains(document.Verdict, "203.0.113.1 -> 203.0.113.2: latency rose from ") {
		t.Errorf("the verdict is %q", document.Verdict)
	}
	if out, _ := exec.Command(lab.Binary(t), "analyze", i.capture).Output(); !strings.HasPrefix(string(out), document.Verdict+"\n") { // It exits with 1.
		t.Errorf("the daemon said %q, and analyze says:\n%s", document.Verdict, out)
	}
	wantWiresharkOpens(t, []string{i.capture}, len(framesOf(t, i.capture)))
}

func TestPauseFramesAreEvidenceWhateverTheFilter(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies:
  - {name: evidence, interface: near, filter: qpn 0x100, record: {}, recorder: {memory: 4MiB, after: 300ms}, triggers: [{frame: pfc}]}
  - {name: asked, interface: near, filter: pfc, record: {}}`).start().ready(2)
	pause := roce.PauseOf(roce.MAC{2, 5: 9}, 3, 0xffff)
	w.send(request(mainQP, 0, 64), pause.Append(nil), pause.Append(nil), request(mainQP, 1, 64))
	i := d.incident("evidence", 1)
	if matched := [2]policyStatus{d.untilMatched("evidence", 2), d.untilMatched("asked", 2)}; matched[0].Matched != 2 || matched[1].Matched != 2 {
		t.Errorf("the policies matched %+v", matched)
	}
	d.stop()

	kinds := func(paths ...string) (kinds string) {
		for _, frame := range framesOf(t, paths...) {
			if _, ok := roce.ParsePause(packet.LinkEthernet, frame); ok {
				kinds += "p"
			} else {
				kinds += "r"
			}
		}
		return kinds
	}
	if got := [3]string{kinds(i.capture), kinds(d.routine("evidence")...), kinds(d.routine("asked")...)}; got != [3]string{"rppr", "rr", "pp"} {
		t.Errorf("the incident and the two policies' files have %q", got)
	}
	if !strings.Contains(i.Trigger.Detail, "a pause frame from 02:00:00:00:00:09") {
		t.Errorf("the trigger is %+v", i.Trigger)
	}
}
