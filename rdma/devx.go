package rdma

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/packet"
)

// DeviceAt returns the RDMA device of a bus device, such as 0000:3b:00.0, or "".
func DeviceAt(busAddress string) string {
	names, _ := list(DevicesDir())
	for _, name := range names {
		if bus, err := os.Readlink(filepath.Join(deviceDir(name), "device")); err == nil && filepath.Base(bus) == busAddress {
			return name
		}
	}
	return ""
}

// DEVXUsers returns the other processes that have an mlx5 device open. Any of them may have QPs that no listing shows.
func DEVXUsers(device string) (users []packet.Owner) {
	if driver, _ := os.Readlink(filepath.Join(deviceDir(device), "device", "driver")); !strings.HasPrefix(filepath.Base(driver), "mlx5_core") {
		return nil
	}
	users, _ = Users(device) // Then nobody can be named.
	return slices.DeleteFunc(users, func(owner packet.Owner) bool { return owner.PID == 0 || owner.PID == os.Getpid() })
}
