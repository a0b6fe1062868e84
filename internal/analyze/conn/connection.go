package conn

import (
	"encoding/json"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/flow"

	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

// Connection is a pair of queue pairs, or one flow whose other direction is unknown.
type Connection struct {
	// ID numbers the listed connections from 1.
	ID int `json:"id"`
	// Transport is RC, UC, UD, XRC or DC, or "other".
	Transport string `json:"transport"`
	// Paired is how the two directions were matched: "cm", "qp-table", "psn",
	// "udp-port" or "deth". It is empty if they were not.
	Paired string `json:"paired,omitzero"`
	Ends   [2]End `json:"ends"`
	// Directions[i] is what Ends[i] sent.
	Directions [2]Direction `json:"directions"`
	// InfiniBand is set if its frames were native ones, and not RoCE.
	InfiniBand bool `json:"infiniband,omitzero"`
	// Priorities[i] is that of Directions[i].
	Priorities [2]Priority `json:"-"`
	// MTU is the path MTU, or 0 if neither CM nor a frame shows it.
	MTU int `json:"mtu,omitzero"`
	// Port is the port that RDMA-CM connected to, or 0.
	Port       uint16    `json:"port,omitzero"`
	FirstFrame uint64    `json:"first_frame"`
	LastFrame  uint64    `json:"last_frame"`
	Start      time.Time `json:"start,omitzero"`
	End        time.Time `json:"end,omitzero"`
	// Management is nil if no CM message of it is on record.
	Management *Management `json:"-"`
	// Severity is that of the connection's worst finding, or empty.
	Severity Severity `json:"severity,omitzero"`

	// listed is set once a Result has it. unborn marks one that never got past its handshake.
	listed, unborn bool
}

// Severity says what a finding meant for the work.
type Severity string

// The severities.
const (
	Error   Severity = "error"   // work failed
	Warning Severity = "warning" // it recovered
	Info    Severity = "info"
)

var ranked = [...]Severity{"", Info, Warning, Error}

// Rank returns 3 for an error, down to 0 for no severity.
func (s Severity) Rank() int { return max(slices.Index(ranked[:], s), 0) }

// Worse reports whether s is graver than other, which may be empty.
func (s Severity) Worse(other Severity) bool { return s.Rank() > other.Rank() }

// String names both ends, end 0 first.
func (c *Connection) String() string { return c.Path(0) }

// Path names one direction, as in "QP 0x11 (fio, pid 4242) 192.0.2.1 -> 192.0.2.2 QP 0x12".
func (c *Connection) Path(from int) string {
	src, dst := &c.Ends[from], &c.Ends[1-from]
	path := flow.Route{Src: src.Address, Dst: dst.Address}.String()
	if src.QPN != nil {
		path = src.queuePair() + " " + path
	}
	if dst.QPN != nil {
		path += " " + dst.queuePair()
	}
	return path
}

// Key returns the key of the flow that an end sends. Its QPN is 0 if that is unknown.
func (c *Connection) Key(from int) flow.Key {
	k := flow.Key{Route: flow.Route{Src: c.Ends[from].Address, Dst: c.Ends[1-from].Address}}
	if qpn := c.Ends[1-from].QPN; qpn != nil {
		k.QPN = *qpn
	}
	return k
}

// End is one queue pair.
type End struct {
	Address flow.Addr `json:"address"`
	// QPN is nil if no frame to this end was seen.
	QPN   *uint32       `json:"qpn"`
	Owner *packet.Owner `json:"owner,omitempty"`
}

func (e *End) queuePair() string {
	if e.Owner == nil {
		return fmt.Sprintf("QP %#x", *e.QPN)
	}
	return fmt.Sprintf("QP %#x (%s)", *e.QPN, text.Owner(*e.Owner))
}

// Direction is what one end sent: its own requests, and its answers to the other's.
type Direction struct {
	Frames uint64 `json:"frames"`
	// Bytes is payload, as long as it was on the wire, without what was sent again.
	Bytes     uint64 `json:"bytes"`
	WireBytes uint64 `json:"wire_bytes"`
	// BitsPerSecond is Bytes over the time of the connection.
	BitsPerSecond float64    `json:"bits_per_second"`
	Operations    Operations `json:"operations"`
	// Retransmissions counts the request frames that repeat a PSN.
	Retransmissions uint64 `json:"retransmissions"`
	// RetryInterval is the time from a try to the next.
	RetryInterval flow.Latency `json:"retry_interval,omitzero"`
	// Reordered counts the frames that came late, but only once.
	Reordered uint64 `json:"reordered,omitzero"`
	// ACKs, NAKs, RNRs and CNPs are those that this end sent.
	ACKs uint64 `json:"acks"`
	NAKs uint64 `json:"naks"`
	RNRs uint64 `json:"rnr_naks"`
	CNPs uint64 `json:"cnps"`
	// DSCP lists the code points seen, CNPs aside.
	DSCP    DSCPs  `json:"dscp"`
	ECN     ECN    `json:"ecn"`
	BadICRC uint64 `json:"bad_icrc,omitzero"`
	// Lane is zero except on InfiniBand.
	Lane flow.Lane `json:"lane,omitzero"`
	// AckLatency runs from a request of this end to its acknowledgement, and
	// ReadLatency to a READ's last response, both at the point of capture.
	AckLatency  flow.Latency `json:"ack_latency,omitzero"`
	ReadLatency flow.Latency `json:"read_latency,omitzero"`

	// Points are a sample of this end's requests, and Marks the first and last events that befell them.
	Points     []Point    `json:"-"`
	Marks      []Mark     `json:"-"`
	Throughput Throughput `json:"-"`
	// Latencies is nil unless the flow was among the first, or the first in trouble.
	Latencies *LatencyPlot `json:"-"`
}

// DSCPs has a bit for each code point in a set. Its JSON form is a list.
type DSCPs uint64

// List returns the code points in order.
func (set DSCPs) List() []int {
	list := []int{}
	for ; set != 0; set &= set - 1 {
		list = append(list, bits.TrailingZeros64(uint64(set)))
	}
	return list
}

// MarshalJSON writes the List.
func (set DSCPs) MarshalJSON() ([]byte, error) { return json.Marshal(set.List()) }

// UnmarshalJSON reads a List.
func (set *DSCPs) UnmarshalJSON(data []byte) error {
	var list []int
	err := json.Unmarshal(data, &list)
	for _, code := range list {
		*set |= 1 << (code & 63)
	}
	return err
}

// Operations counts messages, not frames.
type Operations struct {
	Send   uint64 `json:"send"`
	Write  uint64 `json:"write"`
	Read   uint64 `json:"read"`
	Atomic uint64 `json:"atomic"`
	Other  uint64 `json:"other,omitzero"`
}

// ECN counts frames by their ECN field.
type ECN struct {
	NotECT uint64 `json:"not_capable"`
	ECT0   uint64 `json:"ect0"`
	ECT1   uint64 `json:"ect1"`
	CE     uint64 `json:"ce"`
}

// Point is a request frame.
type Point struct {
	// Time is in nanoseconds since the Unix epoch.
	Time int64
	// PSN goes on counting past 2^24: the wire has its low 24 bits.
	PSN   int64
	Frame uint64
}

// Mark is an event on the plot of Points.
type Mark struct {
	Point
	Kind MarkKind
}

// MarkKind names an event.
type MarkKind string

// The kinds of mark. A retransmission is marked where the sender goes back.
const (
	MarkRetransmission MarkKind = "retransmission"
	MarkNAK            MarkKind = "nak"
	MarkRNR            MarkKind = "rnr"
	MarkCNP            MarkKind = "cnp"
)

// Throughput is bytes on the wire against time: Bytes[i] passed in the Step
// nanoseconds from Start + i*Step.
type Throughput struct {
	Start, Step int64
	Bytes       []uint64
}
