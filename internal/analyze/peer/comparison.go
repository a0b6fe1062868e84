// Package peer compares captures taken at the two ends of a path, and tells
// which direction lost which frames.
//
// Frames are paired by what the network cannot change, never by their time. A
// frame without a partner is blamed on the network only if the receiving end
// was capturing, would have kept it, and shows no sign of having had it. If that
// capture cannot state its own loss, the protocol must also show harm.
//
// No part of a capture can be judged alone: the clocks may be years apart, and a frame's class may rest on the capture's last.
// So each file is read once into spill arrays, and every step is a pass over those, in the order of capture or of the flows.
package peer

import (
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
)

const (
	// MaxFlows is the most flows (source, destination, QPN) of both ends together.
	MaxFlows = 1 << 21
	// MaxLost is the most frames that a Comparison lists. Its counts go on.
	MaxLost = 10_000
)

// Relation says what two captures have to do with each other.
type Relation string

// The relations. Only TwoEnds can show loss.
const (
	TwoEnds   Relation = "two-ends"
	SamePlace Relation = "same-place"
	Unrelated Relation = "unrelated"
)

// Side names one of the two captures.
type Side string

// The sides, after the arguments of Compare.
const (
	Local  Side = "local"
	Remote Side = "remote"
)

// Comparison is what two captures show together.
type Comparison struct {
	Relation Relation `json:"relation"`
	// Verdict is one sentence.
	Verdict string `json:"verdict"`
	// Matched counts the frames that both captures hold.
	Matched int `json:"matched"`
	// Directions has those with the most loss first.
	Directions []Direction `json:"directions"`
	// Lost has an entry for each lost copy, at most MaxLost: first those of the
	// local capture, then those of the remote one, each in frame order.
	Lost []Lost `json:"lost"`
	// ClockOffset is how far the remote clock is ahead of the local one where
	// the overlap begins. ClockChange is what drift and jumps add by its end.
	ClockOffset time.Duration `json:"clock_offset_ns"`
	ClockChange time.Duration `json:"clock_change_ns"`
	// RoundTrip is the median time there and back between the two places of
	// capture. It is 0 if unknown, and ClockOffset then includes the delay.
	RoundTrip time.Duration `json:"round_trip_ns,omitzero"`
	Notes     []string      `json:"notes,omitzero"`

	// losses has every lost PSN, where Lost is cut short.
	losses losses
	// renumbered has the flows whose requests, or the answers to them, had their IPv4 identification changed on the way.
	renumbered map[lossKey]bool
	// afterEnd counts each side's lost frames that were sent after the other's last frame.
	afterEnd [2]int
	// empty marks a capture without RoCE frames, and dropsAnywhere one that lost frames without saying where.
	empty, dropsAnywhere [2]bool
	remoteRanOn          bool
	// cut and unharmed are those of each capture.
	cut      [2]capfile.CutFrames
	unharmed [2]int
	// warnings are about the remote files.
	warnings []string
}

// Direction accounts for the frames from one address to another.
type Direction struct {
	Src flow.Addr `json:"src"`
	Dst flow.Addr `json:"dst"`
	// Upstream is the capture nearer to Src, or empty if nothing tells.
	Upstream Side `json:"upstream,omitzero"`
	// Matched frames are in both captures.
	Matched int `json:"matched"`
	// Lost frames left one end and did not reach the other.
	Lost int `json:"lost"`
	// CaptureMissed frames arrived, although one capture lacks them.
	CaptureMissed int `json:"capture_missed"`
	// Uncertain frames were lost by either the network or a capture.
	Uncertain int `json:"uncertain"`
	// NotCompared frames passed while the other end was not capturing, or are
	// of a flow or kind that it seems to have filtered out.
	NotCompared int `json:"not_compared"`
}

// Lost is one copy of a frame that the network lost.
type Lost struct {
	Src    flow.Addr `json:"src"`
	Dst    flow.Addr `json:"dst"`
	QPN    uint32    `json:"qpn"`
	PSN    uint32    `json:"psn"`
	Opcode uint8     `json:"opcode"`
	Op     string    `json:"op"`
	// Frame is the frame's number in the capture that Side names.
	Frame uint64 `json:"frame"`
	Side  Side   `json:"side"`
	// AfterEnd is set if it was sent after the receiver's last captured frame.
	// It is lost provided that this capture was still running.
	AfterEnd bool `json:"after_end,omitzero"`
	// Answer is set on an ACK, a NAK or a response.
	Answer bool `json:"-"`
}
