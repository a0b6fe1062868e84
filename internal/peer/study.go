package peer

import "github.com/rocecap/rocecap/roce"

// The indexes of the two captures. The other end of e is 1-e.
const (
	local  = 0
	remote = 1
)

type flowKey struct {
	src, dst roce.GID
	qpn      uint32
}

// flow is the traffic to one queue pair, as both captures have it.
type flow struct {
	flowKey
	route  *route
	frames [2][]int32
	// cut is set if either capture cut an extension header short.
	cut bool
	// numbered is set for a capture in which the flow has IPv4 ids.
	numbered [2]bool
	// reverse is the other direction of the connection, or none.
	reverse int32
}

// route is the traffic from one address to another.
type route struct {
	Direction
	back *route
	// upstream is the capture nearer to the source. Unless oriented, it is a guess.
	upstream int
	oriented bool
	// Evidence that the local capture is upstream is positive.
	byFlags, byTTL, bySurplus int
	byTiming                  float64
	// first and last are the first and last matched frames in each capture.
	first, last [2]int32
	// latest is the last frame in each capture, matched or not.
	latest [2]int32
}

// shared reports whether both captures hold traffic between the two hosts.
func (r *route) shared() bool { return r.Matched+r.back.Matched > 0 }

// study holds the two captures while they are compared.
type study struct {
	ends    [2]capture
	flows   []flow
	flowIDs map[flowKey]int32
	routes  []*route
	byHosts map[[2]roce.GID]*route
	// roundTrip is in nanoseconds, and 0 if unknown.
	roundTrip int64
}

func newStudy() *study {
	return &study{
		ends:    [2]capture{{side: Local}, {side: Remote}},
		flowIDs: map[flowKey]int32{},
		byHosts: map[[2]roce.GID]*route{},
	}
}

func (s *study) flowID(key flowKey) int32 {
	id, ok := s.flowIDs[key]
	if !ok {
		id = int32(len(s.flows))
		s.flowIDs[key] = id
		s.flows = append(s.flows, flow{flowKey: key, route: s.route(key.src, key.dst), reverse: none})
	}
	return id
}

// route returns the route between two addresses, which comes with its way back.
func (s *study) route(src, dst roce.GID) *route {
	r := s.byHosts[[2]roce.GID{src, dst}]
	if r == nil {
		nowhere := [2]int32{none, none}
		r = &route{Direction: Direction{Src: src.Addr(), Dst: dst.Addr()}, first: nowhere, last: nowhere, latest: nowhere}
		s.byHosts[[2]roce.GID{src, dst}] = r
		s.routes = append(s.routes, r)
		r.back = s.route(dst, src)
	}
	return r
}

// offset returns the other capture's time of a matched frame, less that of capture e.
func (s *study) offset(e int, i int32) int64 {
	f := &s.ends[e].frames[i]
	return s.ends[1-e].frames[f.partner].time - f.time
}

// compare runs every step on the loaded captures.
func (s *study) compare() *Comparison {
	c := &Comparison{Relation: Unrelated, Directions: []Direction{}, Lost: []Lost{}}
	s.match()
	if c.Matched = s.survey(); c.Matched > 0 {
		c.Relation = SamePlace
		if !s.samePlace() {
			c.Relation = TwoEnds
			s.readClocks(c)
			s.orient()
			s.pairFlows()
			s.account(c, s.judge())
		}
	}
	c.Verdict = s.verdict(c)
	return c
}
