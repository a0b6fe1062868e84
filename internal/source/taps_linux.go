package source

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/source/afpacket"
	"github.com/rocecap/rocecap/internal/source/mirror"
	"github.com/rocecap/rocecap/internal/source/numa"
	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/rdma"
)

// netdevTap is a netdev to capture on, and how.
type netdevTap struct {
	*netlink.LinkAttrs
	kind Kind
	port rdma.Port
}

func (o *opening) addNetdevs(kind Kind, t rdma.Target, names ...string) error {
	for _, name := range names {
		netdev, err := findNetdev(name)
		if err != nil {
			return err
		}
		o.capturedBy[label(t)] = append(o.capturedBy[label(t)], netdev.Name)
		if slices.ContainsFunc(o.netdevs, func(tap netdevTap) bool { return tap.Index == netdev.Index }) {
			continue
		}
		if netdev.Flags&net.FlagUp == 0 {
			o.Notify(fmt.Sprintf("%[1]s is down: nothing will arrive until 'ip link set %[1]s up'", netdev.Name))
		}
		o.netdevs = append(o.netdevs, netdevTap{netdev, kind, t.Port})
	}
	return nil
}

// openNetdevs puts all the netdevs on one set of rings or, where BPF cannot
// run and the user has not insisted on it, on a packet socket each.
func (o *opening) openNetdevs() error {
	if len(o.netdevs) == 0 {
		return nil
	}
	if o.Kind == Packet || o.Unfiltered {
		return o.openPacketSockets()
	}
	f, bpfErr := o.openProbe()
	if bpfErr == nil {
		return o.addFeed(f, o.netdevs...)
	}
	if o.Kind == TC || o.Kind == XDP || o.Kind == AFXDP || !errors.Is(bpfErr, loader.ErrUnsupported) && !errors.Is(bpfErr, os.ErrPermission) {
		return bpfErr
	}
	err := o.openPacketSockets()
	if errors.Is(err, os.ErrPermission) {
		return bpfErr
	}
	if err == nil {
		o.Notify(fmt.Sprintf("using a packet socket in place of BPF, which sees the same but costs more: %v", bpfErr))
	}
	return err
}

func (o *opening) openProbe() (*feed, error) {
	options := loader.Options{Selections: forLoader(o.selections), BufferSize: o.BufferSize}
	for _, tap := range o.netdevs {
		target := loader.Target{Index: tap.Index, Name: tap.Name}
		switch {
		case tap.kind == AFXDP:
			target.Mode, options.BufferSize = loader.ModeAFXDP, spareRingBuffer
		case tap.kind == XDP && o.Mirror:
			target.Mode = loader.ModeMirror
		case tap.kind == XDP:
			target.Mode = loader.ModeXDP
		case tap.kind == SnifferFlag || tap.Flags&net.FlagLoopback != 0:
			target.Mode = loader.ModeTCIngress
		}
		options.Targets = append(options.Targets, target)
	}
	var node *numa.Node
	if o.Mirror && len(o.netdevs) == 1 {
		node = numa.Of(o.netdevs[0].Name)
	}
	leave := node.Enter() // The kernel takes the rings' memory from the caller's node.
	kernel, err := openKernel(options)
	leave()
	if err != nil {
		return nil, err
	}
	if o.Links != nil {
		kernel.onRemoval = o.Notify
	}
	f := &feed{source: kernel, selectInKernel: func(selections []Selection) error { return kernel.probe.Select(forLoader(selections)) }}
	f.progress.pin = func() { node.Enter() }
	if o.Kind == AFXDP {
		if f.source, err = openSockets(kernel, o.netdevs, o.BufferSize); err != nil {
			return nil, err
		}
	}
	f.interfaces = f.source.Interfaces()
	return f, nil
}

func forLoader(selections []Selection) []loader.Selection {
	converted := make([]loader.Selection, len(selections))
	for i, s := range selections {
		converted[i] = loader.Selection(s)
	}
	return converted
}

func (o *opening) openPacketSockets() error {
	for _, tap := range o.netdevs {
		socket, err := afpacket.Open(afpacket.Options{
			Index: tap.Index, Name: tap.Name, BufferSize: o.BufferSize, ReceivedOnly: tap.kind == SnifferFlag,
		})
		if err != nil {
			return err
		}
		if err := o.addFeed(o.rawFeed(socket), tap); err != nil {
			return err
		}
	}
	return nil
}

func (tap netdevTap) ownMACs() []net.HardwareAddr {
	macs := []net.HardwareAddr{tap.HardwareAddr}
	for _, gid := range tap.port.GIDs {
		upper, err := findNetdev(gid.Netdev)
		if err == nil && !slices.ContainsFunc(macs, func(mac net.HardwareAddr) bool { return slices.Equal(mac, upper.HardwareAddr) }) {
			macs = append(macs, upper.HardwareAddr)
		}
	}
	return macs
}

// addFeed sets the sniffer flags and promiscuous mode after the source has opened, so that no copy goes unread.
func (o *opening) addFeed(f *feed, taps ...netdevTap) error {
	o.feeds = append(o.feeds, f)
	f.interfaces = slices.Clone(f.interfaces)
	f.copies, f.mirrors = map[uint16]*copyingPort{}, map[uint16]mirrorPort{}
	for i, tap := range taps {
		if o.Mirror {
			port, err := mirror.Hold(tap.Name, tap.Index)
			if err != nil {
				return err
			}
			f.mirrors[uint16(i)] = port
		}
		if tap.kind != SnifferFlag {
			continue
		}
		flag, err := o.holdFlag(tap.Name)
		if err != nil {
			return err
		}
		f.copies[uint16(i)] = &copyingPort{macs: tap.ownMACs(), flag: flag}
		f.interfaces[i].Source = string(SnifferFlag)
	}
	return nil
}
