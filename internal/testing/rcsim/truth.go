package rcsim

import (
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// Truth is what really happened. Its lists are in time order.
type Truth struct {
	// Connections holds, for each connection, the flow that each side sends. The crowd comes last.
	Connections [][2]Flow
	// Lost are the frames that the network lost.
	Lost []Lost
	// Retries has an entry for each time that a requester went back, with the first frame that it sent again.
	Retries []Retry
	// Stalls are the requesters that gave up, with the oldest PSN that was never answered.
	Stalls []Place
	// NotReady are the sends that got an RNR NAK.
	NotReady []Place
	// Completed counts the messages that succeeded, and Bytes their payload.
	Completed, Bytes uint64
	// Captured and Missed count the frames that each side's capture has and lacks.
	Captured, Missed [2]uint64
}

// Flow is one direction of a connection.
type Flow = flow.Key

// Place is a PSN in a flow.
type Place struct {
	Flow
	PSN uint32
}

func (p Place) String() string { return fmt.Sprintf("%s QP %#x PSN %d", p.Route, p.QPN, p.PSN) }

// Lost is a frame that was sent and never arrived.
type Lost struct {
	Place
	From   Side
	Opcode roce.Opcode
	// Frame is its number, from 1, in the sender's view, or 0 if that capture missed it.
	Frame uint64
	// Retries is how many of Truth.Retries came before it.
	Retries int
}

// Resent reports whether a requester went back over the PSN of a lost frame, for a reason other than an RNR NAK.
// If not, and it did not stall, nobody missed the frame.
func (t *Truth) Resent(l Lost) bool {
	requests := l.Flow
	if flow.RoleOf(l.Opcode) == flow.Answer {
		requests = t.Connections[slices.IndexFunc(t.Connections, func(c [2]Flow) bool { return c[l.From] == l.Flow })][l.From.Other()]
	}
	later := t.Retries[l.Retries:]
	i := slices.IndexFunc(later, func(r Retry) bool { return r.Flow == requests && flow.Distance(r.PSN, l.PSN) >= 0 })
	return i >= 0 && later[i].Cause != NotReady
}

// Retry is the start of a go-back-N.
type Retry struct {
	Place
	Cause Cause
}

// Cause is what made a requester go back.
type Cause string

// The causes. An implied NAK is an answer that overtook a missing read response or atomic acknowledgement.
const (
	SequenceNAK Cause = "sequence NAK"
	ImpliedNAK  Cause = "implied NAK"
	TimedOut    Cause = "time-out"
	NotReady    Cause = "RNR NAK"
)
