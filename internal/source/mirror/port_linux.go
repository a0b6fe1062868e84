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
	// explained is what Sample's argument returned the last two times, the older first.
	explained [2]uint64
	unseen    unseenCheck
	closed    bool
}

// reading is the NIC's own counts of the frames that came, of those for
// which it had no room, and of those above its MTU. discarded is rx_dropped, which the kernel raises too.
type reading struct{ arrived, dropped, oversize, discarded uint64 }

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
		0,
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
	return reading{s.RxPackets, max(s.RxMissedErrors, s.RxFifoErrors, s.RxOverErrors), s.RxLengthErrors, s.RxDropped}, nil
}

// Sample reads the counters, and returns the frames that the NIC has dropped since Hold.
//
// Some drivers count those only in rx_dropped, along with frames that the capture has seen. explained returns how many
// of the latter there may have been so far. If rx_dropped rises by more, the count is unknown from then on.
func (p *Port) Sample(explained func() uint64) packet.Count {
	p.mu.Lock()
	defer p.mu.Unlock()
	began := time.Now() // The next reading's drops may come at any time after this.
	now, err := p.read()
	if err != nil || p.closed {
		return p.missed
	}
	p.noteLoss(p.last.dropped, now.dropped, "the NIC had no room")
	p.noteLoss(p.last.oversize, now.oversize, "frames were above the port's MTU: raise it")
	// A frame may be seen before one reading and discarded after it, so the stretch before counts too.
	seen := explained()
	if rise(p.last.discarded, now.discarded) > rise(p.explained[0], seen)+rise(p.last.dropped, now.dropped)+rise(p.last.oversize, now.oversize) {
		if p.missed.Known {
			p.gaps = append(p.gaps, packet.Gap{From: p.lastAt.UnixNano(), To: time.Now().UnixNano(), Reason: "the driver counted drops, and not why"})
		}
		p.missed = packet.Count{}
	}
	p.explained = [2]uint64{p.explained[1], seen}
	p.unseen.arrived += rise(p.last.arrived, now.arrived)
	p.last, p.lastAt = now, began
	return p.missed
}

func rise(before, after uint64) uint64 { return after - min(before, after) }

// noteLoss records a rise as a gap. A decrease is a reset, and no loss.
func (p *Port) noteLoss(before, after uint64, reason string) {
	if after > before {
		lost := packet.Exactly(after - before)
		p.missed = p.missed.Plus(lost)
		p.gaps = append(p.gaps, packet.Gap{From: p.lastAt.UnixNano(), To: time.Now().UnixNano(), Frames: lost, Reason: reason})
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
// the capture has seen. It returns a warning at most once, and otherwise "".
func (p *Port) Warning(seen uint64) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.unseen.check(seen + p.missed.N) {
		return ""
	}
	return p.name + ": the port receives frames that the capture never sees. On mlx5 the RDMA engine may be taking them: if the port has no RDMA of its own, run" +
		" 'devlink dev param set pci/ADDRESS name enable_roce value false cmode driverinit' and 'devlink dev reload pci/ADDRESS'"
}

// Close ends promiscuous mode. Later samples change nothing.
func (p *Port) Close() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.closed = true
	return unix.Close(p.socket)
}

// unseenCheck notices a port whose frames do not reach the capture. It compares shares, since a few frames,
// such as LLDP, get through even then.
type unseenCheck struct {
	arrived, seen uint64
	checks        int
	warned        bool
}

func (u *unseenCheck) check(seen uint64) bool {
	const fewFrames = 10
	arrived, noticed := u.arrived, seen-u.seen
	u.arrived, u.seen = 0, seen
	// The counters and the capture are not read at one instant, so it takes three checks in a row.
	if u.checks++; noticed*2 >= arrived || arrived < fewFrames {
		u.checks = 0
	}
	if u.checks < 3 || u.warned {
		return false
	}
	u.warned = true
	return true
}
