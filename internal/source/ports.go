package source

import (
	"path"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/rdma"
)

// Expand replaces each of config.IsPattern's patterns with the ports that it matches, as DEV:PORT. Other names stay as they are.
// No name comes twice.
func Expand(names []string, devices []rdma.Device) (expanded []string) {
	add := func(name string) {
		if !slices.Contains(expanded, name) {
			expanded = append(expanded, name)
		}
	}
	for _, name := range names {
		if !config.IsPattern(name) {
			add(name)
			continue
		}
		for _, d := range devices {
			for _, port := range d.Ports {
				if matches(name, port) {
					add(port.String())
				}
			}
		}
	}
	return expanded
}

func matches(pattern string, port rdma.Port) bool {
	name := port.Device
	if strings.Contains(pattern, ":") {
		name = port.String()
	} else if port.Representor { // A card can have hundreds, and none is on the wire.
		return false
	}
	matched, _ := path.Match(pattern, name) // A bad pattern matches nothing.
	return matched || pattern == config.AllDevices || pattern == config.AutoDevice
}
