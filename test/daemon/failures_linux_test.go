package daemon

import (
	"fmt"
	"net/netip"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/roce"
)

// wantSameVerdict checks that the capture stands alone.
func (i incident) wantSameVerdict(t *testing.T) {
	t.Helper()
	out, err := exec.Command(lab.Binary(t), "analyze", i.capture).Output()
	must(t, err)
	if first, rest, _ := strings.Cut(string(out), "\n"); first != i.Verdict || !strings.Contains(rest, "Incident "+i.ID+", triggered by") {
		t.Errorf("the daemon's verdict is %q, and analyze says:\n%s", i.Verdict, out)
	}
}

// failing is 20 good exchanges, and then a request that is sent 8 times in vain.
func failing(qpn uint32) [][]byte {
	first := int(qpn) << 8
	return append(exchanges(qpn, first, 20, 64), slices.Repeat([][]byte{request(qpn, first+20, 64)}, 8)...)
}

// sendSlowly sends frames too far apart to be taken for a mirror's copies.
func (w wire) sendSlowly(frames [][]byte) {
	w.t.Helper()
	for i := len(frames) - 7; len(frames) > 0; frames, i = frames[i:], 1 {
		w.send(frames[:i]...)
		time.Sleep(3 * time.Millisecond)
	}
}

func TestCooldownLeavesOutNoNewFailure(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, snap: full, recorder: {memory: 32MiB, after: 100ms, workers: 2}, triggers: [{event: stall, cooldown: 1h}]}]`).start().ready(1)
	const failures = 25
	qpn := func(n int) uint32 { return uint32(0x1000 + 2*n) }
	for n := range 3 {
		w.sendSlowly(failing(qpn(n)))
		if i := d.incident("all", n+1); !strings.Contains(i.Verdict, fmt.Sprintf("%#x", qpn(n))) {
			t.Errorf("the verdict of failure %d is %s", n, i.Verdict)
		}
	}
	for n := 3; n < failures; n++ {
		w.sendSlowly(failing(qpn(n)))
	}
	// Healthy traffic overwrites the ring while the failures wait.
	const rounds, burst = 300, 400
	for round := range rounds {
		w.send(exchanges(mainQP, round*burst, burst, 64)...)
	}
	deferred := d.incident("all", 4)
	d.stop()
	if all := d.incidents("all"); len(all) > 5 {
		t.Errorf("%d failures made %d incidents", failures, len(all))
	}
	frames := framesOf(t, deferred.capture)
	if got := len(psnsTo(mainQP, frames)); got >= rounds*burst {
		t.Errorf("the ring was not overwritten: the incident has %d healthy requests", got)
	}
	for n := 3; n < failures; n++ {
		first := int(qpn(n)) << 8
		wantPSNs(t, fmt.Sprint("failure ", n), psnsTo(qpn(n), frames), append(series(first, 20), slices.Repeat([]int{first + 20}, 8)...))
		if !slices.ContainsFunc(deferred.Triggers, func(f firing) bool { return strings.Contains(f.Detail, fmt.Sprintf("QP %#x ", qpn(n))) }) ||
			!slices.ContainsFunc(deferred.Analysis.Findings, func(f finding) bool { return f.Kind == "stall" && f.QPN == qpn(n) }) {
			t.Errorf("failure %d is not among the triggers and the findings", n)
		}
	}
	deferred.wantSameVerdict(t)
}

// cmMessage is sent by the requester if it is a REQ or an RTU, and otherwise by the responder.
func cmMessage(psn int, cm roce.CM) []byte {
	b := roce.Builder{Src: responder, Dst: requester}
	if cm.Kind == roce.CMReq || cm.Kind == roce.CMRTU {
		b.Src, b.Dst = b.Dst, b.Src
	}
	b.SetCM(cm)
	b.PSN = uint32(psn)
	return b.Append(nil)
}

func TestAnotherFailureOfTheSameEndsIsNew(t *testing.T) {
	stall := func(psn int) func(wire) {
		return func(w wire) {
			w.sendSlowly(append(exchanges(mainQP, psn-20, 20, 64), slices.Repeat([][]byte{request(mainQP, psn, 64)}, 8)...))
			w.send(answer(mainQP, psn, roce.SyndromeACK))
		}
	}
	nak := func(psn int) func(wire) {
		return func(w wire) { w.send(request(mainQP, psn, 64), answer(mainQP, psn, remoteAccessNAK)) }
	}
	reject := func(id uint32, port uint16) func(wire) {
		req := roce.CM{Kind: roce.CMReq, LocalID: id, QPN: 18, MTU: roce.MTU1024}
		req.SetAddresses(netip.AddrPortFrom(requester.Addr(), 40000), netip.AddrPortFrom(responder.Addr(), port))
		return func(w wire) {
			w.send(cmMessage(int(id), req), cmMessage(int(id), roce.CM{Kind: roce.CMRej, RemoteID: id, Reason: 8}))
		}
	}
	link := func(commands string) func(wire) {
		return func(w wire) {
			w.send(exchanges(mainQP, 0, 10, 64)...)
			w.run(commands, "ip", "-batch", "-")
		}
	}
	for event, c := range map[string]struct{ first, repeat, second func(wire) }{
		"stall":     {stall(20), nil, stall(41)},
		"qp-error":  {nak(5), nak(5), nak(700000)},
		"cm-reject": {reject(1, 4420), reject(2, 4420), reject(3, 7174)},
		"link":      {link("link set near down\nlink set near up"), nil, link("link del near")},
	} {
		t.Run(event, func(t *testing.T) {
			w := newWire(t)
			d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 300ms}, triggers: [{event: ` + event + `, cooldown: 1h}]}]`)
			d.start().ready(1)
			c.first(w)
			d.incident("all", 1)
			if c.repeat != nil {
				c.repeat(w)
				d.until("all", "the repeat", func(p policyStatus) bool { return p.Suppressed > 0 })
			}
			w.awaitCarrier("far")
			c.second(w)
			d.incident("all", 2).firedBy(t, "event", event)
		})
	}
}

func TestARequestThatAnMRAAnswersIsNoStall(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{event: stall}]}]`).start().ready(1)
	req := roce.CM{Kind: roce.CMReq, LocalID: 7, QPN: 18, MTU: roce.MTU1024}
	for n := range 4 {
		w.send(cmMessage(n, req), cmMessage(n, roce.CM{Kind: roce.CMMRA, LocalID: 8, RemoteID: 7}))
		time.Sleep(20 * time.Millisecond)
	}
	d.untilMatched("all", 8)
	if d.stop(); len(d.incidents("all")) > 0 {
		t.Errorf("the incidents are %+v", d.incidents("all"))
	}
}

func TestStopWritesTheDeferredIncident(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{event: fatal-nak}]}]`).start().ready(1)
	for n := range 4 {
		qpn := uint32(0x100 * (n + 1))
		if w.send(request(qpn, n, 64), answer(qpn, n, remoteAccessNAK)); n < 3 {
			d.incident("all", n+1)
		}
	}
	d.await("the deferral in the status", func() bool { return strings.Contains(string(d.ask("status")), "deferred   1 trigger") })
	d.stop()
	if all := d.incidents("all"); len(all) != 4 || !strings.Contains(all[3].Verdict, "0x400") {
		t.Errorf("the incidents are %+v", all)
	}
}

func TestFatalNAKNeedsNoQP(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - {name: fatal-nak, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{event: fatal-nak}]}
  - {name: qp-error, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{event: qp-error}]}
  - {name: silent, interface: near, recorder: {memory: 4MiB, after: 10ms}}`).start().ready(3)
	w.send(request(0x200, 0, 64), answer(0x200, 0, roce.NAKSequence), request(0x300, 5, 64), answer(0x300, 5, rnrNAK))
	time.Sleep(300 * time.Millisecond)
	w.send(request(mainQP, 9, 64), answer(mainQP, 9, remoteAccessNAK))
	for _, name := range []string{"fatal-nak", "qp-error"} {
		i := d.incident(name, 1)
		if f := i.firedBy(t, "event", name); !strings.Contains(f.Detail, "QP 0x101") || !strings.Contains(i.Verdict, "remote access error") {
			t.Errorf("%s fired for %q, with the verdict %q", name, f.Detail, i.Verdict)
		}
	}
	d.stop()
	if all := d.published("*/incidents/*.json"); len(all) != 2 {
		t.Errorf("the incidents are %q", all)
	}
}

func TestUnansweredCMRequestIsAStall(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{event: stall}]}]`).start().ready(1)
	for n := range 3 {
		w.send(cmMessage(n+1, roce.CM{Kind: roce.CMReq, LocalID: 7, QPN: 18, MTU: roce.MTU1024}))
		time.Sleep(20 * time.Millisecond)
	}
	i := d.incident("all", 1)
	if i.found(t, "cm-timeout"); !strings.Contains(i.Verdict, "never answered") {
		t.Errorf("the verdict is %s", i.Verdict)
	}
}

func TestLinkDown(t *testing.T) {
	const settings = `policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 500ms}, triggers: [{event: link}]}]`
	for name, c := range map[string]struct{ commands, verdict string }{
		"Carrier": {"link set far down", "had not come back"},
		"Flap":    {"link set near down\nlink set near up", "came back after"},
		"Removed": {"link del near", "its device was removed"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			d := w.daemon(settings).start().ready(1)
			w.send(exchanges(mainQP, 0, 10, 64)...)
			w.run(c.commands, "ip", "-batch", "-")
			i := d.incident("all", 1)
			i.firedBy(t, "event", "link")
			if f := i.found(t, "link"); f.Severity != "error" || !strings.Contains(i.Verdict, c.verdict) || !strings.Contains(d.Stderr(), "the link went down") {
				t.Errorf("the verdict is %q, and the log:\n%s", i.Verdict, d.Stderr())
			}
			wantPSNs(t, "requests", psnsTo(mainQP, framesOf(t, i.capture)), series(0, 10))
			i.wantSameVerdict(t)
		})
	}
	t.Run("Recreated", func(t *testing.T) {
		w := newWire(t)
		d := w.daemon(settings).start().ready(1)
		w.send(exchanges(mainQP, 0, 10, 64)...)
		w.run("link del near\nlink add near type veth peer name far\nlink set near up\nlink set far up", "ip", "-batch", "-")
		d.incident("all", 1)
		if d.ready(2).stop(); strings.Count(d.Stderr(), "the link went down") != 1 {
			t.Errorf("one outage is logged as:\n%s", d.Stderr())
		}
	})
	t.Run("Unused", func(t *testing.T) {
		w := newWire(t)
		d := w.daemon(settings).start().ready(1)
		w.run("", "ip", "link", "set", "far", "down")
		d.await("the link in the status", func() bool { return strings.Contains(string(d.ask("status", "--json")), `"link_down": true`) })
		if d.stop(); len(d.incidents("all")) > 0 || !strings.Contains(d.Stderr(), "the link went down") {
			t.Errorf("the incidents are %+v, and the log:\n%s", d.incidents("all"), d.Stderr())
		}
	})
}

func TestEarlierFaultDoesNotSpeakForTheTrigger(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{frame: qpn 0x201 and rnr}, {frame: qpn 0x300}]}]`).start().ready(1)
	w.send(request(mainQP, 0, 64), answer(mainQP, 0, remoteAccessNAK))
	time.Sleep(50 * time.Millisecond)
	w.send(request(0x200, 500, 64), answer(0x200, 500, rnrNAK), request(0x200, 500, 64), answer(0x200, 500, roce.SyndromeACK))
	lesser := d.incident("all", 1)
	if lesser.found(t, "remote-access"); !strings.HasPrefix(lesser.Verdict, "warning: ") || !strings.Contains(lesser.Verdict, "0x200") {
		t.Errorf("the verdict is %s", lesser.Verdict)
	}
	w.send(exchanges(0x300, 900, 1, 64)...)
	healthy := d.incident("all", 2)
	if !strings.Contains(healthy.Verdict, "a frame matched") || !strings.Contains(healthy.Verdict, "only 2 earlier ones") {
		t.Errorf("the verdict is %s", healthy.Verdict)
	}
	lesser.wantSameVerdict(t)
	healthy.wantSameVerdict(t)
}

var gapTimes = regexp.MustCompile(`gap rocecap=1 from=(\S+) to=(\S+)`)

func TestGapCoversARecreatedInterface(t *testing.T) {
	for _, source := range []string{"tc", "xdp", "packet"} {
		t.Run(source, func(t *testing.T) {
			w := newWire(t)
			d := w.daemon(`policies: [{name: all, interface: near, source: ` + source + `, record: {}}]`).start().ready(1)
			w.send(requests(mainQP, 0, 5, 64)...)
			removing := time.Now()
			w.run("", "ip", "link", "del", "near")
			removed := time.Now()
			d.untilState("all", "waiting")
			creating := time.Now()
			w.run("link add near type veth peer name far\nlink set near up\nlink set far up", "ip", "-batch", "-")
			d.ready(2)
			w.send(requests(mainQP, 5, 5, 64)...)
			d.untilMatched("all", 10)
			d.stop()
			var from, to time.Time
			for _, path := range d.routine("all") {
				for _, match := range gapTimes.FindAllSubmatch(content(t, path), -1) {
					var start time.Time
					must(t, start.UnmarshalText(match[1]))
					must(t, to.UnmarshalText(match[2]))
					if from.IsZero() {
						from = start
					}
				}
			}
			if from.After(removed) || from.Before(removing.Add(-5*time.Second)) || to.Before(creating) {
				t.Errorf("the gap is from %v to %v, but the interface was away from %v to %v", from, to, removed, creating)
			}
			t.Logf("the gap starts %v before the removal, and ends %v after the return", removing.Sub(from), to.Sub(creating))
		})
	}
}
