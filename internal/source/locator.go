package source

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
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// A name that is not found is looked for this often, and at once when the RDMA devices change.
	searchInterval = 2 * time.Second
	deviceClass    = "/sys/class/infiniband"
)

// ErrSeveralPorts means that the device "auto" is ambiguous.
var ErrSeveralPorts = errors.New("auto needs a host with one RDMA port in use")

// Find resolves a device, a port, a netdev, or "auto" for the host's one RDMA port in use.
func Find(name string) (rdma.Target, error) {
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
		return rdma.Target{}, text.Error("this host has no RDMA device yet", os.ErrNotExist)
	case len(up) == 0:
		return rdma.Target{}, text.Error("none of "+strings.Join(all, ", ")+" is up yet", os.ErrNotExist)
	}
	return rdma.Target{}, fmt.Errorf("%w: name one of %s", ErrSeveralPorts, strings.Join(all, ", "))
}

// Locator follows a named device or netdev as it comes, goes and is renamed.
type Locator struct {
	// Target is what was last found, if ever, and Err why it cannot be found now.
	Target rdma.Target
	Err    error

	name        string
	namesNetdev bool
	index       int // of the target's netdev

	devices    []os.FileInfo
	nextSearch time.Time
	confirmed  time.Time
}

// NewLocator looks for the name once.
func NewLocator(name string) *Locator {
	l := &Locator{name: name}
	l.Refresh(time.Now(), true)
	return l
}

// Label is the name under which the target can be opened now.
func (l *Locator) Label() string {
	if l.Target.Device != nil && (l.Target.Netdev == "" || l.Target.Netdev == l.Target.Port.Netdev) {
		return l.Target.Port.String()
	}
	return l.Target.Netdev
}

// Change says whether the RDMA device, and whether the netdev, has come, gone or been replaced.
type Change struct{ Device, Netdev bool }

// Confirmed returns when the target was last found unchanged.
func (l *Locator) Confirmed() time.Time { return l.confirmed }

// Refresh looks for changes. Unless forced, it resolves the name only at a sign of one, as that reads whole GID tables.
func (l *Locator) Refresh(now time.Time, force bool) Change {
	c := l.refresh(now, force)
	if c == (Change{}) && l.Err == nil {
		l.confirmed = now
	}
	return c
}

func (l *Locator) refresh(now time.Time, force bool) Change {
	devices := listDevices()
	sameDevices := slices.EqualFunc(devices, l.devices, func(a, b os.FileInfo) bool { return a.Name() == b.Name() && os.SameFile(a, b) })
	before := *l
	if sameDevices && !force && (l.Err == nil && l.netdevIsThere() || l.Err != nil && now.Before(l.nextSearch)) {
		return Change{}
	}
	l.devices, l.nextSearch = devices, now.Add(searchInterval)
	target, err := Find(l.name)
	if err == nil {
		l.namesNetdev = target.Device == nil || l.name != config.AutoDevice && !strings.HasPrefix(l.name, target.Device.Name)
	} else if name := l.currentName(); name != "" {
		if renamed, renamedErr := Find(name); renamedErr == nil {
			target, err = renamed, nil
		}
	}
	if l.Err = err; err != nil {
		return Change{Device: before.Err == nil}
	}
	l.Target, l.index = target, 0
	if netdev, err := net.InterfaceByName(target.Netdev); err == nil {
		l.index = netdev.Index
	}
	return Change{Device: before.Err != nil || !before.sameDevice(l), Netdev: l.index != before.index}
}

func (l *Locator) netdevIsThere() bool {
	return l.Target.Netdev == "" || netdevIndex(l.Target.Netdev) == l.index
}

// currentName returns the present name of what was last found, or "".
func (l *Locator) currentName() string {
	if l.namesNetdev {
		if netdev, err := net.InterfaceByIndex(l.index); err == nil {
			return netdev.Name
		}
		return ""
	}
	if l.Target.Device == nil || l.Target.Device.NodeGUID == "" {
		return ""
	}
	devices, _ := rdma.Devices()
	for _, d := range devices {
		if d.NodeGUID == l.Target.Device.NodeGUID && d.PCI == l.Target.Device.PCI {
			return fmt.Sprintf("%s:%d", d.Name, l.Target.Port.Number)
		}
	}
	return ""
}

func (l *Locator) sameDevice(other *Locator) bool {
	if l.Target.Device == nil || other.Target.Device == nil {
		return l.Target.Device == other.Target.Device && l.Target.Netdev == other.Target.Netdev
	}
	folder := func(l *Locator) os.FileInfo {
		if i := slices.IndexFunc(l.devices, func(d os.FileInfo) bool { return d.Name() == l.Target.Device.Name }); i >= 0 {
			return l.devices[i]
		}
		return nil
	}
	return l.Target.Port.String() == other.Target.Port.String() && l.Target.Netdev == other.Target.Netdev && os.SameFile(folder(l), folder(other))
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
