package daemon

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// A name that is not found is looked for this often, and at once when the RDMA devices change.
	searchInterval = 2 * time.Second
	deviceClass    = "/sys/class/infiniband"
)

var errSeveralPorts = errors.New("auto needs a host with one RDMA port in use")

// notYetError matches os.ErrNotExist, without its words about a file.
type notYetError string

func (e notYetError) Error() string { return string(e) }
func (notYetError) Unwrap() error   { return os.ErrNotExist }

// find resolves a policy's device or interface.
func find(name string) (rdma.Target, error) {
	if name != config.AutoDevice {
		return rdma.Resolve(name)
	}
	devices, err := rdma.Devices()
	if err != nil {
		return rdma.Target{}, err
	}
	var all, up []string
	for _, d := range devices {
		for _, port := range d.Ports {
			all = append(all, port.String())
			if port.Up {
				up = append(up, port.String())
			}
		}
	}
	switch {
	case len(up) == 1:
		return rdma.Resolve(up[0])
	case len(devices) == 1 && len(all) > 0:
		return rdma.Resolve(devices[0].Name)
	case len(all) == 0:
		return rdma.Target{}, notYetError("this host has no RDMA device yet")
	case len(up) == 0:
		return rdma.Target{}, notYetError("none of " + strings.Join(all, ", ") + " is up yet")
	}
	return rdma.Target{}, fmt.Errorf("%w: name one of %s", errSeveralPorts, strings.Join(all, ", "))
}

// place follows a named device or interface as it comes, goes and is renamed.
type place struct {
	name string
	// target and index are what was last found, if ever.
	target      rdma.Target
	index       int
	err         error
	namesNetdev bool

	devices    []os.FileInfo
	nextSearch time.Time
}

func newPlace(name string) *place {
	p := &place{name: name}
	p.refresh(time.Now(), true)
	return p
}

// label is the name under which the target can be opened now.
func (p *place) label() string {
	if p.target.Device != nil && (p.target.Netdev == "" || p.target.Netdev == p.target.Port.Netdev) {
		return p.target.Port.String()
	}
	return p.target.Netdev
}

// change is what a refresh found.
type change struct{ device, netdev bool }

// refresh is cheap while nothing happens: resolving reads whole GID tables.
func (p *place) refresh(now time.Time, force bool) change {
	devices := listDevices()
	sameDevices := slices.EqualFunc(devices, p.devices, func(a, b os.FileInfo) bool { return a.Name() == b.Name() && os.SameFile(a, b) })
	before := *p
	if sameDevices && !force && (p.err == nil && p.netdevIsThere() || p.err != nil && now.Before(p.nextSearch)) {
		return change{}
	}
	p.devices, p.nextSearch = devices, now.Add(searchInterval)
	target, err := find(p.name)
	if err == nil {
		p.namesNetdev = target.Device == nil || p.name != config.AutoDevice && !strings.HasPrefix(p.name, target.Device.Name)
	} else if name := p.formerSelf(); name != "" {
		if renamed, renamedErr := find(name); renamedErr == nil {
			target, err = renamed, nil
		}
	}
	if p.err = err; err != nil {
		return change{device: before.err == nil}
	}
	p.target, p.index = target, 0
	if netdev, err := net.InterfaceByName(target.Netdev); err == nil {
		p.index = netdev.Index
	}
	return change{device: before.err != nil || !before.sameDevice(p), netdev: p.index != before.index}
}

func (p *place) netdevIsThere() bool {
	return p.target.Netdev == "" || netdevIndex(p.target.Netdev) == p.index
}

// formerSelf returns the present name of what was last found, or "".
func (p *place) formerSelf() string {
	if p.namesNetdev {
		if netdev, err := net.InterfaceByIndex(p.index); err == nil {
			return netdev.Name
		}
		return ""
	}
	if p.target.Device == nil || p.target.Device.NodeGUID == "" {
		return ""
	}
	devices, _ := rdma.Devices()
	for _, d := range devices {
		if d.NodeGUID == p.target.Device.NodeGUID && d.PCI == p.target.Device.PCI {
			return fmt.Sprintf("%s:%d", d.Name, p.target.Port.Number)
		}
	}
	return ""
}

func (p *place) sameDevice(q *place) bool {
	if p.target.Device == nil || q.target.Device == nil {
		return p.target.Device == q.target.Device && p.target.Netdev == q.target.Netdev
	}
	folder := func(p *place) os.FileInfo {
		if i := slices.IndexFunc(p.devices, func(d os.FileInfo) bool { return d.Name() == p.target.Device.Name }); i >= 0 {
			return p.devices[i]
		}
		return nil
	}
	return p.target.Port.String() == q.target.Port.String() && p.target.Netdev == q.target.Netdev && os.SameFile(folder(p), folder(q))
}

// listDevices returns the devices' folders. One that is removed and added again is a new file.
func listDevices() (folders []os.FileInfo) {
	entries, _ := os.ReadDir(deviceClass)
	for _, entry := range entries {
		if info, err := os.Stat(filepath.Join(deviceClass, entry.Name())); err == nil {
			folders = append(folders, info)
		}
	}
	return folders
}
