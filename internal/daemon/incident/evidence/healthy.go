package evidence

import (
	"bytes"
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/flow"
)

// longPause is a silence in which a connection may have missed a fault, so that it shows nothing about that time.
const longPause = 2 * time.Second

// healthyOf returns the pairs that were active last first. A is the address with more pairs, which is the host's own.
func healthyOf(r *analyze.Report, faults []Fault) (pairs []Pair) {
	troubled := map[flow.Key]bool{}
	for _, f := range faults {
		troubled[flow.Key{Route: f.Route(), QPN: f.DstQPN}] = true
	}
	fired := r.End
	if r.Incident != nil && len(r.Incident.Triggers) > 0 {
		fired = r.Incident.Triggers[0].Time
	}
	best, peers := map[flow.Route]Pair{}, map[flow.Addr]int{}
	for _, c := range r.Connections {
		route := c.Key(0).Route
		if c.Severity == conn.Error || !answered(c) || troubled[c.Key(0)] || troubled[c.Key(1)] ||
			troubled[flow.Key{Route: route}] || troubled[flow.Key{Route: route.Reverse()}] {
			continue
		}
		if bytes.Compare(route.Src[:], route.Dst[:]) > 0 {
			route = route.Reverse()
		}
		p := Pair{A: route.Src, B: route.Dst}
		p.Since, p.Until = activeAround(c, fired)
		known, met := best[route]
		if !met {
			peers[p.A]++
			peers[p.B]++
		}
		if !met || !p.Since.After(fired) && (known.Since.After(fired) || p.Until.After(known.Until)) {
			best[route] = p
		}
	}
	for _, p := range best {
		if peers[p.B] > peers[p.A] {
			p.A, p.B = p.B, p.A
		}
		pairs = append(pairs, p)
	}
	slices.SortFunc(pairs, func(x, y Pair) int {
		return cmp.Or(y.Until.Compare(x.Until), bytes.Compare(x.A[:], y.A[:]), bytes.Compare(x.B[:], y.B[:]))
	})
	return pairs
}

// activeAround returns a connection's last stretch without a long pause that began by a time, or else its first.
func activeAround(c *conn.Connection, at time.Time) (since, until time.Time) {
	since, until = c.Start, c.End
	// Requests may go on for a while after the answers have stopped.
	end := func(t *conn.Throughput) int64 { return t.Start + int64(len(t.Bytes))*t.Step }
	sent := &c.Directions[0].Throughput
	if back := &c.Directions[1].Throughput; len(back.Bytes) > 0 && end(back) < end(sent) {
		sent = back
	}
	var last time.Time
	for i, n := range sent.Bytes {
		if n == 0 {
			continue
		}
		from := time.Unix(0, sent.Start+int64(i)*sent.Step)
		if !last.IsZero() && from.Sub(last) > longPause {
			if from.After(at) {
				return since.UTC(), last.UTC()
			}
			since = from
		}
		last = from.Add(time.Duration(sent.Step))
	}
	if !last.IsZero() && last.Before(until) {
		until = last
	}
	return since.UTC(), until.UTC()
}

// answered reports whether a connection shows that both directions carry frames.
func answered(c *conn.Connection) bool {
	for i := range c.Directions {
		there, back := &c.Directions[i], &c.Directions[1-i]
		if there.Frames > 0 && (back.ACKs > 0 || there.Operations.Read+there.Operations.Atomic > 0 && back.Frames > 0) {
			return true
		}
	}
	return false
}
