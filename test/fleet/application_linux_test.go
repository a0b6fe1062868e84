package fleet

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const preloadVariable = "ROCECAP_LAB_PRELOAD"

// application is a program that others wrote, whose client runs until its connection fails.
type application struct {
	program        string
	client, server lab.End
	// complaint is part of what the client prints then.
	complaint string
}

// commandLine is the server's. The client's has the server's address too.
func (a application) commandLine(end lab.End, port int) string {
	switch a.program {
	case "ucx_perftest":
		return fmt.Sprintf("env UCX_TLS=rc_verbs,ud_verbs UCX_NET_DEVICES=%s:1 UCX_IB_GID_INDEX=1 UCX_UD_VERBS_ETH_DGID_CHECK=n "+
			"ucx_perftest -p %d -t ucp_put_bw -s 1024 -n 100000000", end.Device, port)
	case "ibv_rc_pingpong":
		return fmt.Sprintf("ibv_rc_pingpong -d %s -g 1 -p %d -e -s 1024 -n 100000000", end.Device, port)
	default:
		return fmt.Sprintf("%s -d %s -x 1 -p %d -F -s 1024 -t 1 -D 1000", a.program, end.Device, port)
	}
}

// buildPreload returns the entry for the guest's environment.
func buildPreload(t *testing.T) string {
	library := filepath.Join(t.TempDir(), "retries.so")
	cmd := exec.Command(testenv.Program(t, "cc"), "-O2", "-Wall", "-Werror", "-shared", "-fPIC", "testdata/retries.c", "-o", library)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return preloadVariable + "=" + library
}

// job is an application that has been started.
type job struct {
	application
	t                            *testing.T
	port                         int
	clientProcess, serverProcess *proc.Process
	// qp is the client's, as the kernel first listed it.
	qp listedQP
}

func (j *job) start(end lab.End, more string, output *os.File) *proc.Process {
	// They poll without rest, and the guest has one processor.
	cmd := onHost(end.Host, strings.Fields("nice -n 19 stdbuf -oL "+j.commandLine(end, j.port)+" "+more)...)
	cmd.Env = append(os.Environ(), "LD_PRELOAD="+os.Getenv(preloadVariable))
	if output != nil {
		cmd.Stdout, cmd.Stderr = output, output
	}
	return proc.Start(j.t, proc.Here, cmd)
}

func (a application) log() string { return filepath.Join("logs", a.program+".log") }

// startJobs returns when each client has sent some requests.
func startJobs(t *testing.T, applications []application, firstPort int) (jobs []*job) {
	for n, a := range applications {
		j := &job{application: a, t: t, port: firstPort + n}
		j.serverProcess = j.start(a.server, "", nil)
		jobs = append(jobs, j)
	}
	for _, j := range jobs {
		j.serverProcess.Await("the server to listen", func() bool { return listening(t, j.port) })
	}
	for _, j := range jobs {
		output, err := os.Create(filepath.Join(home, j.log()))
		must(t, err)
		j.clientProcess = j.start(j.client, "127.0.0.1", output) // they swap their QPNs over TCP
		must(t, output.Close())
	}
	for _, j := range jobs {
		j.clientProcess.Await("the client to send", j.hasSent)
	}
	return jobs
}

func listening(t *testing.T, port int) bool {
	sockets := string(content(t, "/proc/net/tcp")) + string(content(t, "/proc/net/tcp6"))
	return slices.ContainsFunc(strings.Split(sockets, "\n"), func(line string) bool {
		fields := strings.Fields(line)
		return len(fields) > 3 && strings.HasSuffix(fields[1], fmt.Sprintf(":%04X", port)) && fields[3] == "0A"
	})
}

func (j *job) hasSent() bool {
	const enough = 100
	time.Sleep(200 * time.Millisecond) // or the listings would leave the job no time
	for _, qp := range listQPs(j.t, j.client) {
		if qp.PID != j.clientProcess.PID() || qp.Type != "RC" || qp.State != "RTS" {
			continue
		}
		if j.qp.LQPN == 0 {
			j.qp = qp
		}
		return (qp.PSN-j.qp.PSN)%(1<<24) >= enough
	}
	return false
}

// awaitFailure waits for the client to give up, and then ends the server, as a job's launcher would.
func (j *job) awaitFailure() failure {
	j.clientProcess.AwaitExit()
	j.serverProcess.Kill()
	if said := string(content(j.t, filepath.Join(home, j.log()))); !strings.Contains(said, j.complaint) {
		j.t.Fatalf("%s ended without saying %q:\n%s", j.program, j.complaint, said)
	}
	return failure{From: j.client, To: j.server, QPN: j.qp.LQPN, PeerQPN: j.qp.RQPN, PID: j.clientProcess.PID(), Log: j.log()}
}
