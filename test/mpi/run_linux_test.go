package mpi

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func buildJob(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "job")
	if out, err := exec.Command(testenv.Program(t, "mpicc.openmpi"), "-Wall", "-Werror", "testdata/job.c", "-o", path).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return path
}

// runJob returns what the ranks printed.
func runJob(t *testing.T, launch proc.Launcher, args ...string) string {
	cmd := exec.Command(testenv.Program(t, "mpirun.openmpi"),
		append([]string{"--allow-run-as-root", "--oversubscribe", "--timeout", "200", "--mca", "mpi_yield_when_idle", "1"}, args...)...)
	// hwloc would look for X servers.
	cmd.Env = append(os.Environ(), "HOME="+t.TempDir(), "HWLOC_COMPONENTS=-gl")
	job := proc.StartGroup(t, launch, cmd)
	must(t, job.Wait())
	return job.Stdout()
}

// capture runs until the result is called.
func capture(t *testing.T, launch proc.Launcher, ready string, command ...string) (stop func()) {
	p := proc.Start(t, launch, exec.Command(command[0], command[1:]...))
	p.AwaitStderr(ready)
	return func() {
		time.Sleep(200 * time.Millisecond)
		p.Signal(syscall.SIGINT)
		p.WantExit(0)
	}
}

func tcpdump(t *testing.T, launch proc.Launcher, netdev, path, filter string) (stop func()) {
	return capture(t, launch, "listening on", testenv.Program(t, "tcpdump"), "-i", netdev, "--immediate-mode", "-B", "131072", "-s", "70000", "-Z", "root", "-w", path, filter)
}

func TestOpenMPIOverTCP(t *testing.T) {
	testenv.Root(t)
	job := buildJob(t)
	for name, c := range map[string]struct{ netdev, other, address string }{
		"IPv4": {"lo", "6", "192.0.2.1"}, "IPv6": {"any", "4", "2001:db8::1"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			net, err := netlab.New(netlab.Options{})
			must(t, err)
			defer func() { must(t, net.Close()) }()
			proc.Run(t, net.Start, exec.Command("sh", "-c", "ip address add 192.0.2.1/24 dev near && ip address add 2001:db8::1/64 dev near nodad")).WantExit(0)
			path := filepath.Join(t.TempDir(), "job.pcap")
			stop := tcpdump(t, net.Start, c.netdev, path, "tcp")
			output := runJob(t, net.Start, "-np", "3", "--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--mca", "btl_tcp_if_include", netlab.Near,
				"--mca", "btl_tcp_disable_family", c.other, job, "600000")
			stop()
			agree(t, path, output)
			if said := rocecap(t, "analyze", "--mpi", path); !strings.Contains(said, c.address+" -> "+c.address) {
				t.Errorf("the job did not run over %s:\n%s", name, said)
			}
			if said := rocecap(t, "analyze", path); !strings.Contains(said, "MPI is running over TCP") {
				t.Errorf("plain analyze says:\n%s", said)
			}
			// The launcher's own connections are on loopback.
			const launchers = "ip.addr == 127.0.0.1 && tcp.len > 0"
			with, without := testenv.Tshark(t, "-X", plugin(t), "-r", path, "-Y", launchers), testenv.Tshark(t, "-r", path, "-Y", launchers)
			if with != without || with == "" {
				t.Errorf("the dissector changes other TCP traffic from\n%s\nto\n%s", without, with)
			}
		})
	}
}

func TestOpenMPIOverSoftRoCE(t *testing.T) {
	const variable = "ROCECAP_TEST_JOB"
	test := lab.Test{Kernels: []lab.Kernel{lab.Linux612}, NeedsBinary: true, Host: checkSoftRoCE, Guest: func(t *testing.T) {
		_, err := lab.StartFabric()
		must(t, err)
		must(t, syscall.Sethostname([]byte(lab.A.Host)))
		stopWhole := tcpdump(t, proc.Here, lab.A.Interface, filepath.Join(lab.Exchange, "whole.pcap"), "udp port 4791")
		stopHeaders := capture(t, proc.Here, "capturing on", lab.Binary(t), "capture", "-d", "all", "-s", "headers", "-w", filepath.Join(lab.Exchange, "headers.pcapng"))
		// Each host has two ranks, so that an address does not tell the receiver.
		output := runJob(t, proc.Here, "-np", "4", "--mca", "pml", "ucx", "--mca", "btl", "self", "--mca", "pml_ucx_tls", "any", "--mca", "pml_ucx_devices", "any",
			"env", "UCX_TLS=rc_verbs,ud_verbs,self", "UCX_IB_GID_INDEX=1", "UCX_UD_VERBS_ETH_DGID_CHECK=n", "UCX_RNDV_THRESH=50000",
			"sh", "-c", `UCX_NET_DEVICES=rxe$((OMPI_COMM_WORLD_RANK % 2)):1 exec "$0" 100000`, os.Getenv(variable))
		stopWhole()
		stopHeaders()
		must(t, os.WriteFile(filepath.Join(lab.Exchange, "output"), []byte(output), 0o600))
	}}
	if !lab.InGuest() {
		test.Env = []string{variable + "=" + buildJob(t)}
	}
	lab.Run(t, test)
}

func checkSoftRoCE(t *testing.T, exchange string) {
	output, err := os.ReadFile(filepath.Join(exchange, "output"))
	must(t, err)
	agree(t, filepath.Join(exchange, "whole.pcap"), string(output))

	// Without the payload, the journal's ranks remain. The headers of MPI and UCX count as payload.
	s := analyze(t, filepath.Join(exchange, "headers.pcapng"))
	for from := range 4 {
		sent := 0
		for _, m := range printedBy(t, string(output)) {
			if m.Communicator == 0 && m.From == from {
				sent += m.Bytes
			}
		}
		if !slices.ContainsFunc(s.Pairs, func(p pair) bool {
			return p.Undecoded && p.From != nil && p.To != nil && *p.From == from && *p.To == (from+1)%4 && p.Bytes >= sent && p.Bytes < sent+4000
		}) {
			t.Errorf("rank %d sent %d bytes to the next, and the headers give:\n%s", from, sent, rocecap(t, "analyze", "--mpi", filepath.Join(exchange, "headers.pcapng")))
		}
	}
}
