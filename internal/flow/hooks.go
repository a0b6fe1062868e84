package flow

import "github.com/rocecap/rocecap/roce"

// Hooks tell a Tracker's owner what happens, and each may be nil. They may look
// at the Tracker but not change it. Their arguments are valid during the call.
// A flow that they name may be unseen, unless the hook is about a connection.
type Hooks struct {
	// PeerQPN asks a QP table for the number of the QP that sends a flow.
	PeerQPN func(f *Flow) (uint32, bool)

	// Paired tells that two flows are now ends 0 and 1 of one connection.
	Paired func(first, second *Flow)
	// Closed tells that the connection whose end 0 is f is about to be removed.
	Closed func(f *Flow, why Closure)

	// Retried tells that f went back to a request. interval is the time since the try before, or -1.
	Retried func(f *Flow, from *Sent, interval int64)
	// Refused tells of a NAK of any kind for one of the requests of f.
	Refused func(f *Flow, nak *Frame)
	// Failed tells of the first fatal NAK that f gets.
	Failed func(f *Flow, nak *Frame, request Sent)
	// Stalled tells, once an episode, that f has stalled.
	Stalled func(f *Flow, e *Episode)
	// Ended tells how an episode ended.
	Ended func(f *Flow, e *Episode, outcome Outcome)
	// RetriedEarly tells of all the times that f sent again what had not been lost. Those episodes are not told of as Ended.
	RetriedEarly func(f *Flow, retries *EarlyRetries)
	// Withdrawn tells that what looked like an episode was the start of a new connection with the same QPN.
	Withdrawn func(f *Flow, e *Episode)

	// Timed tells how long a request of f took to be acknowledged, or a READ to be answered in full.
	Timed func(f *Flow, timing Timing)
	// Missing tells of PSNs of f that were never seen and never asked for again. first is the lowest, or nil.
	Missing func(f *Flow, count uint64, first *uint32)

	// Connected tells of a CM handshake that made the connection whose end 0 is f.
	Connected func(f *Flow, h *Handshake, reply *roce.CM)
	// HandshakeStalled tells, once, that the end by has sent its CM message so often that the handshake counts as timed out.
	HandshakeStalled func(h *Handshake, by int)
	// HandshakeEnded tells of a handshake that was refused, went unanswered or took several tries.
	// f is end 0 of its connection, or nil if it has none.
	HandshakeEnded func(f *Flow, h *Handshake)
}

// Closure is why a connection is closed.
type Closure uint8

// The closures.
const (
	// Reused means that a new connection has taken a QPN of this one.
	Reused Closure = iota
	// Evicted means that there was no room for it.
	Evicted
	// Dropped means that the owner asked.
	Dropped
	// Finished means that the stream has ended.
	Finished
)
