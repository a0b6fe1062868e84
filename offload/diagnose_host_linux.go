package offload

import (
	"bufio"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/privilege"
	"github.com/rocecap/rocecap/rdma"
)

func readHostState(device *rdma.Device) hostState {
	limit := unix.Rlimit{Cur: unix.RLIM_INFINITY}
	_ = unix.Getrlimit(unix.RLIMIT_MEMLOCK, &limit)
	entrySize, _ := strconv.Atoi(firstLine("/sys/module/mlx4_core/parameters/log_num_mgm_entry_size", ""))
	return hostState{
		netRaw:        privilege.Has(unix.CAP_NET_RAW),
		ipcLock:       privilege.Has(unix.CAP_IPC_LOCK),
		memlock:       limit.Cur,
		virtual:       inVirtualMachine(),
		nodeErr:       checkNode(device.Uverbs),
		mlx4EntrySize: entrySize,
	}
}

func checkNode(name string) error {
	if name == "" {
		return os.ErrNotExist
	}
	err := canOpen(nodeFolder + name)
	// libibverbs falls back on the node that udev names by number.
	if number := firstLine("/sys/class/infiniband_verbs/"+name+"/dev", ""); err != nil && number != "" && canOpen("/dev/char/"+number) == nil {
		return nil
	}
	return err
}

// canOpen returns nil when in doubt. Before Linux 5.8, the test for access ignores the capabilities of a user who is
// not root.
func canOpen(path string) error {
	err := unix.Faccessat(unix.AT_FDCWD, path, unix.R_OK|unix.W_OK, unix.AT_EACCESS)
	if errors.Is(err, os.ErrNotExist) || errors.Is(err, unix.EACCES) && !privilege.Has(unix.CAP_DAC_OVERRIDE) {
		return err
	}
	return nil
}

func inVirtualMachine() bool {
	if flags := firstLine("/proc/cpuinfo", "flags"); flags != "" {
		return slices.Contains(strings.Fields(flags), "hypervisor")
	}
	// Only x86 has that flag.
	product := firstLine("/sys/class/dmi/id/product_name", "")
	return firstLine("/sys/hypervisor/type", "") != "" ||
		slices.ContainsFunc([]string{"KVM", "QEMU", "VMware", "Virtual Machine"}, func(name string) bool { return strings.Contains(product, name) })
}

// firstLine returns a file's first line that has the prefix, or "".
func firstLine(path, prefix string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	for lines := bufio.NewScanner(file); lines.Scan(); {
		if strings.HasPrefix(lines.Text(), prefix) {
			return strings.TrimSpace(lines.Text())
		}
	}
	return ""
}
