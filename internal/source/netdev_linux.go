package source

import (
	"errors"
	"fmt"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// findNetdev returns the Ethernet interface of that name or alternative name.
func findNetdev(name string) (*netlink.LinkAttrs, error) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return nil, fmt.Errorf("look up interface %q: %w", name, err)
	}
	attrs := link.Attrs()
	if attrs.EncapType != "ether" && attrs.EncapType != "loopback" {
		return nil, fmt.Errorf("%s is not an Ethernet interface (its type is %s): capture on the one beneath it", attrs.Name, attrs.EncapType)
	}
	return attrs, nil
}

func stripsVLANTags(name string) bool {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return false
	}
	defer tool.Close()
	features, err := tool.Features(name)
	return err == nil && features["rx-vlan-hw-parse"]
}

// netdevWatch notices the removal of an interface, after which its hooks are
// gone and the capture would otherwise look merely idle.
type netdevWatch struct{ socket int }

func newNetdevWatch() (netdevWatch, error) {
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return netdevWatch{}, fmt.Errorf("open a socket: %w", err)
	}
	return netdevWatch{socket}, nil
}

func (w netdevWatch) isGone(index int) bool {
	request, _ := unix.NewIfreq("")
	request.SetUint32(uint32(index))
	return errors.Is(unix.IoctlIfreq(w.socket, unix.SIOCGIFNAME, request), unix.ENODEV)
}

func (w netdevWatch) close() { _ = unix.Close(w.socket) }

// netdevIndex returns 0 for an unknown name. Package net would list every interface to find it.
func netdevIndex(name string) int {
	w, err := newNetdevWatch()
	if err != nil {
		return 0
	}
	defer w.close()
	request, err := unix.NewIfreq(name)
	if err != nil || unix.IoctlIfreq(w.socket, unix.SIOCGIFINDEX, request) != nil {
		return 0
	}
	return int(request.Uint32())
}
