package source

import (
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

// Devices are the names and patterns that a command's -d flags gave.
type Devices []string

// Add takes one flag's value: a name, "all", a glob, or several of them with commas between.
func (d *Devices) Add(list string) error {
	names := config.SplitDevices(strings.TrimSpace(list))
	if len(names) == 0 {
		return errors.New("it names no device: write one like mlx5_0 or mlx5_0:1, a glob like 'mlx5_*', or all")
	}
	for _, name := range names {
		name = strings.TrimSpace(name)
		if _, err := path.Match(name, ""); err != nil && config.IsPattern(name) {
			return fmt.Errorf("%s is not a sound glob: write one like 'mlx5_*' or 'mlx5_[0-3]'", text.Quote(name))
		}
		*d = append(*d, name)
	}
	return nil
}

// HasAll reports whether every port was asked for without being named.
func (d Devices) HasAll() bool {
	return slices.Contains(d, config.AllDevices) || slices.Contains(d, config.AutoDevice)
}

// Targets returns the names, with each pattern replaced by this host's ports. Matched are those that only a pattern
// brought in. A pattern that matches no port is an error.
func (d Devices) Targets() (targets, matched []string, err error) {
	var devices []rdma.Device
	if slices.ContainsFunc(d, config.IsPattern) {
		if devices, err = rdma.Devices(); err != nil {
			return nil, nil, err
		}
	}
	for _, name := range d {
		if len(Expand([]string{name}, devices)) == 0 {
			return nil, nil, noMatch(name, devices)
		}
	}
	targets = Expand(d, devices)
	return targets, slices.DeleteFunc(slices.Clone(targets), func(name string) bool { return slices.Contains(d, name) }), nil
}

func noMatch(pattern string, devices []rdma.Device) error {
	ports := Expand([]string{config.AllDevices}, devices)
	if len(ports) == 0 {
		return text.Error(NoDevices, os.ErrNotExist)
	}
	const mostListed = 16
	if more := len(ports) - mostListed; more > 0 {
		ports = append(ports[:mostListed], fmt.Sprint("and ", more, " more"))
	}
	return text.Error(fmt.Sprintf("no RDMA port matches %s: this host has %s", text.Quote(pattern), text.Line(strings.Join(ports, ", "))), os.ErrNotExist)
}
