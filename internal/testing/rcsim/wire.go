package rcsim

import (
	"time"

	"github.com/rocecap/rocecap/roce"
)

// frame is a frame on its way. Its PSN does not wrap.
type frame struct {
	opcode     roce.Opcode
	psn        int
	payload    int
	length     int // of the message, for a RETH
	ackRequest bool
	aeth       roce.AETH
	cm         *roce.CM
	pause      *roce.Pause
	// message is the number of a request's message. It continues that, and more follows, as its opcode says.
	message               int
	continues, more       bool
	again, corrupt, stray bool
}

// fetches reports whether the frame is a request that has a response of its own.
func (f frame) fetches() bool {
	return f.opcode == roce.OpReadRequest || f.opcode.Family() == roce.FamilyAtomic
}

func (f frame) takesReceive() bool {
	return f.opcode == sends.first || f.opcode == sends.only || f.opcode == immediateWrites.last || f.opcode == immediateWrites.only
}

// transmit puts a frame on the wire, and calls arrive unless it is lost.
func (c *connection) transmit(from Side, f frame, arrive func(frame)) {
	// A NIC with no link sends nothing. Soft-RoCE hands its frames to the netdev all the same.
	down, number := c.suffers(LinkDown), uint64(0)
	if !down || from != c.Fault.At || c.SoftRoCE {
		number = c.taps[from].see(c, from, f)
	}
	swallowed := c.holeOpen && from == c.BlackHole.From && f.payload >= c.BlackHole.MinPayload
	swallowed = swallowed || down || from == c.Fault.At && c.suffers(Dropped)
	if f.cm == nil && (swallowed || c.chance(c.Loss[from])) {
		c.truth.Lost = append(c.truth.Lost, Lost{Place: c.place(from, f.psn), From: from, Opcode: f.opcode, Frame: number,
			Retries: len(c.truth.Retries)})
		return
	}
	f.corrupt = f.cm == nil && from == c.Fault.At && c.suffers(Corrupted)
	c.after(c.transit(from), func() {
		c.taps[from.Other()].see(c, from, f)
		if c.admits(from.Other(), f) {
			arrive(f)
		} else {
			c.truth.Discarded[c.index]++
		}
	})
}

// transit returns how long the frame that a side sends now will take.
func (c *connection) transit(from Side) time.Duration {
	arrival := max(c.now, c.heldUntil(from)) + c.Delay + c.upTo(c.Jitter)
	if from == c.Fault.At && c.suffers(Slowed) {
		arrival += c.Fault.Delay
	}
	// Frames that have caught up with each other still arrive one at a time.
	if last := c.lastArrival[from]; arrival < last || arrival > c.now+c.Delay {
		arrival = max(arrival, last+frameTime/4)
	}
	c.lastArrival[from] = arrival
	if c.SprayShare == 0 || c.chance(c.SprayShare) {
		arrival += c.upTo(c.Spray)
	}
	return arrival - c.now
}
