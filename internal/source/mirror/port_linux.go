package mirror

import (
	"fmt"
	"sync"
	"time"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/packet"
)

// Port is a netdev that is being held in promiscuous mode.
type Port struct {
	name   string
	index  int
	socket int
	read   func() (reading, error)

	mu     sync.Mutex
	last   reading
	lastAt time.Time
	missed packet.Count
	gaps   []packet.Gap
	blind  blindness
	closed bool
}

// reading is the NIC's own counts of the frames that came, of those for
// which it had no room, and of those above its MTU.
type reading struct{ arrived, dropped, oversize uint64 }

// Hold makes the netdev promiscuous through a socket, so that the kernel undoes
// it however the process ends. The socket receives nothing.
func Hold(name string, index int) (*Port, error) {
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, fmt.Errorf("cannot make %s promiscuous (%w): run as root, or with CAP_NET_RAW", name, err)
	}
	request := unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_PROMISC}
	if err := unix.SetsockoptPacketMreq(socket, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &request); err != nil {
		_ = unix.Close(socket)
		return nil, fmt.Errorf("cannot make %s promiscuous: %w", name, err)
	}
	p := &Port{name: name, index: index, socket: socket, lastAt: time.Now()}
	for _, p.read = range []func() (reading, error){p.readPhysical, p.readGeneric} {
		if p.last, err = p.read(); err == nil {
			p.missed = packet.Exactly(0)
			break
		}
	}
	return p, nil
}

// readPhysical reads mlx5's counters, which include what its RDMA engine takes.
func (p *Port) readPhysical() (reading, error) {
	stats, err := ethtool.Stats(p.name)
	arrived, ok := stats["rx_packets_phy"]
	if err != nil || !ok {
		return reading{}, fmt.Errorf("%s has no physical counters", p.name)
	}
	return reading{
		arrived - min(arrived, stats["rx_mac_control_phy"]),
		stats["rx_out_of_buffer"] + stats["rx_discards_phy"],
		stats["rx_oversize_pkts_phy"] + stats["rx_oversize_pkts_buffer"],
	}, nil
}

func (p *Port) readGeneric() (reading, error) {
	link, err := netlink.LinkByIndex(p.index)
	if err != nil {
		return reading{}, err
	}
	s := link.Attrs().Statistics
	if s == nil {
		return reading{}, fmt.Errorf("%s has no statistics", p.name)
	}
	// Drivers often give one count under two of these names.
	return reading{s.RxPackets, max(s.RxMissedErrors, s.RxFifoErrors, s.RxOverErrors), s.RxLengthErrors}, nil
}

// Sample reads the counters, and returns the frames that the NIC has dropped since Hold.
func (p *Port) Sample() packet.Count {
	p.mu.Lock()
	defer p.mu.Unlock()
	now, err := p.read()
	if err != nil || p.closed {
		return p.missed
	}
	p.noteLoss(p.last.dropped, now.dropped, "the NIC had no room")
	p.noteLoss(p.last.oversize, now.oversize, "frames were above the port's MTU: raise it")
	p.blind.arrived += now.arrived - min(now.arrived, p.last.arrived)
	p.last, p.lastAt = now, time.Now()
	return p.missed
}

// noteLoss takes a decrease for a reset, and only a new baseline.
func (p *Port) noteLoss(before, after uint64, reason string) {
	if after > before {
		rise := packet.Exactly(after - before)
		p.missed = p.missed.Plus(rise)
		p.gaps = append(p.gaps, packet.Gap{From: p.lastAt.UnixNano(), To: time.Now().UnixNano(), Frames: rise, Reason: reason})
	}
}

// Gaps returns the stretches, since the last call, in which the NIC dropped frames.
func (p *Port) Gaps() []packet.Gap {
	p.mu.Lock()
	defer p.mu.Unlock()
	gaps := p.gaps
	p.gaps = nil
	return gaps
}

// Warning is called about once a second, after Sample, with the frames that
// the capture has seen. It returns one warning at most in all, and else "".
func (p *Port) Warning(seen uint64) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.blind.check(seen + p.missed.N) {
		return ""
	}
	return p.name + ": the port receives frames that the capture never sees. On mlx5 the RDMA engine may be taking them: if the port has no RDMA of its own, run" +
		" 'devlink dev param set pci/ADDRESS name enable_roce value false cmode driverinit' and 'devlink dev reload pci/ADDRESS'"
}

// Close takes the last sample, and ends promiscuous mode.
func (p *Port) Close() error {
	p.Sample()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	return unix.Close(p.socket)
}

// blindness compares what arrives with what is seen. A little, such as LLDP, gets through even then.
type blindness struct {
	arrived, seen uint64
	checks        int
	told          bool
}

func (b *blindness) check(seen uint64) bool {
	const fewFrames = 10
	arrived, noticed := b.arrived, seen-b.seen
	b.arrived, b.seen = 0, seen
	// The counters and the capture are not read at one instant, so once proves nothing.
	if b.checks++; noticed*2 >= arrived || arrived < fewFrames {
		b.checks = 0
	}
	if b.checks < 3 || b.told {
		return false
	}
	b.told = true
	return true
}
