package journal

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// The values of Status.Mode.
const (
	ModeProbes  = "probes"
	ModeListing = "listing"
	// ModeIdle means that no RDMA device is being followed.
	ModeIdle = "idle"
)

// slowListing is how long the first listing may take before that is worth a note.
const slowListing = 10 * time.Second

// Status is how well the journal knows the QPs. Its texts are safe to print.
type Status struct {
	Mode string `json:"mode"`
	// Reason is why the mode is ModeListing.
	Reason string `json:"reason,omitzero"`
	// Modules are those whose functions are probed.
	Modules []string `json:"modules"`
	Events  uint64   `json:"events"`
	// Lost counts the events that were not read. Without probes, nothing tells how many QPs were missed.
	Lost     packet.Count `json:"events_lost"`
	Listings uint64       `json:"listings"`
	// Notes say what the journal cannot see.
	Notes []string `json:"notes"`
}

// Status describes the process's journal, not only the subscription's devices.
func (s *Subscription) Status() Status {
	j := s.journal
	j.sync()
	j.audit()
	status := Status{Mode: ModeIdle, Modules: []string{}, Notes: []string{}, Events: j.events.Load()}
	p, devxFailure := j.probes.Load(), j.devxFailure()
	if p != nil {
		failures := p.failures()
		for _, module := range slices.Sorted(maps.Keys(failures)) {
			if err := failures[module]; err != nil {
				status.Notes = append(status.Notes, text.Line(fmt.Sprintf("the calls of %s are not followed: %v", module, err)))
			} else {
				status.Modules = append(status.Modules, module)
			}
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	switch status.Listings = j.listings; {
	case p != nil:
		status.Mode, status.Lost = ModeProbes, packet.Exactly(j.lost)
	case len(j.devices) > 0 && j.unavailable != nil:
		status.Mode, status.Reason = ModeListing, text.Line(j.unavailable.Error())
	}
	var holders []packet.Owner
	for _, name := range slices.Sorted(maps.Keys(j.devices)) {
		d := j.devices[name]
		if d.listedAt.IsZero() && time.Since(d.followedAt) > slowListing {
			status.Notes = append(status.Notes, "the older QPs of "+text.Line(name)+" are still being listed")
		}
		if holders = append(holders, d.holders...); d.err != nil && !errors.Is(d.err, os.ErrNotExist) {
			status.Notes = append(status.Notes, text.Line(d.err.Error()))
		}
	}
	if note := Hidden(holders); note != "" && devxFailure == nil {
		status.Notes = append(status.Notes, note+", if they made them before the journal began")
	} else if note != "" {
		status.Notes = append(status.Notes, note)
	}
	return status
}

// devxFailure returns why mlx5's commands are not followed, or nil.
func (j *journal) devxFailure() error {
	if p := j.probes.Load(); p != nil {
		return p.failures()[devxModule]
	}
	return errors.ErrUnsupported
}

// Hidden says that the DEVX QPs of some processes are unknown. It returns "" if none of them still runs.
func Hidden(holders []packet.Owner) string {
	const named = 8
	holders = slices.SortedFunc(slices.Values(holders), func(a, b packet.Owner) int { return cmp.Compare(a.PID, b.PID) })
	holders = slices.DeleteFunc(slices.Compact(holders), func(o packet.Owner) bool { return !rdma.IsRunning(o.PID) })
	if len(holders) == 0 {
		return ""
	}
	var names []string
	for _, o := range holders[:min(len(holders), named)] {
		names = append(names, text.Owner(o))
	}
	if more := len(holders) - named; more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return "DEVX QPs, which UCX makes by default, are hidden for these users of mlx5 (" + strings.Join(names, "; ") + ")"
}

// Check attaches the probes for a moment, and tells how a journal would work on a device.
func Check(device string) Status {
	s := Follow(new(qp.Host), device)
	defer s.Close()
	return s.Status()
}
