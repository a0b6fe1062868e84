package analysis

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/plaintext"
	"github.com/rocecap/rocecap/packet"
)

// Finish returns the result. The Analyzer is of no use afterwards.
func (a *Analyzer) Finish(info *capread.Info) *Result {
	if info == nil {
		info = &capread.Info{}
	}
	r := &a.result
	for _, qps := range [][]packet.QP{info.QPs, info.Trailing.QPs} {
		for i := range qps {
			a.qps.add(&qps[i], a.now.frame+1)
		}
	}
	a.pairTheRest()
	for _, h := range a.handshakes.order {
		a.endHandshake(h)
	}
	a.trackers = nil
	for _, c := range a.flows.live {
		a.close(c)
	}
	a.losses.finish(info, a.latestAt)

	filters := filtersOf(info)
	// Room is made once: growing the list would leave several times its size as garbage.
	r.Findings = append(make([]Finding, 0, len(a.drafts)+1), a.losses.findings()...)
	for _, d := range a.drafts {
		if f, ok := a.finding(d, filters); ok {
			r.Findings = append(r.Findings, f)
		}
	}
	for _, c := range a.flows.listed {
		a.qps.name(c)
		r.Connections = append(r.Connections, c.Connection)
	}
	slices.SortFunc(r.Connections, func(x, y *Connection) int { return x.ID - y.ID })
	r.CaptureDropped, r.QPs, r.Counters = info.Dropped, info.QPs, info.Counters
	if a.earliestAt <= a.latestAt {
		r.Start, r.End = time.Unix(0, a.earliestAt).UTC(), time.Unix(0, a.latestAt).UTC()
	}
	r.Throughput, r.AckLatency, r.ReadLatency = a.throughput.throughput(), a.ackLatency.latency(), a.readLatency.latency()
	r.Notes = a.notes(info.Dropped, filters)
	r.cuts = a.cuts
	r.AddFindings()
	result := *r
	return &result
}

func (a *Analyzer) notes(dropped packet.Count, filters captureFilters) []string {
	var notes []string
	note := func(n uint64, format, noun string) {
		if n > 0 {
			notes = append(notes, fmt.Sprintf(format, plural(n, noun)))
		}
	}
	r := &a.result
	if !dropped.Known && r.RoCEFrames > 0 {
		notes = append(notes, "The file does not say whether the capture lost frames, so only a NAK or a repeated PSN counts as loss.")
	}
	for _, f := range filters[:min(len(filters), 8)] {
		if f.foreign {
			notes = append(notes, "Another program filtered the capture by "+plaintext.Quote(f.text)+", which is taken to keep whole connections.")
		} else if f.text != "" {
			notes = append(notes, "The capture was filtered by "+plaintext.Quote(f.text)+".")
		}
	}
	var oneWay, omitted uint64
	for _, c := range a.flows.listed {
		if c.reliable && (c.Directions[0].Frames == 0) != (c.Directions[1].Frames == 0) {
			oneWay++
		}
	}
	for _, n := range r.OmittedFindings {
		omitted += n
	}
	note(oneWay, "Only one direction of %s was found.", "reliable connection")
	note(r.Copies, "Left out as copies made by a mirror or a second point of capture: %s.", "frame")
	if r.Copies > 0 {
		notes = append(notes, "If this merges the captures of two ends, give one as --peer instead, to learn which direction lost frames.")
	}
	note(a.cuts.answers, "Cut too short to tell an ACK from a NAK: %s; "+a.cuts.remedy(), "answer")
	note(a.cuts.messages, "Cut short, which hides refusals and NVMe-oF: %s; "+a.cuts.remedy(), "CM message")
	note(a.jumps, "The clock jumped back %s; intervals leave the jumps out.", "time")
	note(omitted, "Counted but not listed: %s.", "more finding")
	note(r.OmittedConnections, "Followed but not listed: %s.", "more connection")
	return notes
}

// close passes judgement on a connection, and keeps no more of it than a Result needs.
func (a *Analyzer) close(c *conn) {
	if c.closed {
		return
	}
	if f := c.flows[0]; f.waiting() {
		if other := f.suitor.favourite; other != nil && other.waiting() && !f.suitor.contested {
			a.pair(other, f, "psn")
			c = f.conn
		}
	}
	a.releaseHeld(c.flows[0])
	for _, f := range c.flows {
		if f != nil {
			a.endEpisode(f, true)
			a.reportGaps(f)
			a.reportCorruption(f)
		}
	}
	a.reportCongestion(c)
	a.reportClasses(c)

	t := &a.flows
	c.closed = true
	t.open--
	// Beyond the limit there is still room for those that a listed finding names.
	listed := len(t.listed) < maxListed || c.drafted
	if listed {
		t.listed = append(t.listed, c)
	} else {
		a.result.OmittedConnections++
	}
	c.FirstFrame, c.LastFrame = c.first.frame, c.last.frame
	if c.first.frame != 0 {
		c.Start, c.End = time.Unix(0, c.first.time).UTC(), time.Unix(0, c.last.time).UTC()
	}
	for i, f := range c.flows {
		c.Directions[i].DSCP = []int{}
		if f != nil {
			if listed {
				c.Directions[i] = f.direction()
			}
			a.retire(f)
		}
	}
	c.flows = [2]*flow{}
	for _, tracker := range a.trackers {
		tracker.Closed(c.Connection)
	}
}

// retire takes a flow out of the tables, and empties it of all but what names it.
func (a *Analyzer) retire(f *flow) {
	c, t := f.conn, &a.flows
	a.ackLatency.merge(&f.ackLatency)
	a.readLatency.merge(&f.readLatency)
	a.spareHistory += max(0, len(f.history.ring)-freeHistory)
	if f.outbound {
		c.local[f.end], c.remote[1-f.end] = true, true
	} else if f.inbound {
		c.remote[f.end], c.local[1-f.end] = true, true
	}
	if f.real {
		delete(t.byKey, f.key)
		if slot := t.slot(&f.key); *slot == f {
			*slot = nil
		}
		t.release(f.key.routeKey, f.route)
		t.release(f.key.reverse(), f.back)
	}
	*f = flow{conn: c, end: f.end, born: f.born, sequence: sequence{heard: f.heard}}
}

func (f *flow) direction() Direction {
	d := f.stats
	if elapsed := f.conn.last.time - f.conn.first.time; elapsed > 0 {
		d.BitsPerSecond = float64(d.Bytes) * 8e9 / float64(elapsed)
	}
	d.DSCP = dscpList(f.dscps)
	d.ECN = ECN{NotECT: f.ecn[0], ECT1: f.ecn[1], ECT0: f.ecn[2], CE: f.ecn[3]}
	d.AckLatency, d.ReadLatency, d.RetryInterval = f.ackLatency.latency(), f.readLatency.latency(), f.retryInterval.latency()
	d.Points, d.Throughput = f.plotted(), f.throughput.throughput()
	return d
}

func dscpList(set uint64) []int {
	list := []int{}
	for ; set != 0; set &= set - 1 {
		list = append(list, bits.TrailingZeros64(set))
	}
	return list
}
