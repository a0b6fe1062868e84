package explain

import (
	"bytes"
	"cmp"
	"slices"

	"github.com/rocecap/rocecap/internal/explain/joblog"
	"github.com/rocecap/rocecap/internal/flow"
)

// mostCompared bounds the accounts of one place that a fault is compared with.
const mostCompared = 256

// outages returns the most telling match of each outage. Both ends and several policies may each have an incident of one.
func outages(tied []match) (distinct []match) {
	slices.SortStableFunc(tied, func(x, y match) int {
		return cmp.Or(x.drawbacks()-y.drawbacks(), x.record.time.Compare(y.record.time))
	})
	var seen outageSet
	for i := range tied {
		if m := &tied[i]; !seen.has(m) {
			distinct = append(distinct, *m)
		}
		seen.add(&tied[i])
	}
	return distinct
}

// outageSet knows a match by its incident, or as a further account of an outage.
type outageSet struct {
	incidents map[string]bool
	accounts  map[place][]*match
}

// place is two addresses in either order, or a host if they are not known.
type place struct {
	route flow.Route
	host  string
}

func (m *match) place() place {
	switch route := m.through.route(); {
	case route.Src == flow.Addr{} || route.Dst == flow.Addr{}:
		return place{host: m.record.host}
	case bytes.Compare(route.Src[:], route.Dst[:]) > 0:
		return place{route: route.Reverse()}
	default:
		return place{route: route}
	}
}

func (s *outageSet) add(m *match) {
	if s.incidents == nil {
		s.incidents, s.accounts = map[string]bool{}, map[place][]*match{}
	}
	s.incidents[m.record.id] = m.record.id != ""
	for _, at := range []place{m.place(), {host: m.record.host}} {
		s.accounts[at] = append(s.accounts[at], m)
	}
}

func (s *outageSet) has(m *match) bool {
	same := func(at place) bool {
		accounts := s.accounts[at]
		return slices.ContainsFunc(accounts[max(len(accounts)-mostCompared, 0):], func(known *match) bool { return sameOutage(known, m) })
	}
	return s.incidents[m.record.id] || same(m.place()) || same(place{host: m.record.host})
}

// drawbacks has a bit for each reason to prefer another account of the same outage, the weightiest highest.
func (m *match) drawbacks() (drawbacks int) {
	r, f := m.record, m.fault
	fired := slices.ContainsFunc(r.fired, func(key flow.Key) bool {
		return key.Route == f.route() && key.QPN == f.ends[1].qpn || key.Route == f.route().Reverse() && key.QPN == f.ends[0].qpn
	})
	for _, has := range []bool{m.ruledOut(), f.assumed, r.asked, f.earlier, !m.local.own, r.stored == nil, !m.sender, !fired} {
		if drawbacks <<= 1; has {
			drawbacks++
		}
	}
	return drawbacks
}

func sameOutage(x, y *match) bool {
	if !x.fault.overlaps(y.fault.from, y.fault.to) {
		return false
	}
	if x.record == y.record {
		return true
	}
	if a, b := x.place(), y.place(); a.route != (flow.Route{}) && b.route != (flow.Route{}) {
		return a == b
	}
	return x.record.host == y.record.host && !joblog.Differ(x.local.device, y.local.device)
}
