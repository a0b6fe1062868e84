package source

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/rdma"
)

// Any is tcpdump's name for all interfaces.
const Any = "any"

// AddAny adds every RDMA port, and the netdevs that carry what those do not show. No frame passes two of them on one link.
func (r *Request) AddAny() error {
	devices, err := rdma.Devices()
	if err != nil {
		return err
	}
	links, err := rdma.Links()
	if err != nil {
		return fmt.Errorf("list the network interfaces: %w", err)
	}
	targets := anyTargets(Expand([]string{config.AllDevices}, devices), links, rdma.Resolver(devices))
	if len(targets)+len(r.Targets) == 0 {
		return errors.New("this host has no RDMA port and no Ethernet interface that is up: see 'ip link'")
	}
	for _, name := range targets {
		if !slices.Contains(r.Targets, name) {
			r.Targets, r.Optional = append(r.Targets, name), append(r.Optional, name)
		}
	}
	r.Links = links
	return nil
}

// anyTargets leaves out the netdevs of hardware ports, whose sniffers see all that they do.
func anyTargets(ports []string, links []rdma.Link, resolve func(string) (rdma.Target, error)) []string {
	targets := slices.Clone(ports)
	for _, link := range links {
		if t, err := resolve(link.Name); err == nil && !isHardware(t) {
			targets = append(targets, link.Name)
		}
	}
	return targets
}

func isHardware(t rdma.Target) bool { return t.Device != nil && !t.Device.Software && !t.Device.IWARP }

// tapped returns the netdevs on which to take the frames of the named one.
func (r *Request) tapped(name string) (beneath []string) {
	for _, link := range r.Links {
		if slices.Contains(link.Above, name) {
			beneath = append(beneath, link.Name)
		}
	}
	if len(beneath) == 0 {
		return []string{name}
	}
	return beneath
}

// Place is a name that a capture takes.
type Place struct{ Name, About string }

// Places lists the RDMA ports, the Ethernet netdevs and Any. A place's number is its index plus 1.
func Places() ([]Place, error) {
	devices, err := rdma.Devices()
	if err != nil {
		return nil, err
	}
	netdevs, err := rdma.Netdevs()
	if err != nil {
		return nil, fmt.Errorf("list the network interfaces: %w", err)
	}
	var places []Place
	state := map[bool]string{true: "[Up]", false: "[Down]"}
	resolve := rdma.Resolver(devices)
	for _, name := range Expand([]string{config.AllDevices}, devices) {
		if t, err := resolve(name); err == nil && t.Netdev != "" {
			places = append(places, Place{name, "(RDMA port on " + t.Netdev + ") " + state[t.Port.Up]})
		} else if err == nil {
			places = append(places, Place{name, "(RDMA port) " + state[t.Port.Up]})
		}
	}
	for _, netdev := range netdevs {
		about := state[netdev.Up]
		if t, err := resolve(netdev.Name); err == nil && t.Device != nil {
			about = "(netdev of " + t.Port.String() + ") " + about
		}
		places = append(places, Place{netdev.Name, about})
	}
	return append(places, Place{Any, "(every RDMA port and Ethernet interface) [Up]"}), nil
}

// SplitInterfaces reads the values of -i. A number is that of a place, and Any is taken out. A netdev of such a name comes first.
func SplitInterfaces(values []string) (names []string, hasAny bool, err error) {
	for _, name := range values {
		number, notNumber := strconv.Atoi(name)
		if notNumber == nil || name == Any {
			if _, unknown := rdma.Resolve(name); unknown == nil {
				names = append(names, name)
				continue
			}
		}
		if notNumber == nil {
			places, err := Places()
			if err != nil {
				return nil, false, err
			}
			if number < 1 || number > len(places) {
				return nil, false, fmt.Errorf("there is no interface number %d: 'rocecap -D' lists 1 to %d", number, len(places))
			}
			name = places[number-1].Name
		}
		if name == Any {
			hasAny = true
		} else {
			names = append(names, name)
		}
	}
	return names, hasAny, nil
}
