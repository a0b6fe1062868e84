package conn

import (
	"math"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/flow"
)

// Port is an RDMA port among a capture's interfaces. Its sniffer sees both directions of all the port's connections, and
// no others. The same is not true of a netdev, which may be one member of a bond, so those are all AnyPort.
type Port uint8

const (
	// AnyPort stands for an interface that any flow may have used.
	AnyPort Port = 0
	// mostPorts leaves the interfaces beyond it AnyPort.
	mostPorts = math.MaxUint8
)

func (p Port) meets(other Port) bool { return p == other || p == AnyPort || other == AnyPort }

// ports numbers the RDMA ports by name, as several files or sections may describe one.
type ports struct {
	byInterface []Port
	names       []string
}

// portOf learns of the interfaces as the file declares them.
func (a *Analyzer) portOf(index uint16) Port {
	known := &a.ports
	for len(known.byInterface) <= int(index) {
		if a.Info == nil || len(known.byInterface) >= len(a.Info.Interfaces) {
			return AnyPort
		}
		described := a.Info.Interfaces[len(known.byInterface)]
		port := AnyPort
		if described.Rocecap && strings.Contains(described.Name, ":") {
			port = known.number(described.Name)
		}
		known.byInterface = append(known.byInterface, port)
	}
	return known.byInterface[index]
}

func (ps *ports) number(name string) Port {
	if !slices.Contains(ps.names, name) && len(ps.names) < mostPorts {
		ps.names = append(ps.names, name)
	}
	return Port(slices.Index(ps.names, name) + 1)
}

// portName returns the name of the port on which a flow's connection was seen, or "".
func (a *Analyzer) portName(f *flow.Flow) string {
	if port := (Flow{f, a}).Port(); port != AnyPort {
		return a.ports.names[port-1]
	}
	return ""
}

// Port returns where the flow was seen.
func (f Flow) Port() Port { return f.a.counts[f.a.tracker.ID(f.Flow)].seenOn }
