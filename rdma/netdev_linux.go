package rdma

import (
	"errors"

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
