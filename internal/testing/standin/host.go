package standin

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"time"
)

// Host describes a made-up host.
type Host struct {
	Devices []Device
	// Failures make calls of libibverbs fail.
	Failures []Failure
	// NoLibrary hides libibverbs: the stand-in and the installed one.
	NoLibrary bool
	// MLX4Parameters are the files of /sys/module/mlx4_core/parameters. Flows
	// fail on mlx4 with ENXIO if log_num_mgm_entry_size is here and not negative.
	MLX4Parameters map[string]string
	// Files are further files under /sys/class, /sys/bus or /sys/module, by
	// absolute path. They are written last.
	Files map[string]string
}

// Failure makes a call fail.
type Failure struct {
	// Call is the name in verbs.h, such as "ibv_create_flow".
	Call  string
	Errno syscall.Errno
	// Nth, counted from 1 in each process, is the only call that fails. With 0 all do.
	Nth int
}

// Device is an RDMA device. Start from ConnectX5 or ConnectX3.
type Device struct {
	Name string
	// Driver is the PCI driver. Only mlx4_core, mlx5_core and bnxt_en have flows.
	Driver          string
	Firmware, Board string
	// PCI is the address, or empty for a software device.
	PCI string
	VF  bool
	// NoNode leaves out /dev/infiniband/uverbsN.
	NoNode bool
	// MaxReceives is max_qp_wr.
	MaxReceives int
	// MaxScatter is max_sge. 0 means 30.
	MaxScatter int
	// NullRegion is NullAbsent with any driver but mlx5_core.
	NullRegion NullRegion
	Clock      Clock
	// Ports are numbered from 1. There are at most two.
	Ports []Port
}

// NullRegion is what a device makes of a null memory region.
type NullRegion int

// The first three are in the providers' source. The rest are guesses at how firmware might go wrong.
const (
	// NullWorks discards the data without crossing PCIe, and counts its length.
	NullWorks NullRegion = iota
	// NullAbsent is a provider without the call.
	NullAbsent
	// NullRefused is firmware without the capability dump_fill_mkey.
	NullRefused
	// NullFaults fails the queue with a protection error when a frame reaches the region.
	NullFaults
	// NullTooShort takes the region for the end of the scatter list.
	NullTooShort
	// NullUncounted leaves what it discards out of the frame's length.
	NullUncounted
)

// Link returns, for Host.Files, a PCIe link with so many lanes of so many GT/s. Without it the link is unknown.
func (d Device) Link(speed float64, width int) map[string]string {
	dir := "/sys/bus/pci/devices/" + d.PCI
	return map[string]string{dir + "/current_link_speed": fmt.Sprintf("%.1f GT/s PCIe", speed), dir + "/current_link_width": fmt.Sprint(width)}
}

// Clock is a device's free-running cycle counter. The zero value is no clock.
type Clock struct {
	KHz uint64
	// Start is the count when a program loads the library.
	Start uint64
	// Bits is the counter's width. 0 means 64.
	Bits int
	// DriftPPM is how much faster it runs than KHz claims.
	DriftPPM int
}

// Port is a port of a device.
type Port struct {
	// InfiniBand is the link layer. On mlx5, flows then fail with EOPNOTSUPP.
	InfiniBand bool
	Down       bool
	LID        uint16
	// Netdev, unless empty, is made as a veth, with a peer named Netdev+"p".
	Netdev string
	MAC    net.HardwareAddr
	MTU    int
	// GIDs fill the GID table: on Ethernet twice each, for RoCE v1 and v2.
	GIDs []netip.Addr
	// Counters are files by their path in the port's folder, such as
	// "hw_counters/out_of_buffer". A few usual ones are always there, at 0.
	Counters map[string]uint64
	Feed     Feed
}

// Feed is what a port gives to a sniffer flow. Each process gets it from the
// start. Unless Paced, it stands still while there is no working flow, and moves no counter.
type Feed struct {
	// Frames start at the Ethernet header, or on InfiniBand at the LRH.
	Frames [][]byte
	// Total is how many frames to give, going round Frames. 0 means each once.
	Total int
	// Hold keeps the feed back until Machine.Release.
	Hold bool
	// Interval is the least time between frames.
	Interval time.Duration
	// Latency passes between a frame's hardware timestamp and its completion.
	Latency time.Duration
	// Lossless waits for a buffer. Otherwise a frame that finds none is lost.
	Lossless bool
	// Flood fills every posted buffer whenever the program finds the CQ empty,
	// on the program's own thread. It is for benchmarks, and ignores Interval,
	// Latency and Events.
	Flood bool
	// PSNStep is added to the PSNs of a flood each time that it has gone round Frames, which must be RoCEv2 over untagged IPv4.
	PSNStep uint32
	// Paced goes round Frames by the clock, with a flow or without, at the rate that a Wire sets. It ignores the
	// other fields, except Occasional.
	Paced bool
	// Occasional are the frames that Wire.Send adds to a paced feed, in turn.
	Occasional [][]byte
	Events     []Event
}

// Event is a fault that follows the first After frames of a feed.
type Event struct {
	After int
	Kind  EventKind
}

// EventKind is a kind of fault.
type EventKind int

const (
	// Oversize is an extra frame that fits no buffer.
	Oversize EventKind = iota + 1
	// LinkFlap takes the port down for 200 ms.
	LinkFlap
	// CompletionError puts the QP in error and flushes its receives.
	CompletionError
	// DeviceReset kills every open context, and hides the device from
	// libibverbs for 200 ms.
	DeviceReset
	// Preemption waits until the program finds the CQ empty, and keeps that
	// poll from returning for 200 ms. The feed goes on meanwhile.
	Preemption
)

// ConnectX5 returns mlx5_N with a hardware clock and one Ethernet port: the
// netdev ethN, with the MAC 02:00:00:00:00:(N+1) and the GID 192.0.2.(N+1).
func ConnectX5(n uint8) Device {
	return Device{
		Name: fmt.Sprintf("mlx5_%d", n), Driver: "mlx5_core", Firmware: "16.35.3006", Board: "MT_0000000011",
		PCI: fmt.Sprintf("0000:%02x:00.0", 0x3b+n), MaxReceives: 32768,
		Clock: Clock{KHz: 156250, Start: 7_000_000_000_000 * uint64(n+1)},
		Ports: []Port{{
			Netdev: fmt.Sprintf("eth%d", n), MAC: net.HardwareAddr{2, 0, 0, 0, 0, n + 1}, MTU: 9000,
			GIDs: []netip.Addr{netip.AddrFrom4([4]byte{192, 0, 2, n + 1})},
		}},
	}
}

// ConnectX3 returns mlx4_N with no clock and one InfiniBand port, whose LID is N+1.
func ConnectX3(n uint8) Device {
	return Device{
		Name: fmt.Sprintf("mlx4_%d", n), Driver: "mlx4_core", Firmware: "2.42.5000", Board: "MT_1090120019",
		PCI: fmt.Sprintf("0000:%02x:00.0", 0x81+n), MaxReceives: 16351,
		Ports: []Port{{
			InfiniBand: true, LID: uint16(n) + 1,
			GIDs: []netip.Addr{netip.AddrFrom16([16]byte{0: 0xfe, 1: 0x80, 9: 2, 10: 0xc9, 15: n + 1})},
		}},
	}
}
