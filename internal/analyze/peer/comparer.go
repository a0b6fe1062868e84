package peer

import (
	"fmt"
	"unsafe"

	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/flow/offheap"
)

// The indexes of the two captures. The other end of e is 1-e.
const (
	local  = 0
	remote = 1
)

var sides = [2]Side{local: Local, remote: Remote}

// flowFrames is the traffic to one queue pair, as both captures have it.
type flowFrames struct {
	flow.Key
	route  *route
	frames [2][]int32
	// cut is set if either capture cut an extension header short.
	cut bool
	// numbered is set for a capture in which the flow has IPv4 ids.
	numbered [2]bool
	// reverse is the other direction of the connection, or none.
	reverse int32
	// pairedOn is how many frames each way that pairing rests on.
	pairedOn uint32
	// stall is how the flow stalled in each capture, if it did.
	stall [2]flow.Outcome
	// closedAt lists, for each capture, the frames before which a connection with this key ended.
	closedAt [2][]int32
	// tap is where the flow's last frame was captured.
	tap tap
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

// comparer holds the two captures while they are compared.
type comparer struct {
	ends       [2]capture
	flows      []flowFrames
	flowIDs    map[flow.Key]int32
	routes     []*route
	byHosts    map[flow.Route]*route
	renumbered map[lossKey]bool
	// roundTrip is in nanoseconds, and 0 if unknown.
	roundTrip int64
}

// Compare reads the captures of two ends. Either may be the requester's, and
// each may be several files, which are merged by time.
func Compare(localInput, remoteInput *recordings.Selection) (*Comparison, error) {
	for e, input := range [2]*recordings.Selection{localInput, remoteInput} {
		if exceeds(input, MaxFrames) {
			return nil, tooLarge(e)
		}
	}
	// Room for all the frames is reserved at once, since growing a slice took a quarter of the time. Only what is used costs memory.
	const room = MaxFrames + 1
	memory, err := offheap.Reserve(2 * room * int(unsafe.Sizeof(frame{})))
	if err != nil {
		return nil, fmt.Errorf("cannot reserve memory to compare the captures: %w", err)
	}
	defer offheap.Release(memory)
	s, frames := newComparer(), offheap.As[frame](memory)
	s.ends[local].frames, s.ends[remote].frames = frames[:0:room], frames[room:room]
	if _, err := s.load(local, localInput); err != nil {
		return nil, err
	}
	info, err := s.load(remote, remoteInput)
	if err != nil {
		return nil, err
	}
	c := s.compare()
	c.renumbered = s.renumbered
	c.warnings = info.Warnings // The caller has read the local files too, and has their warnings.
	c.describe()
	return c, nil
}

func newComparer() *comparer {
	return &comparer{
		flowIDs: map[flow.Key]int32{},
		byHosts: map[flow.Route]*route{},
	}
}

func (s *comparer) flowID(key flow.Key) int32 {
	id, ok := s.flowIDs[key]
	if !ok {
		id = int32(len(s.flows))
		s.flowIDs[key] = id
		s.flows = append(s.flows, flowFrames{Key: key, route: s.route(key.Route), reverse: none})
	}
	return id
}

// route returns the route between two addresses, which comes with its way back.
func (s *comparer) route(way flow.Route) *route {
	r := s.byHosts[way]
	if r == nil {
		nowhere := [2]int32{none, none}
		r = &route{Direction: Direction{Src: way.Src, Dst: way.Dst}, first: nowhere, last: nowhere, latest: nowhere}
		s.byHosts[way] = r
		s.routes = append(s.routes, r)
		r.back = s.route(way.Reverse())
	}
	return r
}

// offset returns the other capture's time of a matched frame, less that of capture e.
func (s *comparer) offset(e int, i int32) int64 {
	f := &s.ends[e].frames[i]
	return s.ends[1-e].frames[f.partner].time - f.time
}

// compare runs every step on the loaded captures.
func (s *comparer) compare() *Comparison {
	c := &Comparison{Relation: Unrelated, Directions: []Direction{}, Lost: []Lost{}}
	s.match()
	if c.Matched = s.scanMatches(); c.Matched > 0 {
		c.Relation = SamePlace
		if !s.samePlace() {
			c.Relation = TwoEnds
			s.measureClocks(c)
			s.orient()
			s.count(c, s.classify())
		}
	}
	for e := range s.ends {
		c.cut[e], c.unharmed[e] = s.ends[e].cut, s.ends[e].unharmed
		c.empty[e], c.dropsAnywhere[e] = len(s.ends[e].frames) == 0, s.ends[e].dropsAnywhere && c.Relation == TwoEnds
	}
	return c
}
