package offload

import (
	"errors"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/privilege"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

const (
	ibdumpIsForInfiniBand = "source ibdump is for the InfiniBand ports of NVIDIA's adapters: leave the source out"
	ibdumpNeedsAdmin      = "ibdump needs root with CAP_SYS_ADMIN, to send its firmware command: run as root. The daemon keeps that capability only " +
		"if a policy has 'source: ibdump' when it starts, and under systemd only with " + ibdumpDropIn
	ibdumpNeedsSysfs = "ibdump writes to the adapter's PCI configuration, but /sys is read-only here: make a container privileged, or under systemd use " + ibdumpDropIn
	ibdumpLockedDown = "ibdump writes to the adapter's PCI configuration, which kernel lockdown forbids: turn Secure Boot off, or use an ibdump built for MFT with its signed driver"
	ibdumpDropIn     = "'CapabilityBoundingSet=CAP_SYS_ADMIN' and 'ProtectKernelTunables=no' under [Service] in 'systemctl edit rocecap'"
)

// IBDumpFits reports whether the port is one that ibdump is for.
func IBDumpFits(device *rdma.Device, port rdma.Port) bool {
	return device != nil && port.InfiniBand && strings.HasPrefix(device.Driver, "mlx")
}

// CheckIBDump returns the program that StartIBDump would run, or what is certain to make that fail. It runs nothing.
func CheckIBDump(device *rdma.Device, port rdma.Port) (program string, err error) {
	p := portState{Device: device, port: port}
	if !IBDumpFits(device, port) {
		return "", text.Error(p.line(ibdumpIsForInfiniBand), errors.ErrUnsupported)
	}
	if program, err = findIBDump(); err != nil {
		return "", text.Error(p.line(err.Error()), err)
	}
	// Without the capability ibdump cannot read where the firmware's gateway is, and would write to an older card's.
	if os.Geteuid() != 0 || !privilege.Has(unix.CAP_SYS_ADMIN) {
		return "", text.Error(p.line(ibdumpNeedsAdmin), os.ErrPermission)
	}
	return program, nil
}

// IBDumpDoubt returns what is likely to make ibdump fail, or "". A build that uses MFT's kernel driver may get past it.
func IBDumpDoubt(device *rdma.Device) string {
	if errors.Is(unix.Access("/sys/bus/pci/devices/"+device.PCI+"/config", unix.W_OK), unix.EROFS) {
		return ibdumpNeedsSysfs
	}
	if modes := firstLine("/sys/kernel/security/lockdown", ""); modes != "" && !strings.Contains(modes, "[none]") {
		return ibdumpLockedDown
	}
	return ""
}
