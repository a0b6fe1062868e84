package daemon

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const (
	briefVariable = "ROCECAP_TEST_BRIEF"
	// churnVariable asks for that many more QPs, such as 100000.
	churnVariable = "ROCECAP_TEST_CHURN"
	// briefFrames is what a job sends: three writes, and an ACK for each.
	briefFrames = 6
)

const journalPolicies = `
policies:
  - {name: event, device: all, source: none, recorder: {memory: 4MiB, after: 500ms}, triggers: [{event: qp-error}]}
  - {name: counter, device: all, source: none, recorder: {memory: 4MiB, after: 2s}, triggers: [{counter: qp-errors}]}`

func TestJournal(t *testing.T) {
	t.Parallel()
	env := []string{churnVariable + "=" + os.Getenv(churnVariable)}
	if !lab.InGuest() && !testing.Short() {
		brief := filepath.Join(t.TempDir(), "brief")
		if out, err := exec.Command(testenv.Program(t, "cc"), "-O2", "-o", brief, "testdata/brief.c", "-libverbs").CombinedOutput(); err != nil {
			testenv.Unavailable(t, "needs libibverbs-dev: "+string(out))
		}
		env = append(env, briefVariable+"="+brief)
	}
	lab.Run(t, lab.Test{NeedsBinary: true, NeedsTraffic: true, Env: env, Timeout: 20 * time.Minute, Guest: func(t *testing.T) {
		fabric, err := lab.StartFabric()
		must(t, err)
		addDevice(t, "rxe2")
		d := newDaemon(t, proc.Here, journalPolicies).start()
		d.untilPorts("rxe0:1 watching", "rxe1:1 watching", "rxe2:1 watching")
		addDevice(t, "rxe3")
		d.untilPorts("rxe0:1 watching", "rxe1:1 watching", "rxe2:1 watching", "rxe3:1 watching")

		t.Run("BriefJob", func(t *testing.T) { testBriefJob(t, d) })
		t.Run("FirstFrame", testFirstFrame)
		t.Run("ByNumber", func(t *testing.T) { testAskingByNumber(t, fabric) })
		t.Run("Failure", func(t *testing.T) { testFailureWithoutFrames(t, d, fabric) })
		t.Run("Drivers", func(t *testing.T) { testDriversComeAndGo(t, d) })
		t.Run("Churn", func(t *testing.T) { testChurn(t, d, fabric) })
		t.Run("Afterwards", func(t *testing.T) { testJournalOutlivesTheDaemon(t, d) })
		if lab.GuestKernel() == lab.Linux612 { // nothing in this depends on the kernel
			t.Run("WithoutBTF", func(t *testing.T) { testListingWithoutBTF(t, fabric) })
		}
	}})
}

func succeed(t *testing.T, argv ...string) []byte {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v: %s", argv, err, &stderr)
	}
	return out
}

func addDevice(t *testing.T, name string) {
	t.Helper()
	succeed(t, "sh", "-ec", `ip link add n$0 up type dummy; rdma link add $0 type rxe netdev n$0`, name)
}

func (d *daemon) untilPorts(want ...string) {
	d.t.Helper()
	d.until("event", fmt.Sprint("the ports ", want), func(p policyStatus) bool {
		var ports []string
		for _, port := range p.Ports {
			ports = append(ports, port.Port+" "+port.State)
		}
		slices.Sort(ports)
		return slices.Equal(ports, want) && p.Error == ""
	})
}

type journalStatus struct {
	Mode, Reason                string
	Modules                     []string
	Events, Listings, Unwritten int
	Lost                        *int `json:"events_lost"`
}

func (d *daemon) journal() journalStatus {
	d.t.Helper()
	var s struct{ Journal journalStatus }
	must(d.t, json.Unmarshal(d.ask("status", "--json"), &s))
	return s.Journal
}

// journaledQP spells out the fields of qps --json.
type journaledQP struct {
	Device, State, Comm, GID, Cgroup, Peer string
	LQPN, RQPN, PID, MTU, Timeout, Retries int
	PeerGID                                string `json:"peer_gid"`
	SQPSN                                  *int   `json:"sq_psn"`
	RQPSN                                  *int   `json:"rq_psn"`
	RNRRetries                             *int   `json:"rnr_retries"`
	TrafficClass                           int    `json:"traffic_class"`
	Job                                    struct{ Rank int }
	Created, Destroyed                     time.Time
	Gone                                   bool
	States                                 []struct {
		State, Cause string
		Time         time.Time
	}
}

func qpsOf(t *testing.T, listing []byte, comm string) (qps []journaledQP) {
	t.Helper()
	must(t, json.Unmarshal(listing, &qps))
	return slices.DeleteFunc(qps, func(q journaledQP) bool { return q.Comm != comm })
}

func since(t time.Time) string { return "--since=" + t.Format(time.RFC3339Nano) }

func testBriefJob(t *testing.T, d *daemon) {
	began := time.Now()
	d.Signal(syscall.SIGSTOP) // so that the job has gone, however slow the guest
	succeed(t, os.Getenv(briefVariable), "job", "brief")
	ended := time.Now()
	d.Signal(syscall.SIGCONT)
	qps := qpsOf(t, d.ask("qps", "--json", since(began)), "brief")
	if len(qps) != 2 {
		t.Fatalf("%+v", qps)
	}
	got, peer := qps[0], qps[1]
	t.Logf("the QP lived for %s", got.Destroyed.Sub(got.Created))
	times, states := []time.Time{began, got.Created}, ""
	for _, change := range got.States {
		times, states = append(times, change.Time), states+" "+change.State+change.Cause
	}
	if times = append(times, got.Destroyed, ended); !slices.IsSortedFunc(times, time.Time.Compare) || states != " INIT RTR RTS" {
		t.Errorf("it went through%s, at %v", states, times)
	}
	want := journaledQP{
		Device: "rxe0", State: "RTS", Comm: "brief", GID: lab.A.Address, PeerGID: lab.B.Address, LQPN: peer.RQPN, RQPN: peer.LQPN, PID: peer.PID,
		MTU: 2048, Timeout: 22, Retries: 5, RNRRetries: new(0), SQPSN: new(0), RQPSN: new(0x777), TrafficClass: 104, Gone: true,
		Created: got.Created, Destroyed: got.Destroyed, States: got.States,
	}
	if !reflect.DeepEqual(got, want) || got.PID == 0 {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
	if later := qpsOf(t, d.ask("qps", "--json", since(ended)), "brief"); len(later) != 0 {
		t.Errorf("since its end: %+v", later)
	}
}

func testFirstFrame(t *testing.T) {
	path, brief := filepath.Join(t.TempDir(), "brief.pcapng"), os.Getenv(briefVariable)
	capture := proc.Start(t, proc.Here, exec.Command(lab.Binary(t), "capture", "-i", lab.A.Device, "-w", path, "comm wanted or comm second"))
	capture.AwaitStderr("capturing on")
	succeed(t, brief, "job", "other")
	began := time.Now()
	succeed(t, brief, "job", "wanted")
	ended := time.Now()
	succeed(t, brief, "job", "other")
	succeed(t, brief, "job", "second")
	capture.Signal(syscall.SIGINT)
	capture.WantExit(0)
	if want := fmt.Sprintf(" %d matched, %[1]d written, 0 dropped", 2*briefFrames); !strings.Contains(capture.Stderr(), want) {
		t.Errorf("no %q in %s", want, capture.Stderr())
	}
	var psns []int
	for line := range strings.Lines(string(succeed(t, lab.Binary(t), "read", path, "--json", "-f", "comm wanted"))) {
		var frame struct {
			PSN  int
			Time time.Time
		}
		must(t, json.Unmarshal([]byte(line), &frame))
		if psns = append(psns, frame.PSN); frame.Time.Before(began) || frame.Time.After(ended) {
			t.Errorf("a frame of another job: %s", line)
		}
	}
	if !slices.Equal(psns, []int{0, 0, 1, 1, 2, 2}) {
		t.Errorf("the file has the job's PSNs %v", psns)
	}
}

func testFailureWithoutFrames(t *testing.T, d *daemon, fabric lab.Fabric) {
	began := time.Now()
	must(t, fabric.Rping(t.Context(), 2)) // a clean disconnect, which must fire nothing even beside a failure
	if qps := qpsOf(t, d.ask("qps", "--json", since(began)), "rping"); len(qps) != 2 || qps[0].State != "ERR" || qps[0].Peer != lab.B.Address+":7174" {
		t.Errorf("the QPs of rping are %+v", qps)
	}
	must(t, os.Setenv("OMPI_COMM_WORLD_RANK", "5")) //nolint:usetesting // the guest runs only this test
	job, err := fabric.Connect(t.Context(), lab.Workload{Verb: lab.Write, Name: "train", Timeout: 14, Retries: 2})
	must(t, err)
	succeed(t, lab.Binary(t), "qps", "--socket", d.path("socket")) // by when the daemon has read the rank
	must(t, fabric.Drop(lab.A))
	outcome, err := job.Run()
	must(t, err)
	must(t, job.Close())
	must(t, fabric.Heal())
	if len(outcome.Failures) != 1 {
		t.Fatalf("the job ended with %+v", outcome)
	}
	c := job.Connections[0]
	want := fmt.Sprintf("error: QP %#x of rxe0 (train, pid %d, rank 5) to %s QP %#x was put in the error state", c.RequesterQPN, job.PID, lab.B.Address, c.ResponderQPN)
	for _, policy := range []string{"event", "counter"} {
		in := d.incident(policy, 1)
		var report struct{ Verdict string }
		path := strings.TrimSuffix(d.published(policy + "/incidents/*.json")[0], ".json") + ".pcapng"
		out, _ := exec.Command(lab.Binary(t), "analyze", "--json", path).Output() // Its status tells of the fault.
		must(t, json.Unmarshal(out, &report))
		if !strings.HasPrefix(in.Verdict, want) || report.Verdict != in.Verdict || strings.Contains(fmt.Sprint(in.Triggers), "rping") {
			t.Errorf("%s: the verdict is\n%s\nand analyze says\n%s\nwant %s\nafter %+v", policy, in.Verdict, report.Verdict, want, in.Triggers)
		}
	}
}

func testDriversComeAndGo(t *testing.T, d *daemon) {
	follows := func(want bool) func() bool {
		return func() bool {
			modules := d.journal().Modules
			return slices.Contains(modules, "mlx5_core") == want && slices.Contains(modules, "mlx5_ib") == want
		}
	}
	for range 2 {
		succeed(t, "modprobe", "mlx5_ib")
		d.await("probes on mlx5", follows(true))
		succeed(t, "modprobe", "--remove", "mlx5_ib") // which the probes must not hinder
		d.await("no probes on mlx5", follows(false))
	}
	succeed(t, "rdma", "link", "delete", "rxe2")
	succeed(t, "rdma", "dev", "set", "rxe3", "name", "rxe4")
	d.untilPorts("rxe0:1 watching", "rxe1:1 watching", "rxe2:1 gone", "rxe4:1 watching")
}

func testChurn(t *testing.T, d *daemon, fabric lab.Fabric) {
	const ringHolds = 12_500 // at most
	churn := func(qps int) { succeed(t, os.Getenv(briefVariable), "churn", strconv.Itoa(qps)) }
	// Each QP is an event at its creation and one at its end.
	accounted := func(before journalStatus, events int) (lost int) {
		t.Helper()
		after := d.journal()
		read, lost := after.Events-before.Events, *after.Lost-*before.Lost
		t.Logf("of %d events, %d were read and %d lost; %d changes were not written", events, read, lost, after.Unwritten)
		if read+lost != events {
			t.Error("events are unaccounted for")
		}
		return lost
	}
	if qps, _ := strconv.Atoi(os.Getenv(churnVariable)); qps > 0 {
		before := d.journal()
		churn(qps)
		accounted(before, 2*qps)
	}
	before, began := d.journal(), time.Now()
	if churn(500); accounted(before, 1000) != 0 || len(qpsOf(t, d.ask("qps", "--json", since(began)), "brief")) != 500 {
		t.Error("not every QP is in the journal")
	}

	// A job starts while the ring is full, so only a listing can find it.
	before = d.journal()
	d.Signal(syscall.SIGSTOP)
	churn(ringHolds / 2)
	job, err := fabric.Connect(t.Context(), lab.Workload{Name: "unseen"})
	must(t, err)
	d.Signal(syscall.SIGCONT)
	accounted(before, ringHolds/2*2+2*4)
	d.AwaitStderr("the QP journal lost events")
	d.await("a listing", func() bool {
		var journal []byte
		for _, path := range d.journalFiles() {
			part, _ := exec.Command("zstd", "-dc", path).Output() // The last frame may be half written.
			journal = append(journal, part...)
		}
		return strings.Contains(string(journal), `"comm":"unseen"`)
	})
	must(t, job.Close())
}

func (d *daemon) journalFiles() []string {
	paths, _ := filepath.Glob(filepath.Join(d.directory, ".state", "journal-*"))
	return paths
}

func testJournalOutlivesTheDaemon(t *testing.T, d *daemon) {
	began := time.Now()
	succeed(t, os.Getenv(briefVariable), "job", "last")
	d.stop()
	qps := qpsOf(t, succeed(t, lab.Binary(t), "qps", "rxe1", "--json", "--directory", d.directory, since(began)), "last")
	if len(qps) != 1 || qps[0].PeerGID != lab.A.Address || qps[0].Destroyed.IsZero() {
		t.Errorf("%+v", qps)
	}
	if incidents := d.published("*/incidents/*.json"); len(incidents) != 2 {
		t.Errorf("one failure made the incidents %q", incidents)
	}
}

func testListingWithoutBTF(t *testing.T, fabric lab.Fabric) {
	d := newDaemon(t, proc.Here, "policies: [{name: p, device: rxe0, filter: comm train, recorder: {memory: 4MiB}}]")
	d.prefix = []string{"unshare", "--mount", "sh", "-ec", `mount -t tmpfs none /sys/kernel/btf; exec "$@"`, "sh"}
	d.start().ready(1)
	if s := d.journal(); s.Mode != "listing" || !strings.Contains(s.Reason, "no BTF") || s.Lost != nil {
		t.Errorf("%+v", s)
	}
	job, err := fabric.Connect(t.Context(), lab.Workload{Verb: lab.Write, Name: "train"})
	must(t, err)
	listings := d.journal().Listings
	d.await("listings", func() bool { return d.journal().Listings > listings+2 })
	must(t, job.Close())
	d.await("the QP's end", func() bool {
		qps := qpsOf(t, d.ask("qps", "--json", "--since", "10m"), "train")
		return len(qps) == 1 && !qps[0].Destroyed.IsZero()
	})
	d.stop()
}
