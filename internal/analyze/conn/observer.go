package conn

import (
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// Event is what an Observation is about.
type Event uint8

// The events, with the fields of an Observation that each sets.
const (
	// EpisodeEnded sets Flow, Episode and Outcome.
	EpisodeEnded Event = iota
	// RetriedEarly sets Flow and Early.
	RetriedEarly
	// FatalNAK sets Flow, Frame and Request, whose Frame is 0 if it was not seen.
	FatalNAK
	// HandshakeEnded sets Handshake, for one that went wrong.
	HandshakeEnded
	// CorruptCM sets Frame.
	CorruptCM
	// FlowClosed sets Flow and the counts of both directions, which lack the figures and plots.
	FlowClosed
	// LinkWentDown sets LinkDown.
	LinkWentDown
	// CaptureEnded sets Result and Loss.
	CaptureEnded
)

// Observation is the evidence that findings are made from. It is valid only while it is being shown.
type Observation struct {
	Event              Event
	Flow               Flow
	Episode            *flow.Episode
	Outcome            flow.Outcome
	Early              *flow.EarlyRetries
	Frame              *flow.Frame
	Request            flow.Sent
	Handshake          *flow.Handshake
	Counts, PeerCounts *Direction
	LinkDown           *capfile.LinkDown
	Result             *Result
	Loss               *CaptureLoss
	// Progress goes with Episode.
	Progress Progress
	// unborn is the sender of a CM message that has no connection.
	unborn Sender
}

// Sender returns the end that the observation is about. It is zero for the whole capture.
func (o *Observation) Sender() Sender {
	if o.Flow.Flow == nil {
		return o.unborn
	}
	return o.Flow.Sender()
}

func (a *Analyzer) observe(o Observation) {
	if a.Observe != nil {
		a.observation = o // Showing a field keeps each observation off the heap.
		a.Observe(&a.observation)
	}
}

// Decoder follows the frames of each connection, to decode what rides on top. A connection goes by the ID of its
// end 0. Without CM each direction begins as a connection of its own, until the two are merged.
type Decoder interface {
	// Connected tells of a CM handshake, whose messages are valid during the call. End 0 sent the request, and sender names that end.
	Connected(c flow.ID, request, reply *roce.CM, sender func() Sender)
	// Frame tells of a frame that the end from sent, other than CM messages, copies and corrupt frames.
	Frame(c flow.ID, from int, p *roce.Packet, r *capfile.Record, step *flow.Step)
	// Merged tells that what came as end 0 of gone comes as end 1 of kept from now on.
	Merged(kept, gone flow.ID)
	Closed(c flow.ID, how Ending)
}

// Ending is the state in which a connection was closed.
type Ending struct {
	// Reused is set if a new connection took its place, and Failed if it had a fatal NAK.
	Reused, Failed bool
	// Stalled and Incomplete tell, by end, whether it was stalled and whether the capture lacks some of its PSNs.
	Stalled, Incomplete [2]bool
}
