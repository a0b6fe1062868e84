package analysis

import (
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/roce"
)

// Options adjusts an Analyzer.
type Options struct {
	Observers []Observer
}

// Observer follows the frames of each connection, to decode what rides on top.
//
// A connection that CM set up is one Connection from the start. Otherwise each
// direction may begin under a Connection of its own, as its end 0, until they
// are paired: an observer that keeps state by connection implements Tracker too.
type Observer interface {
	// Connected tells of a CM handshake. End 0 sent the request. The messages are valid during the call.
	Connected(c *Connection, request, reply *roce.CM, at *capread.Record)
	// Frame tells of a frame that the end from sent, other than CM messages,
	// copies and corrupt frames. fresh is true the first time that the PSN of a
	// request or of a READ response is seen, which may be out of order.
	Frame(c *Connection, from int, p *roce.Packet, r *capread.Record, fresh bool)
	// Hole tells that the next fresh frame of this end does not follow on the last: reassembly must restart.
	Hole(c *Connection, from int)
}

// Tracker is an Observer that is also told when a Connection goes out of use.
type Tracker interface {
	// Merged tells that what came as end 0 of gone comes as end 1 of kept from now on.
	Merged(kept, gone *Connection)
	// Closed tells that no more frames will come for c. Finish does not call it.
	Closed(c *Connection)
}
