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
}

// fetches reports whether the frame is a request that has a response of its own.
func (f frame) fetches() bool {
	return f.opcode == roce.OpReadRequest || f.opcode.Family() == roce.FamilyAtomic
}

// transmit puts a frame on the wire, and calls arrive unless it is lost.
func (c *connection) transmit(from Side, f frame, arrive func(frame)) {
	number := c.taps[from].see(c, from, f)
	swallowed := c.holeOpen && from == c.BlackHole.From && f.payload >= c.BlackHole.MinPayload
	if f.cm == nil && (swallowed || c.chance(c.Loss[from])) {
		c.truth.Lost = append(c.truth.Lost, Lost{Place: c.place(from, f.psn), From: from, Opcode: f.opcode, Frame: number,
			Retries: len(c.truth.Retries)})
		return
	}
	c.after(c.transit(from), func() {
		c.taps[from.Other()].see(c, from, f)
		if !c.failed[from.Other()] {
			arrive(f)
		}
	})
}

// transit returns how long the frame that a side sends now will take.
func (c *connection) transit(from Side) time.Duration {
	c.lastArrival[from] = max(c.lastArrival[from], c.now+c.Delay+c.upTo(c.Jitter))
	return c.lastArrival[from] - c.now + c.upTo(c.Spray)
}
