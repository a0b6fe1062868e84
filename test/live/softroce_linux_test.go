package live

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

// These tests run in a guest, from TestOtherKernels.

func captureDevice(t *testing.T, args ...string) *process {
	t.Helper()
	args = append([]string{"capture", "-d", lab.A.Device, "-w", captureFile, "--stats-json", statsFile}, args...)
	return run(t, proc.Here, rocecap(t, args...))
}

// counted returns the frames that the driver says it has sent and received, once those numbers rest.
func counted(t *testing.T) (frames [2]int) {
	t.Helper()
	proc.Eventually(t, "the fabric to fall quiet", func() bool {
		last := frames
		time.Sleep(300 * time.Millisecond)
		for i, name := range []string{"sent_pkts", "rcvd_pkts"} {
			text, err := os.ReadFile(filepath.Join("/sys/class/infiniband", lab.A.Device, "ports/1/hw_counters", name))
			must(t, err)
			frames[i], err = strconv.Atoi(strings.TrimSpace(string(text)))
			must(t, err)
		}
		return frames == last && last != [2]int{}
	})
	return frames
}

func background(t *testing.T, program string, args ...string) *proc.Process {
	t.Helper()
	return proc.Start(t, proc.Here, exec.Command(program, args...))
}

func perftest(t *testing.T) {
	t.Helper()
	common := []string{"-x", "1", "-F", "-n", "100", "-s", "10000", "-t", "4"}
	server := background(t, "ib_write_bw", append(common, "-d", lab.B.Device)...)
	proc.Eventually(t, "perftest to listen", func() bool {
		sockets, _ := exec.Command("ss", "-ltn").Output()
		return strings.Contains(string(sockets), ":18515")
	})
	if out, err := exec.CommandContext(t.Context(), "ib_write_bw", append(common, "-d", lab.A.Device, "127.0.0.1")...).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	must(t, server.Wait())
}

func testEveryCountedFrameIsWritten(t *testing.T) {
	fabric, err := lab.StartFabric()
	must(t, err)
	must(t, fabric.Rping(t.Context(), 1))
	for name, work := range map[string]func(*testing.T){
		"rping":    func(t *testing.T) { must(t, fabric.Rping(t.Context(), 20)) },
		"perftest": perftest,
		"NVMe-oF": func(t *testing.T) {
			disk, disconnect, err := fabric.ConnectNVMe(t.Context())
			must(t, err)
			must(t, exec.Command("dd", "if=/dev/zero", "of="+disk, "bs=64k", "count=8", "oflag=direct").Run())
			must(t, disconnect())
		},
	} {
		t.Run(name, func(t *testing.T) {
			before := counted(t)
			capture := captureDevice(t).ready()
			start := time.Now()
			work(t)
			after := counted(t)
			records := capture.interrupt().records()
			want := [2]int{after[0] - before[0], after[1] - before[1]}
			if got := [2]int{len(framesGoing(outbound, records)), len(framesGoing(inbound, records))}; got != want || got[0] == 0 {
				t.Errorf("wrote %v frames out and in, and the driver counted %v", got, want)
			}
			t.Logf("%v frames out and in", want)
			wantTimes(t, records, start)
		})
	}
}

// listedQP is a QP as iproute2 shows it.
type listedQP struct {
	LQPN, RQPN uint32
	PID        int
	State      string
}

func connectedQP(t *testing.T, pid int) (qp listedQP) {
	t.Helper()
	proc.Eventually(t, "a job to connect", func() bool {
		text, err := exec.Command("rdma", "-j", "res", "show", "qp", "link", lab.A.Device+"/1").Output()
		must(t, err)
		var qps []listedQP
		must(t, json.Unmarshal(text, &qps))
		i := slices.IndexFunc(qps, func(qp listedQP) bool { return qp.PID == pid && qp.State == "RTS" })
		if i >= 0 {
			qp = qps[i]
		}
		return i >= 0
	})
	return qp
}

// job is an endless rping that is kept stopped between short runs.
type job struct {
	*proc.Process
	qp listedQP
}

func startJob(t *testing.T, program string, port int) job {
	t.Helper()
	common := []string{"-a", lab.B.Address, "-p", strconv.Itoa(port)}
	background(t, "rping", append(common, "-s")...)
	proc.Eventually(t, "rping to listen", func() bool {
		ids, _ := exec.Command("rdma", "res", "show", "cm_id").Output()
		return strings.Contains(string(ids), ":"+strconv.Itoa(port))
	})
	client := background(t, program, append(common, "-c", "-I", lab.A.Address)...)
	j := job{client, connectedQP(t, client.PID())}
	j.Signal(syscall.SIGSTOP)
	return j
}

func (j job) runBriefly(t *testing.T) {
	t.Helper()
	before := counted(t)
	for counted(t) == before {
		j.Signal(syscall.SIGCONT)
		time.Sleep(200 * time.Millisecond)
		j.Signal(syscall.SIGSTOP)
	}
}

// frames returns the job's frames that went one way.
func (j job) frames(d direction, records []record) [][]byte {
	want := map[direction]uint32{inbound: j.qp.LQPN, outbound: j.qp.RQPN}[d]
	return slices.DeleteFunc(framesGoing(d, records), func(frame []byte) bool {
		var p roce.Packet
		return !p.Parse(frame) || p.QPN != want
	})
}

func testOwnerFilters(t *testing.T) {
	_, err := lab.StartFabric()
	must(t, err)
	// One spare QP at the far end makes each job's remote QPN the next job's local one, so that a test of the
	// wrong direction picks up the wrong job.
	spare := background(t, "ibv_rc_pingpong", "-d", lab.B.Device, "-g", "1", "-p", "18600")
	proc.Eventually(t, "the spare QP", func() bool {
		qps, _ := exec.Command("rdma", "res", "show", "qp").Output()
		return strings.Contains(string(qps), "pid "+strconv.Itoa(spare.PID()))
	})
	rping, err := exec.LookPath("rping")
	must(t, err)
	latecomer := filepath.Join(t.TempDir(), "latecomer")
	must(t, os.Symlink(rping, latecomer))

	jobs := []job{startJob(t, rping, 7001), startJob(t, rping, 7002)}
	byName := captureDevice(t, "--source", "packet", "--no-context", "comm latecomer").ready()
	byNameInKernel := captureDevice(t, "--no-context", "comm latecomer").ready()
	jobs = append(jobs, startJob(t, latecomer, 7003))
	if jobs[1].qp.LQPN == jobs[1].qp.RQPN {
		t.Fatalf("both ends have one QPN, which would hide mistakes: %+v", jobs[1].qp)
	}
	// The guard against XDP goes by these, since a job may have no QP that can be listed.
	users, err := rdma.Users(lab.A.Device)
	must(t, err)
	for _, j := range jobs {
		if !slices.ContainsFunc(users, func(o packet.Owner) bool { return o.PID == j.PID() }) {
			t.Errorf("pid %d is not among the device's users %+v", j.PID(), users)
		}
	}
	if slices.ContainsFunc(users, func(o packet.Owner) bool { return o.Kernel || o.PID == 0 || o.PID == spare.PID() }) {
		t.Errorf("the device's users %+v include the kernel, or another device's", users)
	}
	counted(t)
	all := captureDevice(t).ready()
	byPID := captureDevice(t, "--no-context", "pid "+strconv.Itoa(jobs[1].PID())).ready()
	for _, j := range jobs {
		j.runBriefly(t)
	}

	everything, chosen := all.interrupt().records(), byPID.interrupt().records()
	for _, d := range directions {
		want := jobs[1].frames(d, everything)
		if len(want) == 0 || len(want) == len(framesGoing(d, everything)) {
			t.Fatalf("the job has %d frames of %d in direction %d", len(want), len(framesGoing(d, everything)), d)
		}
		wantFrames(t, framesGoing(d, chosen), want)
	}
	for _, capture := range []*process{byName, byNameInKernel} {
		records := capture.interrupt().records()
		in, out := len(jobs[2].frames(inbound, records)), len(jobs[2].frames(outbound, records))
		if in == 0 || out == 0 || in+out != len(records) {
			t.Errorf("of %d frames, %d came to the new QP and %d left it", len(records), in, out)
		}
		if file, _ := os.ReadFile(capture.Path(captureFile)); !strings.Contains(string(file), "comm=latecomer") {
			t.Error("the file's QP table lacks the new QP")
		}
	}
}

func testVerbsOnSoftRoCE(t *testing.T) {
	_, err := lab.StartFabric()
	must(t, err)
	captureDevice(t, "--source", "verbs").refuses(1, lab.A.Device, "sniffer", "tc")
	if said := run(t, proc.Here, rocecap(t, "doctor", lab.A.Device)).exits(0).Stdout(); !strings.Contains(said, "QPs come from the journal") {
		t.Errorf("doctor said:\n%s", said)
	}
}
