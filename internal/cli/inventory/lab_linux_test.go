package inventory_test

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/cli/inventory"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

func TestSoftRoCE(t *testing.T) {
	// Beside the test binary, where the guest finds it too.
	self, err := os.Executable()
	must(t, err)
	holder := filepath.Join(filepath.Dir(self), "holder")
	if !lab.InGuest() {
		if _, err := os.Stat("/usr/include/infiniband/verbs.h"); err != nil {
			testenv.Unavailable(t, "needs libibverbs-dev")
		}
		run(t, testenv.Program(t, "cc"), "-o", holder, "testdata/holder.c", "-libverbs", "-lpthread")
		t.Cleanup(func() { _ = os.Remove(holder) })
	}
	lab.Run(t, lab.Test{NeedsBinary: true, Guest: func(t *testing.T) {
		fabric, err := lab.StartFabric()
		must(t, err)
		t.Run("counters", func(t *testing.T) { testCounters(t, fabric) })
		t.Run("qps", func(t *testing.T) { testQPs(t, fabric, holder) })
		t.Run("devices", testDevices)
	}})
}

func testCounters(t *testing.T, fabric lab.Fabric) {
	target, err := rdma.Resolve(lab.A.Device)
	must(t, err)
	must(t, fabric.Rping(t.Context(), 2))
	counters := map[string]uint64{}
	words := strings.Fields(run(t, "rdma", "statistic", "show", "link", "rxe0/1"))[2:]
	for pair := range slices.Chunk(words, 2) {
		counters[pair[0]], err = target.Port.Counter(pair[0])
		must(t, err)
		if got := strconv.FormatUint(counters[pair[0]], 10); got != pair[1] {
			t.Errorf("%s is %s, and rdma has %s", pair[0], got, pair[1])
		}
	}
	if got := target.Port.Traffic(); got.N == 0 || got != packet.Exactly(counters["sent_pkts"]+counters["rcvd_pkts"]) {
		t.Errorf("traffic %v with counters %v", got, counters)
	}
	if _, err := rdma.BindCounters(target.Port, 1); err == nil {
		t.Error("bound a counter set, which Soft-RoCE does not have")
	}
	if _, err := rdma.QPs("rxe9"); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("QPs of no device: %v", err)
	}
}

// resource is a line of "rdma -j resource show".
type resource struct {
	Ifname, Type, State, Comm string
	LQPN, RQPN                uint32
	PID                       int
	Source                    string `json:"src-addr"`
	Destination               string `json:"dst-addr"`
}

func testQPs(t *testing.T, fabric lab.Fabric, holder string) {
	const many, oddName = 300, "a) \x1b[2J\nb"
	_, disconnect, err := fabric.ConnectNVMe(t.Context())
	must(t, err)
	defer func() { must(t, disconnect()) }()
	holderPID := startUntilOutput(t, []string{"SLURM_PROCID=1", "RANK=5", "LOCAL_RANK=1"}, holder, "rxe1", strconv.Itoa(many), oddName)
	server := start(t, exec.Command("rping", "-s", "-a", lab.B.Address))
	await(t, func() bool {
		return strings.Contains(run(t, "rdma", "resource", "show", "cm_id", "pid", strconv.Itoa(server)), "LISTEN")
	})
	client := startUntilOutput(t, []string{"OMPI_COMM_WORLD_RANK=0"}, "rping", "-c", "-v", "-I", lab.A.Address, "-a", lab.B.Address)
	for _, pid := range []int{client, server} { // spare the emulator their traffic
		must(t, syscall.Kill(pid, syscall.SIGSTOP))
	}

	qps := decode[packet.QP](t, lab.Binary(t), "qps", "--json")
	theirs := decode[resource](t, "rdma", "-j", "resource", "show", "qp")
	ids := decode[resource](t, "rdma", "-j", "resource", "show", "cm_id")
	if len(qps) != len(theirs) {
		t.Errorf("%d QPs, and rdma has %d", len(qps), len(theirs))
	}
	owned := map[packet.Owner]int{}
	for _, qp := range qps {
		owned[qp.Owner]++
		same := func(r resource) bool { return r.Ifname == qp.Device && r.LQPN == qp.LQPN }
		i := slices.IndexFunc(theirs, same)
		if i < 0 || theirs[i].RQPN != qp.RQPN || theirs[i].Type != qp.Type || theirs[i].State != qp.State {
			t.Fatalf("%+v is not among %+v", qp, theirs)
		}
		var local, peer netip.AddrPort
		if i := slices.IndexFunc(ids, same); i >= 0 {
			local, peer = netip.MustParseAddrPort(ids[i].Source), netip.MustParseAddrPort(ids[i].Destination)
		}
		if qp.Local != local || qp.Peer != peer {
			t.Errorf("%+v: rdma has the addresses %v and %v", qp, local, peer)
		}
	}
	want := map[packet.Owner]int{
		{Kernel: true, Command: "ib_core"}:                                              2,
		{Kernel: true, Command: "nvme_rdma"}:                                            2,
		{Kernel: true, Command: "nvmet_rdma"}:                                           2,
		{PID: server, Command: "rping"}:                                                 1,
		{PID: client, Command: "rping", Job: packet.Job{Launcher: "mpi"}}:               1,
		{PID: holderPID, Command: oddName, Job: packet.Job{Launcher: "torch", Rank: 5}}: many + 2,
	}
	if !maps.Equal(owned, want) {
		t.Errorf("QPs by owner:\n%#v\nwant\n%#v", owned, want)
	}

	text := run(t, lab.Binary(t), "qps", lab.A.Interface)
	t.Log("\n" + text)
	if strings.Count(text, "\n") != 5 || strings.Count(text, fmt.Sprint(lab.B.Address, ":", lab.NVMePort)) != 2 {
		t.Error("want a heading and rxe0's four QPs, two of them to the NVMe target")
	}
	if own := decode[packet.QP](t, lab.Binary(t), "qps", "--json", "--pid", strconv.Itoa(server)); len(own) != 1 || own[0].PID != server {
		t.Errorf("--pid %d gave %+v", server, own)
	}
	onA, err := rdma.QPs(lab.A.Device)
	must(t, err)
	for _, qp := range onA {
		if !slices.Contains(qp.PortGIDs, netip.MustParseAddr(lab.A.Address)) {
			t.Errorf("%+v lacks its port's address", qp)
		}
	}
}

func testDevices(t *testing.T) {
	batch := exec.Command("ip", "-batch", "-")
	batch.Stdin = strings.NewReader(`link add m0 type veth peer name m1
link add bond7 type bond mode active-backup
link set m0 master bond7
link set m1 up
link set bond7 up
link add link bond7 name tagged type vlan id 5
link add link tagged name top type macvlan
link property add dev top altname a-long-alternative-name
link set tagged up
address add 198.51.100.1/24 dev tagged
link add link ra name ra.9 up type vlan id 9
address add 203.0.113.1/24 dev ra.9
`)
	if out, err := batch.CombinedOutput(); err != nil {
		t.Fatalf("ip: %v: %s", err, out)
	}
	run(t, "rdma", "link", "add", "rxe2", "type", "rxe", "netdev", "m0")
	for name, want := range map[string]string{
		"ra.9": "rxe0:1 ra.9 [ra]", "bond7": "rxe2:1 bond7 [m0]", "a-long-alternative-name": "rxe2:1 top [m0]",
		"rxe2": "rxe2:1 m0 [m0]", "m1": ":0 m1 [m1]",
	} {
		target, err := rdma.Resolve(name)
		if got := fmt.Sprint(target.Port, " ", target.Netdev, " ", target.Netdevs); err != nil || got != want {
			t.Errorf("%s is %s, %v; want %s", name, got, err, want)
		}
	}

	// The kernel fills the GID tables in its own time.
	await(t, func() bool { return strings.Contains(run(t, "ibv_devinfo", "-v", "-d", "rxe0"), "203.0.113.1") })
	devices := decode[inventory.Device](t, lab.Binary(t), "devices", "--json")
	links := decode[struct{ Ifname, State, Netdev string }](t, "rdma", "-j", "link")
	if len(devices) != 3 || len(links) != 3 {
		t.Fatalf("devices %+v, and rdma has %+v", devices, links)
	}
	for i, d := range devices {
		p := d.Ports[0]
		if d.Name != links[i].Ifname || p.State != links[i].State || p.Netdev != links[i].Netdev {
			t.Errorf("%+v, and rdma has %+v", d, links[i])
		}
		_, err := os.Stat("/dev/infiniband/" + d.Uverbs)
		if err != nil || d.Uverbs == "" || d.Driver != "rxe" || !d.Software || d.Skipped != nil || p.Source == nil || *p.Source != "tc" {
			t.Errorf("%+v, %v", d, err)
		}
	}
	info, gids := run(t, "ibv_devinfo", "-v", "-d", "rxe0"), devices[0].Ports[0].GIDs
	if len(gids) != strings.Count(info, "GID[") || gids[len(gids)-1].Netdev != "ra.9" {
		t.Errorf("GIDs %+v, and ibv_devinfo has\n%s", gids, info)
	}
	for _, gid := range gids {
		addr := netip.AddrFrom16(netip.MustParseAddr(gid.GID).As16())
		if !strings.Contains(info, fmt.Sprintf("GID[%3d]:\t\t%s, RoCE %s", gid.Index, addr, gid.Type)) {
			t.Errorf("%+v is not in\n%s", gid, info)
		}
	}
	t.Log("\n" + run(t, lab.Binary(t), "devices"))
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	cmd := exec.Command(program, args...)
	cmd.Stderr = os.Stderr
	out, err := cmd.Output()
	must(t, err)
	return string(out)
}

func decode[T any](t *testing.T, program string, args ...string) (items []T) {
	t.Helper()
	// The rdma command leaves an escape character raw, which JSON does not allow.
	must(t, json.Unmarshal([]byte(strings.ReplaceAll(run(t, program, args...), "\x1b", "?")), &items))
	return items
}

func start(t *testing.T, cmd *exec.Cmd) (pid int) {
	must(t, cmd.Start())
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process.Pid
}

func startUntilOutput(t *testing.T, env []string, program string, args ...string) (pid int) {
	cmd := exec.Command(program, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), env...), os.Stderr
	_, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	pid = start(t, cmd)
	_, err = bufio.NewReader(out).ReadByte()
	must(t, err)
	return pid
}

func await(t *testing.T, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(50 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("waited in vain")
		}
	}
}
