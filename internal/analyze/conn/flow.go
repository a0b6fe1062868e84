package conn

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// Flow is a flow with all that was measured of it, as an Observation shows it.
type Flow struct {
	*flow.Flow
	a *Analyzer
}

// Peer returns the other direction, if that is known.
func (f Flow) Peer() (Flow, bool) {
	peer := f.a.tracker.Peer(f.Flow)
	return Flow{peer, f.a}, peer != nil
}

// Missing returns how many of the flow's PSNs were never seen and never asked for again.
func (f Flow) Missing() uint64 { return f.a.missing[f.a.tracker.ID(f.Flow)] }

// Notes returns the frames of the flow's rare events, as far as there was room for them.
func (f Flow) Notes() Notes {
	if s := f.a.seriesOf(f.a.tracker.ID(f.Flow), nil); s != nil && s.notes != nil {
		return *s.notes
	}
	return Notes{}
}

// First returns when the flow began.
func (f Flow) First() flow.Moment { return f.a.tracker.First(f.Flow) }

// Last returns the moment of its last frame.
func (f Flow) Last() flow.Moment { return f.a.tracker.Last(f.Flow) }

// Delivered returns the largest payloads known to have arrived on the flow's route, and on the way back. Either may be -1.
func (f Flow) Delivered() (there, back int) { return f.a.tracker.Delivered(f.Flow) }

// Quiet reports whether the capture has run on since a time for so long that a sender which waits for interval has given up.
func (f Flow) Quiet(since, interval int64) bool { return f.a.tracker.Quiet(since, interval) }

// CutAnswer returns the last acknowledgement towards the flow's sender that was captured without its AETH.
func (f Flow) CutAnswer() flow.Moment {
	if at, ok := f.a.cut.byRoute[f.a.tracker.Key(f.Flow).Reverse()]; ok {
		return at
	}
	return f.a.cut.others
}

// Sample returns the headers of a frame of the flow, or with back of its answers, to try a filter on.
func (f Flow) Sample(back bool) roce.Builder {
	route := f.Key().Route
	if back {
		route = route.Reverse()
	}
	return f.Headers(back).Builder(route)
}

// Headers returns those of the flow's first frame, or with back of the other direction's. Either stands in for the other if that has none.
func (f Flow) Headers(back bool) flow.Headers {
	own, other := f.Flow, f.a.tracker.Peer(f.Flow)
	if back {
		own, other = other, own
	}
	index := f.a.counts[f.a.tracker.ID(own)].headers
	if index == 0 {
		index = f.a.counts[f.a.tracker.ID(other)].headers
	}
	return f.a.headers.all[index]
}

// Key returns the flow's key. An unseen flow has only its route.
func (f Flow) Key() flow.Key { return f.a.tracker.Key(f.Flow) }

// Counts returns what has been counted of the flow so far, without the figures and plots.
func (f Flow) Counts() Direction { return f.a.direction(f.a.tracker.ID(f.Flow)) }

// Agreed returns the retry count and the ACK time-out that CM set. The time-out is 0 if it is no longer known.
func (f Flow) Agreed() (retries uint8, timeout time.Duration, ok bool) {
	retries, ok = f.Retries()
	return retries, f.Timeout(), ok
}

// PortName returns the RDMA port on which the flow was seen, or "".
func (f Flow) PortName() string { return f.a.portName(f.Flow) }

// WallTime returns the time of a recent Moment on the capture's own clock.
func (f Flow) WallTime(at int64) int64 { return f.a.WallTime(at) }
