package source

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/offload"
	"github.com/rocecap/rocecap/rdma"
)

// label is how messages name a target.
func label(t rdma.Target) string {
	if t.Device == nil {
		return t.Netdev
	}
	return t.Port.String()
}

// Choose returns the source that Auto tries first for a target, and why. It
// opens nothing, and never settles for a source that cannot see the traffic.
func Choose(t rdma.Target) (kind Kind, reason string, err error) {
	switch {
	case t.Device == nil:
		return TC, "it has no RDMA device, so all its traffic passes through the kernel", nil
	case t.Device.IWARP:
		return TC, "its RDMA device speaks iWARP, so any RoCE passes through the kernel", nil
	case t.Device.Software:
		return TC, "a software RDMA device sends through its netdev", nil
	}
	if err := offload.CheckSniffer(t.Device, t.Port); err != nil {
		return withoutVerbs(t, err)
	}
	return Verbs, "a hardware NIC's own RDMA bypasses its netdev; the sniffer's copies cross PCIe, and can slow RDMA", nil
}

// chooseUnfiltered never takes a BPF source, since those pass only RoCE. Verbs is expected, and so has no reason.
func chooseUnfiltered(t rdma.Target) (kind Kind, reason string, err error) {
	if t.Device != nil && t.Device.Software && t.Netdev != "" {
		return Packet, t.Device.Name + " is a software device and has no sniffer", nil
	}
	return Verbs, "", nil
}

// withoutVerbs is the choice for a hardware port once verbs has failed.
func withoutVerbs(t rdma.Target, verbsErr error) (Kind, string, error) {
	if !hasSnifferFlag(t) {
		return "", "", verbsErr
	}
	return SnifferFlag, fmt.Sprintf("the driver has the flag, which can slow RDMA, and verbs failed (%v)", verbsErr), nil
}

func hasSnifferFlag(t rdma.Target) bool {
	return len(t.Netdevs) > 0 && !slices.ContainsFunc(t.Netdevs, func(name string) bool {
		has, err := offload.HasSnifferFlag(name)
		return err != nil || !has
	})
}

func checkXDP(t rdma.Target) error {
	if risk := XDPRisk(t); risk != "" {
		return fmt.Errorf("%s, and attaching XDP drops the link for a moment; add --force to do it anyway", risk)
	}
	return nil
}
