package daemon

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const nvmeIncident = "nvme.pcapng"

// Each failure has a policy of its own, so that none cools down another's triggers. The order matters all the same:
// every failure puts a QP in error, and RNR exhaustion moves a counter of the class qp-errors.
// An incident must last until the next listing of QPs to name a process that has only just started.
const labPolicies = `
policies:
  - name: black-hole
    device: rxe0
    snap: full
    recorder: {memory: 8MiB, before: 5m, after: 3s}
    triggers: [{counter: qp-errors, cooldown: 1h}]
  - name: bad-key
    device: rxe0
    recorder: {memory: 8MiB, before: 5m, after: 500ms}
    triggers: [{event: qp-error, cooldown: 1s}]
  - name: rnr
    device: rxe0
    recorder: {memory: 8MiB, before: 5m, after: 3s}
    triggers: [{counter: retry_rnr_exceeded_err, cooldown: 1h}]
  - name: nvme
    device: rxe0
    snap: full
    recorder: {memory: 8MiB, before: 3s, after: 500ms}
    triggers: [{event: stall, cooldown: 1s}]`

func TestSoftRoCE(t *testing.T) {
	for _, program := range []string{"ip", "rdma", "ss", "ib_write_bw", "ib_read_bw", "ib_send_bw", "tshark", "nats-server"} {
		testenv.Program(t, program)
	}
	t.Parallel()
	lab.Run(t, lab.Test{
		NeedsBinary: true, NeedsTraffic: true, Timeout: 10 * time.Minute,
		Guest: func(t *testing.T) {
			fabric, err := lab.StartFabric()
			must(t, err)
			t.Run("CleanRuns", func(t *testing.T) { testCleanRuns(t, fabric) })
			t.Run("Failures", func(t *testing.T) { testFailures(t, fabric) })
			if lab.GuestKernel() == lab.Linux612 { // nothing in these depends on the kernel
				t.Run("Timeline", testTimelineOnSoftRoCE)
				t.Run("Fleet", func(t *testing.T) { testFleetOnSoftRoCE(t, fabric) })
				t.Run("TenFailures", func(t *testing.T) { testTenFailures(t, fabric) })
			}
		},
		Host: func(t *testing.T, exchange string) {
			path := filepath.Join(exchange, nvmeIncident)
			if nvmeFrames(t, path) == 0 {
				t.Error("tshark decodes no NVMe command in the incident")
			}
		},
	})
}

// startShipped runs the configuration that the packages install.
func startShipped(t *testing.T) *daemon {
	t.Helper()
	d := newDaemon(t, proc.Here, "")
	example := string(content(t, filepath.Join(testenv.RepoDir(t), "examples", "config.yaml")))
	for key, value := range map[string]string{"directory": d.directory, "socket": d.path("socket"), "device": lab.A.Device} {
		setting := regexp.MustCompile(`(?m)^([ -]*` + key + `:) *\S+`)
		if !setting.MatchString(example) {
			example += "\n" + key + ": default\n"
		}
		example = setting.ReplaceAllString(example, "$1 "+value)
	}
	d.writeConfig(example)
	return d.start().ready(1)
}

func testCleanRuns(t *testing.T, fabric lab.Fabric) {
	d := startShipped(t)
	perftest(t, "ib_write_bw")
	perftest(t, "ib_read_bw")
	perftest(t, "ib_send_bw")
	must(t, fabric.Rping(t.Context(), 5)) // a disconnect through CM takes the QP through the error state
	time.Sleep(2 * time.Second)           // QPs are listed once a second
	for _, p := range d.status().Policies {
		if p.State != "capturing" || p.Matched < 600 || p.Suppressed != 0 {
			t.Errorf("the status is %+v", p)
		}
	}
	d.stop() // which finishes any open incident
	for _, path := range d.published("*/incidents/*.json") {
		i := readIncident(t, path)
		t.Errorf("clean runs made an incident: %+v, %+v", i.Triggers, i.Analysis.Findings)
	}
}

func perftest(t *testing.T, program string) {
	t.Helper()
	// Under emulation, perftest's own ACK timeout of 67 ms passes with nothing lost.
	options := []string{"-x", "1", "-F", "-n", "100", "-s", "2000", "-t", "4", "-u", "18"}
	server := exec.CommandContext(t.Context(), program, slices.Concat(options, []string{"-d", lab.B.Device})...)
	must(t, server.Start())
	proc.Eventually(t, program+" to listen", func() bool {
		out, _ := exec.Command("ss", "-ltn").Output()
		return bytes.Contains(out, []byte(":18515"))
	})
	client := exec.CommandContext(t.Context(), program, slices.Concat(options, []string{"-d", lab.A.Device, "127.0.0.1"})...)
	if out, err := client.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", program, err, out)
	}
	must(t, server.Wait())
}

func testFailures(t *testing.T, fabric lab.Fabric) {
	d := newDaemon(t, proc.Here, labPolicies).start().ready(4)
	for _, scenario := range []struct {
		name string
		test func(*testing.T, *daemon, lab.Fabric)
	}{{"BadKey", testBadKey}, {"BlackHole", testBlackHole}, {"RNR", testRNR}, {"NVMeOutage", testNVMeOutage}} {
		t.Run(scenario.name, func(t *testing.T) {
			own := *d
			own.t = t
			scenario.test(t, &own, fabric)
		})
	}
	d.stop()
}

func connect(t *testing.T, fabric lab.Fabric, w lab.Workload) *lab.Traffic {
	t.Helper()
	traffic, err := fabric.Connect(t.Context(), w)
	must(t, err)
	t.Cleanup(func() { _ = traffic.Close() }) // the context has killed it
	return traffic
}

func runToFailure(t *testing.T, traffic *lab.Traffic, status string) {
	t.Helper()
	outcome, err := traffic.Run()
	must(t, err)
	if len(outcome.Failures) != 1 || outcome.Failures[0].Status != status {
		t.Fatalf("the application saw %+v, want %q", outcome, status)
	}
}

// wantBlamed checks that the incident names the frame that failed, and the process that sent it.
func wantBlamed(t *testing.T, i incident, kind string, traffic *lab.Traffic, name string, psn int) {
	t.Helper()
	qp := traffic.Connections[0]
	if !slices.ContainsFunc(i.Analysis.Findings, func(f finding) bool {
		return f.Kind == kind && f.Severity == "error" && f.QPN == qp.ResponderQPN && f.PSN == psn &&
			f.Owner.PID == traffic.PID && f.Owner.Comm == name && strings.Contains(f.Summary, name)
	}) {
		t.Errorf("the findings are %+v, want the error %s of %s (%d) at PSN %d of %+v", i.Analysis.Findings, kind, name, traffic.PID, psn, qp)
	}
	if !strings.Contains(i.Verdict, name) {
		t.Errorf("the verdict is not about %s: %s", name, i.Verdict)
	}
	if !slices.Contains(i.QPs, struct{ LQPN uint32 }{qp.RequesterQPN}) {
		t.Errorf("the QPs %+v lack %d", i.QPs, qp.RequesterQPN)
	}
}

// sentBy returns the PSNs of a workload's requests. Both ends may have one QPN, so ACKs are told by their sender.
func sentBy(t *testing.T, traffic *lab.Traffic, i incident) []int {
	t.Helper()
	const lastSourceByte = 14 + 15
	fromA := slices.DeleteFunc(framesOf(t, i.capture), func(frame []byte) bool { return frame[lastSourceByte] != 1 })
	return psnsTo(traffic.Connections[0].ResponderQPN, fromA)
}

func testBadKey(t *testing.T, d *daemon, fabric lab.Fabric) {
	traffic := connect(t, fabric, lab.Workload{Name: "stale-key", Verb: lab.Write, Messages: 5, FirstPSN: 1000, BadKey: true})
	runToFailure(t, traffic, "remote access error")
	i := d.incident("bad-key", 1)
	i.firedBy(t, "event", "qp-error")
	wantBlamed(t, i, "remote-access", traffic, "stale-key", 1004)
	wantPSNs(t, "requests", slices.Compact(sentBy(t, traffic, i)), series(1000, 5))
}

func testBlackHole(t *testing.T, d *daemon, fabric lab.Fabric) {
	const good, first = 20, 2000
	traffic := connect(t, fabric, lab.Workload{Name: "trainer", Messages: good + 1, PauseAt: good, FirstPSN: first, Timeout: 17})
	_, err := traffic.Run()
	must(t, err)
	before := sentPackets(t)
	must(t, fabric.Drop(lab.A))
	runToFailure(t, traffic, "transport retry counter exceeded")
	must(t, fabric.Heal())
	tries := sentPackets(t) - before
	must(t, traffic.Close()) // as a job does that has failed

	i := d.incident("black-hole", 1)
	if f := i.firedBy(t, "counter", "retry_exceeded_err"); f.Before != 0 || f.After != 1 {
		t.Errorf("the trigger is %+v", f)
	}
	wantBlamed(t, i, "stall", traffic, "trainer", first+good)
	psns := sentBy(t, traffic, i)
	failed := slices.Index(psns, first+good)
	if failed < 0 || tries < 6 {
		t.Fatalf("the driver counts %d tries, and the incident has the PSNs %v", tries, psns)
	}
	wantPSNs(t, "retries", psns[failed:], slices.Repeat([]int{first + good}, tries))
	wantPSNs(t, "good frames", slices.Compact(psns[:failed]), series(first, good))
}

func sentPackets(t *testing.T) (n int) {
	t.Helper()
	time.Sleep(200 * time.Millisecond) // for 10 ms, the kernel repeats what it told the daemon's last poll
	_, err := fmt.Sscan(string(content(t, "/sys/class/infiniband/"+lab.A.Device+"/ports/1/hw_counters/sent_pkts")), &n)
	must(t, err)
	return n
}

func testRNR(t *testing.T, d *daemon, fabric lab.Fabric) {
	traffic := connect(t, fabric, lab.Workload{Name: "hasty", Messages: 4, Receives: 3, RNRRetries: 4, FirstPSN: 3000})
	runToFailure(t, traffic, "RNR retry counter exceeded")
	i := d.incident("rnr", 1)
	i.firedBy(t, "counter", "retry_rnr_exceeded_err")
	wantBlamed(t, i, "rnr", traffic, "hasty", 3003)
	wantPSNs(t, "requests", sentBy(t, traffic, i), []int{3000, 3001, 3002, 3003, 3003, 3003, 3003, 3003})
}

func testNVMeOutage(t *testing.T, d *daemon, fabric lab.Fabric) {
	disk, disconnect, err := fabric.ConnectNVMe(t.Context())
	must(t, err)
	// A write's command takes two frames, and tshark decodes only those that take one.
	read := func(blocks int) *exec.Cmd {
		return exec.Command("dd", "if="+disk, "of=/dev/null", "bs=4k", fmt.Sprint("count=", blocks), "iflag=direct")
	}
	// The handshake falls out of the time that the policy keeps, and out of each flow's last frames.
	must(t, read(100).Run())
	time.Sleep(4 * time.Second)
	must(t, read(10).Run())
	earlier := len(d.incidents("nvme"))

	must(t, fabric.Drop(lab.A))
	stuck := read(1)
	must(t, stuck.Start())
	i := d.incident("nvme", earlier+1)
	must(t, fabric.Heal())
	_ = stuck.Wait() // whether the read outlives the outage is up to the kernel
	must(t, disconnect())

	i.firedBy(t, "event", "stall")
	if !slices.ContainsFunc(i.Analysis.Findings, func(f finding) bool { return f.Kind == "stall" && f.Owner.Comm == "nvme_rdma" }) {
		t.Errorf("the findings are %+v, want a stall of nvme_rdma", i.Analysis.Findings)
	}
	must(t, os.WriteFile(filepath.Join(lab.Exchange, nvmeIncident), content(t, i.capture), 0o644))
}
