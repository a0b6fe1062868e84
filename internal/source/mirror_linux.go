package source

import (
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/rdma"
)

// mirrorReason is why Auto takes XDP on a mirror port. See docs/performance.md.
const mirrorReason = "on a mirror port it measures faster than afxdp at every snap length"

// addMirror captures on the netdev itself, whatever RDMA device it has.
func (o *opening) addMirror(t rdma.Target) error {
	kind := o.Kind
	if kind == Auto {
		kind = XDP
	}
	if kind.IsSniffer() {
		return errors.New("a mirror port is captured through its netdev: use source auto, xdp or afxdp")
	}
	if soft := softRoCEOn(t); soft != "" && (kind == XDP || kind == AFXDP) {
		return fmt.Errorf("%s carries the Soft-RoCE device %s, whose traffic a mirror capture would swallow: leave out --mirror, or run 'rdma link delete %[2]s'",
			t.Netdev, soft)
	}
	if err := o.addAs(kind, t); err != nil {
		return err
	}
	// The port's RDMA counters say nothing about mirrored frames.
	delete(o.capturedBy, label(t))
	if o.Kind == Auto {
		o.Notify(fmt.Sprintf("%s: chose source %s: %s", t.Netdev, kind, mirrorReason))
	}
	if kind == XDP || kind == AFXDP {
		o.Notify(t.Netdev + " is promiscuous, and its RoCE frames end in XDP, until the capture stops")
	}
	return nil
}

// softRoCEOn returns a software device whose frames cross the target: one on
// the netdev itself, beneath it, or on a VLAN, bond or bridge above it.
func softRoCEOn(t rdma.Target) string {
	crossed := append([]string{t.Netdev}, t.Netdevs...)
	for link, err := netlink.LinkByName(t.Netdev); err == nil; link, err = netlink.LinkByIndex(link.Attrs().MasterIndex) {
		if crossed = append(crossed, link.Attrs().Name); link.Attrs().MasterIndex == 0 {
			break
		}
	}
	devices, _ := rdma.Devices() // If they cannot be listed, none is known to be in the way.
	for _, device := range devices {
		for _, port := range device.Ports {
			if device.Software && !device.IWARP && slices.ContainsFunc(netdevsUnder(port), func(name string) bool { return slices.Contains(crossed, name) }) {
				return device.Name
			}
		}
	}
	return ""
}

func netdevsUnder(port rdma.Port) []string {
	names := []string{port.Netdev}
	for _, gid := range port.GIDs {
		names = append(names, gid.Netdev)
	}
	if own, err := rdma.Resolve(port.String()); err == nil {
		names = append(names, own.Netdevs...)
	}
	return names
}
