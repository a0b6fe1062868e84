package config

import "strings"

// AllDevices is the device that means every RDMA port of the host.
const AllDevices = "all"

// IsPattern reports whether a device's name is "all" or a glob, and so stands for any number of ports.
func IsPattern(name string) bool { return name == AllDevices || strings.ContainsAny(name, "*?[") }
