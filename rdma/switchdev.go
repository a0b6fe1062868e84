package rdma

import (
	"cmp"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const (
	cmdPorts       command       = 5
	attrNetdevName attributeKind = 51
)

// The phys_port_name of a netdev on the wire, and of one that stands for another function on the card's switch.
var (
	uplinkName      = regexp.MustCompile(`^p\d+$`)
	representorName = regexp.MustCompile(`^(c\d+)?pf\d+`)
)

// isSwitchdev goes by the counters of the device as a whole, which mlx5 has in no other mode.
func (d *Device) isSwitchdev() bool {
	return strings.HasPrefix(d.Driver, "mlx5") && exists(deviceDir(d.Name), "hw_counters")
}

// mapSwitchPorts gives each port its netdev and its role. Every netdev has dev_port 0 here, so only netlink knows.
// Where that does not tell, the uplink is the last port, as it is unless the card's two switches are bonded.
func (d *Device) mapSwitchPorts() {
	named := map[int]string{}
	if device, err := deviceField(d.Name); err == nil {
		_ = request(cmdPorts, true, func(reply attributes) { named[int(reply.number(attrPort))] = reply.text(attrNetdevName) }, device)
	}
	net := filepath.Join(deviceDir(d.Name), "device", "net")
	own, _ := list(net)
	uplink := ""
	if i := slices.IndexFunc(own, func(name string) bool { return uplinkName.MatchString(attribute(net, name, "phys_port_name")) }); i >= 0 {
		uplink = own[i]
	}
	for i := range d.Ports {
		p := &d.Ports[i]
		p.Netdev = named[p.Number]
		// The second uplink of a multiport switch belongs to the other function.
		p.Uplink = p.Netdev != "" && (p.Netdev == uplink || uplinkName.MatchString(attribute(classRoot, "net", p.Netdev, "phys_port_name")))
		p.Representor = !p.Uplink
	}
	if n := len(d.Ports); n > 0 && !slices.ContainsFunc(d.Ports, func(p Port) bool { return p.Uplink }) {
		last := &d.Ports[n-1]
		last.Netdev, last.Uplink, last.Representor = cmp.Or(last.Netdev, uplink, d.netdevOf(*last)), true, false
	}
}

// Hidden says what the port's counters and QPs leave out because of the card's mode, or returns "".
func (p Port) Hidden() string {
	switch {
	case p.Uplink:
		return "in switchdev mode, the RDMA counters and QPs of this uplink leave out those of the card's VFs and SFs: " +
			"watch their own devices, or their ports on this one"
	case p.Representor:
		return "in switchdev mode, this port stands for another function: it shows that function's vport_ counters if the " +
			"kernel and firmware have them, but not its QPs, congestion counters or RDMA traffic counters"
	}
	return ""
}
