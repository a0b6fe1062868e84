package source

import (
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/rdma"
)

// A name that is not found is looked for this often, and at once when the RDMA devices change.
const searchInterval = 2 * time.Second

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
	devices := listDevices(force)
	before := *l
	if sameDevices(devices, l.devices) && !force && (l.Err == nil && l.netdevIsThere() || l.Err != nil && now.Before(l.nextSearch)) {
		return Change{}
	}
	l.devices, l.nextSearch = devices, now.Add(searchInterval)
	target, err := rdma.Resolve(l.name)
	if err == nil {
		l.namesNetdev = target.Device == nil || !strings.HasPrefix(l.name, target.Device.Name)
	} else if name := l.currentName(); name != "" {
		if renamed, renamedErr := rdma.Resolve(name); renamedErr == nil {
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
