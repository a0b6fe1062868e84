package ibdump

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"

	"github.com/rocecap/rocecap/internal/afpacket"
	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

const (
	// A packet socket gets the memory that the slots would have had.
	slotSize        = 8 << 10
	minSocketBuffer = 4 << 20
	maxSocketBuffer = 1 << 30
)

// target finds the port, and refuses the flags that cannot apply to it.
func (j Job) target() (rdma.Target, error) {
	name := strings.TrimSpace(j.Device)
	if name == "" {
		devices, err := rdma.Devices()
		if err != nil {
			return rdma.Target{}, err
		}
		if len(devices) == 0 {
			return rdma.Target{}, errors.New("this host has no RDMA device: load its driver, or use 'rocecap capture -i NETDEV'")
		}
		name = devices[0].Name
	}
	t, err := rdma.Resolve(name)
	switch {
	case err != nil:
		return t, err
	case t.Device == nil:
		return t, fmt.Errorf("%q has no RDMA device: name one that 'rocecap devices' lists, or use 'rocecap capture -i NETDEV'", name)
	case name == t.Device.Name:
		if t, err = rdma.Resolve(name + ":" + strconv.Itoa(cmp.Or(j.Port, 1))); err != nil {
			return t, err
		}
	case j.Port != 0 && j.Port != t.Port.Number:
		return t, fmt.Errorf("%q is port %d, but -i says %d: leave -i out", name, t.Port.Number, j.Port)
	}
	if t.Port.InfiniBand && j.ERF == ERFNever {
		return t, fmt.Errorf("%s is an InfiniBand port, whose frames need an ERF header: leave --erf out", t.Port)
	}
	return t, nil
}

// openSource prefers verbs, and settles only for a source that sees the port's RDMA traffic too.
func openSource(t rdma.Target, slots int, notify func(string)) (packet.Source, error) {
	restored, err := offload.RestoreSnifferFlags()
	if err != nil {
		notify(err.Error())
	}
	for _, netdev := range restored {
		notify("restored the sniffer flag of " + netdev + ", which an earlier capture left on")
	}
	if t.Device.Software && t.Port.Netdev != "" {
		notify(fmt.Sprintf("%s is a software device and has no sniffer: reading its frames from %s", t.Device.Name, t.Port.Netdev))
		return openSocket(t.Port.Netdev, slots, false)
	}
	source, verbsErr := offload.OpenSniffer(offload.SnifferOptions{Device: t.Device, Port: t.Port, Slots: slots, Notify: notify})
	if verbsErr == nil || t.Port.InfiniBand || len(t.Netdevs) == 0 {
		return source, verbsErr
	}
	netdev := t.Netdevs[0]
	if has, _ := offload.HasSnifferFlag(netdev); !has { // If in doubt, verbs' reason is the one to give.
		return nil, verbsErr
	}
	if len(t.Netdevs) > 1 {
		return nil, fmt.Errorf("%w; or use 'rocecap capture -d %s', which can set the sniffer flag on each link of a bond", verbsErr, t.Port)
	}
	notify(fmt.Sprintf("using the sniffer flag of %s, since verbs failed: %v", netdev, verbsErr))
	return openFlagged(netdev, slots, notify)
}

func openSocket(netdev string, slots int, receivedOnly bool) (packet.Source, error) {
	link, err := net.InterfaceByName(netdev)
	if err != nil {
		return nil, fmt.Errorf("cannot find %q, the port's netdev: run in its network namespace (%w)", netdev, err)
	}
	size := min(max(int64(slots)*slotSize, minSocketBuffer), maxSocketBuffer)
	return afpacket.Open(afpacket.Options{Index: link.Index, Name: netdev, BufferSize: size, ReceivedOnly: receivedOnly})
}

func openFlagged(netdev string, slots int, notify func(string)) (packet.Source, error) {
	// The flag hands the kernel both directions as received frames.
	socket, err := openSocket(netdev, slots, true)
	if err != nil {
		return nil, err
	}
	flag, err := offload.HoldSnifferFlag(netdev, notify)
	if err != nil {
		return nil, errors.Join(err, socket.Close())
	}
	return flagged{socket, flag, sync.OnceValue(flag.Close)}, nil
}

// flagged is a packet socket on a netdev whose sniffer flag is held.
type flagged struct {
	packet.Source
	flag    *offload.SnifferFlag
	release func() error
}

func (f flagged) Read(batch *packet.Batch) error {
	err := f.Source.Read(batch)
	if err != nil {
		_ = f.release() // ends a gap that is under way; Close reports the error
	}
	batch.Gaps = append(batch.Gaps, f.flag.Gaps()...)
	return err
}

// Stats cannot know what the adapter dropped before the socket saw it.
func (f flagged) Stats() ([]packet.Stats, error) {
	stats, err := f.Source.Stats()
	for i := range stats {
		stats[i].Missed = packet.Count{}
	}
	return stats, err
}

func (f flagged) Close() error { return errors.Join(f.release(), f.Source.Close()) }
