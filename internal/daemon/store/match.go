package store

import (
	"encoding/json"
	"io"
	"maps"
	"net/netip"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
)

// Within keeps the incidents whose first trigger is in the range. It takes those that IncidentFiles lists, and
// opens the JSON files only of those near it.
func Within(named []Listed, times moment.Range) ([]Listed, error) {
	covered := make([]moment.Window, len(named))
	for i, l := range named {
		covered[i] = moment.Between(l.Time, l.Time)
	}
	w, err := times.Resolve(covered)
	if err != nil {
		return nil, err
	}
	// An ID that another host gave has that host's time.
	listed, err := described(slices.DeleteFunc(named, func(l Listed) bool {
		return !w.Overlaps(l.Time.Add(-maxForeignSkew).UnixNano(), l.Time.Add(maxForeignSkew).UnixNano())
	}), nil)
	return slices.DeleteFunc(listed, func(l Listed) bool { return !w.HoldsSecond(l.Time) }), err
}

// subject is the part of an incident's JSON file that says which flows it is about.
type subject struct {
	Time     time.Time
	Triggers []struct{ Detail string }
	QPs      []packet.QP
	Analysis struct {
		Findings []struct {
			Severity   string
			Earlier    bool
			Src, Dst   flow.Addr
			QPN        *uint32
			Connection int
		}
		Connections []connection
	}
}

type connection struct {
	ID   int
	Ends [2]struct {
		Address flow.Addr
		QPN     *uint32
		Owner   *packet.Owner
	}
}

func (c *connection) flows() (keys []flow.Key) {
	for to, end := range c.Ends {
		if end.QPN != nil {
			keys = append(keys, flow.Key{Route: flow.Route{Src: c.Ends[1-to].Address, Dst: end.Address}, QPN: *end.QPN})
		}
	}
	return keys
}

// Matches reports whether a filter selects a flow or a QP that the incident is about: one with a fault, or that fired
// a trigger, or else any. A filter that tests more than addresses, QPNs and owners must select a frame of the capture.
func (l *Listed) Matches(f *filter.Filter) bool {
	var about subject
	if file, err := os.Open(l.JSONPath); err == nil {
		_ = json.NewDecoder(io.LimitReader(file, maxDocument)).Decode(&about) // The capture can still tell.
		_ = file.Close()                                                      // only read from
	}
	about.addPortGIDs()
	m := recordings.NewFlowMatcher(f, about.QPs)
	if !m.Decides() {
		return l.hasFrame(f)
	}
	keys, routes, qps := about.troubled()
	if len(keys)+len(routes)+len(qps) == 0 {
		return slices.ContainsFunc(about.QPs, func(q packet.QP) bool { return m.QP(&q) }) || l.hasFrame(f)
	}
	return slices.ContainsFunc(keys, m.Flow) || slices.ContainsFunc(qps, m.QP) ||
		!f.Reads(filter.FieldQPN, filter.FieldFlow) && slices.ContainsFunc(routes, m.Route)
}

// addPortGIDs makes up for the ports' addresses, which the JSON file lacks. An end with an owner is this host's.
func (s *subject) addPortGIDs() {
	own := map[netip.Addr]bool{}
	for _, c := range s.Analysis.Connections {
		for _, end := range c.Ends {
			if end.Owner != nil {
				own[end.Address.IP()] = true
			}
		}
	}
	gids := slices.Collect(maps.Keys(own))
	for i := range s.QPs {
		s.QPs[i].PortGIDs = gids
	}
}

// troubled returns the flows, the routes and the QPs of the triggers and the faults.
func (s *subject) troubled() (keys []flow.Key, routes []flow.Route, qps []*packet.QP) {
	for _, t := range s.Triggers {
		if key := flow.FindKey(t.Detail); key != (flow.Key{}) {
			keys, routes = append(keys, key), append(routes, key.Route)
		}
	}
	faulty := map[int]bool{}
	for _, f := range s.Analysis.Findings {
		if route := (flow.Route{Src: f.Src, Dst: f.Dst}); f.Severity != "info" && !f.Earlier && route != (flow.Route{}) {
			if faulty[f.Connection], routes = true, append(routes, route); f.QPN != nil {
				keys = append(keys, flow.Key{Route: route, QPN: *f.QPN})
			}
		}
	}
	fired := map[flow.Key]bool{}
	for _, key := range keys {
		fired[key] = true
	}
	for _, c := range s.Analysis.Connections {
		if flows := c.flows(); faulty[c.ID] || slices.ContainsFunc(flows, func(key flow.Key) bool { return fired[key] }) {
			keys = append(keys, flows...)
		}
	}
	for i := range s.QPs {
		if change, failed := s.QPs[i].Failure(); failed && s.Time.Sub(change.Time) <= finding.TriggerLag {
			qps = append(qps, &s.QPs[i])
		}
	}
	return keys, routes, qps
}

func (l *Listed) hasFrame(f *filter.Filter) bool {
	set, err := recordings.Find([]string{l.Path})
	if err != nil {
		return false
	}
	return (&recordings.Selection{Set: set, Filter: f}).HasFrame()
}
