package rdma

import (
	"errors"
	"math"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
)

// dumpAttempts allows for hosts where containers come and go while the links are being listed.
const dumpAttempts = 5

func readNetdevs() (netdevs, error) {
	links, err := netlink.LinkList()
	for attempt := 1; attempt < dumpAttempts && errors.Is(err, netlink.ErrDumpInterrupted); attempt++ {
		links, err = netlink.LinkList()
	}
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, err
	}
	all := make(netdevs, len(links))
	byIndex := map[int]*netdev{}
	for i, link := range links {
		attrs := link.Attrs()
		all[i] = netdev{name: attrs.Name, altNames: attrs.AltNames, isBond: link.Type() == "bond" || link.Type() == "team"}
		byIndex[attrs.Index] = &all[i]
	}
	for i, link := range links {
		attrs := link.Attrs()
		if master := byIndex[attrs.MasterIndex]; master != nil && master.isBond {
			master.lower = append(master.lower, attrs.Name)
		}
		switch link.Type() {
		case "vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec", "ipoib": // a veth's "parent" is its peer
			inThisNamespace := attrs.NetNsID < 0
			if parent := byIndex[attrs.ParentIndex]; parent != nil && parent != &all[i] && inThisNamespace {
				all[i].lower = append(all[i].lower, parent.name)
			}
		}
	}
	return all, nil
}

// netdevSpeed does not ask /sys/class/net, which may show another namespace.
func netdevSpeed(name string) (bitsPerSecond float64, mtu int) {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return 0, 0
	}
	// The kernel's word for an unknown speed is -1.
	if megabits, err := new(ethtool.EthtoolCmd).CmdGet(name); err == nil && megabits < math.MaxInt32 {
		bitsPerSecond = float64(megabits) * 1e6
	}
	return bitsPerSecond, link.Attrs().MTU
}
