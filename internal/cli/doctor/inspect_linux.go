package doctor

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/privilege"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/rdma"
)

// trialBuffer is rounded up to the smallest rings that the loader makes.
const trialBuffer = 1

// subject is a target under examination.
type subject struct {
	rdma.Target
	name string
	// link is nil unless the target has an Ethernet netdev in this namespace.
	link netlink.Link
	// noLink says why it is nil.
	noLink string
}

func newSubject(name string, target rdma.Target) subject {
	s := subject{Target: target, name: name}
	found, err := netlink.LinkByName(target.Netdev)
	switch {
	case target.Port.InfiniBand:
		s.noLink = "an InfiniBand port has no Ethernet netdev"
	case target.Netdev == "":
		s.noLink = "the port has no netdev"
	case err != nil:
		s.noLink = target.Netdev + " is not in this network namespace: run rocecap in the one that has it"
	case found.Attrs().EncapType != "ether" && found.Attrs().EncapType != "loopback":
		s.noLink = target.Netdev + " is not an Ethernet interface: capture on the one beneath it"
	default:
		s.link = found
	}
	return s
}

func (s subject) hardware() bool { return s.Device != nil && !s.Device.Software }

// says reports whether the check's detail begins with the line.
func (c Check) says(line string) bool { return strings.HasPrefix(c.Detail, line) }

// inspect checks every source, and changes nothing.
func (e examiner) inspect(s subject) []Check {
	tc := s.onNetdev(source.TC, "sees both directions, and filters in the kernel", func() error { return e.tcObstacle(s) })
	xdp := s.onNetdev(source.XDP, "attaching it may drop the carrier for a moment", func() error { return e.xdpObstacle(s) })
	socket := s.onNetdev(source.Packet, "needs no BPF, and copies every frame to the filter", packetObstacle)
	checks := []Check{e.inspectVerbs(s), inspectFlag(s, tc, socket), tc, xdp, socket}
	if offload.IBDumpFits(s.Device, s.Port) {
		checks = append(checks, inspectIBDump(s))
	}
	return checks
}

func inspectIBDump(s subject) Check {
	program, err := offload.CheckIBDump(s.Device, s.Port)
	if err != nil {
		return Check{Source: source.IBDump, Status: blocked, Detail: err.Error()}
	}
	detail := "--source ibdump would run " + program + ", which copies every frame whole and keeps one core busy"
	if doubt := offload.IBDumpDoubt(s.Device); doubt != "" {
		detail += "; but " + doubt
	}
	return Check{Source: source.IBDump, Status: ready, Detail: detail}
}

func (e examiner) inspectVerbs(s subject) Check {
	if s.Device == nil {
		return Check{Source: source.Verbs, Status: absent, Detail: s.Netdev + " has no RDMA device"}
	}
	check := Check{Source: source.Verbs, Status: ready, Detail: "only opening it shows whether the provider and the firmware take a sniffer flow"}
	if err := (offload.SnifferOptions{Device: s.Device, Port: s.Port, BufferSize: e.BufferSize}).Check(); err != nil {
		check.block(err)
	}
	return check
}

// inspectFlag needs the verdicts on the two sources that can read the flag's copies.
func inspectFlag(s subject, tc, socket Check) Check {
	verdict := func(status Status, detail string) Check {
		return Check{Source: source.SnifferFlag, Status: status, Detail: detail}
	}
	if s.link == nil {
		return verdict(absent, s.noLink)
	}
	netdevs := s.Netdevs
	if len(netdevs) == 0 {
		netdevs = []string{s.Netdev}
	}
	for _, netdev := range netdevs {
		if has, err := offload.HasSnifferFlag(netdev); err != nil {
			return verdict(blocked, err.Error())
		} else if !has {
			return verdict(absent, "the driver of "+netdev+" has no such flag; only MLNX_OFED 4.0 to 5.0 does")
		}
	}
	switch {
	case !privilege.Has(unix.CAP_NET_ADMIN):
		return verdict(blocked, "setting the flag needs CAP_NET_ADMIN: run as root")
	case tc.Status == blocked && socket.Status == blocked:
		return verdict(blocked, socket.Detail)
	}
	return verdict(ready, "the driver can copy the port's RDMA to "+strings.Join(netdevs, " and "))
}

// onNetdev gives the verdict on a source that sees only what crosses the netdev.
func (s subject) onNetdev(kind source.Kind, character string, obstacle func() error) Check {
	if s.link == nil {
		return Check{Source: kind, Status: absent, Detail: s.noLink}
	}
	if err := obstacle(); err != nil {
		return Check{Source: kind, Status: blocked, Detail: err.Error()}
	}
	if s.hardware() {
		return Check{Source: kind, Status: blind, Detail: "cannot see the port's own RDMA, which bypasses " + s.Netdev}
	}
	return Check{Source: kind, Status: ready, Detail: character}
}

// load runs the real programs through the kernel's verifier, once for all targets.
func (e examiner) load(s subject, mode loader.Mode) error {
	err, tried := e.loaded[mode]
	if !tried {
		var probe *loader.Probe
		probe, err = loader.Load(loader.Options{
			Targets:    []loader.Target{{Index: s.link.Attrs().Index, Name: s.Netdev, Mode: mode}},
			Selections: []loader.Selection{{Filter: e.everything}},
			BufferSize: trialBuffer,
		})
		if err == nil {
			err = probe.Close()
		}
		e.loaded[mode] = err
	}
	return err
}

func (e examiner) tcObstacle(s subject) error {
	if err := e.load(s, loader.ModeTC); err != nil {
		return err
	}
	if _, err := link.QueryPrograms(link.QueryOptions{Target: s.link.Attrs().Index, Attach: ebpf.AttachTCXIngress}); err == nil {
		return nil // TCX needs no qdisc.
	}
	qdiscs, _ := netlink.QdiscList(s.link) // A failure to list them is no obstacle.
	if slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "ingress" }) {
		return fmt.Errorf("%s has an ingress qdisc, which cannot see outgoing frames: replace it with clsact", s.Netdev)
	}
	return nil
}

func (e examiner) xdpObstacle(s subject) error {
	if err := e.load(s, loader.ModeXDP); err != nil {
		return err
	}
	if xdp := s.link.Attrs().Xdp; xdp != nil && xdp.Attached {
		return fmt.Errorf("another XDP program is attached to %s, and an interface takes only one: use --source tc, which runs beside it", s.Netdev)
	}
	return e.tcObstacle(s) // Outgoing frames come from tc.
}

func packetObstacle() error {
	// With protocol 0 the socket receives nothing.
	socket, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
	switch {
	case errors.Is(err, unix.EPERM):
		return errors.New("a packet socket needs CAP_NET_RAW: run as root, or grant that capability")
	case err != nil:
		return fmt.Errorf("cannot open a packet socket (%w): run 'modprobe af_packet'", err)
	}
	return unix.Close(socket)
}
