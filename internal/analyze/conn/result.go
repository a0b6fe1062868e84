// Package conn measures the connections that a flow.Tracker follows: in a file,
// or live. It names their owners and shows them to observers, but judges nothing.
package conn

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Result is all that was measured. Owners, QPs and counters are as the file has them, and not safe to print.
type Result struct {
	Frames     uint64 `json:"frames"`
	RoCEFrames uint64 `json:"roce_frames"`
	// InfiniBandFrames are the native ones among RoCEFrames.
	InfiniBandFrames uint64       `json:"infiniband_frames,omitzero"`
	CaptureDropped   packet.Count `json:"capture_dropped"`
	// Start and End are the earliest and the latest time of a frame that is not context.
	Start time.Time `json:"start,omitzero"`
	End   time.Time `json:"end,omitzero"`
	// Stopped is when the capture is last known to have run. It is End, unless the files tell of a later time.
	Stopped time.Time `json:"-"`
	// Connections are in order of ID.
	Connections []*Connection `json:"connections"`
	// OmittedConnections counts those that were followed but are not listed.
	OmittedConnections uint64    `json:"omitted_connections,omitzero"`
	Forgotten          Forgotten `json:"forgotten,omitzero"`
	Unjudged           Unjudged  `json:"unjudged,omitzero"`
	// DCFrames were checked only for requests that are sent again and again.
	DCFrames uint64 `json:"dc_frames,omitzero"`
	// Sampled is N if the capture seems to hold only one frame in N.
	Sampled uint64 `json:"sampled,omitzero"`
	// Unchecked counts the frames whose ICRC could not be checked.
	Unchecked uint64 `json:"-"`
	// Copies counts the frames that the capture holds more than once.
	Copies   uint64            `json:"copies,omitzero"`
	QPs      []packet.QP       `json:"qps,omitempty"`
	Counters []capfile.Counter `json:"-"`

	Timelines []capfile.Timeline  `json:"-"`
	LinksDown []capfile.LinkDown  `json:"-"`
	Pauses    Pauses              `json:"pauses,omitzero"`
	Others    capfile.OtherFrames `json:"other_frames,omitzero"`
	Peers     Peers               `json:"-"`

	// Total, Payload, Throughput and the latencies are over all connections, listed or not.
	Total       Counts       `json:"-"`
	Payload     uint64       `json:"-"`
	Throughput  Throughput   `json:"-"`
	AckLatency  flow.Latency `json:"ack_latency,omitzero"`
	ReadLatency flow.Latency `json:"read_latency,omitzero"`

	Latencies LatencyPlot `json:"-"`
	// Gaps are the times of which the capture may lack frames, in order and apart.
	Gaps []Span `json:"-"`

	// OneWay counts the reliable connections of which one direction was seen, and Untimed those whose latency was not measured.
	OneWay, Untimed uint64 `json:"-"`
	// Jumps counts the times that the clock jumped back.
	Jumps uint64 `json:"-"`
	Cuts  Cuts   `json:"-"`
}

func (r *Result) countFrame(p *roce.Packet) {
	if r.RoCEFrames++; p.Version == roce.IB {
		r.InfiniBandFrames++
	}
}

// Protocol names the frames that were analyzed: "RoCE", or "InfiniBand" if all were native.
func (r *Result) Protocol() string {
	if r.RoCEFrames > 0 && r.InfiniBandFrames == r.RoCEFrames {
		return "InfiniBand"
	}
	return "RoCE"
}

// Forgotten counts what there was no room to follow. A fault may hide in any of it.
type Forgotten struct {
	// Connections were closed early, and count again if they went on.
	Connections uint64 `json:"connections,omitzero"`
	// Retries counts the flows whose retries and NAKs were counted but not judged.
	Retries    uint64 `json:"retries,omitzero"`
	Handshakes uint64 `json:"handshakes,omitzero"`
	QPs        uint64 `json:"qps,omitzero"`
	// Undecoded counts the queues, commands and messages that a protocol's decoder left out.
	Undecoded uint64 `json:"undecoded,omitzero"`
}

// ConnectionCount returns how many connections there were, listed or not.
func (r *Result) ConnectionCount() uint64 { return uint64(len(r.Connections)) + r.OmittedConnections }

// SumListed gives a result that was read from JSON its totals, as far as its connections are listed.
func (r *Result) SumListed() {
	for _, c := range r.Connections {
		for i := range c.Directions {
			r.Total, r.Payload = r.Total.Plus(countsOf(&c.Directions[i])), r.Payload+c.Directions[i].Bytes
		}
	}
}

// Unlist takes connections off the list, and out of the count. List can add them again.
func (r *Result) Unlist(unwanted func(*Connection) bool) {
	r.Connections = slices.DeleteFunc(r.Connections, func(c *Connection) bool {
		c.listed = !unwanted(c)
		return !c.listed
	})
}

// List adds connections that the limit left out, and numbers all in the order in which they began.
func (r *Result) List(connections ...*Connection) {
	for _, c := range connections {
		if !c.listed && !c.unborn {
			c.listed, r.Connections = true, append(r.Connections, c)
			r.OmittedConnections -= min(r.OmittedConnections, 1)
		}
	}
	slices.SortStableFunc(r.Connections, func(x, y *Connection) int { return cmp.Compare(x.FirstFrame, y.FirstFrame) })
	for i, c := range r.Connections {
		c.ID = i + 1
	}
}
