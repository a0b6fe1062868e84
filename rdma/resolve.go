package rdma

import (
	"fmt"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/rocecap/rocecap/internal/text"
)

// Target is what a name on the command line stands for.
type Target struct {
	// Device is nil, and Port zero, for a netdev with no RDMA device.
	Device *Device
	Port   Port
	// Netdev is the netdev that was asked for, by its main name, or else the port's. A port may have none.
	Netdev string
	// Netdevs are the physical netdevs beneath Netdev, or Netdev itself if it is one. For a port that stands for a
	// whole bond, they are the bond's members.
	Netdevs []string
}

// Resolve finds a device ("mlx5_0"), a port ("mlx5_0:2") or a netdev. A device stands for its first port that is up,
// or else its first; in switchdev mode, for its uplink. A netdev may go by an alternative name, and leads through VLANs, macvlans and bonds to the port
// beneath; a bond over several hardware ports is an error that names them.
//
// The error for an unknown name lists what there is, and matches os.ErrNotExist.
func Resolve(name string) (Target, error) {
	links, err := readNetdevs()
	if err != nil {
		return Target{}, fmt.Errorf("list the network interfaces: %w", err)
	}
	// Reading a port costs firmware commands, and the other devices matter only to a netdev or a bond.
	var devices []Device
	if !slices.ContainsFunc(links, func(link netdev) bool { return link.isBond }) {
		named, _, _ := cutPort(name)
		devices, _ = devicesWhere(func(device string) bool { return device == named }) // Devices gives the error again.
	}
	if len(devices) == 0 {
		if devices, err = Devices(); err != nil {
			return Target{}, err
		}
	}
	return host{devices, links}.resolve(name)
}

// Resolver returns a Resolve for many names, among devices that have been read already.
func Resolver(devices []Device) func(name string) (Target, error) {
	links, err := readNetdevs()
	return func(name string) (Target, error) {
		if err != nil {
			return Target{}, fmt.Errorf("list the network interfaces: %w", err)
		}
		return host{devices, links}.resolve(name)
	}
}

// cutPort also takes mlx5_0/1, which is how the rdma command writes a port.
func cutPort(name string) (device, port string, hasPort bool) {
	return strings.Cut(strings.Replace(strings.TrimSpace(name), "/", ":", 1), ":")
}

type host struct {
	devices []Device
	netdevs netdevs
}

func (h host) resolve(name string) (Target, error) {
	name = strings.TrimSpace(name)
	deviceName, port, hasPort := cutPort(name)
	for i := range h.devices {
		if device := &h.devices[i]; device.Name == name {
			return h.resolvePort(device, "", false)
		} else if device.Name == deviceName {
			return h.resolvePort(device, port, hasPort)
		}
	}
	if link, ok := h.netdevs.find(name); ok {
		return h.resolveNetdev(link.name)
	}
	return Target{}, h.unknown(name, deviceName)
}

func (h host) resolvePort(device *Device, port string, hasPort bool) (Target, error) {
	if len(device.Ports) == 0 {
		return Target{}, notFound(text.Line(device.Name) + " shows no ports: see 'rocecap devices'")
	}
	i := slices.IndexFunc(device.Ports, func(p Port) bool { return p.Up && !p.Representor })
	if i < 0 {
		i = max(0, slices.IndexFunc(device.Ports, func(p Port) bool { return !p.Representor }))
	}
	if hasPort {
		i = slices.IndexFunc(device.Ports, func(p Port) bool { return strconv.Itoa(p.Number) == port })
	}
	if i < 0 {
		return Target{}, notFound(fmt.Sprintf("%s has no port %s: it has %s",
			text.Line(device.Name), text.Quote(port), listed(device.Ports)))
	}
	target := Target{Device: device, Port: device.Ports[i], Netdev: device.Ports[i].Netdev}
	if target.Netdev != "" {
		target.Netdevs = h.netdevs.physical(target.Netdev)
	}
	if !device.Software {
		target.Netdevs = append(target.Netdevs, h.bondedWith(target.Port)...)
	}
	return target, nil
}

// bondedWith returns the other members of the port's bond that have no RDMA port of their own, as when mlx5 makes
// one device of two functions.
func (h host) bondedWith(port Port) []string {
	var others []string
	for _, link := range h.netdevs {
		if !link.isBond || !slices.Contains(link.lower, port.Netdev) {
			continue
		}
		for _, member := range link.lower {
			if len(h.portsWhere(func(p Port) bool { return p.Netdev == member })) == 0 {
				others = append(others, member)
			}
		}
	}
	return others
}

func (h host) resolveNetdev(name string) (Target, error) {
	found := h.portsBeneath(name)
	if len(found) == 0 {
		// The GID table also knows of bridges, and of parents in other namespaces.
		found = h.portsWhere(func(p Port) bool {
			return slices.ContainsFunc(p.GIDs, func(gid GID) bool { return gid.Netdev == name })
		})
	}
	if len(found) == 0 {
		// Where a bond is one RDMA device, its second member has no port of its own, but RDMA bypasses it too.
		found = h.portsWhere(func(p Port) bool { return slices.Contains(h.bondedWith(p), name) })
		found = slices.DeleteFunc(found, isSoftware)
	}
	// Hardware comes first: its traffic is what a capture on the netdev would miss.
	hardware := slices.DeleteFunc(slices.Clone(found), isSoftware)
	var target Target
	switch {
	case len(hardware) > 1:
		var ports []Port
		for _, t := range hardware {
			ports = append(ports, t.Port)
		}
		return Target{}, fmt.Errorf("%s spans several RDMA ports: name those that you want of %s",
			text.Line(name), listed(ports))
	case len(hardware) == 1:
		target = hardware[0]
	case len(found) > 0:
		target = found[0]
	}
	target.Netdev, target.Netdevs = name, h.netdevs.physical(name)
	return target, nil
}

func isSoftware(t Target) bool { return t.Device.Software }

func (h host) portsBeneath(name string) []Target {
	found := h.portsWhere(func(p Port) bool { return p.Netdev == name })
	if len(found) > 0 {
		return found
	}
	link, _ := h.netdevs.find(name)
	for _, lower := range link.lower {
		found = append(found, h.portsBeneath(lower)...)
	}
	return found
}

func (h host) portsWhere(wanted func(Port) bool) []Target {
	var found []Target
	for i, device := range h.devices {
		for _, port := range device.Ports {
			if wanted(port) {
				found = append(found, Target{Device: &h.devices[i], Port: port})
			}
		}
	}
	return found
}

func (h host) unknown(name, deviceName string) error {
	var devices, links []string
	for _, device := range h.devices {
		devices = append(devices, device.Name)
	}
	for _, link := range h.netdevs {
		links = append(links, link.name)
	}
	message := "no RDMA device or interface " + text.Quote(name) + ": "
	if nearest, ok := text.Nearest(deviceName, slices.Concat(devices, links)); ok {
		message += "did you mean " + text.Line(nearest) + "? "
	}
	message += "this host has "
	if len(devices) == 0 {
		message += "no RDMA device"
	}
	message += listed(devices)
	if len(links) > 0 {
		message += " and the interfaces " + listed(links)
	}
	return notFound(message)
}

const mostNamesListed = 12

func listed[T string | Port](all []T) string {
	var names []string
	for _, one := range all[:min(len(all), mostNamesListed)] {
		names = append(names, fmt.Sprint(one))
	}
	line := text.Line(strings.Join(names, ", "))
	if more := len(all) - mostNamesListed; more > 0 {
		line += fmt.Sprintf(" (and %d more)", more)
	}
	return line
}

// notFound matches os.ErrNotExist without speaking of files.
func notFound(message string) error { return text.Error(message, fs.ErrNotExist) }
