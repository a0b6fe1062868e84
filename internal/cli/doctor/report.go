// Package doctor finds out which sources can capture on which ports, and why
// the others cannot.
package doctor

import (
	"errors"
	"slices"

	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/offload"
)

// Options say what to examine, and how closely.
type Options struct {
	// Targets are devices or netdevs. None means every RDMA port, or on a host
	// that has none, the Ethernet interfaces that are up.
	Targets []string
	// Probe opens and closes each source that is safe to open.
	Probe bool
	// Force lets Probe attach XDP where that may disturb traffic.
	Force bool
	// BufferSize is that of the capture in question; 0 means the default.
	BufferSize int64
	// Announce is told of each probe before it happens.
	Announce func(line string)
}

// Status is the verdict on one source.
type Status string

// The verdicts.
const (
	// works means that a probe opened the source.
	works Status = "works"
	// ready means that nothing known is in the way.
	ready Status = "ready"
	// blind means that the source can be opened, but that the port's own RDMA bypasses it.
	blind Status = "blind"
	// blocked means that the source cannot be opened.
	blocked Status = "blocked"
	// absent means that the source does not exist for this target.
	absent Status = "absent"
)

// Report is the JSON of "rocecap doctor --json".
type Report struct {
	Schema  int      `json:"schema"`
	Version string   `json:"version"`
	Kernel  string   `json:"kernel"`
	Probed  bool     `json:"probed"`
	Notes   []string `json:"notes"`
	// QPs is nil unless a target has an RDMA device.
	QPs     *QPs     `json:"qps,omitzero"`
	Targets []Target `json:"targets"`

	named bool
}

// QPs is how rocecap learns of the host's QPs.
type QPs struct {
	// From is "journal" or "listing".
	From string `json:"from"`
	// DEVX is set if the QPs that are made through mlx5's DEVX are seen too.
	DEVX   bool   `json:"devx"`
	Detail string `json:"detail"`
}

// Target is the verdict on one port or netdev.
type Target struct {
	Name     string `json:"name"`
	Device   string `json:"device,omitzero"`
	Port     int    `json:"port,omitzero"`
	Netdev   string `json:"netdev,omitzero"`
	Driver   string `json:"driver,omitzero"`
	Firmware string `json:"firmware,omitzero"`
	Link     string `json:"link,omitzero"`
	State    string `json:"state,omitzero"`
	// Capturable says that "--source auto" is expected to start: with Auto, for
	// that Reason. Otherwise Problem says why not.
	Capturable bool        `json:"capturable"`
	Auto       source.Kind `json:"auto,omitzero"`
	Reason     string      `json:"reason,omitzero"`
	Problem    string      `json:"problem,omitzero"`
	// Frames is nil if there is no such target.
	Frames   *Frames  `json:"frames,omitzero"`
	Warnings []string `json:"warnings"`
	// Counters is nil unless the target has an RDMA port.
	Counters *counters.Coverage `json:"counters,omitzero"`
	// Sources is empty if there is no such target.
	Sources []Check `json:"sources"`
}

// Check is the verdict on one source for one target.
type Check struct {
	Source source.Kind `json:"source"`
	Status Status      `json:"status"`
	// Probed says that opening the source was really tried.
	Probed bool   `json:"probed"`
	Detail string `json:"detail"`

	// copies is what a probe's sniffer copied, and lasting is set if a daemon would give this source up.
	copies  string
	lasting bool
}

func (c *Check) block(err error) {
	c.Status, c.Detail, c.lasting = blocked, err.Error(), errors.Is(err, offload.ErrNoSniffer)
}

// Frames is what the daemon and top get of a target's frames, with source auto and snap headers.
type Frames struct {
	// Get is "headers" or "whole" for what a NIC copies across PCIe, "filtered" if the kernel has the frames anyway, or "none".
	Get    string `json:"get"`
	Detail string `json:"detail"`
}

func (c Check) usable() bool { return c.Status == works || c.Status == ready }

func (t Target) check(kind source.Kind) Check {
	if i := slices.IndexFunc(t.Sources, func(c Check) bool { return c.Source == kind }); i >= 0 {
		return t.Sources[i]
	}
	return Check{Source: kind, Status: absent}
}

// Err returns the first target's problem if a target that the user named has one, or if every target has one.
func (r Report) Err() error {
	if len(r.Targets) == 0 {
		return errors.New("there is nothing to capture on: bring an Ethernet interface up, or give a container the host's network")
	}
	failed := slices.IndexFunc(r.Targets, func(t Target) bool { return !t.Capturable })
	if failed < 0 || !r.named && slices.ContainsFunc(r.Targets, func(t Target) bool { return t.Capturable }) {
		return nil
	}
	return errors.New(r.Targets[failed].Problem)
}
