package offload

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/source/verbs"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

// orNoFrames ends the remedy for a port that may never have a sniffer.
const orNoFrames = "; without frames, 'source: none' still makes incidents from counters and QPs"

// Each text is a cause, a colon and a remedy, and has its entry in docs/troubleshooting.md.
const (
	notBuilt        = "this build of rocecap lacks verbs: run 'make' with cgo enabled, on a host with a C compiler and the header infiniband/verbs.h (libibverbs-dev or rdma-core-devel)"
	noUverbs        = "the kernel offers no verbs to programs: run 'modprobe ib_uverbs'"
	noNetRaw        = "a sniffer needs CAP_NET_RAW, which this process lacks: run as root, or give a container --cap-add NET_RAW"
	netRawElsewhere = "the kernel refuses a sniffer although this process has CAP_NET_RAW: that counts only in the user namespace that owns the device, so run as the host's root, and check the SELinux or AppArmor log"
	virtualFunction = "this is a virtual function (VF), which may be refused a sniffer and at best sees only its own traffic: capture on the physical function, in the hypervisor if this is a guest"
	virtualMachine  = "this is a virtual machine, whose NIC is often a VF that is refused a sniffer or sees only its own traffic: have the whole physical function passed through, or capture in the hypervisor"
	infiniBandMlx5  = "mlx5 has no sniffer flows on an InfiniBand port: use --source ibdump (in a policy, 'source: ibdump'), which runs NVIDIA's ibdump" + orNoFrames
	noFlowsInIrdma  = "irdma has no sniffer flows: mirror the switch port to another host and capture there with --mirror" + orNoFrames
	noSteering      = "flow steering is off, and ConnectX-3 needs it for a sniffer: put 'options mlx4_core log_num_mgm_entry_size=-1' in /etc/modprobe.d/mlx4.conf and restart the driver, which interrupts its traffic"
	notImplemented  = "libibverbs or the kernel driver does not implement flow creation: install rdma-core and a driver that belong together, both the distribution's or both OFED's"
	queueRefused    = "the device refuses the sniffer's receive queue: try a smaller buffer with -B, and check that the port is not in multi-port RoCE mode, which has no raw queues"
	noMemory        = "there is no memory for the sniffer's queues: use a smaller buffer with -B, or raise the memory and rdma limits of the cgroup"
	deviceBroken    = "the device has failed or is being reset: see 'dmesg', and start again when 'rocecap devices' shows it"
	tooManyFiles    = "too many files are open: raise the limit with 'ulimit -n'"
	unexpected      = "the driver refused for a reason that rocecap does not know: see 'dmesg', and report it with the output of 'rocecap doctor --json'"
)

func noLibrary(err error) string {
	detail := strings.TrimPrefix(err.Error(), verbs.ErrNoLibrary.Error()+": ")
	return "libibverbs cannot be loaded: install libibverbs1 and ibverbs-providers (Debian, Ubuntu) or libibverbs (RHEL, SUSE) (" + detail + ")"
}

func (p portState) driver() string { return cmp.Or(p.Driver, "this device") }

func (p portState) software() string {
	if p.IWARP {
		return p.driver() + " is a software device and has no sniffer flows: its traffic is iWARP over TCP, so use tcpdump on " + cmp.Or(p.port.Netdev, "its netdev")
	}
	return p.driver() + " is a software device and has no sniffer flows: use --source tc, which sees all its traffic"
}

func (p portState) noSnifferFlows() string {
	return "the provider for " + p.driver() + " has no sniffer flows: try a newer rdma-core and kernel, or mirror the switch port to another host and capture there" + orNoFrames
}

func (p portState) noProvider() string {
	return "libibverbs does not list this device: install its provider for " + p.driver() + " (ibverbs-providers), and check with 'ibv_devices'"
}

func (p portState) firmwareRefuses() string {
	return "the firmware or the driver's mode allows no sniffer flow: update the firmware (now " + cmp.Or(p.Firmware, "unknown") + "), and in switchdev mode use Linux 5.10 or later"
}

func (p portState) noNode() string {
	switch {
	case p.Uverbs == "":
		return "there is no uverbs device node for it: run 'modprobe ib_uverbs'"
	case errors.Is(p.host.nodeErr, os.ErrNotExist):
		return fmt.Sprintf("the device node %s%s is missing: give a container --device /dev/infiniband, or on a host run 'udevadm trigger'", nodeFolder, p.Uverbs)
	}
	return p.nodeRefused()
}

func (p portState) nodeRefused() string {
	return fmt.Sprintf("this process may not open %s%s: run as root, and give a container --device /dev/infiniband rather than a mount of it", nodeFolder, p.Uverbs)
}

func (p portState) memlock() string {
	remedy := "run 'ulimit -l unlimited' as root (LimitMEMLOCK=infinity in a systemd unit), or grant CAP_IPC_LOCK"
	if p.host.memlock >= leastLocked {
		remedy = "use a smaller buffer with -B, " + remedy
	}
	return fmt.Sprintf("the memlock limit of %s is too low for the sniffer's buffer: %s", text.Size(int64(p.host.memlock)), remedy)
}

func (p portState) portDown() string {
	remedy := "check the cable and the switch"
	switch {
	case p.port.InfiniBand:
		remedy = "check the cable, and that a subnet manager is running"
	case p.port.Netdev != "":
		remedy = "run 'ip link set " + p.port.Netdev + " up', and " + remedy
	}
	return fmt.Sprintf("the port is down (state %s), so nothing will arrive: %s", cmp.Or(p.port.State, "unknown"), remedy)
}

// flowExists names the owners of raw queues, among whom the other sniffer is.
func (p portState) flowExists() string {
	qps, _ := rdma.QPs(p.Name) // The advice is useful without the owners too.
	var owners []string
	for _, qp := range qps {
		owner := fmt.Sprintf("%s, pid %d", qp.Command, qp.PID)
		if qp.Type == "RAW_PACKET" && qp.PID != 0 && qp.PID != os.Getpid() && !slices.Contains(owners, owner) {
			owners = append(owners, owner)
		}
	}
	suspects := "ibdump or tcpdump"
	if len(owners) > 0 {
		suspects = strings.Join(owners[:min(len(owners), 3)], "; ")
	}
	if p.bnxt() {
		return fmt.Sprintf("bnxt_re allows one sniffer, and another is open: stop that program (perhaps %s)", suspects)
	}
	return fmt.Sprintf("another sniffer's rule is in the way: stop that program (perhaps %s), or run 'ethtool --set-priv-flags %s sniffer off'",
		suspects, cmp.Or(p.port.Netdev, "NETDEV"))
}
