package monitor

import (
	"cmp"
	"iter"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// Schema is the version of the JSON form of a Sample.
const Schema = 1

// Sample is one interval, and a line of "top --json". What is unknown is nil. Its strings are not safe to print as they are.
type Sample struct {
	Schema int `json:"schema"`
	// Time is the interval's end, and Seconds its length.
	Time        time.Time    `json:"time"`
	Seconds     float64      `json:"seconds"`
	Filter      string       `json:"filter"`
	Ports       []Port       `json:"ports"`
	Connections []Connection `json:"connections"`
	// Failed has the connections and QPs that have failed lately, and that Connections lacks.
	Failed []Connection `json:"failed_unlisted"`
	// Opening marks the Monitor's Outline.
	Opening bool `json:"-"`
}

// All yields the connections, and then the failed ones that are not among them.
func (s *Sample) All() iter.Seq[*Connection] {
	return func(yield func(*Connection) bool) {
		for _, list := range [][]Connection{s.Connections, s.Failed} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// Port is an RDMA port, or a netdev that has none.
type Port struct {
	Name   string  `json:"name"`
	Netdev *string `json:"netdev"`
	// State is the port's, such as ACTIVE; UP or DOWN for a netdev; or GONE.
	State string `json:"state"`
	// In and Out are from the counters of RatesFrom, which is "port" or "netdev".
	In        *float64 `json:"in_bits_per_second"`
	Out       *float64 `json:"out_bits_per_second"`
	RatesFrom *string  `json:"rates_from"`
	// Counters are those of trouble that have risen since the start.
	Counters []Counter `json:"counters"`
	// QPs leaves out the management QPs, and the sniffer's own.
	QPs     *int     `json:"qps"`
	Capture *Capture `json:"capture"`
	// NoCapture is why no source is open, with the remedy.
	NoCapture *string `json:"no_capture"`
	// Notes are the latest warnings.
	Notes []string `json:"notes"`
}

// Counter is the rise of one of a port's counters.
type Counter struct {
	Name     string `json:"name"`
	Class    string `json:"class"`
	Interval uint64 `json:"interval"`
	Total    uint64 `json:"total"`
}

// Capture is what a port's source has seen, and what it has not.
type Capture struct {
	Source string `json:"source"`
	// Sniffer is set if the NIC copies frames for us, which can slow RDMA. Copies is "headers" or "whole", where known.
	Sniffer bool    `json:"sniffer"`
	Copies  *string `json:"copies"`
	// A Budgeted sniffer stands by while the port is too busy. StandingBy is its state at the interval's end, and Paused
	// is set if it stood by at any time in the interval.
	Budgeted   bool `json:"budgeted"`
	StandingBy bool `json:"standing_by"`
	Paused     bool `json:"paused"`
	// Seconds is the time that Interval covers. Frames come in batches, so it differs a little from the sample's.
	Seconds  float64      `json:"seconds"`
	Interval *conn.Counts `json:"interval"`
	Total    conn.Counts  `json:"total"`
	// Lossy is set if Dropped, Missed or Gaps rose in this interval, or the source paused or was lost. They and the rest count from the start.
	Lossy   bool         `json:"lossy"`
	Dropped packet.Count `json:"dropped"`
	Missed  packet.Count `json:"missed"`
	Gaps    uint64       `json:"gaps"`
	Evicted uint64       `json:"evicted"`
	Expired uint64       `json:"expired"`
}

// Connection is a connection as one port sees it or, on a port with no source or one that stands by, one of the port's QPs.
type Connection struct {
	Port string `json:"port"`
	// ID stays from one sample to the next, and is unique within the port. A QP listed in place of a connection has none.
	ID        *int    `json:"id"`
	Transport string  `json:"transport"`
	Paired    *string `json:"paired"`
	// State is only for a QP listed in place of a connection.
	State *string `json:"state"`
	// Ends has this host's end first, where that is known.
	Ends        [2]End   `json:"ends"`
	IdleSeconds *float64 `json:"idle_seconds"`
	Ended       bool     `json:"ended"`
	// Partial is set once the port's sniffer has stood by: the totals are then the least that there were.
	Partial bool `json:"partial"`
	// Failure is nil unless the connection has failed lately.
	Failure *Failure `json:"failure"`
}

// Key is the same for a connection in every sample. A QP that is listed in place of one goes by its QPN and its birth.
type Key struct {
	Port    string
	ID      int
	QPN     uint32
	Created int64
}

func keyOf(port string, q *packet.QP) Key {
	return Key{Port: port, QPN: q.LQPN, Created: q.Created.UnixMicro()}
}

// Key returns the connection's.
func (c *Connection) Key() Key {
	if c.ID == nil && c.Ends[0].QP != nil {
		return keyOf(c.Port, c.Ends[0].QP)
	}
	return Key{Port: c.Port, ID: *cmp.Or(c.ID, new(0))}
}

// Continues reports whether the two run between the same addresses, and agree in a QPN and differ in none.
func (c *Connection) Continues(other *Connection) bool {
	for _, ends := range [][2]*End{{&other.Ends[0], &other.Ends[1]}, {&other.Ends[1], &other.Ends[0]}} {
		agree, differ := false, c.Port != other.Port
		for i, end := range ends {
			own := &c.Ends[i]
			agree = agree || same(own.QPN, end.QPN)
			differ = differ || !same(own.Address, end.Address) || own.QPN != nil && end.QPN != nil && *own.QPN != *end.QPN
		}
		if agree && !differ {
			return true
		}
	}
	return false
}

// End is one queue pair, and what it sent.
type End struct {
	Address       *string       `json:"address"`
	QPN           *uint32       `json:"qpn"`
	Local         *bool         `json:"local"`
	Owner         *packet.Owner `json:"owner"`
	BitsPerSecond *float64      `json:"bits_per_second"`
	Interval      *conn.Counts  `json:"interval"`
	Total         *conn.Counts  `json:"total"`
	// Latency is that of this end's requests in the interval.
	Latency *flow.Latency `json:"latency"`
	// QP is the end's on this host, or nil.
	QP *packet.QP `json:"-"`
}

// Latency returns the median latency of the slower direction in the interval, if any request was timed.
func (c *Connection) Latency() (median time.Duration, timed bool) {
	for i := range c.Ends {
		if l := c.Ends[i].Latency; l != nil {
			median, timed = max(median, l.P50), true
		}
	}
	return median, timed
}

// Measured reports whether the connection's frames are being counted.
func (c *Connection) Measured() bool { return c.Ends[0].Total != nil }

// Sums returns the counts of both directions together, which are zero unless it is measured.
func (c *Connection) Sums() (interval, total conn.Counts) {
	if !c.Measured() {
		return interval, total
	}
	for i := range c.Ends {
		if lately := c.Ends[i].Interval; lately != nil {
			interval = interval.Plus(*lately)
		}
	}
	return interval, c.Ends[0].Total.Plus(*c.Ends[1].Total)
}

// unlessZero returns nil for a value that is zero because it is unknown.
func unlessZero[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func bitsPerSecond(bytes uint64, elapsed time.Duration) *float64 {
	if elapsed <= 0 {
		return nil
	}
	return new(8 * float64(bytes) / elapsed.Seconds())
}
