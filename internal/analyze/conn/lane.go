package conn

import (
	"slices"
	"sort"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// maxCrossings bounds the routes whose interfaces are known. Any other may have used every interface.
	maxCrossings = 1 << 14
	maxPlaces    = 64
	// maxAnswered bounds the times of steady answers that are kept for one priority of one interface. The older half goes.
	maxAnswered = 1024
)

// Priority is the Ethernet priority of a flow.
type Priority struct {
	// Known is false on InfiniBand, and for a flow without frames.
	Known bool
	// Tagged is set if a VLAN tag gave it. Otherwise it is the default for the DSCP.
	Tagged      bool
	Value, DSCP uint8
}

func (a *Analyzer) priorityOf(f *flow.Flow) Priority {
	index := a.counts[a.tracker.ID(f)].headers
	h := a.headers.all[index]
	if index == 0 || h.Version == roce.IB {
		return Priority{}
	}
	p := roce.Packet{VLANs: h.VLANs, TrafficClass: h.TrafficClass}
	value, tagged := p.Priority()
	return Priority{true, tagged, value, p.DSCP()}
}

// crossing is where and how the first frames of a route's flows were seen.
type crossing struct {
	// places has a bit for each entry of Pauses.places.
	places    uint64
	src, dst  roce.MAC
	direction packet.Direction
}

// watchPressure takes each frame of a flow, for what it tells of pauses and congestion.
func (a *Analyzer) watchPressure(step *flow.Step, p *roce.Packet, r *capfile.Record) {
	pauses := &a.result.Pauses
	if a.counts[step.ID].n[nFrames] == 1 && p.Version != roce.IB {
		pauses.cross(a.Info, p, r)
	}
	if r.Time <= pauses.heldUntil {
		pauses.passed(a.Info, p, r, step)
	}
	if p.Version != roce.IB && advances(step) {
		pauses.noteAnswer(a.Info, p, r)
	}
	if a.congested && step.Role != flow.CNP {
		a.watchIdleness(step)
	}
	if p.CE() || step.Role == flow.CNP || p.Version == roce.IB {
		a.noteCongestion(step, p)
	}
}

// placeOf numbers the interfaces by name, as several files may describe one. The last number stands for all further ones.
func (ps *Pauses) placeOf(info *capfile.Info, index uint16) uint8 {
	for len(ps.byInterface) <= int(index) {
		name := ""
		if info != nil && len(ps.byInterface) < len(info.Interfaces) {
			name = info.Interfaces[len(ps.byInterface)].Name
		}
		place := slices.Index(ps.places, name)
		if place < 0 && len(ps.places) < maxPlaces {
			ps.places = append(ps.places, name)
		}
		if place < 0 {
			place = len(ps.places) - 1
		}
		ps.byInterface = append(ps.byInterface, uint8(place))
	}
	return ps.byInterface[index]
}

func (ps *Pauses) cross(info *capfile.Info, p *roce.Packet, r *capfile.Record) {
	route, place := flow.RouteOf(p), uint64(1)<<ps.placeOf(info, r.Interface)
	c, known := ps.crossings[route]
	if c.places&place != 0 || !known && len(ps.crossings) == maxCrossings {
		return
	}
	if ps.crossings == nil {
		ps.crossings = map[flow.Route]crossing{}
	}
	c.src, c.dst, _ = p.MACs(r.Link)
	c.places, c.direction = c.places|place, r.Direction
	ps.crossings[route] = c
}

// advances reports whether a frame answers a request for the first time.
func advances(step *flow.Step) bool {
	return step.Role == flow.Answer && !step.Behind && !step.Refuses()
}

func (ps *Pauses) noteAnswer(info *capfile.Info, p *roce.Packet, r *capfile.Record) {
	priority, _ := p.Priority()
	place := int(ps.placeOf(info, r.Interface))
	for len(ps.answered) <= place {
		ps.answered = append(ps.answered, [roce.Priorities][]Span{})
	}
	spans := &ps.answered[place][priority]
	if n := len(*spans); n > 0 && r.Time-(*spans)[n-1].To < stretchBreak {
		(*spans)[n-1].To = max((*spans)[n-1].To, r.Time)
		return
	} else if n == maxAnswered {
		*spans = slices.Delete(*spans, 0, n/2)
	}
	*spans = append(*spans, Span{r.Time, r.Time})
}

// AnsweredThroughout reports whether requests of a source's priority and port kept completing for all of a time.
func (ps *Pauses) AnsweredThroughout(s *PauseSource, span Span) bool {
	slack := min((span.To-span.From)/4, stretchBreak)
	for place := range ps.answered {
		for priority, spans := range &ps.answered[place] {
			if s.places>>place&1 == 0 || s.Priority != WholeLink && s.Priority != priority {
				continue
			}
			if i := sort.Search(len(spans), func(i int) bool { return spans[i].To >= span.To-slack }); i < len(spans) && spans[i].From <= span.From+slack {
				return true
			}
		}
	}
	return false
}

// Reach is equal for sources whose pauses hold the same connections.
type Reach struct {
	places   uint64
	priority int
	counter  bool
	mac      roce.MAC
}

// Reach returns all of the source that Concerns looks at, and its priority.
func (s *PauseSource) Reach() Reach {
	reach := Reach{places: s.places, priority: s.Priority, counter: s.Counter != ""}
	if s.Host != (flow.Addr{}) && s.Side == Observed {
		reach.mac = s.mac
	}
	return reach
}

// OnePerPriority returns connections between a route's two addresses: one for each pair of priorities that they use.
func (r *Result) OnePerPriority(route flow.Route) []*Connection {
	ps := &r.Pauses
	if ps.routed != len(r.Connections) {
		ps.byRoute, ps.routed = map[flow.Route][]*Connection{}, len(r.Connections)
		for _, c := range r.Connections {
			own := c.Key(0).Route
			if !slices.ContainsFunc(ps.byRoute[own], func(o *Connection) bool { return o.Priorities == c.Priorities }) {
				ps.byRoute[own] = append(ps.byRoute[own], c)
			}
		}
	}
	return slices.Concat(ps.byRoute[route], ps.byRoute[route.Reverse()])
}

// mirrored reports whether both directions of a route were received, as they are only on a mirror port.
func (ps *Pauses) mirrored(route flow.Route) bool {
	return ps.crossings[route].direction == packet.DirectionIn && ps.crossings[route.Reverse()].direction == packet.DirectionIn
}

// SharesLink reports whether two sources are on one link.
func (s *PauseSource) SharesLink(other *PauseSource) bool { return s.places&other.places != 0 }

// Concerns reports whether a route may use the link that a source of pauses is on.
func (ps *Pauses) Concerns(s *PauseSource, route flow.Route) bool {
	there, back := ps.crossings[route], ps.crossings[route.Reverse()]
	switch {
	case there.places|back.places == 0:
		return true
	case (there.places|back.places)&s.places == 0, s.Counter != "" && ps.mirrored(route):
		return false
	case s.Host == (flow.Addr{}) || s.Side != Observed:
		return true
	}
	return slices.Contains([]roce.MAC{there.src, there.dst, back.src, back.dst}, s.mac)
}
