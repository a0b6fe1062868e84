package capfile

import (
	"slices"
	"strconv"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
)

// PausesNotKept names the series that counts the pause frames which a recorder left out.
const PausesNotKept = "pause_frames_not_kept"

// PeerSeries is what one port sent to another in each second of a timeline.
type PeerSeries struct {
	Src   flow.Addr `json:"src"`
	Dst   flow.Addr `json:"dst"`
	Bytes PerSecond `json:"bytes"`
	// Latency is the median of the requests that were timed, or 0 if none was.
	Latency         PerSecond `json:"latency_ns"`
	Retransmissions PerSecond `json:"retransmissions"`
	// CNPs are those that came back.
	CNPs PerSecond `json:"cnps"`
}

// Slowdown is a time in which the requests from one port to another took far longer than usual.
type Slowdown struct {
	Src flow.Addr `json:"src"`
	Dst flow.Addr `json:"dst"`
	// From is when the first slow request was sent, and To when the last was answered.
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
	// Usual and During are median latencies.
	Usual  time.Duration `json:"usual_ns"`
	During time.Duration `json:"during_ns"`
	// Worst is the latency of the worst stretch, which lasted WorstFor. Both are 0 unless it is at least twice During.
	Worst    time.Duration `json:"worst_ns,omitzero"`
	WorstFor time.Duration `json:"worst_for_ns,omitzero"`
	// Ended is set if the latency was seen to come down again.
	Ended bool `json:"ended"`
	// FromStart is set if the first requests were slow already. Usual is then from afterwards.
	FromStart bool `json:"from_start,omitzero"`
	// Partial is set if other requests on the route stayed fast: those of other connections, or READs and the rest.
	Partial bool `json:"partial,omitzero"`
	// Intermittent is set if many usual timings came between the slow ones. During is the median of the slow ones.
	Intermittent bool `json:"intermittent,omitzero"`
	// Timed counts the route's requests that were timed in that time.
	Timed uint64 `json:"timed"`
	// These count the frames sent again, the CNPs that came back and the frames marked CE in that time.
	Retransmissions uint64 `json:"retransmissions"`
	CNPs            uint64 `json:"cnps"`
	Marked          uint64 `json:"ce_marks"`
	// FirstFrame and LastFrame are that request and that answer, or 0. They are not stored.
	FirstFrame, LastFrame uint64 `json:"-"`
}

// Route returns the way that the requests took.
func (s *Slowdown) Route() flow.Route { return flow.Route{Src: s.Src, Dst: s.Dst} }

// Route returns the way that the bytes took.
func (p *PeerSeries) Route() flow.Route { return flow.Route{Src: p.Src, Dst: p.Dst} }

// OnlyPeers returns the timeline without what it says of the other routes.
func (t Timeline) OnlyPeers(keep func(flow.Route) bool) Timeline {
	t.Peers = slices.DeleteFunc(slices.Clone(t.Peers), func(p PeerSeries) bool { return !keep(p.Route()) })
	t.Slowdowns = slices.DeleteFunc(slices.Clone(t.Slowdowns), func(s Slowdown) bool { return !keep(s.Route()) })
	t.PeersOmitted, t.SlowdownsOmitted = 0, 0
	return t
}

// The keys of a peer's series in a comment, in the order of PeerSeries.all. No key is one that a counter's series has,
// so that a reader which knows only those passes over them.
var peerKeys = [...]string{"bytes", "latency_ns", "retransmissions", "cnps"}

func (p *PeerSeries) all() [len(peerKeys)]*PerSecond {
	return [...]*PerSecond{&p.Bytes, &p.Latency, &p.Retransmissions, &p.CNPs}
}

// eachPeerComment visits the comments that follow a timeline's counters. Each has one series or one slowdown.
func (t *Timeline) eachPeerComment(head []attribute, visit func(c annotation, values uint64)) {
	comment := func(fields ...attribute) annotation { return annotation{kindTimeline, slices.Concat(head, fields)} }
	if t.PeersOmitted+t.SlowdownsOmitted > 0 {
		visit(comment(attribute{"peers_omitted", formatCount(t.PeersOmitted)}, attribute{"slowdowns_omitted", formatCount(t.SlowdownsOmitted)}), 0)
	}
	for _, s := range t.Slowdowns {
		visit(comment([]attribute{{"slow", s.Route().String()}, {"from", formatTime(s.From.UnixNano())}, {"to", formatTime(s.To.UnixNano())},
			{"usual_ns", formatCount(uint64(s.Usual))}, {"during_ns", formatCount(uint64(s.During))},
			{"ended", strconv.FormatBool(s.Ended)}, {"from_start", strconv.FormatBool(s.FromStart)}, {"partial", strconv.FormatBool(s.Partial)},
			{"resent", formatCount(s.Retransmissions)}, {"notified", formatCount(s.CNPs)}, {"marked", formatCount(s.Marked)},
			{"timed", formatCount(s.Timed)}, {"intermittent", strconv.FormatBool(s.Intermittent)},
			{"worst_ns", formatCount(uint64(s.Worst))}, {"worst_for_ns", formatCount(uint64(s.WorstFor))}}...), 0)
	}
	for i := range t.Peers {
		for k, series := range t.Peers[i].all() {
			if len(series.Values) > 0 || k == 0 {
				visit(comment(attribute{"peer", t.Peers[i].Route().String()}, attribute{peerKeys[k], series.encode(t.Seconds)}), uint64(t.Seconds))
			}
		}
	}
}

func formatCount(n uint64) string { return strconv.FormatUint(n, 10) }

// peerKey finds a peer of a timeline, or with from one of its slowdowns.
type peerKey struct {
	timeline int
	route    flow.Route
	from     int64
	slow     bool
}

// addPeerComment takes what eachPeerComment gave, and passes over any other comment of a timeline.
func (c *catalog) addPeerComment(key timelineKey, a annotation) error {
	i, known := c.timelines.index[key]
	if !known {
		return nil
	}
	switch t := &c.info.Timelines[i]; {
	case a.Value("peers_omitted") != "":
		t.PeersOmitted, t.SlowdownsOmitted = a.Count("peers_omitted").N, a.Count("slowdowns_omitted").N
	case a.Value("slow") != "" && c.hasRoomForSeries():
		return c.addSlowdown(i, a)
	case a.Value("peer") != "" && c.hasRoomForSeries():
		return c.addPeerSeries(i, a)
	}
	return nil
}

func (c *catalog) addPeerSeries(timeline int, a annotation) error {
	t := &c.info.Timelines[timeline]
	route, ok := flow.ParseRoute(a.Value("peer"))
	if !ok {
		return invalidField(a, "peer")
	}
	key := peerKey{timeline: timeline, route: route}
	i, known := c.timelines.peers[key]
	if !known {
		i, t.Peers = len(t.Peers), append(t.Peers, PeerSeries{route.Src, route.Dst, Trimmed(nil), Trimmed(nil), Trimmed(nil), Trimmed(nil)})
		put(&c.timelines.peers, key, i)
	}
	for k, series := range t.Peers[i].all() {
		if text := a.Value(peerKeys[k]); text != "" && len(series.Values) == 0 {
			values, ok := decodePerSecond(text, t.Seconds)
			if !ok {
				return invalidField(a, peerKeys[k])
			}
			*series = values
			c.timelines.values += len(values.Values)
		}
	}
	return nil
}

func (c *catalog) addSlowdown(timeline int, a annotation) (err error) {
	route, ok := flow.ParseRoute(a.Value("slow"))
	if !ok {
		return invalidField(a, "slow")
	}
	s := Slowdown{Src: route.Src, Dst: route.Dst, Usual: time.Duration(a.Count("usual_ns").N), During: time.Duration(a.Count("during_ns").N),
		Ended: a.Value("ended") == "true", FromStart: a.Value("from_start") == "true", Partial: a.Value("partial") == "true",
		Retransmissions: a.Count("resent").N, CNPs: a.Count("notified").N, Marked: a.Count("marked").N,
		Timed: a.Count("timed").N, Intermittent: a.Value("intermittent") == "true",
		Worst: time.Duration(a.Count("worst_ns").N), WorstFor: time.Duration(a.Count("worst_for_ns").N)}
	if s.From, err = time.Parse(timeLayout, a.Value("from")); err != nil {
		return invalidField(a, "from")
	}
	if s.To, err = time.Parse(timeLayout, a.Value("to")); err != nil || s.To.Before(s.From) {
		return invalidField(a, "to")
	}
	if s.Usual < 0 || s.During <= s.Usual {
		return invalidField(a, "during_ns")
	}
	if s.Worst < 0 || s.WorstFor < 0 {
		return invalidField(a, "worst_ns")
	}
	key, t := peerKey{timeline, route, s.From.UnixNano(), true}, &c.info.Timelines[timeline]
	if _, known := c.timelines.peers[key]; !known {
		put(&c.timelines.peers, key, len(t.Slowdowns))
		t.Slowdowns = append(t.Slowdowns, s)
	}
	return nil
}
