package conn

import (
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/roce"
)

// list adds a closed connection to the result. Only one that is listed, or that somebody has named, is described in full.
func (a *Analyzer) list(f *flow.Flow, _ flow.Closure) {
	r, ends := &a.result, [2]*flow.Flow{f, a.tracker.Peer(f)}
	var frames [2]uint64
	named, busy, untimed := false, false, false
	for i, end := range ends {
		if end == nil {
			continue
		}
		id := a.tracker.ID(end)
		d := &a.closing[i]
		r.Total, r.Payload, frames[i] = r.Total.Plus(countsOf(d)), r.Payload+d.Bytes, d.Frames
		named, busy = named || a.senders[id] != nil, busy || d.Frames >= flow.BusyFrames && end.Timed()
		untimed = untimed || end.Heard() && end.Started() && !end.Timed()
	}
	if f.Reliable() && (frames[0] == 0) != (frames[1] == 0) {
		r.OneWay++
	}
	if untimed {
		r.Untimed++
	}
	listed := len(r.Connections) < MaxListed || busy && len(r.Connections) < 2*MaxListed
	if !listed {
		r.OmittedConnections++
	}
	if !listed && !named {
		return
	}
	c := a.describe(ends)
	if c.listed = listed; listed {
		r.Connections = append(r.Connections, c)
	}
	for i, end := range ends {
		if s := a.senders[a.tracker.ID(end)]; s != nil {
			s.open, s.closed, s.end = Flow{}, c, i
			delete(a.senders, a.tracker.ID(end))
		}
	}
}

func transportName(f *flow.Flow) string {
	if transport, ok := f.Transport(); ok {
		switch transport {
		case roce.RC:
			return "RC"
		case roce.UC:
			return "UC"
		case roce.UD:
			return "UD"
		case roce.XRC:
			return "XRC"
		case roce.DC:
			return "DC"
		default:
		}
	}
	return "other"
}

// describe returns the connection that is being closed. The second of its flows may be nil.
func (a *Analyzer) describe(ends [2]*flow.Flow) *Connection {
	f := ends[0]
	c := &Connection{Transport: transportName(f), Paired: f.Paired().String(), MTU: f.MTU(), Port: a.counts[a.tracker.ID(f)].port}
	c.Ends, _ = a.ends(f)
	c.Management = a.managed[a.tracker.ID(f)]
	c.InfiniBand = Flow{f, a}.Sample(false).Version == roce.IB
	var first flow.Moment
	for _, end := range ends {
		if end == nil {
			continue
		}
		if at := a.tracker.First(end); first.Frame == 0 || at.Frame != 0 && at.Frame < first.Frame {
			first = at
		}
	}
	last := a.lastOf(f)
	if c.FirstFrame, c.LastFrame = first.Frame, last.Frame; first.Frame != 0 {
		c.Start, c.End = time.Unix(0, first.Time).UTC(), time.Unix(0, last.Time).UTC()
	}
	for i, end := range ends {
		d := a.closing[i]
		if last.Time > first.Time {
			d.BitsPerSecond = float64(d.Bytes) * 8e9 / float64(last.Time-first.Time)
		}
		if s := a.seriesOf(a.tracker.ID(end), nil); s != nil {
			d.AckLatency, d.ReadLatency, d.RetryInterval = s.ackLatency.Latency(), s.readLatency.Latency(), s.retryInterval.Latency()
			d.Points, d.Marks, d.Throughput = a.plotted(end, s), s.marks, s.throughput.throughput()
			d.Latencies = s.latencies
		}
		c.Directions[i], c.Priorities[i] = d, a.priorityOf(end)
		c.Severity = ranked[max(c.Severity.Rank(), int(a.counts[a.tracker.ID(end)].severity))]
	}
	return c
}
