package peer

import (
	"fmt"

	"github.com/rocecap/rocecap/internal/analyze/peer/spill"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
)

// The indexes of the two captures. The other end of e is 1-e.
const (
	local  = 0
	remote = 1
)

var sides = [2]Side{local: Local, remote: Remote}

// frameMemory is the room for all that grows with the frames. The rest of it waits in a file.
const frameMemory = 96 << 20

// stretch is the positions from one up to, and not including, another.
type stretch struct{ from, to int64 }

func (s stretch) length() int64 { return s.to - s.from }

// flowFrames is the traffic to one queue pair, as both captures have it.
type flowFrames struct {
	flow.Key
	route *route
	// frames are its positions in each capture.
	frames [2]stretch
	// matched counts the frames that both captures hold.
	matched int64
	id      int32
	// reverse is the other direction of the connection, or none.
	reverse int32
	// pairedOn is how many frames each way that pairing rests on.
	pairedOn uint32
	// cut is set if either capture cut an extension header short.
	cut bool
	// numbered is set for a capture in which the flow has IPv4 ids.
	numbered [2]bool
	// stall is how the flow stalled in each capture, if it did.
	stall [2]flow.Outcome
	// tap is where the flow's last frame was captured.
	tap tap
}

// unmatched counts the frames that only capture e holds.
func (fl *flowFrames) unmatched(e int) int64 { return fl.frames[e].length() - fl.matched }

// route is the traffic from one address to another.
type route struct {
	Direction
	back *route
	id   int
	// upstream is the capture nearer to the source. Unless oriented, it is a guess.
	upstream int
	oriented bool
	// Evidence that the local capture is upstream is positive.
	byFlags, byTTL, bySurplus int
	byTiming                  float64
	// first and last are the first and last matched frames in each capture.
	first, last [2]moment
	// latest is the last frame in each capture, matched or not.
	latest [2]moment
}

// nowhere stands in for a frame that does not exist.
var nowhere = moment{index: none}

// shared reports whether both captures hold traffic between the two hosts.
func (r *route) shared() bool { return r.Matched+r.back.Matched > 0 }

// comparer holds the two captures while they are compared.
type comparer struct {
	store      *spill.Store
	ends       [2]capture
	flows      []*flowFrames
	flowIDs    map[flow.Key]int32
	routes     []*route
	byHosts    map[flow.Route]*route
	renumbered map[lossKey]bool
	// matched counts the frames that both captures hold.
	matched int
	path    path
	// roundTrip is in nanoseconds, and 0 if unknown.
	roundTrip int64
}

// Compare reads the captures of two ends. Either may be the requester's, and
// each may be several files, which are merged by time. The Comparison must be closed.
func Compare(localInput, remoteInput *recordings.Selection) (*Comparison, error) {
	return compareWithin(frameMemory, localInput, remoteInput)
}

func compareWithin(memory int, localInput, remoteInput *recordings.Selection) (*Comparison, error) {
	store, err := spill.NewStore(memory)
	if err != nil {
		return nil, fmt.Errorf("cannot compare the captures: %w", err)
	}
	defer store.Close()
	// The losses outlast the comparison, so they have a little memory of their own.
	const lossShare = 8
	c := &Comparison{Relation: Unrelated, Directions: []Direction{}, Lost: []Lost{}}
	if c.losses, err = newLosses(memory / lossShare); err != nil {
		return nil, fmt.Errorf("cannot compare the captures: %w", err)
	}
	s := &comparer{
		store: store, ends: [2]capture{newCapture(store), newCapture(store)},
		flowIDs: map[flow.Key]int32{}, byHosts: map[flow.Route]*route{},
	}
	if err := s.compare(c, localInput, remoteInput); err != nil {
		c.losses.store.Close()
		return nil, err
	}
	c.describe()
	return c, nil
}

// compare runs every step.
func (s *comparer) compare(c *Comparison, localInput, remoteInput *recordings.Selection) (err error) {
	defer spill.Catch(&err)
	if _, err := s.load(local, localInput); err != nil {
		return err
	}
	info, err := s.load(remote, remoteInput)
	if err != nil {
		return err
	}
	c.warnings = info.Warnings // The caller reads the local files too, and has their warnings.
	s.flowIDs, s.byHosts = nil, nil
	s.match()
	if c.Matched, c.renumbered = s.matched, s.renumbered; c.Matched > 0 {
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
		c.empty[e], c.dropsAnywhere[e] = s.ends[e].length() == 0, s.ends[e].dropsAnywhere && c.Relation == TwoEnds
	}
	return nil
}

func (s *comparer) flowID(key flow.Key) int32 {
	id, ok := s.flowIDs[key]
	if !ok {
		id = int32(len(s.flows))
		s.flowIDs[key] = id
		s.flows = append(s.flows, &flowFrames{Key: key, id: id, route: s.route(key.Route), reverse: none})
	}
	return id
}

// route returns the route between two addresses, which comes with its way back.
func (s *comparer) route(way flow.Route) *route {
	r := s.byHosts[way]
	if r == nil {
		unseen := [2]moment{nowhere, nowhere}
		r = &route{Direction: Direction{Src: way.Src, Dst: way.Dst}, id: len(s.routes), first: unseen, last: unseen, latest: unseen}
		s.byHosts[way] = r
		s.routes = append(s.routes, r)
		r.back = s.route(way.Reverse())
	}
	return r
}

// answersTo returns the frames in capture e that go the other way, among which are the answers.
func (s *comparer) answersTo(requests *flowFrames, e int) stretch {
	if requests.reverse == none {
		return stretch{}
	}
	return s.flows[requests.reverse].frames[e]
}
