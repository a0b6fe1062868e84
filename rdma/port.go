package rdma

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
)

// Port is one port of a device.
type Port struct {
	Device string
	Number int
	// Up is set if the port can carry traffic.
	Up bool
	// State is DOWN, INIT, ARMED or ACTIVE; PhysicalState is LinkUp, Polling, Disabled and so on.
	State, PhysicalState string
	// Rate is the kernel's text, such as "100 Gb/sec (4X EDR)".
	Rate string
	// InfiniBand is set if the link is InfiniBand and not Ethernet.
	InfiniBand bool
	// In switchdev mode, mlx5 has a port for each end of the card's switch. The Uplink is the one on the wire, and a
	// Representor stands for another function.
	Uplink, Representor bool
	// LID is the port's first local identifier, of 2^LMC, and SMLID the subnet manager's. All are 0 on Ethernet.
	LID, SMLID uint16
	LMC        uint8
	// Netdev is the port's own netdev, beneath any VLAN or bond, or "".
	Netdev string
	// GIDs are the entries of the GID table that are in use.
	GIDs []GID
}

// String returns the port's name, such as mlx5_0:1.
func (p Port) String() string { return p.Device + ":" + strconv.Itoa(p.Number) }

func (p Port) dir() string {
	return filepath.Join(deviceDir(p.Device), "ports", strconv.Itoa(p.Number))
}

func isUp(state string) bool { return state == "ACTIVE" || state == "ACTIVE_DEFER" }

// IsUp reads Up again.
func (p Port) IsUp() (bool, error) {
	state, err := readAttribute(p.dir(), "state")
	return isUp(label(state)), err
}

func (d *Device) addPort(number int) {
	p := Port{Device: d.Name, Number: number}
	dir := p.dir()
	state, err := readAttribute(dir, "state")
	if err != nil {
		d.skip("the state of %s: %v", p, cause(err))
	}
	p.State = label(state)
	p.Up = isUp(p.State)
	p.PhysicalState = label(attribute(dir, "phys_state"))
	p.Rate = attribute(dir, "rate")
	p.InfiniBand = attribute(dir, "link_layer") == "InfiniBand"
	if p.InfiniBand {
		lid, _ := strconv.ParseUint(attribute(dir, "lid"), 0, 16)
		smLID, _ := strconv.ParseUint(attribute(dir, "sm_lid"), 0, 16)
		lmc, _ := strconv.ParseUint(attribute(dir, "lid_mask_count"), 0, 8)
		p.LID, p.SMLID, p.LMC = uint16(lid), uint16(smLID), uint8(lmc)
	}
	if p.GIDs, err = p.readGIDs(); err != nil {
		d.skip("%v", err)
	}
	if !d.Switchdev {
		p.Netdev = d.netdevOf(p)
	}
	d.Ports = append(d.Ports, p)
}

// netdevOf asks the card before the GID table, which is empty while the link is down and names the bond of a
// bonded port.
func (d *Device) netdevOf(p Port) string {
	dir := deviceDir(d.Name)
	var named []string
	for _, gid := range p.GIDs {
		if gid.Netdev != "" {
			named = append(named, gid.Netdev)
		}
	}
	var own []string
	if !d.Software {
		own, _ = list(dir, "device", "net")
		own = slices.DeleteFunc(own, func(name string) bool {
			net := filepath.Join(dir, "device", "net", name)
			index, _ := strconv.Atoi(attribute(net, "dev_port"))
			isChild := attribute(net, "iflink") != attribute(net, "ifindex") // an IPoIB partition
			return index != p.Number-1 || isChild || representorName.MatchString(attribute(net, "phys_port_name"))
		})
	}
	if i := slices.IndexFunc(own, func(name string) bool { return slices.Contains(named, name) }); i >= 0 {
		return own[i]
	}
	return cmp.Or(attribute(dir, "parent"), cmp.Or(own...), cmp.Or(named...))
}
