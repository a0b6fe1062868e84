// Package rcsim simulates reliable connections, for tests and benchmarks that need to know what really happened.
//
// Connections run from the hosts of side A to those of side B. The network between the sides may lose frames, and so
// may the capture at each side. The same [Config] always gives the same frames.
package rcsim

import (
	"cmp"
	"time"

	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Side is one half of the network. Arrays of two are indexed by it.
type Side int

// A opens the connections. Its first host is 192.0.2.1 or LID 1, and B's is 192.0.2.2 or LID 2.
const (
	A Side = iota
	B
)

// Other returns the opposite side.
func (s Side) Other() Side { return 1 - s }

// Op is a kind of message.
type Op uint8

// The kinds of message.
const (
	Send Op = iota
	Write
	Read
	Atomic
	// WriteImmediate takes a receive, with its last frame.
	WriteImmediate
)

// Config describes a run. The zero value is one healthy connection.
type Config struct {
	Seed uint64
	// Connections (default 1) are spread over Hosts (default 1, at most 24,000) on each side.
	Connections, Hosts int
	// Crowd adds so many healthy connections, on the same hosts, which the network's faults spare. They take turns: in
	// each of Rounds (default 3), which last for Round (default 200 ms), each sends one small message.
	Crowd, Rounds int
	Round         time.Duration
	// Messages is how many each requester posts (default 50), with at most Depth outstanding (default 4).
	Messages, Depth int
	// Deepen raises Depth to Deeper at that time.
	Deepen time.Duration
	Deeper int
	// Service is how long a responder takes over each request frame, one at a time. Latency then grows with the depth.
	Service time.Duration
	// Ops are drawn from at random. The default is the first four.
	Ops []Op
	// Messages have MinSize to MaxSize bytes (default 4096), in frames of MTU (default 1024).
	MinSize, MaxSize int
	MTU              roce.MTU
	// AckEvery asks for an ACK on only every so many messages, and whenever the requester must wait for one.
	AckEvery int
	// Think is the longest pause between a completion and the next message.
	Think time.Duration
	// pause is added to that.
	pause time.Duration
	// Stagger is the time between the starts of two connections (default 5 µs).
	Stagger time.Duration
	// Timeout (default 14, which is 67 ms) and Retries (default 7, or NoRetries) govern sending again.
	Timeout roce.Timeout
	Retries int
	// RNRRetries is how often it tries again after an RNR NAK. The default, 7, means for ever.
	RNRRetries int
	// FirstTimeout turns on adaptive retransmission. The timer starts at a random time from that up to twice as much, and
	// doubles up to Timeout. A QP fails after Timeout times Retries without progress, however often it has tried.
	FirstTimeout time.Duration
	// SelectiveRepeat responders keep what follows a gap, and requesters send only the missing PSN again.
	SelectiveRepeat bool
	// AdaptiveRouting ends accept frames in any order, with no NAK. A WRITE goes out as a series of WRITE ONLY frames.
	AdaptiveRouting bool

	// Delay (default 4 µs) is the time from one side to the other. Jitter adds up to so much, and keeps frames in order.
	Delay, Jitter time.Duration
	// Spray holds each frame up by a random time up to that, so that others overtake it. It suits AdaptiveRouting.
	// SprayShare, if set, is the chance that a frame is held up at all.
	Spray      time.Duration
	SprayShare float64

	// InfiniBand makes native frames in ERF records, with an LRH and no GRH, so that hosts are known only by LID.
	InfiniBand bool
	// IPv6 gives the hosts addresses in 2001:db8::/32. V1 sends RoCE v1, and VLAN adds a tag with that control information.
	IPv6, V1 bool
	VLAN     uint16
	DSCP     uint8
	// PKeys (default 0xffff) are those of each side's QPs.
	PKeys [2]uint16
	// LinuxPorts derives a connection's UDP source port from its two QPNs, as Linux does for hardware.
	LinuxPorts bool
	// XRC uses that transport's opcodes.
	XRC bool
	// CM opens each connection with a handshake, which the network never loses.
	CM bool
	// BothWays makes B a requester too.
	BothWays bool
	// EqualQPNs gives both ends of each connection the same number.
	EqualQPNs bool
	// Wrap starts the PSNs just below 2^24.
	Wrap bool
	// SamePSNs starts every connection at PSN 0, as NCCL does.
	SamePSNs bool
	// Talkative responders do as Soft-RoCE does: they acknowledge every duplicate, and follow an RNR NAK with a
	// sequence NAK if more frames come.
	Talkative bool
	// SoftRoCE is Talkative, and has its other ways: the ACK of a duplicate names the last PSN that was not a READ's, or
	// 2^24-1. An ACK from beyond what was sent completes it all. Nobody checks the size of a READ response.
	SoftRoCE bool

	// Loss is the chance that the network loses a frame, by the side that sent it.
	Loss [2]float64
	// NotReady is the chance that a send finds no receive posted, and Paging that any other request finds its page absent.
	NotReady, Paging float64
	BlackHole        BlackHole
	Fault            Fault
	Pause            Pause

	// CaptureLoss is the chance that a side's capture begins to miss frames, up to CaptureBurst (default 1) in a row.
	CaptureLoss  [2]float64
	CaptureBurst int
	// Marked captures count what they missed, in the next frame's Dropped.
	Marked bool
	// Headers cuts frames to their headers, except for CM messages.
	Headers bool
	// CaptureFrom and CaptureUntil, if set, are when the captures start and stop. They do not count what lies outside.
	CaptureFrom, CaptureUntil time.Duration
	// Linger is how long they otherwise run on after the last frame.
	Linger time.Duration
	// Daemon adds a [Host] to a side's view.
	Daemon [2]bool
	// Sample keeps each frame with a chance of one in so many, and does not count the rest.
	Sample int
	// Mirror captures do not know a frame's direction.
	Mirror bool
	// ClockOffset and ClockDrift (a fraction) set B's clock against A's.
	ClockOffset time.Duration
	ClockDrift  float64
}

// NoRetries is the value of Config.Retries for a retry count of 0.
const NoRetries = -1

// BlackHole is a path that fails for good.
type BlackHole struct {
	// Connections is how many are hit, counted from the first.
	Connections int
	// After is the message of A, counted from 0, whose first sending opens the hole.
	After int
	// From is the side whose frames vanish.
	From Side
	// MinPayload spares the frames with fewer bytes of payload, as a link with too small an MTU does.
	MinPayload int
}

func (c Config) withDefaults() Config {
	c.Connections, c.Hosts = cmp.Or(c.Connections, 1), cmp.Or(c.Hosts, 1)
	c.Messages, c.Depth = cmp.Or(c.Messages, 50), cmp.Or(c.Depth, 4)
	c.MaxSize, c.MTU = max(c.MinSize, cmp.Or(c.MaxSize, 4096)), cmp.Or(c.MTU, roce.MTU1024)
	c.AckEvery, c.CaptureBurst = cmp.Or(c.AckEvery, 1), cmp.Or(c.CaptureBurst, 1)
	c.Timeout, c.Retries = cmp.Or(c.Timeout, 14), max(0, cmp.Or(c.Retries, 7))
	c.RNRRetries, c.PKeys = cmp.Or(c.RNRRetries, 7), cmp.Or(c.PKeys, [2]uint16{0xffff, 0xffff})
	c.Talkative = c.Talkative || c.SoftRoCE
	c.Delay = cmp.Or(c.Delay, 4*time.Microsecond)
	c.Stagger = cmp.Or(c.Stagger, 5*time.Microsecond)
	c.Rounds, c.Round = cmp.Or(c.Rounds, 3), cmp.Or(c.Round, 200*time.Millisecond)
	if len(c.Ops) == 0 {
		c.Ops = []Op{Send, Write, Read, Atomic}
	}
	return c
}

// ofCrowd returns the configuration of the connections in the crowd.
func (c Config) ofCrowd() *Config {
	c.Messages, c.Depth, c.Ops, c.MinSize, c.MaxSize = c.Rounds, 1, []Op{Send}, 64, 64
	c.Think, c.pause, c.BothWays, c.Wrap, c.Deeper = 0, c.Round, false, false, 0
	c.Loss, c.NotReady, c.Paging, c.BlackHole = [2]float64{}, 0, 0, BlackHole{}
	if c.Fault.Kind < LinkDown {
		c.Fault = Fault{}
	}
	return &c
}

func (c *Config) transport() roce.Opcode {
	if c.XRC {
		return roce.XRC
	}
	return roce.RC
}

func (c Config) link() packet.LinkType {
	if c.InfiniBand {
		return packet.LinkERF
	}
	return packet.LinkEthernet
}
