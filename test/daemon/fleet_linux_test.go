package daemon

import (
	"bytes"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/roce"
)

// twoHosts are a requester "a" and a responder "b" with a NATS server, in one namespace. Each has a veth pair
// of its own, so that the test is the network between them.
type twoHosts struct {
	wire
	operator
	server *natslab.Server
}

func newTwoHosts(t *testing.T) twoHosts {
	t.Helper()
	w := newWire(t)
	w.run(fmt.Sprintf(`link set lo up
link add name a mtu 9000 type veth peer name to-a mtu 9000
link add name b mtu 9000 type veth peer name to-b mtu 9000
address add %s/32 dev a
address add %s/32 dev b
link set dev a up
link set dev b up
link set to-a up
link set to-b up
`, requester, responder), "ip", "-batch", "-")
	server := natslab.Start(t, natslab.Options{Launch: w.Start})
	return twoHosts{w, operator{t, w.Start, server.URL(), t.TempDir()}, server}
}

// member returns the settings of a host. fleet and policy add keys to those sections.
func member(url, host, fleet, policy string) string {
	return fmt.Sprintf("fleet: {url: %q, host: %s, %s}\npolicies:\n  - {name: main, %s}", url, host, fleet, policy)
}

const (
	onStall     = "triggers: [{event: stall}], "
	quickAnswer = "recorder: {memory: 16MiB, before: 5m, after: 300ms}"
)

func (h twoHosts) start(host, fleet, policy string) *daemon {
	h.wire.t.Helper()
	return h.daemon(member(h.url, host, fleet, "interface: "+host+", "+policy)).start().ready(1)
}

// deliver has each frame leave its sender's port and, unless it is lost, reach the other's.
func (h twoHosts) deliver(lost bool, frames ...[]byte) {
	h.wire.t.Helper()
	for _, frame := range frames {
		var p roce.Packet
		from, to := "a", "to-b"
		if p.Parse(frame) && p.Src == responder {
			from, to = "b", "to-a"
		}
		if h.sendOn(from, frame); !lost {
			h.sendOn(to, frame)
		}
	}
}

type fleetStatus struct {
	Connected bool
	Error     string
	Uploads   int
	Pending   int `json:"uploads_pending"`
	Failures  int `json:"upload_failures"`
	Sent      int `json:"requests_sent"`
	Obeyed    int `json:"requests_obeyed"`
	Refused   int `json:"requests_refused"`
}

func (d *daemon) untilFleet(what string, condition func(fleetStatus) bool) fleetStatus {
	d.t.Helper()
	var s struct{ Fleet fleetStatus }
	d.await(what, func() bool {
		out, err := d.try("status", "--json")
		return err == nil && json.Unmarshal(out, &s) == nil && condition(s.Fleet)
	})
	return s.Fleet
}

func (d *daemon) joined() *daemon {
	d.t.Helper()
	d.untilFleet("a connection to NATS", func(s fleetStatus) bool { return s.Connected })
	return d
}

func (d *daemon) uploaded(n int) fleetStatus {
	d.t.Helper()
	return d.untilFleet(fmt.Sprint(n, " uploads"), func(s fleetStatus) bool { return s.Uploads >= n && s.Pending == 0 })
}

// operator runs the fleet commands, with no configuration file.
type operator struct {
	t           *testing.T
	launch      proc.Launcher
	url, folder string
}

func (o operator) tryFleet(args ...string) (stdout, stderr string, status int) {
	o.t.Helper()
	cmd := exec.Command(lab.Binary(o.t), slices.Concat([]string{"fleet", "--url", o.url}, args)...)
	cmd.Dir = o.folder
	p := proc.Run(o.t, o.launch, cmd)
	return p.Stdout(), p.Stderr(), p.AwaitExit()
}

func (o operator) fleet(args ...string) string {
	o.t.Helper()
	stdout, stderr, status := o.tryFleet(args...)
	if status != 0 {
		o.t.Fatalf("fleet %q exits with %d: %s%s", args, status, stdout, stderr)
	}
	return stdout
}

// fetched spells out the fields of fleet fetch --json.
type fetched struct {
	ID, Verdict, Cause string
	Hosts              map[string]string
	Files              []struct {
		Host, Role, Path string
		Capture          struct{ Payload, Thinned bool }
	}
	Missing     []string
	Comparisons []struct{ Verdict string }
	Analysis    struct {
		Lost []struct {
			Src, Dst string
			PSN      int
		}
	}
}

func (o operator) fetch(id string) (f fetched) {
	o.t.Helper()
	must(o.t, json.Unmarshal([]byte(o.fleet("fetch", id, "--json", "--wait", proc.Timeout.String())), &f))
	for i := range f.Files {
		f.Files[i].Path = filepath.Join(o.folder, f.Files[i].Path)
	}
	return f
}

// suspected spells out some fields of fleet suspects --json.
type suspected struct {
	Kind, Host, Sender, Receiver, Cause string
	Incidents, Evidence, Against        []string
}

// suspect returns the only one.
func (o operator) suspect() suspected {
	o.t.Helper()
	var all []suspected
	if must(o.t, json.Unmarshal([]byte(o.fleet("suspects", "--since", "1h", "--json")), &all)); len(all) != 1 {
		o.t.Fatalf("the suspects are %+v", all)
	}
	return all[0]
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

// wantDirection checks that the verdict, and every frame that is called lost, go one way.
func wantDirection(t *testing.T, f fetched, src, dst string) {
	t.Helper()
	wantText(t, f.Verdict, "from "+src+" to "+dst)
	if len(f.Files) != 2 || len(f.Missing) != 0 || len(f.Comparisons) != 1 || strings.Contains(f.Verdict, "from "+dst+" to "+src) {
		t.Fatalf("fetched %+v", f)
	}
	wantText(t, f.Comparisons[0].Verdict, "from "+src+" to "+dst)
	for _, lost := range f.Analysis.Lost {
		if lost.Src != src || lost.Dst != dst {
			t.Errorf("%+v is called lost", lost)
		}
	}
}

func TestFleetNamesTheDirectionOfABlackHole(t *testing.T) {
	a, b := requester.String(), responder.String()
	for _, c := range []struct {
		name, src, dst string
		good           int
		answered       bool
	}{{"Requests", a, b, 20, false}, {"Answers", b, a, 20, true}, {"FromTheStart", a, b, 0, false}} {
		t.Run(c.name, func(t *testing.T) {
			h := newTwoHosts(t)
			hook := filepath.Join(t.TempDir(), "hook-ran")
			second := h.start("b", "", "snap: full, on_incident: [/usr/bin/touch, "+hook+"], "+quickAnswer).joined()
			first := h.start("a", "", "snap: full, "+onStall+"recorder: {memory: 16MiB, after: 1s}").joined()
			if c.good == 0 {
				time.Sleep(2 * time.Second) // b vouches only for what was sent well after it began
			}
			h.deliver(false, exchanges(mainQP, 0, c.good, 500)...)
			for range 7 {
				if h.deliver(!c.answered, request(mainQP, c.good, 500)); c.answered {
					h.deliver(true, answer(mainQP, c.good, roce.SyndromeACK))
				}
				time.Sleep(30 * time.Millisecond)
			}

			own, other := first.incident("main", 1), second.incident("main", 1)
			if other.ID != own.ID || other.Trigger.Kind != "fleet" || other.Trigger.Name != "a" {
				t.Errorf("a has the incident %s, and b has %s from %+v", own.ID, other.ID, other.Trigger)
			}
			f := h.fetch(own.ID)
			if wantDirection(t, f, c.src, c.dst); strings.Contains(f.Verdict, "still running") {
				t.Errorf("b has said that it was capturing, but: %s", f.Verdict)
			}
			for i, local := range []incident{own, other} {
				got, want := framesOf(t, f.Files[i].Path), framesOf(t, local.capture)
				if !slices.EqualFunc(got, want, func(cut, whole []byte) bool { return len(cut) <= 58 && bytes.HasPrefix(whole, cut) }) {
					t.Errorf("%s uploaded %d frames that are not just the headers of its %d", f.Files[i].Host, len(got), len(want))
				}
			}
			wantText(t, h.fleet("fetch", own.capture, "--html", "page.html"), f.Verdict+"\n", "a/main: "+own.ID+"/a-main-", "b/main")
			wantText(t, string(content(t, filepath.Join(h.folder, "page.html"))), "from "+c.src+" to "+c.dst, a+" (a)", "Host by host")
			wantText(t, h.fleet("incidents"), own.ID+"  a  event stall: "+a+" (a) -> "+b+" (b)", "captures: a/main, b/main")
			wantText(t, f.Verdict, a+" (a) -> "+b+" (b)")
			if s := h.suspect(); s.Kind != "direction" || s.Sender != f.Hosts[c.src] || s.Receiver != f.Hosts[c.dst] || !slices.Equal(s.Incidents, []string{own.ID}) {
				t.Errorf("the suspect is %+v, of the hosts %v", s, f.Hosts)
			}

			if s := second.uploaded(1); s.Sent != 0 || s.Obeyed != 1 {
				t.Errorf("b, which must not pass the request on, has %+v", s)
			}
			second.stop()
			if _, err := os.Stat(hook); !errors.Is(err, os.ErrNotExist) {
				t.Error("a message made b run on_incident")
			}
			if hosts := strings.Fields(h.fleet("hosts")); len(hosts) < 8 || hosts[6] != "a" || hosts[7] != "up" || !slices.Contains(hosts, "stopped") || !slices.Contains(hosts, b) {
				t.Errorf("the hosts are %q", hosts)
			}
		})
	}
}

func TestSilenceProvesNothingOfAHostThatFiltersItOut(t *testing.T) {
	h := newTwoHosts(t)
	h.start("b", "", "filter: qpn 7, "+quickAnswer).joined()
	first := h.start("a", "", onStall+quickAnswer).joined()
	time.Sleep(2 * time.Second)
	for range 7 {
		h.deliver(false, request(mainQP, 0, 500))
		time.Sleep(30 * time.Millisecond)
	}
	f := h.fetch(first.incident("main", 1).ID)
	if len(f.Files) != 2 || len(framesOf(t, f.Files[1].Path)) != 0 || strings.Contains(f.Verdict+f.Comparisons[0].Verdict, "from 203") {
		t.Errorf("fetched %+v", f)
	}
	if s := h.suspect(); s.Kind != "pair" {
		t.Errorf("the suspect is %+v", s)
	}
}

func TestFleetGivesTheCauseAndItsHost(t *testing.T) {
	h := newTwoHosts(t)
	h.start("b", "", quickAnswer).joined()
	first := h.start("a", "", "triggers: [{frame: rnr}], recorder: {memory: 16MiB, after: 1s}").joined()
	h.deliver(false, exchanges(mainQP, 0, 5, 500)...)
	for range 7 {
		h.deliver(false, request(mainQP, 5, 500), answer(mainQP, 5, rnrNAK))
		time.Sleep(10 * time.Millisecond)
	}
	if f := h.fetch(first.incident("main", 1).ID); f.Cause != "no-receive" {
		t.Errorf("fetched %+v", f)
	}
	if s := h.suspect(); s.Kind != "host" || s.Host != "b" || s.Cause != "no-receive" {
		t.Errorf("the suspect is %+v", s)
	}
}

func TestFleetSnapshotAndItsLimits(t *testing.T) {
	h := newTwoHosts(t)
	h.start("a", "obey_limit: 1", "recorder: {memory: 1MiB, after: 0s}").joined()
	// A counter that never moves, so that only a request could wake it.
	armed := h.daemon(member(h.url, "b", "", "interface: b, arm: on-trigger, triggers: [{counter: rx_queue_0_xdp_drops}]")).start().joined()
	armed.untilState("main", "armed")
	h.deliver(false, exchanges(mainQP, 0, 5, 100)...)

	stdout, stderr, status := h.tryFleet("snapshot", "--gid", "::ffff:"+requester.String(), "--gid", responder.String()+",192.0.2.99")
	wantText(t, stderr, "a (203.0.113.1) took a snapshot", "b (203.0.113.2) has no policy that keeps", "192.0.2.99 did not answer")
	if f := h.fetch(strings.TrimSpace(stdout)); status != 0 || len(f.Files) != 1 || len(f.Missing) != 2 || len(framesOf(t, f.Files[0].Path)) != 10 {
		t.Errorf("exit status %d, and fetched %+v", status, f)
	}
	if strings.Contains(armed.Stderr(), "capturing on") || len(armed.incidents("main")) != 0 {
		t.Error("a request woke a policy that is armed on trigger")
	}

	stdout, stderr, status = h.tryFleet("snapshot", "--gid", requester.String())
	if wantText(t, stderr, "obey_limit"); status != 1 || stdout != "" {
		t.Errorf("past the limit: exit status %d, %q", status, stdout)
	}
	for want, args := range map[string][]string{
		"not one address":     {"snapshot", "--gid", "192.0.2.0/24"},
		`"gid" not set`:       {"snapshot"},
		"not an incident's":   {"fetch", "../../etc"},
		"cannot name a fleet": {"hosts", "--name", "a.>"},
		"name it with -c":     {"setup"},
	} {
		if _, stderr, status := h.tryFleet(args...); status != 2 || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit status %d: %s", args, status, stderr)
		}
	}
	for want, args := range map[string][]string{
		"has no incident":     {"fetch", "20200101T000000.000000000Z-00000000"},
		"has no stores named": {"incidents", "--name", "other"},
	} {
		if _, stderr, status := h.tryFleet(args...); status != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%q: exit status %d: %s", args, status, stderr)
		}
	}
}

func TestASnapshotThatAReloadEndedServesNoLaterRequest(t *testing.T) {
	h := newTwoHosts(t)
	d := h.start("a", "", "recorder: {memory: 1MiB, after: 5m}").joined()
	h.fleet("snapshot", "--gid", requester.String())
	d.configure(member(h.url, "a", "", "interface: a, "+quickAnswer))
	d.ask("reload")
	d.ready(1)
	h.deliver(false, exchanges(mainQP, 0, 5, 100)...)
	f := h.fetch(strings.TrimSpace(h.fleet("snapshot", "--gid", requester.String())))
	if len(f.Files) != 1 || len(framesOf(t, f.Files[0].Path)) != 10 {
		t.Errorf("want the 10 frames from after the reload: %+v", f)
	}
}

// relay passes connections on to the server, and closes full once that many bytes have gone that way. It then
// passes no more until resume is closed.
func (h twoHosts) relay(bytes int64) (url string, full, resume chan struct{}) {
	var listener net.Listener
	must(h.wire.t, h.Do(func() (err error) { listener, err = net.Listen("tcp", "127.0.0.1:0"); return err }))
	h.wire.t.Cleanup(func() { _ = listener.Close() })
	full, resume = make(chan struct{}), make(chan struct{})
	address, filled := h.server.Address, sync.OnceFunc(func() { close(full) })
	pass := func(client net.Conn) {
		defer client.Close()
		var server net.Conn
		if h.Do(func() (err error) { server, err = net.Dial("tcp", address); return err }) != nil {
			return
		}
		defer server.Close()
		go func() { _, _ = io.Copy(client, server); _ = client.Close() }()
		if _, err := io.CopyN(server, client, bytes); err == nil {
			filled()
			<-resume
			_, _ = io.Copy(server, client)
		}
	}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go pass(client)
		}
	}()
	return "nats://" + listener.Addr().String(), full, resume
}

func TestServerKilledInTheMiddleOfAnUpload(t *testing.T) {
	h := newTwoHosts(t)
	url, half, resume := h.relay(2 << 20)
	d := h.daemon(member(url, "a", "upload_payload: true", "interface: a, snap: full, "+quickAnswer)).start().ready(1).joined()
	frames := requests(mainQP, 0, 512, 8192)
	for _, frame := range frames {
		_, _ = rand.Read(frame[100:]) // so that it takes 4 MiB even when compressed
	}
	h.sendOn("a", frames...)
	d.untilMatched("main", len(frames))
	d.ask("snapshot")
	<-half
	h.server.Kill()
	close(resume)
	if s := d.untilFleet("the upload to fail", func(s fleetStatus) bool { return s.Failures > 0 && s.Error != "" }); s.Uploads != 0 || s.Pending != 1 {
		t.Errorf("without a server the status is %+v", s)
	}

	h.server.Restart()
	d.uploaded(1)
	f := h.fetch(d.incident("main", 1).ID)
	if len(f.Files) != 1 || !f.Files[0].Capture.Payload || !slices.EqualFunc(framesOf(t, f.Files[0].Path), frames, bytes.Equal) {
		t.Errorf("the download is not what was sent: %+v", f)
	}
}

func TestCaptureGoesOnWithoutNATS(t *testing.T) {
	h := newTwoHosts(t)
	h.server.Kill()
	second := h.start("b", "", quickAnswer)
	first := h.start("a", "", quickAnswer)
	sent := 0
	snapshot := func() {
		t.Helper()
		h.deliver(false, exchanges(mainQP, sent, 10, 100)...)
		sent += 10
		first.untilMatched("main", 2*sent)
		first.ask("snapshot")
	}
	snapshot()
	s := first.untilFleet("a problem", func(s fleetStatus) bool { return s.Error != "" })
	wantText(t, s.Error, "cannot connect to NATS at "+h.url, "check that nats-server runs")
	wantText(t, string(first.ask("status")), "not connected", "waiting 1")

	h.server.Restart()
	first.uploaded(1)
	second.uploaded(1) // the request came late, and found the past still there
	if f := h.fetch(first.incident("main", 1).ID); len(f.Files) != 2 {
		t.Errorf("fetched %+v", f)
	}

	h.server.Freeze()
	snapshot()
	first.ask("reload")
	snapshot()
	first.stop()
	first.start().ready(1)
	sent = 0
	snapshot()
	first.Kill()
	h.server.Thaw()

	first.start().ready(1).uploaded(3)
	var listed []struct {
		ID    string
		Parts []struct{ Capture *struct{} }
	}
	must(t, json.Unmarshal([]byte(h.fleet("incidents", "--json", "--host", "a", "--since", "1h")), &listed))
	if len(listed) != 4 {
		t.Fatalf("of 4 incidents, the fleet has %+v", listed)
	}
	for n, l := range listed {
		if id := first.incident("main", n+1).ID; l.ID != id || l.Parts[0].Capture == nil {
			t.Errorf("%s is not uploaded: %+v", id, l)
		}
	}
}

func TestReloadJoinsAndLeavesTheFleet(t *testing.T) {
	h := newTwoHosts(t)
	const alone = "policies: [{name: main, interface: a, " + quickAnswer + "}]"
	d := h.daemon(alone).start().ready(1)
	d.ask("snapshot")
	if strings.Contains(string(d.ask("status", "--json")), `"fleet"`) {
		t.Error("the status tells of a fleet that is not configured")
	}
	d.configure(member(h.url, "a", "keep: 1h", "interface: a, "+quickAnswer))
	d.ask("reload")
	d.ask("snapshot")
	d.uploaded(1)
	d.stop()
	d.start().ready(1).joined()
	if listed := h.fleet("incidents"); strings.Count(listed, "captures:") != 1 || !strings.Contains(listed, d.incident("main", 2).ID) {
		t.Errorf("want only the incident from after joining, and have:\n%s", listed)
	}

	d.configure(member(h.url, "a", "keep: 2h", "interface: a, "+quickAnswer))
	d.ask("reload")
	d.await("a word on the limits", func() bool { return strings.Contains(d.Stderr(), "rocecap fleet setup") })
	h.fleet("setup", "-c", d.path("config.yaml"))
	d.configure(alone)
	d.ask("reload")
	if _, stderr, status := h.tryFleet("snapshot", "--gid", requester.String()); status != 1 || !strings.Contains(stderr, "did not answer") {
		t.Errorf("after leaving: exit status %d: %s", status, stderr)
	}
}

func testFleetOnSoftRoCE(t *testing.T, fabric lab.Fabric) {
	server := natslab.Start(t, natslab.Options{})
	o := operator{t, proc.Here, server.URL(), t.TempDir()}
	const recorder = ", recorder: {memory: 8MiB, before: 5m, after: 1s}"
	first := newDaemon(t, o.launch, member(o.url, "a", "", "device: rxe0, triggers: [{counter: retry_exceeded_err, cooldown: 0s}]"+recorder)).start()
	second := newDaemon(t, o.launch, member(o.url, "b", "", "device: rxe1"+recorder)).start()
	first.ready(1).joined()
	second.ready(1).joined()
	for n, hole := range []struct{ from, to lab.End }{{lab.A, lab.B}, {lab.B, lab.A}} {
		if n > 0 { // so that the first fault is not in the second's files
			first.stop()
			second.stop()
			first.start()
			second.start().ready(1).joined()
			first.ready(1).joined()
		}
		traffic := connect(t, fabric, lab.Workload{Name: "trainer", Messages: 21, PauseAt: 20, FirstPSN: 7000 + 1000*n, Timeout: 17})
		_, err := traffic.Run()
		must(t, err)
		must(t, fabric.Drop(hole.from))
		runToFailure(t, traffic, "transport retry counter exceeded")
		must(t, fabric.Heal())

		f := o.fetch(first.incident("main", n+1).ID)
		t.Log(f.Verdict)
		wantDirection(t, f, hole.from.Address, hole.to.Address)
		if wantText(t, f.Verdict, "trainer"); len(f.Analysis.Lost) < 6 {
			t.Errorf("only these are called lost: %+v", f.Analysis.Lost)
		}
		must(t, traffic.Close())
	}
}
