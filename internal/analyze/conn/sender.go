package conn

import (
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// Sender names one end of a connection. Unlike a Flow, it stays valid when the connection is paired or closed.
type Sender struct {
	*sender
	opposite bool
}

type sender struct {
	// open is the flow until its connection is closed. From then on it is the end of that number in closed.
	open   Flow
	closed *Connection
	end    int
	// holders counts the Senders that have not been released.
	holders int
}

// Sender returns the end that sends the flow.
func (f Flow) Sender() Sender {
	if f.Unseen() {
		answerer, _ := f.Peer()
		return answerer.Sender().Opposite()
	}
	id := f.a.tracker.ID(f.Flow)
	if f.a.senders[id] == nil {
		f.a.senders[id] = &sender{open: f}
	}
	f.a.senders[id].holders++
	return Sender{sender: f.a.senders[id]}
}

// unborn returns the sender of a CM request that has no connection. The request is nil if it is not known.
func unborn(route flow.Route, request *roce.CM) Sender {
	c := &Connection{Ends: [2]End{{Address: route.Src}, {Address: route.Dst}}, unborn: true}
	if request != nil {
		c.Ends[0].QPN = new(request.QPN)
	}
	return SenderOf(c)
}

// SenderOf returns end 0 of a connection that is closed.
func SenderOf(c *Connection) Sender { return Sender{sender: &sender{closed: c}} }

// Opposite returns the other end.
func (s Sender) Opposite() Sender { return Sender{s.sender, !s.opposite} }

// Connection returns the connection and the sender's end of it. Until that is closed, it has only its Ends as known so far.
// It is nil for the zero Sender.
func (s Sender) Connection() (c *Connection, end int) {
	switch {
	case s.sender == nil:
		return nil, 0
	case s.closed != nil:
		c, end = s.closed, s.end
	default:
		c = new(Connection)
		c.Ends, _ = s.open.a.ends(s.open.Flow)
	}
	if s.opposite {
		end = 1 - end
	}
	return c, end
}

// Worsen notes that the connection has a finding of this severity.
func (s Sender) Worsen(severity Severity) {
	switch {
	case s.sender == nil:
	case s.closed == nil:
		c := &s.open.a.counts[s.open.a.tracker.ID(s.open.Flow)]
		c.severity = max(c.severity, uint8(severity.Rank()))
	case severity.Worse(s.closed.Severity):
		s.closed.Severity = severity
	}
}

// Release ends the use of a Sender, so that its connection need not be described for it.
func (s Sender) Release() {
	if s.sender == nil || s.closed != nil {
		return
	}
	if s.holders--; s.holders == 0 {
		delete(s.open.a.senders, s.open.a.tracker.ID(s.open.Flow))
	}
}
