package rcsim

import (
	"cmp"
	"time"

	"github.com/rocecap/rocecap/roce"
)

// FaultKind says what is wrong.
type FaultKind uint8

// These faults are in how B's QPs were set up, so they are there from the start.
const (
	// OtherPSN has them expect a first PSN that is Fault.PSNs ahead of A's. That is also the one which CM agrees on.
	OtherPSN FaultKind = iota + 1
	// OtherMTU gives them Fault.MTU.
	OtherMTU
	// OtherVersion gives them the version of RoCE that A does not use.
	OtherVersion
	// OtherPKey puts them in another partition.
	OtherPKey
	// OtherGID gives them, as their peer, another of A's addresses than the one that A uses.
	OtherGID
	// LeftInInit leaves them in INIT, until Fault.Lasts is over.
	LeftInInit
)

// These faults begin at Fault.After.
const (
	// ReusedPSN has A start a message, once, at the last PSN of the READ before it. It needs a Depth of 1.
	ReusedPSN FaultKind = iota + LeftInInit + 1
	// Destroyed ends B's QPs, and Errored moves them to the error state.
	Destroyed
	Errored
	// Corrupted changes the frames that Fault.At sends, on their way.
	Corrupted
	// Dropped loses them.
	Dropped
	// LinkDown takes the link from the port of Fault.At. This and Slowed hit every connection.
	LinkDown
	// Slowed adds Fault.Delay to the frames that Fault.At sends.
	Slowed
)

// Fault is one thing that is wrong.
type Fault struct {
	Kind FaultKind
	// Connections (default 1) is how many are hit, counted from the first.
	Connections int
	// After is the message of A on the first connection, counted from 0, whose first sending begins the fault.
	After int
	// Lasts is 0 for a fault that stays.
	Lasts time.Duration
	At    Side
	PSNs  int
	MTU   roce.MTU
	Delay time.Duration
}

// has reports whether the connection is one that a kind of fault hits, sooner or later.
func (c *connection) has(kind FaultKind) bool { return c.Fault.Kind == kind && c.Fault.Hits(c.index) }

// Hits reports whether the fault is one of a connection's, which are counted from 0.
func (f Fault) Hits(connection int) bool {
	return f.Kind >= LinkDown || f.Kind != 0 && connection < cmp.Or(f.Connections, 1)
}

// suffers reports whether the connection has the fault now.
func (c *connection) suffers(kind FaultKind) bool {
	began := c.truth.Began
	return c.has(kind) && began > 0 && (c.Fault.Lasts == 0 || c.now < began+c.Fault.Lasts)
}

// beginFault is called when A first sends the message that Fault.After names.
func (n *network) beginFault() {
	n.truth.Began = n.now
	n.beginPause()
	for _, c := range n.connections {
		switch {
		case c.has(Destroyed):
			c.fail(B, Ended)
		case c.has(Errored):
			c.fail(B, Asked)
		case c.has(LeftInInit) && c.Fault.Lasts > 0 && c.BothWays:
			c.after(c.Fault.Lasts, c.requesters[B].start)
		}
	}
}

// fail takes a QP out of service.
func (c *connection) fail(side Side, why Reason) {
	if c.failed[side] {
		return
	}
	c.failed[side] = true
	r := c.requesters[side]
	c.truth.Failures = append(c.truth.Failures, Failure{Connection: c.index, Side: side, Why: why, At: c.now, PSN: r.oldest, Since: r.since})
}

func (c *connection) mtu(side Side) int {
	if side == B && c.has(OtherMTU) {
		return c.Fault.MTU.Bytes()
	}
	return c.MTU.Bytes()
}

func (c *connection) version(side Side) roce.Version {
	if c.V1 != (side == B && c.has(OtherVersion)) {
		return roce.V1
	}
	return roce.V2
}

func (c *connection) pkey(side Side) uint16 {
	if side == B && c.has(OtherPKey) {
		return c.PKeys[B] ^ 2
	}
	return c.PKeys[side]
}

// spareHost is an address of A's that no connection sends from.
const spareHost host = 65535

// peerOf returns the address that a side's QP takes for its peer's.
func (c *connection) peerOf(side Side) host {
	if side == B && c.has(OtherGID) {
		return spareHost
	}
	return c.hosts[side.Other()]
}

// admits makes the checks that come before the PSN's. A frame that fails one is dropped without a word.
func (c *connection) admits(side Side, f frame) bool {
	const fullMember = 0x8000
	own, other := c.pkey(side), c.pkey(side.Other())
	switch {
	case f.cm != nil:
		return true
	case c.failed[side], f.corrupt, side == B && c.suffers(LeftInInit):
		return false
	}
	return (own^other)&^fullMember == 0 && (own|other)&fullMember != 0 && c.version(A) == c.version(B) && c.peerOf(B) == c.hosts[A]
}
