package install

import (
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

type policyStatus struct {
	Name, Source, State string
	Matched             int
}

func (h host) policies(t *testing.T) []policyStatus {
	t.Helper()
	return decode[struct{ Policies []policyStatus }](t, h.run(t, "rocecap status --json")).Policies
}

// untilMatched waits for that many policies to have matched that many frames.
func (h host) untilMatched(t *testing.T, policies, frames int) {
	t.Helper()
	h.eventually(t, fmt.Sprintf(`test "$(rocecap status | grep -c 'frames .* matched %d,')" = %d`, frames, policies))
}

// testUnit runs the packaged unit under systemd, with all its restrictions.
func testUnit(t *testing.T, c clone) {
	frames := testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata", "softroce", "01-rc-send.pcap"))
	const fatal = "hw_counters/req_transport_retries_exceeded"
	device := standin.ConnectX5(0)
	device.Ports[0].Feed = standin.Feed{Frames: frames, Lossless: true, Hold: true}
	device.Ports[0].Counters = map[string]uint64{fatal: 0}
	h := boot(t, c.dist(), device)
	h.run(t, "dpkg --install /mnt/*.deb")
	h.useStandIn(t)

	t.Run("UneditedExample", func(t *testing.T) {
		h.run(t, "systemctl start rocecap")
		h.eventually(t, "grep 'capturing on' /run/log.txt")
		must(t, h.machine.Release())
		h.untilMatched(t, 1, len(frames))
		if got, want := h.policies(t), []policyStatus{{"default", "verbs", "capturing", len(frames)}}; !slices.Equal(got, want) {
			t.Errorf("the policies are %+v, want %+v", got, want)
		}
		must(t, h.machine.SetCounter("mlx5_0", 1, fatal, 1))
		h.eventually(t, "ls /var/lib/rocecap/default/incidents/*.json")
		h.prints(t, "rocecap read --json /var/lib/rocecap/default/incidents/*.pcapng | wc -l", fmt.Sprint(len(frames)))
		h.prints(t, "grep -E 'level=(WARN|ERROR)' /run/log.txt | grep -Ei 'permi|denied|read-only' || true", "")
	})
	t.Run("Confined", func(t *testing.T) {
		status := "/proc/$(systemctl show rocecap --value --property MainPID)/status"
		h.mentions(t, "cat "+status, "NoNewPrivs:\t1", "Seccomp:\t2", fmt.Sprintf("CapEff:\t%016x", documentedCapabilities))
		h.eventually(t, "test $(systemctl show rocecap --value --property WatchdogTimestampMonotonic) -gt 0")
	})
	t.Run("Journal", func(t *testing.T) { testJournal(t, h) })
	t.Run("KernelSources", func(t *testing.T) { testKernelSources(t, h, frames) })
	t.Run("Hook", func(t *testing.T) { testHook(t, h) })
	t.Run("BadConfiguration", func(t *testing.T) {
		h.run(t, "echo 'nonsense: 1' >>/etc/rocecap/config.yaml")
		h.refuses(t, "systemctl reload rocecap")
		h.unitHas(t, "ActiveState", "active")
		h.run(t, "systemctl stop rocecap")
		h.unitHas(t, "Result", "success")
		h.run(t, "test -e /run/rocecap/kept")

		h.refuses(t, "systemctl start rocecap")
		h.unitHas(t, "ExecMainStatus", "2")
		h.unitHas(t, "SubState", "failed") // and not auto-restart
	})
}

const documentedCapabilities = uint64(1<<unix.CAP_BPF | 1<<unix.CAP_PERFMON | 1<<unix.CAP_NET_ADMIN | 1<<unix.CAP_NET_RAW |
	1<<unix.CAP_IPC_LOCK | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_DAC_OVERRIDE)

// testJournal needs the guest's kernel to refuse probes without CAP_SYS_ADMIN, as Debian's does.
func testJournal(t *testing.T, h host) {
	h.prints(t, "cat /proc/sys/kernel/perf_event_paranoid", "3")
	h.mentions(t, "cat /proc/$(pidof rocecap-probes)/status", fmt.Sprintf("CapEff:\t%016x", 1<<unix.CAP_SYS_ADMIN))
	// The stand-in hides the kernel's modules and its source of probes.
	h.run(t, "mkdir /run/sys; mount -t sysfs sysfs /run/sys; for part in module bus; do mount --bind /run/sys/$part /sys/$part; done")
	defer h.run(t, "umount /sys/module /sys/bus; systemctl restart rocecap")
	must(t, exec.Command("modprobe", "ib_core").Run())
	h.write(t, "/etc/systemd/system/openibd.service", "[Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart=true\nExecStop=sh -c '! pidof rocecap rocecap-probes'")
	h.run(t, "systemctl daemon-reload; systemctl start openibd; systemctl stop openibd")
	h.prints(t, "systemctl show openibd --value --property Result", "success")
	h.run(t, "systemctl start openibd rocecap; systemctl restart openibd")
	h.eventually(t, "rocecap status | grep -E 'following|only listed'")
	h.mentions(t, "rocecap status", "following ib_core")
	must(t, exec.Command("modprobe", "ib_uverbs").Run())
	h.eventually(t, "rocecap status | grep 'following ib_core, ib_uverbs'")
}

func testKernelSources(t *testing.T, h host, frames [][]byte) {
	sources := []string{"tc", "xdp", "afxdp", "packet"}
	config := "version: 1\nmin_free: 1MiB\npolicies:\n"
	for _, source := range sources {
		h.run(t, strings.ReplaceAll("ip link add in-X up type veth peer name out-X; ip link set out-X up", "X", source))
		config += fmt.Sprintf("  - {name: %s, interface: in-%[1]s, source: %[1]s, mirror: %t, buffer: 8MiB, recorder: {memory: 8MiB, after: 100ms}}\n",
			source, source == "afxdp")
	}
	h.write(t, "/etc/rocecap/config.yaml", config)
	h.run(t, "systemctl reload rocecap")
	h.eventually(t, fmt.Sprintf(`test "$(rocecap status | grep -c '^[a-z]*: capturing')" = %d`, len(sources)))

	for _, source := range sources {
		must(t, h.machine.Do(func() error { return send("out-"+source, frames) }))
	}
	h.untilMatched(t, len(sources), len(frames))
	h.run(t, "rocecap snapshot")
	for _, p := range h.policies(t) {
		contains(t, "the source", p.Source, p.Name)
		h.prints(t, "rocecap read --json /var/lib/rocecap/"+p.Name+"/incidents/*.pcapng | wc -l", fmt.Sprint(len(frames)))
	}
}

func send(netdev string, frames [][]byte) error {
	link, err := net.InterfaceByName(netdev)
	if err != nil {
		return err
	}
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(socket)
	for _, frame := range frames {
		if err := unix.Sendto(socket, frame, 0, &unix.SockaddrLinklayer{Ifindex: link.Index}); err != nil {
			return err
		}
	}
	return nil
}

// A hook is confined just as the daemon is, so it can try what the daemon does only on hardware or in a fleet.
const hook = `#!/bin/bash
exec >/var/lib/rocecap/.tried 2>&1
try() { if (eval "$2") >/dev/null 2>&1; then echo "can $1"; else echo "cannot $1"; fi; }
try "read a rank" 'grep -a RANK=7 /proc/$(systemctl show job --value --property MainPID)/environ'
try "open verbs" ': <>/dev/infiniband/uverbs0'
try "reach a late driver" '(: <>/dev/late) 2>&1 | grep "No such device"'
try "reach a disk" '(: </dev/disk) 2>&1 | grep "No such device"'
try "read counters" 'cat /sys/class/infiniband/mlx5_0/ports/1/hw_counters/*'
try "use ethtool" 'ethtool --driver eth0'
try "record a flag" 'cat /proc/sys/kernel/random/boot_id >/run/rocecap/kept'
try "use TCP" ': </dev/tcp/localhost/9791'
try "use UDP" 'echo >/dev/udp/127.0.0.1/53'
try "start a unit" 'systemctl start job'
try "write in /etc" 'touch /etc/new'
try "write in /usr" 'touch /usr/new'
try "write in /root" 'touch /root/new'
mv /var/lib/rocecap/.tried /run/rocecap/tried`

func testHook(t *testing.T, h host) {
	testenv.Program(t, "ethtool")
	h.write(t, "/etc/systemd/system/job.service", "[Service]\nType=exec\nUser=nobody\nEnvironment=RANK=7\nExecStart=sleep 600")
	h.write(t, "/usr/local/bin/hook", hook)
	h.write(t, "/etc/rocecap/config.yaml", `version: 1
min_free: 1MiB
metrics: 127.0.0.1:9791
policies: [{name: hooked, interface: eth0p, recorder: {memory: 8MiB, after: 100ms}, on_incident: [/usr/local/bin/hook], on_incident_timeout: 3m}]`)
	// No driver has the number 60, so an open that the unit lets through finds no device.
	h.run(t, "mknod /dev/late c 60 0; mknod /dev/disk b 60 0")
	h.run(t, "chmod +x /usr/local/bin/hook; systemctl start job; systemctl restart rocecap")
	h.eventually(t, "rocecap status | grep capturing")
	h.run(t, "rocecap snapshot")
	h.eventually(t, "grep /root /run/rocecap/tried")
	h.prints(t, "cat /run/rocecap/tried", `can read a rank
can open verbs
can reach a late driver
cannot reach a disk
can read counters
can use ethtool
can record a flag
can use TCP
can use UDP
can start a unit
cannot write in /etc
cannot write in /usr
cannot write in /root`)
}
