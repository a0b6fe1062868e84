package conn

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// MaxLive is how many flows a Live follows at a time: two for a connection.
	MaxLive = 1 << 16
	// Expiry is how long a Live follows a silent connection that has no QP on this host. No retry comes so late.
	Expiry = 5 * time.Minute
	// maxEnded is how many connections that ended within an interval are listed for it.
	maxEnded = 4096
	// settleTime is how long a lone answer waits for more evidence before it is paired with the only request that fits.
	settleTime = time.Second
)

// Live counts the connections of an endless stream, as an Analyzer counts those of a file.
type Live struct {
	a       *Analyzer
	record  capfile.Record
	tallied map[flow.ID]*tallied
	lastID  int
	// latencies has the timings of this interval, by flow.
	latencies []flow.Histogram
	// listing is the last that SetQPs was given, at the frame listedAt.
	listing  []packet.QP
	listedAt uint64

	// gone sums the connections that are followed no more, and goneLately their part in this interval.
	gone, goneLately Counts
	ended            []Tally
	evicted, expired uint64
}

// tallied is a flow as of the last Take. The owners of its two ends are kept, since a QP leaves the listing when it is destroyed.
type tallied struct {
	id       int
	sent     Counts
	activeAt time.Time
	ends     [2]End
}

// NewLive returns a Live that has seen nothing. It must be released.
func NewLive() (*Live, error) {
	a, err := New(Options{Limits: flow.Limits{Flows: MaxLive, Troubled: MaxLive / 2, Handshakes: MaxLive / 8}})
	if err != nil {
		return nil, err
	}
	l := &Live{a: a, tallied: map[flow.ID]*tallied{}}
	a.closed, a.peers.sampled = l.closed, l.sampled
	return l, nil
}

func (l *Live) sampled(s *flow.Sample) {
	id := int(l.a.tracker.ID(s.Flow))
	if id >= len(l.latencies) {
		l.latencies = append(l.latencies, make([]flow.Histogram, id+1-len(l.latencies))...)
	}
	l.latencies[id].Add(time.Duration(s.Latency))
}

// takeLatency returns a flow's latency in this interval, or nil, and begins the next.
func (l *Live) takeLatency(id flow.ID) *flow.Latency {
	if int(id) >= len(l.latencies) {
		return nil
	}
	latency := l.latencies[id].Latency()
	if latency.Buckets = nil; latency.Count == 0 {
		return nil
	}
	l.latencies[id].Reset()
	return new(latency)
}

// Release frees its memory.
func (l *Live) Release() { l.a.Release() }

// AddGap tells that the source may have lost frames.
func (l *Live) AddGap() { l.a.tracker.AddGap() }

// Wait tells that every frame up to a time has been added, so that a last try which has had no answer by then counts as a stall.
func (l *Live) Wait(until int64) { l.a.tracker.Wait(until) }

// Add takes the next frame, as a source gave it. p is nil if it is not RoCE.
func (l *Live) Add(f *packet.Frame, link packet.LinkType, p *roce.Packet) {
	r := &l.record
	r.Number++
	r.Frame, r.Link, r.Context = *f, link, f.Filters == 0
	l.a.Add(r, p)
}

// SetQPs replaces the host's QPs, and names the owners of what has been active since the last call. The listing before
// still counts, since a listing may miss a QP, and a QP's last frames come after it has gone.
func (l *Live) SetQPs(qps []packet.QP) {
	l.a.qps = qp.Table{}
	for _, listing := range [][]packet.QP{l.listing, qps} {
		for i := range listing {
			l.a.qps.Add(&listing[i], 0)
		}
	}
	for f := range l.a.tracker.All() {
		if f.End() == 0 && l.a.lastOf(f).Frame > l.listedAt {
			l.name(f)
		}
	}
	l.listing, l.listedAt = qps, l.record.Number
}

func (l *Live) talliedOf(f *flow.Flow) *tallied {
	id := l.a.tracker.ID(f)
	if l.tallied[id] == nil {
		l.lastID++
		l.tallied[id] = &tallied{id: l.lastID}
	}
	return l.tallied[id]
}

// name brings the ends of the connection whose end 0 is f up to date, and keeps what the listing no longer has.
func (l *Live) name(f *flow.Flow) {
	t, other := l.talliedOf(f), &tallied{}
	if peer := l.a.tracker.Peer(f); peer != nil {
		other = l.talliedOf(peer)
	}
	ends, _ := l.a.ends(f)
	for i := range ends {
		ends[i].QPN, ends[i].Owner = cmp.Or(ends[i].QPN, t.ends[i].QPN), cmp.Or(ends[i].Owner, t.ends[i].Owner, other.ends[1-i].Owner)
	}
	t.ends = ends
}

// Take ends an interval. With last, no frame will follow, and what is unpaired is paired on the best evidence there is.
func (l *Live) Take(now time.Time, last bool) Interval {
	tracker := l.a.tracker
	if last {
		tracker.PairTheRest()
	}
	for f := range tracker.All() {
		tracker.Settle(f, func(f *flow.Flow) bool { return l.silence(f, now) >= settleTime })
		if peer := tracker.Peer(f); l.silence(f, now) >= Expiry && (peer == nil || l.silence(peer, now) >= Expiry) {
			if _, hasQP := l.a.ends(f); !hasQP {
				tracker.Drop(f)
			}
		}
	}
	taken := Interval{Tallies: slices.Grow(l.ended, tracker.Len()/2), Lately: l.goneLately, Total: l.gone, Evicted: l.evicted, Expired: l.expired}
	l.ended, l.goneLately = nil, Counts{}
	for f := range tracker.All() {
		if f.End() != 0 {
			continue
		}
		// A connection of which only the handshake was seen passes any filter, and is not listed.
		if t := l.tally(f, now); t.Total[0].Frames+t.Total[1].Frames != 0 {
			taken.Lately, taken.Total = taken.Lately.Plus(t.Lately[0]).Plus(t.Lately[1]), taken.Total.Plus(t.Total[0]).Plus(t.Total[1])
			taken.Tallies = append(taken.Tallies, t)
		}
	}
	return taken
}

// tally returns the connection whose end 0 is f, and begins its next interval.
func (l *Live) tally(f *flow.Flow, now time.Time) Tally {
	own := l.talliedOf(f)
	t := Tally{ID: own.id, Transport: transportName(f), Paired: f.Paired().String(), Idle: 1<<63 - 1}
	for i, end := range [2]*flow.Flow{f, l.a.tracker.Peer(f)} {
		if end == nil {
			continue
		}
		d := l.a.direction(l.a.tracker.ID(end))
		before := l.talliedOf(end)
		t.Total[i], t.Latency[i] = countsOf(&d), l.takeLatency(l.a.tracker.ID(end))
		if t.Lately[i] = t.Total[i].since(before.sent); t.Lately[i].Frames != 0 || before.activeAt.IsZero() {
			before.activeAt = now
		}
		l.noteFailure(&t, end, now.Sub(before.activeAt))
		before.sent, t.Idle = t.Total[i], min(t.Idle, now.Sub(before.activeAt))
	}
	unnamed := own.ends[0].Owner == nil && own.ends[1].Owner == nil
	if own.ends[1].QPN == nil || own.ends[0].QPN == nil && t.Paired != "" || unnamed && t.Idle == 0 && l.a.qps.Len() != 0 {
		l.name(f)
	}
	t.Ends = own.ends
	t.Local, t.Remote = l.a.places(f)
	return t
}

// silence returns for how long a flow has had no frame, as far as the intervals tell.
func (l *Live) silence(f *flow.Flow, now time.Time) time.Duration {
	before := l.tallied[l.a.tracker.ID(f)]
	if before == nil || before.activeAt.IsZero() || f.Frames() != uint32(before.sent.Frames) {
		return 0
	}
	return now.Sub(before.activeAt)
}

func (l *Live) closed(f *flow.Flow, why flow.Closure) {
	t := l.tally(f, time.Time{})
	t.Ended, t.Idle = true, 0
	delete(l.tallied, l.a.tracker.ID(f))
	delete(l.tallied, l.a.tracker.ID(l.a.tracker.Peer(f)))
	l.gone = l.gone.Plus(t.Total[0]).Plus(t.Total[1])
	l.goneLately = l.goneLately.Plus(t.Lately[0]).Plus(t.Lately[1])
	switch {
	case t.Total[0].Frames+t.Total[1].Frames == 0:
	case why == flow.Dropped:
		l.expired++
	case why == flow.Evicted || len(l.ended) == maxEnded:
		l.evicted++
	default:
		l.ended = append(l.ended, t)
	}
}

// longestRNRWait is twice the longest that an RNR NAK can ask for.
const longestRNRWait = 1310 * time.Millisecond

func (l *Live) noteFailure(t *Tally, end *flow.Flow, idle time.Duration) {
	tracker := l.a.tracker
	e, troubled := tracker.Episode(end), tracker.Troubled(end)
	switch {
	case troubled && end.Failed():
		t.Refused = true
	case troubled && e != nil && e.Stalled:
		t.Stalled = true
	case e != nil && e.RNRs > 0 && e.Silent == 0 && idle > longestRNRWait && tracker.Retrying(end):
		t.NotReady = true
	default:
		return
	}
	t.FailedAt = moment.Later(t.FailedAt, time.Unix(0, tracker.WallTime(tracker.Last(end).Time)))
}
