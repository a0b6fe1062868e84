package rdma

import "slices"

// netdev is a network interface and its place in the stack.
type netdev struct {
	name     string
	altNames []string
	// lower are the netdevs that it sends through: a VLAN's parent, or a bond's members.
	lower []string
	// carriers also see all its frames, but lead to no RDMA port: a bridge's ports, or the other end of a veth pair.
	carriers                 []string
	isBond, isUp, isEthernet bool
	// repeats is set if its frames are copies of those on other netdevs, or pass another inside a wrapper that rocecap reads.
	repeats bool
}

type netdevs []netdev

func (all netdevs) find(name string) (netdev, bool) {
	for _, link := range all {
		if link.name == name || slices.Contains(link.altNames, name) {
			return link, true
		}
	}
	return netdev{}, false
}

// physical returns the netdevs at the bottom of the named one's stack.
func (all netdevs) physical(name string) []string {
	link, _ := all.find(name)
	if len(link.lower) == 0 {
		return []string{name}
	}
	var bottom []string
	for _, lower := range link.lower {
		for _, name := range all.physical(lower) {
			if !slices.Contains(bottom, name) {
				bottom = append(bottom, name)
			}
		}
	}
	return bottom
}
