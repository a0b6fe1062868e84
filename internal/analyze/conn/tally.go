package conn

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

// Interval is what a Live has counted when an interval ends.
type Interval struct {
	Tallies []Tally
	// Lately is the interval's sum, and Total the sum since the start. Both include the connections that are not listed.
	Lately, Total Counts
	// Evicted counts the connections forgotten for want of room since the start, and Expired those forgotten after Expiry.
	Evicted, Expired uint64
}

// Tally is one connection in an Interval. Its arrays are indexed by end.
type Tally struct {
	// ID, Transport, Paired and Ends are as in Connection.
	ID                int
	Transport, Paired string
	Ends              [2]End
	// Local and Remote tell where the frames' direction flags put each end.
	Local, Remote [2]bool
	// Lately is what each end sent in the interval, and Total since its first frame.
	Lately, Total [2]Counts
	// Latency is that of each end's requests in the interval, or nil if none was timed.
	Latency [2]*flow.Latency
	// Idle is the time since the last interval with a frame.
	Idle time.Duration
	// Ended is set if a new connection has taken its QPNs. It is not listed again.
	Ended bool
	// Stalled is set while an end has lately sent a request again and again in vain, and Refused while it has lately had a fatal NAK.
	Stalled, Refused bool
	// NotReady is set if an end has fallen silent on an RNR NAK, as one does that has run out of those retries.
	NotReady bool
	// FailedAt is the time of the last frame that shows one of these.
	FailedAt time.Time
}

// Counts are the fields of the same names in Direction.
type Counts struct {
	Frames          uint64     `json:"frames"`
	WireBytes       uint64     `json:"wire_bytes"`
	Operations      Operations `json:"operations"`
	Retransmissions uint64     `json:"retransmissions"`
	NAKs            uint64     `json:"naks"`
	RNRs            uint64     `json:"rnr_naks"`
	CNPs            uint64     `json:"cnps"`
}

func countsOf(d *Direction) Counts {
	return Counts{d.Frames, d.WireBytes, d.Operations, d.Retransmissions, d.NAKs, d.RNRs, d.CNPs}
}

// Plus returns the sum.
func (c Counts) Plus(d Counts) Counts {
	return c.combine(d, func(x, y uint64) uint64 { return x + y })
}

// since stops at 0: retransmissions are taken back when they prove to be a new connection's first frames.
func (c Counts) since(before Counts) Counts {
	return c.combine(before, func(x, y uint64) uint64 { return x - min(x, y) })
}

func (c Counts) combine(d Counts, f func(x, y uint64) uint64) Counts {
	x, y := c.Operations, d.Operations
	return Counts{f(c.Frames, d.Frames), f(c.WireBytes, d.WireBytes),
		Operations{f(x.Send, y.Send), f(x.Write, y.Write), f(x.Read, y.Read), f(x.Atomic, y.Atomic), f(x.Other, y.Other)},
		f(c.Retransmissions, d.Retransmissions), f(c.NAKs, d.NAKs), f(c.RNRs, d.RNRs), f(c.CNPs, d.CNPs)}
}
