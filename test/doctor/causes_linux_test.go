package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
)

func TestEachCauseHasItsRemedyInDoctorAndInCapture(t *testing.T) {
	failing := func(call string, errno syscall.Errno, changes ...func(*standin.Device)) standin.Host {
		return standin.Host{Devices: connectX5(changes...), Failures: []standin.Failure{{Call: call, Errno: errno}}}
	}
	healthy := standin.Host{Devices: connectX5()}
	memlock := func(bytes string) []string { return append(without("-ipc_lock"), "prlimit", "--memlock="+bytes) }
	const flow = "ibv_create_flow"

	for _, c := range []struct {
		name    string
		host    standin.Host
		target  string
		virtual bool
		prefix  []string
		// foreseen says that doctor finds the cause without a probe. For other causes it may only warn.
		foreseen, warned bool
		cause, remedy    string
	}{
		{name: "no such device", host: healthy, target: "mlx5_1", foreseen: true, cause: `no RDMA device or interface "mlx5_1"`, remedy: "this host has mlx5_0"},
		{name: "no such port", host: healthy, target: "mlx5_0:2", foreseen: true, cause: "has no port", remedy: "it has mlx5_0:1"},
		{name: "no library", host: standin.Host{Devices: connectX5(), NoLibrary: true}, foreseen: true, cause: "libibverbs cannot be loaded", remedy: "install libibverbs1"},
		{name: "no node", host: standin.Host{Devices: connectX5(func(d *standin.Device) { d.NoNode = true })}, foreseen: true, cause: "/dev/infiniband/uverbs0 is missing", remedy: "--device /dev/infiniband"},
		{name: "no ib_uverbs", host: standin.Host{Devices: connectX5(), Files: map[string]string{"/sys/class/infiniband_verbs/uverbs0/ibdev": "other"}, Failures: []standin.Failure{{Call: "ibv_get_device_list", Errno: syscall.ENOSYS}}}, foreseen: true, cause: "no uverbs device node", remedy: "modprobe ib_uverbs"},
		{name: "no CAP_NET_RAW", host: healthy, prefix: without("-net_raw"), foreseen: true, cause: "needs CAP_NET_RAW", remedy: "run as root"},
		{name: "memlock 0", host: healthy, prefix: memlock("0"), foreseen: true, cause: "memlock limit of 0 B", remedy: "ulimit -l unlimited"},
		{name: "memlock 1 MiB", host: healthy, prefix: memlock("1048576"), foreseen: true, cause: "memlock limit of 1 MiB", remedy: "smaller buffer with -B"},
		{name: "steering off", host: standin.Host{Devices: []standin.Device{standin.ConnectX3(0)}, MLX4Parameters: map[string]string{"log_num_mgm_entry_size": "10"}}, foreseen: true, cause: "flow steering is off", remedy: "log_num_mgm_entry_size=-1"},

		{name: "steering off unseen", host: standin.Host{Devices: []standin.Device{standin.ConnectX3(0)}, Failures: []standin.Failure{{Call: flow, Errno: syscall.ENXIO}}}, cause: "flow steering is off", remedy: "log_num_mgm_entry_size=-1"},
		{name: "VF", host: failing(flow, syscall.EOPNOTSUPP, func(d *standin.Device) { d.VF = true }), warned: true, cause: "virtual function", remedy: "capture on the physical function"},
		{name: "virtual machine", host: failing(flow, syscall.EOPNOTSUPP), virtual: true, warned: true, cause: "virtual machine", remedy: "capture in the hypervisor"},
		{name: "InfiniBand on mlx5", host: standin.Host{Devices: connectX5(func(d *standin.Device) { d.Ports[0] = standin.Port{InfiniBand: true, LID: 1} })}, foreseen: true, cause: "on an InfiniBand port", remedy: "--source ibdump"},
		{name: "irdma", host: standin.Host{Devices: connectX5(func(d *standin.Device) { d.Driver = "ice" })}, foreseen: true, cause: "irdma has no sniffer flows: mirror the switch port", remedy: "source: none"},
		{name: "bnxt_re is busy", host: failing(flow, syscall.EBUSY, func(d *standin.Device) { d.Driver = "bnxt_en" }), cause: "bnxt_re allows one sniffer", remedy: "stop that program"},
		{name: "port down", host: failing(flow, syscall.ENETDOWN, func(d *standin.Device) { d.Ports[0].Down = true }), warned: true, cause: "the port is down", remedy: "ip link set eth0 up"},
		{name: "provider", host: standin.Host{Devices: connectX5(func(d *standin.Device) { d.Driver = "qede" })}, virtual: true, cause: "the provider for qede has no sniffer flows", remedy: "mirror the switch port"},
		{name: "File exists", host: failing(flow, syscall.EEXIST), cause: "(ibv_create_flow: File exists)", remedy: "stop that program"},
		{name: "Function not implemented", host: failing(flow, syscall.ENOSYS), cause: "(ibv_create_flow: Function not implemented)", remedy: "that belong together"},
		{name: "firmware", host: failing(flow, syscall.EOPNOTSUPP), cause: "allows no sniffer flow", remedy: "update the firmware"},
		{name: "user namespace", host: failing("ibv_create_qp", syscall.EPERM), cause: "although this process has CAP_NET_RAW", remedy: "the host's root"},
		{name: "device cgroup", host: failing("ibv_open_device", syscall.EPERM), cause: "may not open /dev/infiniband/uverbs0", remedy: "--device"},
		{name: "queue", host: failing("ibv_create_qp", syscall.EINVAL), cause: "refuses the sniffer's receive queue", remedy: "-B"},
		{name: "memory", host: failing("ibv_reg_mr", syscall.ENOMEM), cause: "no memory", remedy: "cgroup"},
		{name: "reset", host: failing("ibv_alloc_pd", syscall.EIO), cause: "has failed or is being reset", remedy: "dmesg"},
		{name: "unknown", host: failing("ibv_modify_qp", syscall.EDOM), cause: "(ibv_modify_qp: Numerical argument", remedy: "report it"},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			// Verbs needs no BPF, and without it doctor is spared the verifier's time.
			h := boot(t, c.host, c.virtual, append(without("-bpf,-sys_admin"), c.prefix...)...)
			name := c.target
			if name == "" {
				name = c.host.Devices[0].Name
			}
			targets, passive := h.doctor(name)
			if targets[0].Capturable == c.foreseen || (passive.status == 1) != c.foreseen {
				t.Errorf("foreseen is %t, but plain doctor gives %+v", c.foreseen, passive)
			}
			if c.warned {
				wantAll(t, strings.Join(targets[0].Warnings, "\n"), c.cause, c.remedy)
			}
			targets, probed := h.doctor("--probe", name)
			problem := targets[0].Problem
			wantAll(t, problem, c.cause, c.remedy)
			if probed.status != 1 || probed.lastLine() != "rocecap: "+problem {
				t.Errorf("doctor --probe: %+v", probed)
			}

			for _, source := range []string{"auto", "verbs"} {
				folder := t.TempDir()
				o := h.rocecap("capture", "-d", name, "--source", source, "--duration", "1s", "-w", filepath.Join(folder, "out.pcapng"))
				// A capture that got as far as a call names it too.
				if o.status != 1 || strings.Count(o.stderr, "\n") != 1 || !strings.HasPrefix(o.stderr, "rocecap: "+problem) {
					t.Errorf("--source %s: %+v\nwant status 1 and only: %s", source, o, problem)
				}
				if left, _ := os.ReadDir(folder); len(left) > 0 {
					t.Errorf("--source %s left %v", source, left)
				}
			}
		})
	}
}

func TestTheRemediesForMemlockWork(t *testing.T) {
	limit := []string{"prlimit", "--memlock=1048576"}
	made := standin.Host{Devices: connectX5()}
	if _, o := boot(t, made, false, append(without("-ipc_lock"), limit...)...).doctor("--probe", "-B", "256KiB", "mlx5_0"); o.status != 0 {
		t.Errorf("with a smaller buffer: %+v", o)
	}
	if _, o := boot(t, made, false, limit...).doctor("--probe", "mlx5_0"); o.status != 0 {
		t.Errorf("with CAP_IPC_LOCK: %+v", o)
	}
}

func TestAWarningDoesNotStopACapture(t *testing.T) {
	h := boot(t, standin.Host{Devices: connectX5(func(d *standin.Device) { d.VF, d.Ports[0].Down = true, true })}, true)
	targets, o := h.doctor("--probe", "mlx5_0")
	if o.status != 0 || targets[0].Auto != "verbs" || len(targets[0].Warnings) != 2 {
		t.Errorf("%+v", o)
	}
}
