package explain

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// network has a port for each of the hosts a and b, in a namespace of the test's own.
type network struct {
	*netlab.Net
	t *testing.T
}

func newNetwork(t *testing.T) network {
	t.Helper()
	testenv.Root(t)
	t.Parallel()
	net, err := netlab.New(netlab.Options{})
	must(t, err)
	t.Cleanup(func() { _ = net.Close() })
	batch := "link set lo up\n"
	for i, name := range []string{"a", "b"} {
		batch += fmt.Sprintf("link add name %s mtu 9000 type veth peer name to-%[1]s mtu 9000\naddress add 192.0.2.%d/32 dev %[1]s\nlink set dev %[1]s up\nlink set to-%[1]s up\n", name, i+1)
	}
	proc.Run(t, net.Start, exec.Command("ip", "-batch", writeFile(t, "batch", batch))).WantExit(0)
	return network{net, t}
}

// daemon returns the paths of its configuration and its socket.
func (n network) daemon(port, settings, policy string) (config, socket string) {
	n.t.Helper()
	home, err := os.MkdirTemp("", "rocecap") // t.TempDir may be too long for a socket's path
	must(n.t, err)
	n.t.Cleanup(func() { _ = os.RemoveAll(home) })
	socket = filepath.Join(home, "socket")
	config = writeFile(n.t, "config.yaml", fmt.Sprintf("version: 1\ndirectory: %s/data\nsocket: %s\nmin_free: 1MiB\n%s\npolicies: [{name: main, interface: %s, %s}]\n",
		home, socket, settings, port, policy))
	proc.StartGroup(n.t, n.Start, exec.Command(testenv.Binary(n.t), "run", "-c", config)).AwaitStderr("capturing on")
	return config, socket
}

// replay sends what one end of Soft-RoCE's black hole saw through a port.
func (n network) replay(port, capture string) {
	n.t.Helper()
	own := map[string]string{"a": "192.0.2.1", "b": "192.0.2.2"}[port]
	for _, frame := range testenv.Frames(n.t, filepath.Join(testenv.RepoDir(n.t), "testdata/softroce", capture)) {
		var p roce.Packet
		from := "to-" + port
		if p.Parse(frame) && p.Src.Addr().Unmap().String() == own {
			from = port
		}
		sender, err := n.Sender(from)
		must(n.t, err)
		must(n.t, errors.Join(sender.Send(frame), sender.Close()))
		time.Sleep(20 * time.Millisecond) // Retries come a time-out apart.
	}
}

// blackHoleError is what ibv_rc_pingpong would print of that black hole.
func blackHoleError(t *testing.T) string {
	frames := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce/08-blackhole.pcap"))
	var p roce.Packet
	p.Parse(frames[len(frames)-1])
	return fmt.Sprintf("  remote address: LID 0x0000, QPN %#06x, PSN 0xec030e, GID %s\nFailed status transport retry counter exceeded (12) for wr_id 2\n", p.QPN, p.Dst)
}

func (n network) ask(args ...string) *answer {
	n.t.Helper()
	return answerOf(n.t, proc.Run(n.t, n.Start, command(n.t, "", append(args, "--json")...)))
}

func (n network) output(args ...string) string {
	return proc.Run(n.t, n.Start, exec.Command(testenv.Binary(n.t), args...)).Stdout()
}

func TestARunningDaemonsOpenFileAndTimeline(t *testing.T) {
	n := newNetwork(t)
	_, socket := n.daemon("a", "", "record: {rotate_every: 1h}, recorder: {memory: 16MiB}, triggers: [{event: cm-reject}]")
	n.replay("a", "08-blackhole.pcap")
	var a *answer
	proc.Eventually(t, "the frames and the timeline", func() bool {
		time.Sleep(300 * time.Millisecond)
		a = n.ask(blackHoleError(t), "--at", "0s", "--socket", socket)
		return a.Basis != "nothing" && len(a.Counters) > 0
	})
	a.is("recordings", "").says([]string{a.Verdict}, "never answered").says(a.Counters, "a kept its link")
	a = n.ask("--at", "30m", "--socket", socket).is("nothing", "")
	a.says(a.NotKept, "The daemon has only been running since", "The recordings of policy main begin at")
}

func TestAFleetGivesTheOtherEnd(t *testing.T) {
	n := newNetwork(t)
	server := natslab.Start(t, natslab.Options{Launch: n.Start})
	const recorder = "recorder: {memory: 16MiB, before: 5m, after: 2s}"
	config, socket := n.daemon("a", fmt.Sprintf("fleet: {url: %q, host: gpu1}", server.URL()), "triggers: [{event: stall}], "+recorder)
	n.daemon("b", fmt.Sprintf("fleet: {url: %q, host: gpu2}", server.URL()), "triggers: [{event: cm-reject}], "+recorder)
	proc.Eventually(t, "both hosts", func() bool { return strings.Count(n.output("fleet", "hosts", "--url", server.URL()), "192.0.2.") == 2 })
	n.replay("b", "08-blackhole.responder-view.pcap")
	n.replay("a", "08-blackhole.pcap")
	proc.Eventually(t, "the incident", func() bool {
		return strings.Contains(n.output("fleet", "incidents", "--url", server.URL()), "captures:")
	})

	line, folder, temporary := blackHoleError(t), t.TempDir(), t.TempDir()
	id := *n.ask("--socket", socket, "--local").Incident
	for _, args := range [][]string{{"--socket", socket, line}, {"-c", config, id}, {"--directory", t.TempDir(), "--url", server.URL(), line, "-o", folder}} {
		a := n.ask(args...).is("incident", id)
		if a.says([]string{a.Verdict}, "lost on the way from 192.0.2.1 to 192.0.2.2"); len(a.Ends) != 2 || a.Ends[0].Host != "gpu1" || a.Ends[1].Host != "gpu2" {
			t.Errorf("%q gives the ends %+v", args, a.Ends)
		}
	}
	page := filepath.Join(t.TempDir(), "page.html")
	cmd := command(t, line, "-c", config, "--html", page)
	cmd.Env = append(cmd.Env, "TMPDIR="+temporary)
	if out := proc.Run(t, n.Start, cmd).Stdout(); !strings.Contains(out, "192.0.2.1 (gpu1) -> 192.0.2.2 (gpu2)") {
		t.Errorf("no host names in\n%s", out)
	}
	if html, _ := os.ReadFile(page); !strings.Contains(string(html), "192.0.2.2 (gpu2) QP") || !strings.Contains(string(html), "Host by host") {
		t.Error("the page lacks the hosts' names or their matrix")
	}
	kept, _ := os.ReadDir(folder)
	if left, _ := os.ReadDir(temporary); len(kept) != 2 || len(left) != 0 {
		t.Errorf("-o kept %v, and without it %v is left", kept, left)
	}
	// An error that names nothing is not another host's for want of a better.
	n.ask("--directory", t.TempDir(), "--url", server.URL(), "cq completion failed status 12").is("nothing", "")

	server.Kill()
	a := n.ask("--socket", socket, line).is("incident", id)
	a.says(a.Notes, "The fleet was not searched").says([]string{a.Verdict}, "never answered")
}
