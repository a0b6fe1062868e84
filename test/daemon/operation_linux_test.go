package daemon

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const smallPolicy = `policies: [{name: all, interface: near, record: {rotate_size: 1MiB}, recorder: {memory: 4MiB, after: 10ms}}]`

// tcPrograms counts what is attached at near's ingress, by TCX or clsact.
func (w wire) tcPrograms() (programs int) {
	w.t.Helper()
	must(w.t, w.Do(func() error {
		near, err := netlink.LinkByName(netlab.Near)
		if err != nil {
			return err
		}
		if tcx, err := link.QueryPrograms(link.QueryOptions{Target: near.Attrs().Index, Attach: ebpf.AttachTCXIngress}); err == nil {
			programs = len(tcx.Programs)
		}
		filters, err := netlink.FilterList(near, netlink.HANDLE_MIN_INGRESS)
		programs += len(filters)
		return err
	}))
	return programs
}

func TestTheFirstAnswerKnowsThePolicies(t *testing.T) {
	d := newWire(t).daemon(`policies: [{name: here, interface: near}, {name: away, interface: absent0, recorder: {after: 10ms}}]`).start()
	var first status
	for !d.Exited() { // with no pause, to get in ahead of the start
		if out, err := d.try("status", "--json"); err == nil {
			must(t, json.Unmarshal(out, &first))
			break
		}
	}
	if len(first.Policies) != 2 || first.Policies[0].State != "capturing" {
		t.Errorf("the first status is %+v", first)
	}
	if i := d.snapshot("away"); !strings.Contains(i.Verdict, "was not capturing: waiting for the device") {
		t.Errorf("the verdict of a policy without its device: %s", i.Verdict)
	}
}

func TestOneDaemonPerDirectory(t *testing.T) {
	w := newWire(t)
	first := w.daemon(smallPolicy).start().ready(1)
	w.send(request(mainQP, 0, 64))
	first.untilMatched("all", 1)
	second := w.daemon("")
	second.directory = first.directory
	second.configure(smallPolicy)
	second.start().WantExit(1)
	if !strings.Contains(second.Stderr(), first.directory) {
		t.Error("the refusal does not name the directory")
	}
	w.send(request(mainQP, 1, 64))
	if info, err := os.Stat(first.path("socket")); err != nil || info.Mode().Perm()&0o077 != 0 {
		t.Errorf("the socket is not root's alone: %v, %v", info, err)
	}
	first.stop()
	wantPSNs(t, "the first daemon", psnsTo(mainQP, framesOf(t, first.routine("all")...)), series(0, 2))
}

func (w wire) ip(commands string) {
	w.t.Helper()
	w.run(commands, "ip", "-batch", "-")
}

func (w wire) awaitCarrier(ifname string) {
	w.t.Helper()
	proc.Eventually(w.t, "the carrier", func() bool { return strings.Contains(w.run("", "ip", "link", "show", ifname), "state UP") })
}

func TestInterfaceComesAndGoes(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - {name: fickle, interface: late, record: {rotate_size: 1MiB}, recorder: {memory: 4MiB, before: 10m, after: 10ms}}
  - {name: steady, interface: near, recorder: {memory: 4MiB}}`).start().ready(1)
	const create = "link add late type veth peer name feed\nlink set late up\nlink set feed up\n"
	sent := 0
	for _, step := range []struct{ commands, state string }{
		{"", "waiting"},
		{create, "capturing"},
		{"link del late\n", "waiting"},
		{create, "capturing"},
		{"link set late down\nlink set late name other\nlink set other up\n", "capturing"},
		{"link set other down\nlink set other name late\nlink set late up\n", "capturing"},
	} {
		w.ip(step.commands)
		if strings.Contains(step.commands, " name ") {
			time.Sleep(1500 * time.Millisecond) // the daemon looks at the host once a second
		}
		p := d.untilState("fickle", step.state)
		if step.state == "waiting" {
			if !strings.Contains(p.Error, "late") {
				t.Errorf("after %q the status does not say what is missing: %+v", step.commands, p)
			}
			continue
		}
		w.awaitCarrier("feed")
		w.sendOn("feed", request(mainQP, sent, 64))
		sent++
		d.untilMatched("fickle", sent)
	}
	w.send(request(mainQP, 0, 64))
	d.untilMatched("steady", 1)
	i := d.snapshot("fickle")
	wantPSNs(t, "the history", psnsTo(mainQP, framesOf(t, i.capture)), series(0, sent))
	wantGap(t, i.capture)
	d.stop()
	wantPSNs(t, "the files", psnsTo(mainQP, framesOf(t, d.routine("fickle")...)), series(0, sent))
	wantGap(t, d.routine("fickle")...)
}

// get fetches a page from the namespace's loopback.
func (w wire) get(url string) (code int, body string) {
	w.t.Helper()
	return get(w.t, w.Do, url)
}

func get(t *testing.T, inNamespace func(func() error) error, url string) (code int, body string) {
	t.Helper()
	dial := func(_ context.Context, network, address string) (conn net.Conn, err error) {
		err = inNamespace(func() (err error) {
			conn, err = net.Dial(network, address)
			return err
		})
		return conn, err
	}
	client := http.Client{Timeout: proc.Timeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get(url)
	must(t, err)
	text, err := io.ReadAll(response.Body)
	must(t, err)
	must(t, response.Body.Close())
	return response.StatusCode, string(text)
}

func TestMetricsAndHealth(t *testing.T) {
	const address = "127.0.0.1:9791"
	w := newWire(t)
	d := w.daemon("metrics: " + address + "\n" + smallPolicy).start().ready(1)
	w.send(requests(mainQP, 0, 37, 64)...)
	d.untilMatched("all", 37)
	d.snapshot("all")
	d.until("all", "the incident", func(p policyStatus) bool { return p.Incidents == 1 })
	_, page := w.get("http://" + address + "/metrics")
	for _, want := range []string{`matched\w*\{policy="all"\} 37`, `written\w*\{policy="all"\} 37`, `incidents_total\{policy="all"\} 1`} {
		if !regexp.MustCompile(`(?m)^rocecap_\w*` + want + `$`).MatchString(page) {
			t.Errorf("no metric matches %s in:\n%s", want, page)
		}
	}
	if code, body := w.get("http://" + address + "/healthz"); code != http.StatusOK {
		t.Errorf("while capturing, health is %d %s", code, body)
	}
	w.ip("link del near\n")
	d.untilState("all", "waiting")
	if code, body := w.get("http://" + address + "/healthz"); code != http.StatusServiceUnavailable || !strings.Contains(body, "all") {
		t.Errorf("with no interface, health is %d %s", code, body)
	}
}

func TestCapabilities(t *testing.T) {
	setpriv := testenv.Program(t, "setpriv")
	for name, prefix := range map[string][]string{
		"given all":       nil,
		"given the least": {setpriv, "--bounding-set=-all,+bpf,+perfmon,+net_admin,+net_raw,+ipc_lock"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			d := w.daemon(smallPolicy)
			d.prefix = prefix
			d.start().ready(1)
			w.send(request(mainQP, 0, 64))
			if p := d.untilMatched("all", 1); p.Source != "tc" || p.Written != 1 {
				t.Errorf("the status is %+v", p)
			}
			wantPSNs(t, "the incident", psnsTo(mainQP, framesOf(t, d.snapshot("all").capture)), series(0, 1))

			const needless = 1<<unix.CAP_SYS_MODULE | 1<<unix.CAP_SYS_RAWIO | 1<<unix.CAP_SYS_BOOT | 1<<unix.CAP_SETUID |
				1<<unix.CAP_MKNOD | 1<<unix.CAP_SYS_ADMIN
			threads, err := os.ReadDir(fmt.Sprintf("/proc/%d/task", d.PID()))
			must(t, err)
			for _, thread := range threads {
				text := content(t, fmt.Sprintf("/proc/%d/task/%s/status", d.PID(), thread.Name()))
				held, err := strconv.ParseUint(string(regexp.MustCompile(`CapPrm:\s*(\w+)`).FindSubmatch(text)[1]), 16, 64)
				must(t, err)
				if held&needless != 0 {
					t.Fatalf("a thread holds the capabilities %#x", held)
				}
			}
			d.stop()
		})
	}
}
