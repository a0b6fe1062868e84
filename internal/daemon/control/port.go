package control

import (
	"cmp"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/packet"
)

// The states of a policy, and of each of its ports.
const (
	Waiting   = "waiting" // for its device
	Capturing = "capturing"
	Standby   = "standby"  // while the sniffer's copy would cost too much
	Paused    = "paused"   // by max_rate
	Armed     = "armed"    // until a counter fires
	Watching  = "watching" // the journal and the timeline, with no frames
	Idle      = "idle"     // with no port, or one that has had no link
	Gone      = "gone"     // only of a port that a pattern had matched
)

// States lists every state of a policy. It is in the first that any of its ports is in.
var States = []string{Waiting, Capturing, Standby, Paused, Armed, Watching, Idle}

// PortStatus is a policy's state on one port, or on all of them together.
type PortStatus struct {
	Port   string `json:"port,omitzero"`
	Source string `json:"source"`
	State  string `json:"state"`
	// Error is why the policy is waiting or cannot write at present. Any text here makes the daemon unhealthy.
	Error string `json:"error"`
	// Fallback is why nothing can capture on the port, so that it has source none. The daemon stays healthy.
	Fallback string `json:"fallback"`
	// Copies is what a sniffer takes across PCIe: "headers" or "whole".
	Copies string `json:"copies,omitzero"`
	// LinkDown is no fault of the daemon's, so it leaves that healthy.
	LinkDown bool `json:"link_down"`
	// Counters is nil unless the policy has triggers, and its RDMA port is there.
	Counters *counters.Coverage `json:"counters"`
	// Memory is the size of the recorder and of the source's buffer, which other policies may share.
	Memory int64 `json:"memory"`

	Counts
	HistorySeconds float64 `json:"history_seconds"`
	Flows          int     `json:"flows"`
	// Workers is 0 without a recorder.
	Workers int `json:"workers"`
}

// Counts are what has become of a policy's frames.
type Counts struct {
	Seen    uint64       `json:"seen"`
	RoCE    uint64       `json:"roce"`
	Matched uint64       `json:"matched"`
	Written uint64       `json:"written"`
	Dropped uint64       `json:"dropped"`
	Queued  uint64       `json:"queued"`
	Missed  packet.Count `json:"missed"`
	Gaps    uint64       `json:"gaps"`
	Files   uint64       `json:"files"`

	FlowsEvicted uint64    `json:"flows_evicted"`
	Forgotten    Forgotten `json:"forgotten"`
}

// NoCounts are those before the first frame.
var NoCounts = Counts{Missed: packet.Exactly(0)}

// Add adds another port's counts.
func (c *Counts) Add(o Counts) {
	*c = Counts{
		c.Seen + o.Seen, c.RoCE + o.RoCE, c.Matched + o.Matched, c.Written + o.Written, c.Dropped + o.Dropped, c.Queued + o.Queued,
		c.Missed.Plus(o.Missed), c.Gaps + o.Gaps, c.Files + o.Files, c.FlowsEvicted + o.FlowsEvicted,
		Forgotten{c.Forgotten.Connections + o.Forgotten.Connections, c.Forgotten.Retries + o.Forgotten.Retries, c.Forgotten.Handshakes + o.Forgotten.Handshakes},
	}
}

// Sum returns the status of all the ports together. Its history is the shortest that any of them has.
func Sum(ports []PortStatus) PortStatus {
	sum := PortStatus{State: Idle, Counts: NoCounts}
	var sources, errors, fallbacks []string
	for _, p := range ports {
		if i := slices.Index(States, p.State); i >= 0 && i < slices.Index(States, sum.State) {
			sum.State = p.State
		}
		if p.State != Idle && !slices.Contains(sources, p.Source) {
			sources = append(sources, p.Source)
		}
		errors, fallbacks = p.appendRemark(errors, p.Error, len(ports)), p.appendRemark(fallbacks, p.Fallback, len(ports))
		sum.LinkDown, sum.Counters = sum.LinkDown || p.LinkDown, cmp.Or(sum.Counters, p.Counters)
		sum.Memory, sum.Flows, sum.Workers = sum.Memory+p.Memory, sum.Flows+p.Flows, sum.Workers+p.Workers
		if sum.Add(p.Counts); p.HistorySeconds > 0 {
			sum.HistorySeconds = min(cmp.Or(sum.HistorySeconds, p.HistorySeconds), p.HistorySeconds)
		}
	}
	slices.Sort(sources)
	sum.Source, sum.Error, sum.Fallback = strings.Join(sources, ","), strings.Join(errors, "; "), strings.Join(fallbacks, "; ")
	return sum
}

// appendRemark names the port, if it is one of several and the text does not.
func (p *PortStatus) appendRemark(remarks []string, text string, ports int) []string {
	if text == "" {
		return remarks
	}
	if ports > 1 && !strings.Contains(text, p.Port) {
		text = p.Port + ": " + text
	}
	return append(remarks, text)
}
