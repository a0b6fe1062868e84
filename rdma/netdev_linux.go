package rdma

import (
	"errors"
	"math"
	"net"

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
		all[i].isUp, all[i].isEthernet = attrs.Flags&net.FlagUp != 0, attrs.EncapType == "ether" || attrs.EncapType == "loopback"
		all[i].repeats = repeats(link)
		byIndex[attrs.Index] = &all[i]
	}
	for i, link := range links {
		attrs := link.Attrs()
		if master := byIndex[attrs.MasterIndex]; master != nil && master.isBond {
			master.lower = append(master.lower, attrs.Name)
		} else if master != nil {
			master.carriers = append(master.carriers, attrs.Name)
		}
		switch link.Type() {
		case "veth", "netkit":
			if peer := byIndex[attrs.ParentIndex]; peer != nil && attrs.NetNsID < 0 && attrs.ParentIndex < attrs.Index {
				all[i].carriers = append(all[i].carriers, peer.name)
			}
		case "vlan", "macvlan", "macvtap", "ipvlan", "ipvtap", "macsec", "ipoib": // a veth's "parent" is its peer
			inThisNamespace := attrs.NetNsID < 0
			if parent := byIndex[attrs.ParentIndex]; parent != nil && parent != &all[i] && inThisNamespace {
				all[i].lower = append(all[i].lower, parent.name)
			}
		}
	}
	return all, nil
}

func repeats(link netlink.Link) bool {
	underlayIsHere := link.Attrs().NetNsID < 0
	if vxlan, ok := link.(*netlink.Vxlan); ok {
		return underlayIsHere && (vxlan.Port == 4789 || vxlan.Port == 8472)
	}
	switch link.Type() {
	case "gretap", "ip6gretap", "erspan", "ip6erspan":
		return underlayIsHere
	case "ifb", "openvswitch":
		return true
	}
	return false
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
