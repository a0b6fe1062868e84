package conn

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	hostcounters "github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/rdma"
)

// Track is one counter over all the time that the files tell of. Its strings are not safe to print.
type Track struct {
	// Port is the one whose timeline has it, and Of that port or its netdev.
	Port, Of, Name, Class string
	// Rises are in order, and none is 0. Known are the times for which the counter was read.
	Rises []Rise
	Known []Span
}

// IsTrouble reports whether it counts something that went wrong, or held traffic back.
func (t *Track) IsTrouble() bool {
	return t.Class != "" && t.Class != "traffic" && t.Class != "recorder"
}

// add passes over a time that another file has told of already.
func (t *Track) add(span Span, n uint64) {
	last := len(t.Known) - 1
	switch {
	case last >= 0 && span.To <= t.Known[last].To:
		return
	case last >= 0 && span.From <= t.Known[last].To:
		t.Known[last].To = span.To
	default:
		t.Known = append(t.Known, span)
	}
	if n > 0 {
		t.Rises = append(t.Rises, Rise{span, n})
	}
}

// Within sums the rises that overlap a time.
func (t *Track) Within(span Span) (n uint64) {
	for _, rise := range t.Rises {
		if rise.To > span.From && rise.From < span.To {
			n += rise.N
		}
	}
	return n
}

func secondOf(t *capfile.Timeline, second int) Span {
	from := t.Start.UnixNano() + int64(second)*int64(time.Second)
	return Span{from, from + int64(time.Second)}
}

func inOrder(timelines []capfile.Timeline) []capfile.Timeline {
	return slices.SortedStableFunc(slices.Values(timelines), func(x, y capfile.Timeline) int { return x.Start.Compare(y.Start) })
}

// Tracks returns the timelines' counters, and then those of which the files have only samples.
func (r *Result) Tracks() (tracks []*Track) {
	type name struct{ port, of, name string }
	byName, timed := map[name]*Track{}, map[name]bool{}
	for _, t := range inOrder(r.Timelines) {
		for _, s := range t.Series {
			key := name{t.Port, s.Of, s.Name}
			if byName[key] == nil {
				byName[key] = &Track{Port: t.Port, Of: s.Of, Name: s.Name, Class: s.Class}
				tracks, timed[name{of: s.Of, name: s.Name}] = append(tracks, byName[key]), true
			}
			track := byName[key]
			// The seconds around the values are 0, and go in as one.
			if s.From > 0 {
				track.add(Span{secondOf(&t, 0).From, secondOf(&t, s.From).From}, 0)
			}
			for i, n := range s.Values {
				if n.Known {
					track.add(secondOf(&t, s.From+i), n.N)
				}
			}
			if end := s.From + len(s.Values); end < t.Seconds {
				track.add(Span{secondOf(&t, end).From, secondOf(&t, t.Seconds).From}, 0)
			}
		}
	}
	for _, c := range r.Counters {
		if timed[name{of: c.Port, name: c.Name}] {
			continue
		}
		track := &Track{Port: c.Port, Of: c.Port, Name: c.Name, Class: hostcounters.ClassOf(c.Name)}
		for i := 1; i < len(c.Samples); i++ {
			// A decrease is a reset by another tool.
			if before, now := c.Samples[i-1], c.Samples[i]; now.Value >= before.Value {
				track.add(Span{before.Time, now.Time}, now.Value-before.Value)
			}
		}
		tracks = append(tracks, track)
	}
	return tracks
}

// BytesOf returns a port's bytes received and sent: its own count of RDMA, or else its netdev's. ok is false if the tracks have neither.
func BytesOf(tracks []*Track, port string) (ways [2]*Track, ok bool) {
	for _, own := range []bool{true, false} {
		for _, names := range rdma.ByteCounters {
			ways = [2]*Track{}
			for way, some := range [2][]string{names.In, names.Out} {
				for _, t := range tracks {
					if t.Port == port && t.Class == "traffic" && (t.Of == port) == own && slices.Contains(some, t.Name) {
						ways[way] = ways[way].plus(t)
					}
				}
			}
			if ways[0] != nil && ways[1] != nil {
				return ways, true
			}
		}
	}
	return [2]*Track{}, false
}

// plus returns a track with the rises of both, whose times may then repeat. t may be nil.
func (t *Track) plus(other *Track) *Track {
	if t == nil {
		return other
	}
	sum := *t
	sum.Rises = slices.Concat(t.Rises, other.Rises)
	slices.SortStableFunc(sum.Rises, func(x, y Rise) int { return cmp.Compare(x.From, y.From) })
	return &sum
}

// RouteSecond is what one port sent to another in a second.
type RouteSecond struct {
	Span
	// Bytes and Retransmissions count only if Whole is set: the capture had every frame of that second.
	Whole                  bool
	Bytes, Retransmissions uint64
	// Latency is the median, or 0 if no request was timed.
	Latency time.Duration
}

// SecondsOf returns a route's seconds in order, with each idle stretch as one. It prefers the daemon's timelines, which reach back beyond the frames.
func (r *Result) SecondsOf(route flow.Route) (seconds []RouteSecond) {
	for _, timelines := range [][]capfile.Timeline{inOrder(r.Timelines), {r.Peers.Timeline}} {
		for _, t := range timelines {
			if i := slices.IndexFunc(t.Peers, func(p capfile.PeerSeries) bool { return p.Route() == route }); i >= 0 {
				seconds = appendSeconds(seconds, &t, &t.Peers[i])
			}
		}
		if seconds != nil {
			break
		}
	}
	return seconds
}

// appendSeconds passes over those that an earlier timeline has told of.
func appendSeconds(seconds []RouteSecond, t *capfile.Timeline, p *capfile.PeerSeries) []RouteSecond {
	idle := func(s RouteSecond) bool { return s == RouteSecond{Span: s.Span, Whole: true} }
	for second := range t.Seconds {
		bytes := p.Bytes.At(second)
		s := RouteSecond{secondOf(t, second), bytes.Known, bytes.N, p.Retransmissions.At(second).N, time.Duration(p.Latency.At(second).N)}
		switch last := len(seconds) - 1; {
		case !s.Whole && s.Latency == 0, last >= 0 && s.From < seconds[last].To:
		case last >= 0 && s.From == seconds[last].To && idle(s) && idle(seconds[last]):
			seconds[last].To = s.To
		default:
			seconds = append(seconds, s)
		}
	}
	return seconds
}
