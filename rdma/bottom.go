package rdma

import "slices"

// Link is a netdev that frames enter or leave the host by.
type Link struct {
	Name string
	// Above are the netdevs whose frames all pass through it, itself included.
	Above []string
}

// Links returns the Ethernet netdevs that are up and have no other beneath them, so that a frame passes just one on its
// way between the wire and the host. Of a veth pair with both ends here, it returns one.
func Links() ([]Link, error) {
	all, err := readNetdevs()
	return all.links(), err
}

func (all netdevs) links() []Link {
	var links []Link
	for _, link := range all {
		if link.isUp && link.isEthernet && !link.repeats && len(link.through()) == 0 {
			links = append(links, Link{Name: link.name})
		}
	}
	byName := map[string]netdev{}
	for _, link := range all {
		byName[link.name] = link
	}
	for _, link := range all {
		beneath := []string{link.name}
		for i := 0; i < len(beneath); i++ {
			for _, name := range byName[beneath[i]].through() {
				if !slices.Contains(beneath, name) {
					beneath = append(beneath, name)
				}
			}
		}
		for i := range links {
			if slices.Contains(beneath, links[i].Name) {
				links[i].Above = append(links[i].Above, link.name)
			}
		}
	}
	return links
}

// through returns the netdevs that see the same frames, one step nearer to the wire.
func (n netdev) through() []string { return slices.Concat(n.lower, n.carriers) }

// Netdev is a network interface, as a list shows it.
type Netdev struct {
	Name string
	Up   bool
}

// Netdevs returns the Ethernet netdevs, in the kernel's order.
func Netdevs() (found []Netdev, err error) {
	all, err := readNetdevs()
	for _, link := range all {
		if link.isEthernet {
			found = append(found, Netdev{link.name, link.isUp})
		}
	}
	return found, err
}
