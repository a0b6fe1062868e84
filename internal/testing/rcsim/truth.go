package rcsim

import (
	"fmt"
	"slices"
	"time"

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
	// NotReady are the requests that got an RNR NAK.
	NotReady []Place
	// Failures are the QPs that went out of service, for whatever reason.
	Failures []Failure
	// Discarded counts, for each connection that has any, the frames that arrived and failed a check before the PSN's.
	Discarded map[int]int
	// End is when the captures stop.
	End time.Duration
	// Began is when Config.Fault and Config.Pause did, or 0. LastFrame is when the last frame left or arrived.
	Began, LastFrame time.Duration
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

// Failure is the end of a QP's service.
type Failure struct {
	Connection int
	Side       Side
	Why        Reason
	At         time.Duration
	// PSN is the first that it had no answer for, without wrapping, and Since when it began to wait for that.
	PSN   int
	Since time.Duration
}

// Reason is why a QP went out of service.
type Reason string

// The reasons. A fatal NAK fails both ends as Refused.
const (
	RetriesExceeded    Reason = "retries exceeded"
	RNRRetriesExceeded Reason = "RNR retries exceeded"
	Refused            Reason = "refused"
	BadResponse        Reason = "bad response"
	Asked              Reason = "moved to the error state"
	Ended              Reason = "destroyed"
)

// Unasked reports whether the device decided it, and not the QP's owner.
func (r Reason) Unasked() bool { return r != Asked && r != Ended }

// NoConnection is the Connection of a pause frame.
const NoConnection = -1

// Fact is the truth about a frame at a point of capture.
type Fact struct {
	Connection int
	From       Side
	At         time.Duration
	// Opcode is RC's, whatever the transport, and PSN does not wrap.
	Opcode       roce.Opcode
	PSN, Payload int
	Syndrome     roce.Syndrome
	// CM is the kind of a CM message. Such a frame has no other facts.
	CM         roce.CMKind
	AckRequest bool
	// Again marks a request that was sent before.
	Again   bool
	Corrupt bool
	// Stray marks an answer for a PSN that the requester had not used, and a request under a PSN that another had.
	Stray bool
	// Misfit marks a payload that the receiver's MTU does not allow.
	Misfit bool
}

// IsRequest reports whether a requester sent the frame.
func (f Fact) IsRequest() bool {
	return f.Connection != NoConnection && f.CM == 0 && flow.RoleOf(f.Opcode) != flow.Answer
}

// IsAnswer reports whether a responder sent the frame.
func (f Fact) IsAnswer() bool { return flow.RoleOf(f.Opcode) == flow.Answer }

func (c *connection) factOf(from Side, f frame) Fact {
	if f.cm != nil {
		return Fact{Connection: c.index, From: from, At: c.now, CM: f.cm.Kind}
	}
	return Fact{
		Connection: c.index, From: from, At: c.now, Opcode: f.opcode, PSN: f.psn, Payload: f.payload, Syndrome: f.aeth.Syndrome,
		AckRequest: f.ackRequest, Again: f.again, Corrupt: f.corrupt, Stray: f.stray, Misfit: !f.fits(c.mtu(from.Other())),
	}
}
