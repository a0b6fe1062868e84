package daemon

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

type portStatus struct {
	Port, Source, State, Fallback, Copies string
	Memory, Matched                       int
	LinkDown                              bool `json:"link_down"`
}

func portsIn(p policyStatus, state string) (names []string) {
	for _, port := range p.Ports {
		if port.State == state {
			names = append(names, port.Port)
		}
	}
	return names
}

func railQP(rail int) uint32 { return uint32(0x1000 + 0x10*rail) }

// newRails makes a host whose first ports each stall on a QP of their own, once they are released.
func newRails(t *testing.T, ports, stalling int) connectX {
	t.Helper()
	testenv.Root(t)
	t.Parallel()
	var host standin.Host
	for rail := range ports {
		device, frames := standin.ConnectX5(uint8(rail)), exchanges(railQP(rail), 0, 20, 64)
		if rail < stalling {
			frames = append(frames, slices.Repeat([][]byte{request(railQP(rail), 20, 64)}, 8)...)
		}
		device.Ports[0].Feed = standin.Feed{Frames: frames, Hold: true, Lossless: true, Interval: 5e6}
		device.Ports[0].Counters = standin.MLX5Counters()
		host.Devices = append(host.Devices, device)
	}
	return connectX{standin.ForTest(t, host), t}
}

func railPolicy(device, more string) string {
	return "policies:\n  - name: rails\n    device: " + device + "\n    buffer: 2MiB\n    recorder: {memory: 4MiB, after: 2s}\n" + more
}

func TestAFaultOnManyRailsIsOneIncident(t *testing.T) {
	const ports, stalling = 8, 6
	c := newRails(t, ports, stalling)
	d := newDaemon(t, c.Start, railPolicy("all", "    triggers: [{event: stall}, {counter: qp-errors}]")).start().ready(ports)
	must(t, c.Release())
	i := d.incident("rails", 1)
	total := 40*ports + 8*stalling
	p := d.untilMatched("rails", total)
	if s := d.status(); len(portsIn(p, "capturing")) != ports || p.Ports[0].Memory != 6<<20 || s.Memory != ports*6<<20 {
		t.Errorf("the status is %+v", s)
	}
	frames := framesOf(t, i.capture)
	for rail := range ports {
		name, want := fmt.Sprintf("mlx5_%d:1", rail), slices.Concat(series(0, 20), slices.Repeat([]int{20}, 8))
		stalled := slices.ContainsFunc(i.Analysis.Findings, func(f finding) bool { return f.Kind == "stall" && f.QPN == railQP(rail) })
		if fired := rail < stalling; slices.Contains(i.Ports, name) != fired || stalled != fired {
			t.Errorf("%s: the incident has the ports %v and the findings %+v", name, i.Ports, i.Analysis.Findings)
		} else if !fired {
			want = nil
		}
		wantPSNs(t, name, psnsTo(railQP(rail), frames), want)
	}
	wantWiresharkOpens(t, []string{i.capture}, 48*stalling)
	var again struct{ Verdict string }
	out, _ := exec.Command(lab.Binary(t), "analyze", "--json", i.capture).Output() // Its exit status tells of the fault.
	if must(t, json.Unmarshal(out, &again)); again.Verdict != i.Analysis.Verdict || len(i.Triggers) != stalling || i.Frames != len(frames) {
		t.Errorf("analyze says %q of %+v", again.Verdict, i)
	}

	if all := d.snapshot("rails"); len(all.Ports) != ports || all.Frames != total {
		t.Errorf("a snapshot has %d frames of %v", all.Frames, all.Ports)
	}
	d.stop()
	if left := d.glob("rails/incidents/.*"); len(d.incidents("rails")) != 2 || len(left) > 0 {
		t.Errorf("there are the incidents %+v, and the unfinished files %v", d.incidents("rails"), left)
	}
}

func TestRailsThatCannotBeJoinedAreKeptApart(t *testing.T) {
	const ports = 2
	testenv.Root(t)
	t.Parallel()
	var host standin.Host
	for rail := range ports {
		device := standin.ConnectX5(uint8(rail))
		device.Ports[0].Feed = standin.Feed{Frames: exchanges(railQP(rail), 0, 150, 4096), Lossless: true}
		host.Devices = append(host.Devices, device)
	}
	d := newDaemon(t, standin.ForTest(t, host).Start, "disk_budget: 2MiB\n"+railPolicy("all", "    snap: full\n    arm: always")).start()
	d.untilMatched("rails", 300*ports)
	d.ask("snapshot")
	all := d.incidents("rails")
	if len(all) != ports {
		t.Fatalf("the incidents are %+v", all)
	}
	for _, i := range all {
		if i.Frames != 300 || !strings.Contains(strings.Join(i.Warnings, "\n"), "could not be joined") {
			t.Errorf("an incident is %+v", i)
		}
	}
	d.stop()
}

func TestManyPortsRecordWithinASmallBudget(t *testing.T) {
	const ports, count = 8, 1500
	testenv.Root(t)
	t.Parallel()
	var host standin.Host
	for rail := range ports {
		device := standin.ConnectX5(uint8(rail))
		device.Ports[0].Feed = standin.Feed{Frames: requests(railQP(rail), 0, count, 1024), Lossless: true, Interval: 5e5}
		host.Devices = append(host.Devices, device)
	}
	d := newDaemon(t, standin.ForTest(t, host).Start, "disk_budget: 8MiB\npolicies: [{name: rails, device: all, buffer: 2MiB, snap: full, record: {}}]").start()
	if p := d.untilMatched("rails", ports*count); p.Written != ports*count || p.Error != "" {
		t.Errorf("the status is %+v", p)
	}
	d.stop()
}

func TestPatternsChooseThePorts(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	var host standin.Host
	for rail := range uint8(4) {
		host.Devices = append(host.Devices, standin.ConnectX5(rail))
	}
	host.Devices[2].Ports[0].Down = true
	host.Devices[3].Ports[0] = standin.Port{InfiniBand: true, LID: 4}
	c := connectX{standin.ForTest(t, host), t}
	d := newDaemon(t, c.Start, railPolicy("auto", "")).start()
	p := d.until("rails", "two ports", func(p policyStatus) bool { return len(portsIn(p, "capturing")) == 2 })
	if spare, blind := p.Ports[2], p.Ports[3]; p.State != "capturing" || p.Error != "" || p.LinkDown ||
		spare.State != "idle" || blind.State != "watching" || blind.Source != "none" || !strings.Contains(blind.Fallback, "InfiniBand") {
		t.Errorf("the status is %+v", p)
	}
	time.Sleep(3 * somePolls) // The daemon looks at a new device twice.
	if strings.Count(d.Stderr(), "nothing can capture on this port") != 1 {
		t.Error("the log does not tell once of the port that has no frames")
	}
	for _, c := range []struct {
		device, state string
		want          []string
	}{
		{"mlx5_[01]", "capturing", []string{"mlx5_0:1", "mlx5_1:1"}},
		{"[mlx5_1, 'mlx5_1:1', 'mlx5_1*']", "capturing", []string{"mlx5_1:1"}},
		{"mlx5_0, mlx5_9", "waiting", []string{"mlx5_0:1"}},
		{"bnxt_re*", "idle", nil},
	} {
		d.configure(railPolicy(c.device, ""))
		d.ask("reload")
		if p := d.untilState("rails", c.state); !slices.Equal(portsIn(p, "capturing"), c.want) {
			t.Errorf("%s: the status is %+v", c.device, p)
		}
	}
	d.stop()
}

func TestAPortThatIsBlindNeitherHidesNorSpoilsAnothersFault(t *testing.T) {
	for name, blind := range map[string]func(*standin.Device){
		"could not be opened": func(d *standin.Device) { d.NoNode = true },
		"nothing can capture": func(d *standin.Device) { d.Ports[0].InfiniBand, d.Ports[0].Netdev, d.Ports[0].GIDs = true, "", nil },
	} {
		t.Run(name, func(t *testing.T) {
			testenv.Root(t)
			t.Parallel()
			host := standin.Host{Devices: []standin.Device{standin.ConnectX5(0), standin.ConnectX5(1)}}
			// So few tries prove a stall only if the capture lost nothing then.
			frames := slices.Concat(exchanges(mainQP, 0, 20, 64), slices.Repeat([][]byte{request(mainQP, 20, 64)}, 3), exchanges(0x500, 0, 100, 64))
			host.Devices[0].Ports[0].Feed = standin.Feed{Frames: frames, Hold: true, Lossless: true, Interval: 5 * time.Millisecond}
			blind(&host.Devices[1])
			m := standin.ForTest(t, host)
			d := newDaemon(t, m.Start, railPolicy("all", "")).start().ready(1)
			d.until("rails", "two ports", func(p policyStatus) bool { return len(p.Ports) == 2 })
			must(t, m.Release())
			d.untilMatched("rails", len(frames))
			i := d.snapshot("rails")
			if stall := i.found(t, "stall"); stall.Severity != "error" || !slices.Equal(i.Ports, []string{"mlx5_0:1", "mlx5_1:1"}) {
				t.Errorf("the incident is %+v", i)
			}
			wantGap(t, i.capture)
			if file := string(content(t, i.capture)); !strings.Contains(file, name) {
				t.Error("the file does not say why the port has no frames")
			}
			d.stop()
		})
	}
}

func TestADeviceWhosePortsComeLateIsTakenUp(t *testing.T) {
	c := newRails(t, 2, 0)
	move := func(from, to string) {
		must(t, c.Do(func() error { return os.Rename("/sys/class/infiniband/"+from, "/sys/class/infiniband/"+to) }))
	}
	move("mlx5_1/ports/1", "mlx5_1/hidden")
	move("mlx5_1", "mlx5_0/hidden")
	d := newDaemon(t, c.Start, railPolicy("all", "")).start().ready(1)
	move("mlx5_0/hidden", "mlx5_1")
	time.Sleep(7 * somePolls)
	move("mlx5_1/hidden", "mlx5_1/ports/1")
	d.ready(2)

	move("mlx5_1", "mlx5_0/hidden")
	if p := d.until("rails", "a port to go", func(p policyStatus) bool { return len(portsIn(p, "gone")) == 1 }); p.State != "capturing" || p.Error != "" {
		t.Errorf("the status is %+v", p)
	}
	d.stop()
}

func TestARecorderIsPlacedNearItsNIC(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	device := standin.ConnectX5(0)
	host := standin.Host{Devices: []standin.Device{device}, Files: map[string]string{"/sys/bus/pci/devices/" + device.PCI + "/numa_node": "0"}}
	// Without a source, only the recorder asks for a node.
	d := newDaemon(t, standin.ForTest(t, host).Start, railPolicy("all", "    source: none")).start()
	d.untilState("rails", "watching")
	if maps := content(t, fmt.Sprintf("/proc/%d/numa_maps", d.PID())); !strings.Contains(string(maps), " prefer:0") {
		t.Errorf("the daemon's memory is:\n%s", maps)
	}
	d.stop()
}

func TestAHostWithNoPortIsHealthyAndIdle(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	d := newDaemon(t, standin.ForTest(t, standin.Host{}).Start, railPolicy("all", "    triggers: [{counter: qp-errors}]")).start()
	if p := d.untilState("rails", "idle"); p.Error != "" || len(p.Ports) != 0 {
		t.Errorf("the status is %+v", p)
	}
	d.ask("status") // It fails for an unhealthy daemon.
	if _, err := d.try("snapshot"); err == nil || !strings.Contains(err.Error(), "no port") {
		t.Errorf("a snapshot gave %v", err)
	}
	d.stop()
}

func TestAnIncidentWithoutFramesOutlivesAKill(t *testing.T) {
	c := newRails(t, 1, 0)
	d := newDaemon(t, c.Start, "policies: [{name: rails, device: all, source: none, recorder: {after: 1h}, triggers: [{counter: qp-errors}]}]").start()
	d.untilState("rails", "watching")
	c.set(fatalCounter, 1)
	d.await("an unfinished file", func() bool {
		files := d.glob("rails/incidents/.*.pcapng")
		return len(files) > 0 && strings.Contains(string(content(t, files[0])), "rose from 0 to 1")
	})
	d.Signal(syscall.SIGKILL)
	d.AwaitExit()
	d.start().untilState("rails", "watching")
	if i := d.incident("rails", 1); !strings.Contains(string(content(t, i.capture)), "rose from 0 to 1") {
		t.Errorf("the incident is %+v", i)
	}
	d.stop()
}

func TestAPeerAnswersForThePortThatWasAsked(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	host := standin.Host{Devices: []standin.Device{standin.ConnectX5(0), standin.ConnectX5(1), standin.ConnectX5(2)}}
	for rail := range 2 {
		host.Devices[rail].Ports[0].Feed = standin.Feed{Frames: exchanges(railQP(rail), 0, 150, 4096), Lossless: true}
	}
	host.Devices[2].Ports[0] = standin.Port{InfiniBand: true, LID: 4}
	m := standin.ForTest(t, host)
	must(t, m.Run(exec.Command("ip", "link", "set", "lo", "up")))
	server := natslab.Start(t, natslab.Options{Launch: m.Start})
	// There is no room to join the ports.
	settings := fmt.Sprintf("disk_budget: 2MiB\nfleet: {url: %q, host: a}\n", server.URL())
	d := newDaemon(t, m.Start, settings+railPolicy("all", "    snap: full\n    arm: always")).start().ready(2).joined()
	d.untilMatched("rails", 600)
	o := operator{t, m.Start, server.URL(), t.TempDir()}
	o.fleet("snapshot", "--gid", "192.0.2.2")
	d.uploaded(1)
	listing := o.fleet("incidents", "--json")
	var listed []struct{ ID string }
	if must(t, json.Unmarshal([]byte(listing), &listed)); len(listed) != 1 || !strings.Contains(listing, "watched_ns") {
		t.Fatalf("the fleet has %s", listing)
	}
	o.fleet("fetch", listed[0].ID, "-o", o.folder)
	files, err := filepath.Glob(o.folder + "/*.pcapng.zst")
	if must(t, err); len(files) != 1 {
		t.Fatalf("fetch gave %v", files)
	}
	wantPSNs(t, "the upload", psnsTo(railQP(1), framesOf(t, files[0])), series(0, 150))
	d.stop()
}

func TestAFailureThatOnlyACounterShowsIsOneIncident(t *testing.T) {
	c := newRails(t, 1, 0)
	d := newDaemon(t, c.Start, `
policies:
  - {name: event, device: all, source: none, recorder: {after: 10ms}, triggers: [{event: qp-error}]}
  - {name: both, device: all, source: none, recorder: {after: 10ms}, triggers: [{event: qp-error}, {counter: qp-errors}]}`).start()
	d.untilState("both", "watching")
	c.set(fatalCounter, 1)
	d.incident("event", 1).firedBy(t, "event", "qp-error")
	time.Sleep(2 * somePolls)
	d.stop()
	if both := d.incidents("both"); len(both) != 1 || len(both[0].Triggers) != 1 {
		t.Errorf("one failure made %+v", both)
	}
}

func TestSourceNoneMakesIncidentsWithoutFrames(t *testing.T) {
	c := newRails(t, 2, 0)
	d := newDaemon(t, c.Start, railPolicy("all", "    source: none\n    triggers: [{counter: qp-errors}]")).start()
	d.until("rails", "two ports", func(p policyStatus) bool { return len(portsIn(p, "watching")) == 2 })
	for _, device := range []string{"mlx5_0", "mlx5_1"} {
		must(t, c.SetCounter(device, 1, fatalCounter, 1))
	}
	if i := d.incident("rails", 1); len(i.Ports) != 2 || len(i.Triggers) != 2 || i.Frames != 0 || !strings.Contains(i.Verdict, "source is none") {
		t.Errorf("the incident is %+v", i)
	} else {
		wantGap(t, i.capture)
	}
	d.stop()
}
