package analysis

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// MaxLive is how many connections a Live follows at a time.
	MaxLive = maxLive
	// Expiry is how long a Live follows a silent connection that has no QP on this host. No retry comes so late.
	Expiry = 5 * time.Minute
	// maxEnded is how many connections that ended within an interval are listed for it.
	maxEnded = 4096
	// patience is how long a lone answer waits for more evidence before it is paired with the only request that fits.
	patience = time.Second
)

// Live counts the connections of an endless stream, as an Analyzer counts those of a file. It makes no findings.
type Live struct {
	analyzer *Analyzer
	record   capread.Record
	tallied  map[*Connection]*tallied
	// listing is the last that SetQPs was given, at the frame listedAt.
	listing  []packet.QP
	listedAt uint64

	// gone sums the connections that are followed no more, and goneLately their part in this interval.
	gone, goneLately Counts
	ended            []Tally
	evicted, expired uint64
	// closing is the count of the connections that are being closed unlisted, or nil.
	closing *uint64
}

// tallied is a connection as of the last Take.
type tallied struct {
	sent     [2]Counts
	activeAt time.Time
}

// NewLive returns a Live that has seen nothing.
func NewLive() *Live {
	l := &Live{analyzer: New(Options{}), tallied: map[*Connection]*tallied{}}
	l.analyzer.trackers = []Tracker{liveTracker{l}}
	l.analyzer.spareDetail, l.analyzer.spareTroubleDetail = 0, 0 // nothing is plotted
	return l
}

// AddGap tells of a stretch in which the source may have lost frames.
func (l *Live) AddGap(gap packet.Gap) {
	for _, waiting := range l.record.Gaps {
		gap.From, gap.To = min(gap.From, waiting.From), max(gap.To, waiting.To)
	}
	l.record.Gaps = append(l.record.Gaps[:0], gap)
}

// Add takes the next frame, as a source gave it. p is nil if it is not RoCE.
func (l *Live) Add(f *packet.Frame, link packet.LinkType, p *roce.Packet) {
	a, r := l.analyzer, &l.record
	if a.flows.open >= maxLive {
		l.closing = &l.evicted
		a.evict()
		l.closing = nil
	}
	r.Number++
	r.Frame, r.Link, r.Context = *f, link, f.Filters == 0
	a.Add(r, p)
	r.Gaps = r.Gaps[:0]
}

// SetQPs replaces the host's QPs, and names the owners of what has been active since the last call. The listing before
// still counts, since a listing may miss a QP, and a QP's last frames come after it has gone.
func (l *Live) SetQPs(qps []packet.QP) {
	a := l.analyzer
	a.qps = qpTable{}
	for _, listing := range [][]packet.QP{l.listing, qps} {
		for i := range listing {
			a.qps.add(&listing[i], 0)
		}
	}
	for _, c := range a.flows.live {
		if !c.closed && c.last.frame > l.listedAt {
			c.place()
			a.qps.name(c)
		}
	}
	l.listing, l.listedAt = qps, l.record.Number
}

// place notes where the frames' direction flags put each end.
func (c *conn) place() {
	for end, f := range c.flows {
		switch {
		case f == nil:
		case f.outbound:
			c.local[end], c.remote[1-end] = true, true
		case f.inbound:
			c.remote[end], c.local[1-end] = true, true
		}
	}
}

// Take ends an interval. With last, no frame will follow, and what is unpaired is paired on the best evidence there is.
func (l *Live) Take(now time.Time, last bool) Interval {
	a := l.analyzer
	if last {
		a.pairTheRest()
	} else {
		l.pairSettled(now)
	}
	l.expire(now)
	a.drafts, a.spareSearch = nil, min(a.spareSearch, 1<<26)
	a.flows.live = slices.DeleteFunc(a.flows.live, func(c *conn) bool { return c.closed })

	taken := Interval{Tallies: slices.Grow(l.ended, len(a.flows.live)), Lately: l.goneLately, Total: l.gone,
		Evicted: l.evicted, Expired: l.expired}
	l.ended, l.goneLately = nil, Counts{}
	for _, c := range a.flows.live {
		var sent [2]Counts
		for end, f := range c.flows {
			if f != nil {
				sent[end] = countsOf(&f.stats)
			}
		}
		c.place()
		t, before := l.tally(c, sent), l.talliedOf(c.Connection)
		if t.Lately[0].Frames+t.Lately[1].Frames != 0 || before.activeAt.IsZero() {
			before.activeAt = now
		}
		before.sent, t.Idle = sent, now.Sub(before.activeAt)
		if sent[0].Frames+sent[1].Frames == 0 {
			continue // only its handshake was seen, which passes any filter
		}
		taken.Lately = taken.Lately.Plus(t.Lately[0]).Plus(t.Lately[1])
		taken.Total = taken.Total.Plus(sent[0]).Plus(sent[1])
		taken.Tallies = append(taken.Tallies, t)
	}
	return taken
}

func (l *Live) talliedOf(c *Connection) *tallied {
	t := l.tallied[c]
	if t == nil {
		t = &tallied{}
		l.tallied[c] = t
	}
	return t
}

func (l *Live) tally(c *conn, sent [2]Counts) Tally {
	before := l.talliedOf(c.Connection).sent
	if sent != before && c.Ends[0].Owner == nil && c.Ends[1].Owner == nil {
		l.analyzer.qps.name(c)
	}
	return Tally{ID: c.ID, Transport: c.Transport, Paired: c.Paired, Ends: c.Ends, Local: c.local, Remote: c.remote,
		Total: sent, Lately: [2]Counts{sent[0].since(before[0]), sent[1].since(before[1])}}
}

// silence returns for how long a connection has had no frame, as far as the intervals tell.
func (l *Live) silence(c *conn, now time.Time) time.Duration {
	before := l.tallied[c.Connection]
	if before == nil {
		return 0
	}
	for end, f := range c.flows {
		if f != nil && f.stats.Frames != before.sent[end].Frames {
			return 0
		}
	}
	return now.Sub(before.activeAt)
}

// pairSettled pairs what a file's analysis leaves to its end, where more frames would not change the outcome.
func (l *Live) pairSettled(now time.Time) {
	a := l.analyzer
	// An allowance of its own, so that flows that never pair do not use up that of the answers.
	defer func(spare int) { a.spareSearch = spare }(a.spareSearch)
	a.spareSearch = 1 << 20
	for _, c := range a.flows.live {
		f := c.flows[0]
		if c.closed || !f.waiting() {
			continue
		}
		if other := a.tablePartner(f); other != nil && l.silence(c, now) < patience && l.silence(other.conn, now) < patience {
			a.pair(f, other, "qp-table")
		} else if other := a.portPartner(f); other != nil {
			a.pair(f, other, "udp-port")
		} else if other := f.suitor.favourite; other != nil && other.waiting() && !f.suitor.contested && l.silence(c, now) >= patience {
			a.pair(other, f, "psn")
		}
	}
}

func (l *Live) expire(now time.Time) {
	a := l.analyzer
	l.closing = &l.expired
	for _, c := range a.flows.live {
		if !c.closed && l.silence(c, now) >= Expiry && !a.qps.has(c) {
			a.close(c)
		}
	}
	l.closing = nil
}

// has reports whether either end of the connection is in the table.
func (t *qpTable) has(c *conn) bool {
	for i := range c.Ends {
		if t.find(&endQuery{c.addresses[i], c.addresses[1-i], c.Ends[i].QPN, c.Ends[1-i].QPN, c.local[i], c.remote[i], c.last.frame}) != nil {
			return true
		}
	}
	return false
}

// liveTracker keeps a Live's accounts right when connections merge and close.
type liveTracker struct{ *Live }

func (l liveTracker) Merged(kept, gone *Connection) {
	if from := l.tallied[gone]; from != nil {
		to := l.talliedOf(kept)
		to.sent[1] = from.sent[0]
		if from.activeAt.After(to.activeAt) {
			to.activeAt = from.activeAt
		}
		delete(l.tallied, gone)
	}
	if kept.Ends[0].Owner == nil && kept.Ends[1].Owner == nil {
		kept.Ends[0].Owner, kept.Ends[1].Owner = gone.Ends[1].Owner, gone.Ends[0].Owner
	}
}

// Closed takes the connection off the list for a Result, which would only grow.
func (l liveTracker) Closed(*Connection) {
	flows := &l.analyzer.flows
	c := flows.listed[0]
	flows.listed = slices.Delete(flows.listed, 0, 1)

	t := l.tally(c, [2]Counts{countsOf(&c.Directions[0]), countsOf(&c.Directions[1])})
	t.Ended, c.Directions = true, [2]Direction{}
	delete(l.tallied, c.Connection)
	l.gone = l.gone.Plus(t.Total[0]).Plus(t.Total[1])
	l.goneLately = l.goneLately.Plus(t.Lately[0]).Plus(t.Lately[1])
	switch {
	case t.Total[0].Frames+t.Total[1].Frames == 0:
	case l.closing != nil:
		*l.closing++
	case len(l.ended) == maxEnded:
		l.evicted++
	default:
		l.ended = append(l.ended, t)
	}
}
