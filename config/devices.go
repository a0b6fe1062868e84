package config

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

const (
	// AllDevices is the device that means every RDMA port of the host.
	AllDevices = "all"
	// AutoDevice is AllDevices for a host that is expected to have a port.
	AutoDevice = "auto"

	maxDevices = 256
)

var (
	devicePattern = regexp.MustCompile(`^[\w.+@-]{1,63}(:0*[1-9]\d{0,3})?$`)
	globPattern   = regexp.MustCompile(`^[\w.+@:,^*?\[\]-]{1,127}$`)
	numberRange   = regexp.MustCompile(`\[(\d\d+-\d+|\d+-\d\d+)\]`)
	// listItem keeps a comma between brackets, where it is part of a glob.
	listItem = regexp.MustCompile(`(\[[^\]]*\]|[^,])+`)
)

// IsPattern reports whether a device's name is "all", "auto" or a glob, and so stands for any number of ports.
func IsPattern(name string) bool {
	return name == AllDevices || name == AutoDevice || strings.ContainsAny(name, "*?[")
}

// Targets returns the policy's Devices, or else its Interface.
func (p Policy) Targets() []string {
	if p.Interface != "" {
		return []string{p.Interface}
	}
	return p.Devices
}

// Target is the policy's Targets as one text.
func (p Policy) Target() string { return strings.Join(p.Targets(), ",") }

// SpansPorts reports whether the policy may run on more than one port.
func (p Policy) SpansPorts() bool {
	return len(p.Devices) > 1 || slices.ContainsFunc(p.Devices, IsPattern)
}

// Disturbs reports whether the policy may take a port's frames or its link away, which must not hit a port by chance.
func (p Policy) Disturbs() bool { return p.Mirror || p.Force }

// readDevices takes one name, a list, or names with commas between them.
func readDevices(s section) (devices []string) {
	n := s.values["device"]
	if n == nil || n.shape != list {
		read(s, "device", &devices, parseDevices)
		return devices
	}
	if len(n.children) == 0 || len(n.children) > maxDevices {
		s.fail("device", "lists %d devices: give from 1 to %d, or write all", len(n.children), maxDevices)
		return nil
	}
	for i, item := range n.children {
		key := fmt.Sprintf("%s[%d]", s.pathOf("device"), i)
		if item.shape != scalar {
			s.report.fail(item.line, key, "is %v, but must be a name like mlx5_0 or mlx5_0:1, with no space after the colon", item.shape)
		} else if names, err := parseDevices(item.text); err != nil {
			s.report.fail(item.line, key, "%v", err)
		} else {
			devices = append(devices, names...)
		}
	}
	return devices
}

func parseDevices(s string) (devices []string, err error) {
	names := listItem.FindAllString(s, maxDevices+1)
	if len(names) > maxDevices {
		return nil, fmt.Errorf("lists more than %d devices: write all, or a glob", maxDevices)
	}
	if len(names) == 0 {
		names = []string{s}
	}
	for _, name := range names {
		if name, err = parseDevice(strings.TrimSpace(name)); err != nil {
			return nil, err
		}
		devices = append(devices, name)
	}
	return devices, nil
}

func parseDevice(s string) (string, error) {
	words := []string{AllDevices, AutoDevice}
	if _, near := text.Nearest(s, words); near && !strings.ContainsAny(s, "0123456789*?[") {
		return oneOf(words...)(s)
	}
	if numberRange.MatchString(s) {
		return "", fmt.Errorf("%s: brackets in a glob stand for one character: write a list such as [mlx5_?, mlx5_10, mlx5_11], or all", text.Quote(s))
	}
	if _, err := path.Match(s, ""); devicePattern.MatchString(s) || err == nil && IsPattern(s) && globPattern.MatchString(s) {
		return s, nil
	}
	return "", fmt.Errorf("%s is not an RDMA device: write one like mlx5_0 or mlx5_0:1, a glob like mlx5_*, or all (see 'rocecap devices')", text.Quote(s))
}
