package lab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// NVMePort is where the NVMe-oF target listens on B.
const NVMePort = 4420

const (
	nvmeSubsystem = "nqn.2026-01.test.example:ram0"
	nvmeHost      = "hostnqn=nqn.2026-01.test.example:host,hostid=11111111-2222-3333-4444-555555555555"
)

// ConnectNVMe connects from A to a 16 MiB RAM disk that B exports, with an admin queue and one I/O queue. It returns
// the disk's path. more has further options of the kernel's, as NAME=VALUE. Disconnect before connecting again.
func (Fabric) ConnectNVMe(ctx context.Context, more ...string) (disk string, disconnect func() error, err error) {
	if err := exportRAMDisk(); err != nil {
		return "", nil, fmt.Errorf("set up the NVMe-oF target: %w", err)
	}
	options := fmt.Sprintf("transport=rdma,traddr=%s,trsvcid=%d,host_traddr=%s,nqn=%s,nr_io_queues=1,queue_size=16,%s",
		B.Address, NVMePort, A.Address, nvmeSubsystem, nvmeHost)
	if err := os.WriteFile("/dev/nvme-fabrics", []byte(strings.Join(append(more, options), ",")), 0); err != nil {
		return "", nil, fmt.Errorf("connect to the NVMe-oF target: %w", err)
	}
	disconnect = func() error {
		controllers, err := filepath.Glob("/sys/class/nvme/*/delete_controller")
		for _, controller := range controllers {
			err = errors.Join(err, os.WriteFile(controller, []byte("1"), 0))
		}
		return err
	}
	if disk, err = awaitDisk(ctx); err != nil {
		return "", nil, errors.Join(err, disconnect())
	}
	return disk, disconnect, nil
}

var exportRAMDisk = sync.OnceValue(func() error {
	if _, err := output("", "modprobe", "--all", "crc32c_generic", "nvmet_rdma", "nvme_rdma"); err != nil {
		return err
	}
	if _, err := output("", "modprobe", "brd", "rd_nr=1", "rd_size=16384"); err != nil {
		return err
	}
	if err := unix.Mount("none", "/sys/kernel/config", "configfs", 0, ""); err != nil && !errors.Is(err, unix.EBUSY) {
		return err
	}
	const subsystem, port = "/sys/kernel/config/nvmet/subsystems/" + nvmeSubsystem, "/sys/kernel/config/nvmet/ports/1"
	for _, setting := range [][2]string{
		{subsystem + "/attr_allow_any_host", "1"},
		{subsystem + "/namespaces/1/device_path", "/dev/ram0"},
		{subsystem + "/namespaces/1/enable", "1"},
		{port + "/addr_trtype", "rdma"},
		{port + "/addr_adrfam", "ipv4"},
		{port + "/addr_traddr", B.Address},
		{port + "/addr_trsvcid", fmt.Sprint(NVMePort)},
	} {
		if err := os.MkdirAll(filepath.Dir(setting[0]), 0o755); err != nil {
			return err
		}
		if err := os.WriteFile(setting[0], []byte(setting[1]), 0); err != nil {
			return err
		}
	}
	return os.Symlink(subsystem, port+"/subsystems/"+nvmeSubsystem)
})

var diskName = regexp.MustCompile(`^/dev/nvme\d+n1$`)

// awaitDisk waits for the kernel's scan of the new controller.
func awaitDisk(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
		paths, _ := filepath.Glob("/dev/nvme*")
		for _, path := range paths {
			if !diskName.MatchString(path) {
				continue
			}
			if disk, err := os.Open(path); err == nil {
				return path, disk.Close()
			}
		}
	}
	return "", fmt.Errorf("wait for the NVMe-oF disk: %w", ctx.Err())
}
