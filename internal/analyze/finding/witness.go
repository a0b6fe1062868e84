package finding

import (
	"slices"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/packet"
)

// witness is what the files of one end say, beside the frames of a failure.
type witness struct {
	// qpns are those of the listed connections, or nil until they are needed.
	qpns     map[uint32]bool
	result   *conn.Result
	qps      *qp.Table
	traffic  *traffic
	incident *capfile.Incident
	outages  map[string][]outage
	// ports are those of which the link or the counters were followed. onePort is set if the capture was taken on no other.
	ports   []string
	onePort bool
	// lids are those of the host's own ports, as far as its QPs' connections show them.
	lids map[flow.Addr]bool
	// connections has the listed ones by the flow that each end sends. It is made when first needed.
	connections map[flow.Key]*conn.Connection
	// survivors has, for each route, when a connection that did not fail was last seen. It is made when first needed.
	survivors map[flow.Route]time.Time
	// failures are the times in which a counter of failed requests rose.
	failures []rise
}

type rise struct {
	port, counter string
	from, to      time.Time
}

func newWitness(r *conn.Result, info *capfile.Info, qps *qp.Table, t *traffic) *witness {
	w := &witness{result: r, qps: qps, traffic: t, outages: outagesOf(r)}
	if len(info.Incidents) == 1 {
		w.incident = &info.Incidents[0]
	}
	w.lids = lidsOf(r.Connections)
	for _, down := range r.LinksDown {
		w.ports = append(w.ports, down.Port)
	}
	for i := range r.Timelines {
		w.ports = append(w.ports, r.Timelines[i].Port)
		w.addTimeline(&r.Timelines[i])
	}
	for _, c := range r.Counters {
		w.ports = append(w.ports, c.Port)
		for i := 1; i < len(c.Samples) && counters.CountsFailedRequests(c.Name); i++ {
			if before, now := c.Samples[i-1], c.Samples[i]; now.Value > before.Value {
				w.failures = append(w.failures, rise{c.Port, c.Name, time.Unix(0, before.Time), time.Unix(0, now.Time)})
			}
		}
	}
	w.ports = slices.Compact(slices.Sorted(slices.Values(w.ports)))
	w.onePort = len(w.ports) == 1 && !slices.ContainsFunc(info.Interfaces, func(i capfile.Interface) bool { return i.Name != info.Interfaces[0].Name })
	slices.SortFunc(w.failures, func(x, y rise) int { return x.to.Compare(y.to) })
	return w
}

// lidsOf returns the LIDs whose QPs the table has. QPs of two hosts may have the same numbers, so a LID that also has connected QPs which the table lacks is left out.
func lidsOf(connections []*conn.Connection) map[flow.Addr]bool {
	lids := map[flow.Addr]bool{}
	for _, c := range connections {
		for _, end := range c.Ends {
			if _, isLID := end.Address.LID(); isLID && c.Paired != "" {
				own, met := lids[end.Address]
				lids[end.Address] = end.Owner != nil && (own || !met)
			}
		}
	}
	return lids
}

// connectionOf returns the listed connection that a flow belongs to, or nil.
func (w *witness) connectionOf(key flow.Key) *conn.Connection {
	if w.connections == nil {
		w.connections = map[flow.Key]*conn.Connection{}
		for _, c := range w.result.Connections {
			w.connections[c.Key(0)], w.connections[c.Key(1)] = c, c
		}
	}
	return w.connections[key]
}

// worksAfter reports whether a connection between two hosts went on past a time without failing, or may be among those not listed.
func (w *witness) worksAfter(route flow.Route, at time.Time) bool {
	if w.survivors == nil {
		w.survivors = map[flow.Route]time.Time{}
		for _, c := range w.result.Connections {
			if own := c.Key(0).Route; c.Severity != conn.Error && c.End.After(w.survivors[own]) {
				w.survivors[own], w.survivors[own.Reverse()] = c.End, c.End
			}
		}
	}
	return w.result.OmittedConnections > 0 || w.survivors[route].After(at)
}

// wasAnswered reports whether a flow's requests had answers at some time after another.
func (w *witness) wasAnswered(key flow.Key, since time.Time) bool {
	c, back := w.connectionOf(key), 1
	if c == nil || c.End.Before(since) {
		return false
	} else if c.Key(0) != key {
		back = 0
	}
	return c.Directions[back].ACKs > 0 || c.Directions[1-back].Operations.Read > 0 && c.Directions[back].Bytes > 0
}

func (w *witness) addTimeline(t *capfile.Timeline) {
	for _, s := range t.Series {
		if !counters.CountsFailedRequests(s.Name) {
			continue
		}
		for i, value := range s.Values {
			if from := t.Start.Add(time.Duration(s.From+i) * time.Second); value.N > 0 {
				w.failures = append(w.failures, rise{t.Port, s.Name, from, from.Add(time.Second)})
			}
		}
	}
}

// followed reports whether a timeline has a port up throughout a time.
func (w *witness) followed(port string, from, to time.Time) bool {
	return slices.ContainsFunc(w.result.Timelines, func(t capfile.Timeline) bool {
		first, last := int(from.Sub(t.Start)/time.Second), int(to.Sub(t.Start)/time.Second)
		if t.Port != port || from.Before(t.Start) || last >= t.Seconds {
			return false
		}
		for second := first; second <= last; second++ {
			if t.LinkDown.At(second) != packet.Exactly(0) {
				return false
			}
		}
		return true
	})
}

// checksAll reports whether the ICRC of every frame was captured.
func (w *witness) checksAll() bool { return w.result.Unchecked == 0 }

// span returns the time that the files tell of.
func (w *witness) span() (from, to time.Time) {
	from, to = w.result.Start, w.result.End
	if from.IsZero() && w.incident != nil {
		from, to = w.incident.Triggers[0].Time, w.incident.Triggers[0].Time
	}
	return from, to
}

func portOf(q *packet.QP) string { return q.Device + ":" + strconv.Itoa(q.Port) }

// Pairing is how the other end's capture stands to this one.
type Pairing struct {
	// SamePlace is set if it is not of another end at all.
	SamePlace bool
	// Ahead is how far its clock is ahead, if Timed is set, and Drift how much that changes.
	Timed        bool
	Ahead, Drift time.Duration
	// Shared has both routes between the hosts of which the two captures have a frame in common.
	Shared map[flow.Route]bool
}

// nearInTime is how far apart two captures with no frame in common may lie, for their clocks to be taken to agree.
const nearInTime = 2 * time.Minute

// Join adds the other end's files to the evidence. It does not add their findings.
func (l *List) Join(other *List, p Pairing) {
	if p.SamePlace {
		return
	}
	own, theirs := l.own.incident, other.own.incident
	from, to := l.own.span()
	theirFrom, theirTo := other.own.span()
	switch {
	case p.Timed:
	case own != nil && theirs != nil && own.ID == theirs.ID:
		// A host that answers a request dates its snapshot at the other's trigger, by its own clock.
		p.Timed, p.Ahead = true, theirs.Triggers[0].Time.Sub(own.Triggers[0].Time)
	default:
		p.Timed, p.Ahead = theirFrom.IsZero() || theirFrom.Sub(to) < nearInTime && from.Sub(theirTo) < nearInTime, 0
	}
	l.other, l.pairing = other.own, p
}
