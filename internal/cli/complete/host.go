// Package complete finds the names that a shell can offer. What cannot be read is left out in
// silence, since a message would land in the middle of the user's line.
package complete

import (
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/rdma"
)

// Devices lists the RDMA devices.
func Devices() (names []string) {
	devices, _ := rdma.Devices()
	for _, device := range devices {
		names = append(names, device.Name)
	}
	return plain(names)
}

// DevicesAndPorts adds DEV:PORT where there is a choice of ports, or once a colon has been typed.
func DevicesAndPorts(typed string) (names []string) {
	devices, _ := rdma.Devices()
	for _, device := range devices {
		names = append(names, device.Name)
		if len(device.Ports) > 1 || strings.Contains(typed, ":") {
			for _, port := range device.Ports {
				names = append(names, device.Name+":"+strconv.Itoa(port.Number))
			}
		}
	}
	return plain(names)
}

// DeviceLists adds "all", and completes the last name of a list.
func DeviceLists(typed string) (lists []string) {
	last := strings.LastIndex(typed, ",") + 1
	names := DevicesAndPorts(typed[last:])
	if last == 0 {
		return append(names, config.AllDevices)
	}
	for _, name := range names {
		if !slices.Contains(config.SplitDevices(typed[:last]), name) {
			lists = append(lists, typed[:last]+name)
		}
	}
	return lists
}

// Ports lists the port numbers of a device, or with "" of the first.
func Ports(name string) (numbers []string) {
	devices, _ := rdma.Devices()
	if i := slices.IndexFunc(devices, func(d rdma.Device) bool { return name == "" || d.Name == name }); i >= 0 {
		for _, port := range devices[i].Ports {
			numbers = append(numbers, strconv.Itoa(port.Number))
		}
	}
	return numbers
}

// Netdevs lists the network interfaces.
func Netdevs() (names []string) {
	interfaces, _ := net.Interfaces()
	for _, netdev := range interfaces {
		names = append(names, netdev.Name)
	}
	return plain(names)
}

var plainWord = regexp.MustCompile(`^[\pL\pN_.:@+-]+$`)

// plain leaves out names that a shell or a terminal would interpret. Linux allows a netdev named $(id).
func plain(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !plainWord.MatchString(name) })
}
