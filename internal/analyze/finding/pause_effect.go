package finding

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/text"
)

const (
	// maxSlowSenders bounds those that are looked at for one stretch.
	maxSlowSenders = 1024
	// An answer that a pause held comes at most answerAfterPause later than it ends, and a request at most sentBeforePause earlier than it begins.
	answerAfterPause, sentBeforePause = 2 * time.Second, longPause / 10
)

// pauseEffect is what a pause did to the connections in the capture.
type pauseEffect struct {
	// affected counts those of its priority and link, and hung those of them that waited as long. first is the first of those.
	affected, hung uint64
	first          hang
	hasFrames      bool
	// more is set if there were too many slow connections to look at all.
	more bool
}

// hang is a request that waited.
type hang struct {
	connection *conn.Connection
	from       int
	waited     time.Duration
	// frame is 0 if the answer did come.
	frame uint64
}

// held is the connections that a source's pauses stop, sorted so that a stretch need not look at each.
type held struct {
	// starts are in order, and ecn[i] sums the frames of the first i connections.
	starts []time.Time
	ecn    []conn.ECN
	// slow is ordered by the slowest answer, and unanswered by the time of the request that ends the connection.
	slow, unanswered []rankedSender
}

type rankedSender struct {
	connection *conn.Connection
	from       int
	rank       int64
}

func heldBy(r *conn.Result, s *conn.PauseSource) *held {
	var connections []*conn.Connection
	for _, c := range r.Connections {
		if _, ok := holds(r, s, c); ok {
			connections = append(connections, c)
		}
	}
	slices.SortStableFunc(connections, func(x, y *conn.Connection) int { return x.Start.Compare(y.Start) })
	h := &held{ecn: []conn.ECN{{}}}
	var ecn conn.ECN
	for _, c := range connections {
		for from := range c.Directions {
			d := &c.Directions[from]
			ecn.NotECT, ecn.ECT0 = ecn.NotECT+d.ECN.NotECT, ecn.ECT0+d.ECN.ECT0+d.ECN.ECT1+d.ECN.CE
			if slowest := max(d.AckLatency.Max, d.ReadLatency.Max); slowest >= longPause/2 {
				h.slow = append(h.slow, rankedSender{c, from, int64(slowest)})
			}
			if n := len(d.Points); n > 0 && d.Points[n-1].Frame == c.LastFrame {
				h.unanswered = append(h.unanswered, rankedSender{c, from, d.Points[n-1].Time})
			}
		}
		h.starts, h.ecn = append(h.starts, c.Start), append(h.ecn, ecn)
	}
	for _, senders := range [][]rankedSender{h.slow, h.unanswered} {
		slices.SortStableFunc(senders, func(x, y rankedSender) int { return cmp.Compare(x.rank, y.rank) })
	}
	return h
}

func rankedWithin(senders []rankedSender, least, most int64) []rankedSender {
	senders = senders[sort.Search(len(senders), func(i int) bool { return senders[i].rank >= least }):]
	return senders[:sort.Search(len(senders), func(i int) bool { return senders[i].rank > most })]
}

// effectOf also returns the ECN fields of the connections that had begun by the end of the pause.
func (h *held) effectOf(p *pause) (pauseEffect, conn.ECN) {
	begun := sort.Search(len(h.starts), func(i int) bool { return h.starts[i].After(p.To) })
	slow := rankedWithin(h.slow, int64(p.Paused/2), int64(p.To.Sub(p.From)+answerAfterPause))
	e := pauseEffect{affected: uint64(begun), more: len(slow) > maxSlowSenders}
	count := func(senders []rankedSender, answered bool) {
		for _, s := range senders {
			if one, ok := p.hangOf(s.connection, s.from); ok && answered == (one.frame == 0) {
				if e.hung++; e.hung == 1 || one.connection.FirstFrame < e.first.connection.FirstFrame {
					e.first = one
				}
			}
		}
	}
	count(slow[:min(len(slow), maxSlowSenders)], true)
	count(rankedWithin(h.unanswered, p.From.Add(-sentBeforePause).UnixNano(), p.To.UnixNano()), false)
	return e, h.ecn[begun]
}

// hangOf finds a request that got no answer before the pause ended, or one whose answer took about as long as that.
func (p *pause) hangOf(c *conn.Connection, from int) (hang, bool) {
	d, length := &c.Directions[from], p.To.Sub(p.From)
	if slowest := max(d.AckLatency.Max, d.ReadLatency.Max); slowest >= p.Paused/2 && slowest <= length+answerAfterPause &&
		c.Start.Before(p.To.Add(-slowest/2)) && c.End.After(p.From.Add(slowest/2)) {
		return hang{c, from, slowest, 0}, true
	}
	if len(d.Points) == 0 || c.Directions[1-from].ACKs == 0 && d.ReadLatency.Max == 0 || d.Retransmissions > 0 {
		return hang{}, false
	}
	last := d.Points[len(d.Points)-1]
	sent := time.Unix(0, last.Time)
	return hang{c, from, p.To.Sub(sent), last.Frame}, last.Frame == c.LastFrame && sent.After(p.From.Add(-sentBeforePause)) && p.To.Sub(sent) >= p.Paused/2
}

func (e pauseEffect) Describe(*Finding) (what, advice string) {
	switch {
	case e.hung > 0:
		h := e.first
		what = fmt.Sprintf("%s of %s hung as long, %s", requestName(&h.connection.Directions[h.from]), h.connection.Path(h.from), text.Elapsed(h.waited))
		if h.frame != 0 {
			what += " without an answer"
		}
		if e.hung > 1 {
			what += ", as did those of " + atLeast(e.more) + text.Count(e.hung-1, "more QP")
		}
	case e.affected > 0:
		what = "it carries " + text.Count(e.affected, "connection") + " of the capture"
	case e.hasFrames:
		what = "going by VLAN tags and the default mapping of DSCPs, no connection in the capture uses it there"
	default:
		what = "the capture has no RoCE frames of that time"
	}
	return what, ""
}

// requestName names the operation of a direction that has only one.
func requestName(d *conn.Direction) string {
	switch o := d.Operations; o {
	case conn.Operations{}:
	case conn.Operations{Write: o.Write}:
		return "a WRITE"
	case conn.Operations{Send: o.Send}:
		return "a SEND"
	case conn.Operations{Read: o.Read}:
		return "a READ"
	}
	return "a request"
}
