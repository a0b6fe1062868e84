package inventory

import (
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/rdma"
)

// Device is an element of "devices --json".
type Device struct {
	Name            string   `json:"name"`
	Driver          string   `json:"driver,omitzero"`
	Model           string   `json:"model,omitzero"`
	Firmware        string   `json:"firmware,omitzero"`
	Board           string   `json:"board,omitzero"`
	PCI             string   `json:"pci,omitzero"`
	NodeGUID        string   `json:"node_guid,omitzero"`
	SystemImageGUID string   `json:"system_image_guid,omitzero"`
	Uverbs          string   `json:"uverbs,omitzero"`
	Software        bool     `json:"software"`
	IWARP           bool     `json:"iwarp"`
	VF              bool     `json:"vf"`
	Ports           []Port   `json:"ports"`
	Skipped         []string `json:"skipped,omitzero"`
}

// Port is a port, and how it would be captured.
type Port struct {
	Number        int      `json:"port"`
	State         string   `json:"state"`
	PhysicalState string   `json:"physical_state,omitzero"`
	Rate          string   `json:"rate,omitzero"`
	LinkLayer     string   `json:"link_layer"`
	LID           uint16   `json:"lid,omitzero"`
	SMLID         uint16   `json:"sm_lid,omitzero"`
	LMC           uint8    `json:"lmc,omitzero"`
	Netdev        string   `json:"netdev,omitzero"`
	Netdevs       []string `json:"netdevs,omitzero"`
	// Switchdev is "uplink" or "representor" in that mode, and Hidden then says what the port does not show.
	Switchdev string `json:"switchdev,omitzero"`
	Hidden    string `json:"hidden,omitzero"`
	// Source is nil if none can work, and SourceReason then says why.
	Source       *string `json:"source"`
	SourceReason string  `json:"source_reason"`
	GIDs         []GID   `json:"gids"`
}

// GID is an entry of a port's GID table.
type GID struct {
	Index  int    `json:"index"`
	GID    string `json:"gid"`
	Type   string `json:"type,omitzero"`
	Netdev string `json:"netdev,omitzero"`
}

// Describe adds to each port the source that would capture it.
func Describe(devices []rdma.Device) []Device {
	var described []Device
	resolve := rdma.Resolver(devices)
	for _, d := range devices {
		device := Device{
			Name: d.Name, Driver: d.Driver, Model: d.Model, Firmware: d.Firmware, Board: d.Board, PCI: d.PCI,
			NodeGUID: d.NodeGUID, SystemImageGUID: d.SystemImageGUID, Uverbs: d.Uverbs,
			Software: d.Software, IWARP: d.IWARP, VF: d.VF, Ports: []Port{}, Skipped: d.Skipped,
		}
		for _, p := range d.Ports {
			port := describePort(p)
			var kind source.Kind
			target, err := resolve(p.String())
			if err == nil {
				port.Netdevs = target.Netdevs
				kind, port.SourceReason, err = source.Choose(target)
			}
			if err != nil {
				port.SourceReason = err.Error()
			} else {
				port.Source = new(string(kind))
			}
			device.Ports = append(device.Ports, port)
		}
		described = append(described, device)
	}
	return described
}

func describePort(p rdma.Port) Port {
	port := Port{
		Number: p.Number, State: p.State, PhysicalState: p.PhysicalState, Rate: p.Rate, LinkLayer: "Ethernet",
		LID: p.LID, SMLID: p.SMLID, LMC: p.LMC, Netdev: p.Netdev, Hidden: p.Hidden(), GIDs: []GID{},
	}
	if p.Uplink {
		port.Switchdev = "uplink"
	} else if p.Representor {
		port.Switchdev = "representor"
	}
	if p.InfiniBand {
		port.LinkLayer = "InfiniBand"
	}
	for _, gid := range p.GIDs {
		port.GIDs = append(port.GIDs, GID{Index: gid.Index, GID: gid.GID.String(), Type: gid.Type, Netdev: gid.Netdev})
	}
	return port
}
