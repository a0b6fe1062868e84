package standin

import (
	"fmt"
	"strings"
)

// AddSwitchdev adds ConnectX5(n) in switchdev mode, with one VF. As in mlx5's ib_rep.c, there is a port for each end of the
// card's switch, and the uplink is the last: port 1 has the VF's representor ethNv0, and port 2 has ethN. Both netdevs have
// dev_port 0. The ports' counters have the prefix vport_, and the function's own are the device's, which is port 0 to SetCounter.
func (h *Host) AddSwitchdev(n uint8) {
	d := ConnectX5(n)
	uplink := d.Ports[0]
	uplink.GIDs, uplink.Counters = nil, map[string]uint64{}
	if h.Files == nil {
		h.Files = map[string]string{}
	}
	for path := range MLX5Counters() {
		if !strings.HasPrefix(path, "hw_counters/") {
			continue
		}
		h.Files[portPath(d.Name, 0)+path] = "0"
		if !strings.Contains(mlx5DeviceCounters, strings.TrimPrefix(path, "hw_counters/")) {
			uplink.Counters[strings.Replace(path, "/", "/vport_", 1)] = 0
		}
	}
	representor := Port{Netdev: uplink.Netdev + "v0", MTU: uplink.MTU, Counters: uplink.Counters}
	d.Ports = []Port{representor, uplink}
	for netdev, name := range map[string]string{representor.Netdev: "pf0vf0", uplink.Netdev: "p0"} {
		dir := fmt.Sprintf("/sys/bus/pci/devices/%s/net/%s/", d.PCI, netdev)
		h.Files[dir+"dev_port"], h.Files[dir+"phys_port_name"] = "0", name
	}
	h.Devices = append(h.Devices, d)
}

// portPath is a port's folder in sysfs. Port 0 stands for the device.
func portPath(device string, port int) string {
	if port == 0 {
		return fmt.Sprintf("/sys/class/infiniband/%s/", device)
	}
	return fmt.Sprintf("/sys/class/infiniband/%s/ports/%d/", device, port)
}
