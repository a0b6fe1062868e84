package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/host/journal"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/loader"
	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/rdma"
)

// mostNetdevs keeps the report readable on a host with a veth for each container.
const mostNetdevs = 8

// examiner holds what the targets of one report share.
type examiner struct {
	Options
	everything *filter.Filter
	loaded     map[loader.Mode]error
}

// Examine checks each source on each target. Without Options.Probe it attaches
// nothing, sets no flag and opens no RDMA device.
func Examine(ctx context.Context, options Options) (Report, error) {
	everything, err := filter.Parse("")
	if err != nil {
		return Report{}, err
	}
	e := examiner{options, everything, map[loader.Mode]error{}}
	report := Report{
		Schema: 1, Version: version.String(), Kernel: kernelRelease(), Probed: options.Probe,
		Notes: []string{}, Targets: []Target{}, named: len(options.Targets) > 0,
	}
	names := options.Targets
	if !report.named {
		if names, err = report.defaultTargets(); err != nil {
			return Report{}, err
		}
	}
	for i, name := range names {
		if !slices.Contains(names[:i], name) {
			report.Targets = append(report.Targets, e.examine(ctx, name))
		}
	}
	if i := slices.IndexFunc(report.Targets, func(t Target) bool { return t.Device != "" }); i >= 0 && ctx.Err() == nil {
		report.QPs = e.examineQPs(report.Targets[i].Device)
	}
	if ctx.Err() != nil {
		return Report{}, errors.New("interrupted before every source was checked")
	}
	return report, nil
}

func (e examiner) examineQPs(device string) *QPs {
	status := journal.Foresee()
	if e.Probe {
		e.Announce("attaching the journal's probes for a moment")
		status = journal.Check(device)
	}
	qps := &QPs{From: "journal", DEVX: status.FollowsDEVX(), Detail: "eBPF follows every QP, with its peer and parameters"}
	if status.Mode != journal.ModeProbes {
		qps.From, qps.Detail = "listing", "polling misses brief QPs, DEVX QPs, and the peers of those without CM"
		if status.Reason != "" {
			qps.Detail += "; there is no journal, as " + status.Reason
		}
	} else if qps.DEVX {
		qps.Detail += ", DEVX included"
	}
	qps.Detail = strings.Join(append([]string{qps.Detail}, status.Notes...), "; ")
	return qps
}

func kernelRelease() string {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only on a bad pointer.
	return unix.ByteSliceToString(name.Release[:])
}

// defaultTargets lists the targets when the user names none, and notes what it leaves out.
func (r *Report) defaultTargets() ([]string, error) {
	devices, err := rdma.Devices()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, device := range devices {
		for _, port := range device.Ports {
			names = append(names, port.String())
		}
		if len(device.Ports) == 0 {
			names = append(names, device.Name)
		}
	}
	if len(names) > 0 {
		return names, nil
	}
	r.Notes = append(r.Notes, "This host shows no RDMA device, so only RoCE that crosses a netdev can be captured. "+
		"If it has an RDMA NIC, load the driver ('modprobe mlx5_ib'); in a container, use the host's network.")
	if names, err = ethernetNetdevs(); len(names) > mostNetdevs {
		r.Notes = append(r.Notes, fmt.Sprintf("%d more interfaces are left out: name one to check it.", len(names)-mostNetdevs))
		names = names[:mostNetdevs]
	}
	return names, err
}

// ethernetNetdevs lists those that are up, the physical ones first.
func ethernetNetdevs() ([]string, error) {
	links, err := netlink.LinkList()
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the interfaces: %w", err)
	}
	var physical, virtual []string
	for _, link := range links {
		switch attrs := link.Attrs(); {
		case attrs.EncapType != "ether" || attrs.Flags&net.FlagUp == 0:
		case link.Type() == "device":
			physical = append(physical, attrs.Name)
		default:
			virtual = append(virtual, attrs.Name)
		}
	}
	return append(physical, virtual...), nil
}

func (e examiner) examine(ctx context.Context, name string) Target {
	result := Target{Name: name, Warnings: []string{}, Sources: []Check{}}
	target, err := rdma.Resolve(name)
	if err != nil {
		result.Problem = err.Error()
		return result
	}
	s := newSubject(name, target)
	result.describe(s)
	result.Sources = e.inspect(s)
	if e.Probe {
		for i := range result.Sources {
			if ctx.Err() == nil {
				e.probe(s, &result.Sources[i])
			}
		}
	}
	// Drop the warnings that repeat why verbs failed.
	result.Warnings = slices.DeleteFunc(result.Warnings, result.check(source.Verbs).says)
	result.conclude(s)
	result.Frames = result.frames(s)
	return result
}

func (t *Target) describe(s subject) {
	t.Netdev = s.Netdev
	if s.Device == nil {
		t.State = "up"
		if s.link != nil && s.link.Attrs().Flags&net.FlagUp == 0 {
			t.State = "down"
			t.Warnings = append(t.Warnings, fmt.Sprintf("%[1]s is down: nothing will arrive until 'ip link set %[1]s up'", s.Netdev))
		}
		return
	}
	t.Device, t.Port, t.State = s.Device.Name, s.Port.Number, s.Port.State
	t.Driver, t.Firmware, t.Link = s.Device.Driver, s.Device.Firmware, "Ethernet"
	if s.Port.InfiniBand {
		t.Link = "InfiniBand"
	}
	t.Warnings = append(t.Warnings, offload.SnifferWarnings(s.Device, s.Port)...)
	t.Counters = counters.NewSampler(s.Target).Coverage()
}

// fallbacks are what auto tries when its first choice does not open.
var fallbacks = map[source.Kind]source.Kind{source.Verbs: source.SnifferFlag, source.TC: source.Packet}

func (t *Target) conclude(s subject) {
	kind, reason, err := source.Choose(s.Target)
	if err != nil {
		t.Problem = err.Error()
		return
	}
	first, fallback := t.check(kind), t.check(fallbacks[kind])
	switch {
	case first.usable():
		t.Capturable, t.Auto, t.Reason = true, kind, reason
	case fallback.usable():
		t.Capturable, t.Auto, t.Reason = true, fallback.Source, fmt.Sprintf("it stands in for %s, which cannot be opened", kind)
	default:
		t.Problem = cmp.Or(first.Detail, t.Name+" has no source that can see its traffic")
	}
}

// frames follows conclude.
func (t *Target) frames(s subject) *Frames {
	const whole, budget = "whole frames cross PCIe", "; 'arm: auto' and top stand by while the port is too busy"
	verbs := t.check(source.Verbs)
	switch {
	case !t.Capturable && verbs.lasting && s.hardware() && !s.Device.IWARP:
		return &Frames{"none", "the daemon settles for source none, and like top works from counters and QPs"}
	case !t.Capturable:
		return &Frames{"none", "the daemon keeps trying, and top shows counters and QPs"}
	case t.Auto == source.SnifferFlag:
		return &Frames{"whole", whole + ", however busy the port is"}
	case t.Auto != source.Verbs:
		return &Frames{"filtered", "they pass through the kernel anyway, so nothing more crosses PCIe"}
	case verbs.copies == "headers":
		return &Frames{"headers", "with a short snap length only headers cross PCIe" + budget}
	case verbs.Probed:
		return &Frames{"whole", whole + ", since the device cannot discard the rest" + budget}
	case strings.HasPrefix(s.Device.Driver, "mlx5"):
		return &Frames{"headers", "with a short snap length only headers cross PCIe, if the firmware agrees" + budget}
	}
	return &Frames{"whole", whole + ", since only mlx5 can discard the rest" + budget}
}
