package analysis

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Connection is a pair of queue pairs, or one flow whose other direction is
// unknown. While frames are being added only ID, Transport, Paired and Ends
// are current; Finish fills in the rest.
type Connection struct {
	// ID is unique and starts at 1. Numbers may be skipped.
	ID int `json:"id"`
	// Transport is RC, UC, UD or XRC, or "other".
	Transport string `json:"transport"`
	// Paired is how the two directions were matched: "cm", "qp-table", "psn",
	// "udp-port" or "deth". It is empty if they were not.
	Paired string `json:"paired,omitzero"`
	Ends   [2]End `json:"ends"`
	// Directions[i] is what Ends[i] sent.
	Directions [2]Direction `json:"directions"`
	// MTU is the path MTU, or 0 if neither CM nor a frame shows it.
	MTU int `json:"mtu,omitzero"`
	// Port is the port that RDMA-CM connected to, or 0.
	Port       uint16    `json:"port,omitzero"`
	FirstFrame uint64    `json:"first_frame"`
	LastFrame  uint64    `json:"last_frame"`
	Start      time.Time `json:"start,omitzero"`
	End        time.Time `json:"end,omitzero"`
	// Severity is that of the connection's worst finding, or empty.
	Severity Severity `json:"severity,omitzero"`
}

// String names both ends, end 0 first.
func (c *Connection) String() string { return c.Path(0) }

// Path names one direction, as in "QP 0x11 (fio, pid 4242) 192.0.2.1 -> 192.0.2.2 QP 0x12".
func (c *Connection) Path(from int) string {
	src, dst := &c.Ends[from], &c.Ends[1-from]
	text := src.Address + " -> " + dst.Address
	if src.QPN != nil {
		text = src.queuePair() + " " + text
	}
	if dst.QPN != nil {
		text += " " + dst.queuePair()
	}
	return text
}

// About returns a finding that names one direction of the connection, for the caller to fill in.
func (c *Connection) About(from int) Finding {
	src, dst := &c.Ends[from], &c.Ends[1-from]
	f := Finding{Src: src.Address, Dst: dst.Address, QPN: dst.QPN, Owner: src.Owner, Connection: c.ID}
	if f.Owner == nil {
		f.Owner = dst.Owner
	}
	return f
}

// End is one queue pair.
type End struct {
	// Address is the GID, or "LID 5" on InfiniBand without a GRH.
	Address string   `json:"address"`
	GID     roce.GID `json:"-"`
	// QPN is nil if no frame to this end was seen.
	QPN   *uint32       `json:"qpn"`
	Owner *packet.Owner `json:"owner,omitempty"`
}

func (e *End) queuePair() string {
	if e.Owner == nil {
		return fmt.Sprintf("QP %#x", *e.QPN)
	}
	return fmt.Sprintf("QP %#x (%s)", *e.QPN, OwnerText(*e.Owner))
}

// OwnerText returns "fio, pid 4242" or "kernel nvme_rdma", safe for a terminal.
func OwnerText(o packet.Owner) string {
	text := plaintext.Line(o.Command)
	switch {
	case o.Kernel:
		text = "kernel " + text
	case text == "":
		text = fmt.Sprintf("pid %d", o.PID)
	case o.PID != 0:
		text += fmt.Sprintf(", pid %d", o.PID)
	}
	if o.Job.Launcher != "" {
		text += fmt.Sprintf(", rank %d", o.Job.Rank)
	}
	return text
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
	RetryInterval Latency `json:"retry_interval,omitzero"`
	// Reordered counts the frames that came late, but only once.
	Reordered uint64 `json:"reordered,omitzero"`
	// ACKs, NAKs, RNRs and CNPs are those that this end sent.
	ACKs uint64 `json:"acks"`
	NAKs uint64 `json:"naks"`
	RNRs uint64 `json:"rnr_naks"`
	CNPs uint64 `json:"cnps"`
	// DSCP lists the code points seen, CNPs aside.
	DSCP    []int  `json:"dscp"`
	ECN     ECN    `json:"ecn"`
	BadICRC uint64 `json:"bad_icrc,omitzero"`
	// AckLatency runs from a request of this end to its acknowledgement, and
	// ReadLatency to a READ's last response, both at the point of capture.
	AckLatency  Latency `json:"ack_latency,omitzero"`
	ReadLatency Latency `json:"read_latency,omitzero"`

	// Points are a sample of this end's requests, and Marks the first and last events that befell them.
	Points     []Point    `json:"-"`
	Marks      []Mark     `json:"-"`
	Throughput Throughput `json:"-"`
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

// Latency is a distribution of times. Percentiles are within 7% of the truth.
type Latency struct {
	Count uint64        `json:"count"`
	Min   time.Duration `json:"min_ns"`
	P50   time.Duration `json:"p50_ns"`
	P90   time.Duration `json:"p90_ns"`
	P99   time.Duration `json:"p99_ns"`
	Max   time.Duration `json:"max_ns"`
	// Buckets are those that are not empty, in order.
	Buckets []Bucket `json:"-"`
}

// Bucket counts the times t with From <= t < To.
type Bucket struct {
	From, To time.Duration
	Count    uint64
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
