package conn

import (
	"cmp"
	"slices"
	"sort"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

const (
	// WholeLink is the Priority of pauses that stop everything.
	WholeLink = -1
	// HeavyPause is the share of its time for which a Stretch is paused, at least.
	HeavyPause = 0.2

	// A file does not tell the link's speed, which turns quanta into time. These are in Gb/s.
	slowestLink, usualLink, fastestLink = 10, 100, 400

	maxPauseSources = 256
	// maxStretches is for each source. Past it, the half with the least pause is let go.
	maxStretches = 256
	// leastStretch is the least pause that is kept as a Stretch, and stretchBreak the time without any that ends one.
	leastStretch = int64(time.Millisecond)
	stretchBreak = int64(100 * time.Millisecond)
)

// Side is where a source of pauses is, as seen from the host that captured.
type Side string

// The sides.
const (
	Incoming Side = "received" // the host was paused
	Outgoing Side = "sent"     // the host asked for the pause
	Observed Side = "observed" // the capture is of a mirror, or does not tell
)

// Pauses are what a capture's pause frames and its ports' counters show of flow control.
type Pauses struct {
	Frames uint64 `json:"frames"`
	// Sources has those of frames first, and then the counters.
	Sources []*PauseSource `json:"sources"`
	// Unfollowed counts the frames of sources past the limit.
	Unfollowed uint64 `json:"unfollowed_frames,omitzero"`
	// Unread counts the counters past the limit of a port.
	Unread uint64 `json:"unread_counters,omitzero"`
	// Ports have the counters that tell of pauses, discards and congestion.
	Ports []*PortCounters `json:"-"`

	byKey map[pauseKey]*PauseSource
	// holding has the sources whose last pause may last, which none does past heldUntil.
	holding   []*PauseSource
	heldUntil int64

	places      []string
	byInterface []uint8
	crossings   map[flow.Route]crossing
	// answered has, by place and priority, the times in which requests kept completing.
	answered [][roce.Priorities][]Span
	// byRoute is made from the first routed of the result's connections.
	byRoute map[flow.Route][]*Connection
	routed  int
}

// IsZero reports whether nothing was paused.
func (ps Pauses) IsZero() bool { return ps.Frames == 0 && len(ps.Sources) == 0 }

type pauseKey struct {
	mac       roce.MAC
	place     uint8
	priority  int8
	direction packet.Direction
}

// PauseSource is one sender's pauses of one priority on one link, or one counter of them. Its strings are not safe to print.
type PauseSource struct {
	// Port is the interface or the port, if the file names it.
	Port     string `json:"port,omitzero"`
	Priority int    `json:"priority"`
	Side     Side   `json:"side"`
	// Either Sender is the MAC address in the frames, or Counter is the counter's name.
	Sender  string `json:"sender,omitzero"`
	Counter string `json:"counter,omitzero"`
	// Host is the only address that sent RoCE from that MAC address, if there is one.
	Host   flow.Addr     `json:"host,omitzero"`
	Frames uint64        `json:"frames,omitzero"`
	Paused time.Duration `json:"paused_ns"`
	// Stretches are in order of time. Omitted counts the shorter ones that there was no room for.
	Stretches []Stretch `json:"stretches,omitempty"`
	Omitted   uint64    `json:"omitted_stretches,omitzero"`
	// Counters is nil for frames.
	Counters *PortCounters `json:"-"`
	// Readings are what a counter's Stretches were joined from.
	Readings []Rise `json:"-"`

	pauseKey
	places uint64
	hold   hold
	run    run
	// addressed is set if RoCE frames have its MAC address, which then tells its link from the others on a mirror.
	addressed bool
	speed     speedProof
}

// speedProof is what the requests that passed during a source's pauses show of its link's speed.
type speedProof struct {
	// highest are the two best proofs. One may be a stray, so the second counts.
	highest [2]float64
	// proofs and retries count the requests that completed during a pause, and those that were sent again.
	proofs, retries uint64
}

func (p *speedProof) add(speed float64) {
	p.highest, p.proofs = [2]float64{max(p.highest[0], speed), max(p.highest[1], min(p.highest[0], speed))}, p.proofs+1
}

// least returns Gb/s. A host may capture frames before its NIC holds them back. Many retries show that, and void the proof.
func (p *speedProof) least() float64 {
	if 2*p.retries > p.proofs {
		return slowestLink
	}
	return max(p.highest[1], slowestLink)
}

// Stretch is a time of which at least HeavyPause was paused.
type Stretch struct {
	From   time.Time     `json:"from"`
	To     time.Time     `json:"to"`
	Paused time.Duration `json:"paused_ns"`
	// Peak is the greatest share that one reading of a counter shows.
	Peak                  float64 `json:"-"`
	FirstFrame, LastFrame uint64  `json:"-"`
	Frames                uint64  `json:"frames,omitzero"`
	// bits is the pause that its frames asked for, in bit times.
	bits int64
}

// Span returns its time.
func (s *Stretch) Span() Span { return Span{s.From.UnixNano(), s.To.UnixNano()} }

// During returns the stretches that overlap a time.
func (s *PauseSource) During(span Span) []Stretch {
	rest := s.Stretches[sort.Search(len(s.Stretches), func(i int) bool { return s.Stretches[i].To.UnixNano() > span.From }):]
	return rest[:sort.Search(len(rest), func(i int) bool { return rest[i].From.UnixNano() >= span.To })]
}

// Share returns how much of the stretch was paused.
func (s *Stretch) Share() float64 { return min(float64(s.Paused)/float64(max(s.To.Sub(s.From), 1)), 1) }

// hold is the pause that a source's last frame asked for.
type hold struct {
	at     int64
	frame  uint64
	quanta uint16
	// proven is the link's speed, once a frame has passed that a slower link would have held.
	proven int64
	// shown is the speed at which it had run out when a new request passed, which counts once that is answered.
	shown float64
}

func (h *hold) lasts(gigabits int64) int64 { return int64(h.quanta) * roce.QuantumBits / gigabits }

// add takes any frame that is not RoCE.
func (ps *Pauses) add(info *capfile.Info, r *capfile.Record) {
	pause, ok := roce.ParsePause(r.Link, r.Data)
	if !ok {
		return
	}
	ps.Frames++
	key := pauseKey{pause.Src, ps.placeOf(info, r.Interface), WholeLink, r.Direction}
	if pause.Wrapper.Kind != 0 {
		key.direction = packet.DirectionUnknown
	}
	if pause.WholeLink {
		ps.ask(key, r, pause.Quanta[0])
		return
	}
	for priority, quanta := range pause.Quanta {
		if key.priority = int8(priority); pause.Names(priority) {
			ps.ask(key, r, quanta)
		}
	}
}

func (ps *Pauses) ask(key pauseKey, r *capfile.Record, quanta uint16) {
	s := ps.byKey[key]
	switch {
	case s != nil:
	case quanta == 0: // Some switches name every priority in each frame.
		return
	case len(ps.Sources) == maxPauseSources:
		ps.Unfollowed++
		return
	default:
		s = &PauseSource{Port: ps.places[key.place], Priority: int(key.priority), Sender: key.mac.String(), pauseKey: key, places: 1 << key.place}
		for _, c := range ps.crossings {
			s.addressed = s.addressed || c.src == s.mac || c.dst == s.mac
		}
		if ps.byKey == nil {
			ps.byKey = map[pauseKey]*PauseSource{}
		}
		ps.byKey[key], ps.Sources = s, append(ps.Sources, s)
	}
	s.Frames++
	s.endHold(r.Time)
	s.hold = hold{at: r.Time, frame: r.Number, quanta: quanta}
	if r.Time < s.run.end-stretchBreak { // The clock jumped back.
		s.endRun()
	}
	if quanta != 0 {
		if ps.heldUntil = max(ps.heldUntil, r.Time+s.hold.lasts(slowestLink)); !slices.Contains(ps.holding, s) {
			ps.holding = append(ps.holding, s)
		}
	}
}

// passed takes a RoCE frame, which may show that a pause had run out.
func (ps *Pauses) passed(info *capfile.Info, p *roce.Packet, r *capfile.Record, step *flow.Step) {
	priority, _ := p.Priority()
	src, dst, hasMACs := p.MACs(r.Link)
	place := ps.placeOf(info, r.Interface)
	ps.holding = slices.DeleteFunc(ps.holding, func(s *PauseSource) bool {
		h := &s.hold
		elapsed := r.Time - h.at
		toward := hasMACs && dst == s.mac || s.direction != packet.DirectionUnknown && r.Direction != packet.DirectionUnknown && s.direction != r.Direction
		switch {
		case elapsed > h.lasts(slowestLink):
			return true
		case s.place != place, s.Priority != WholeLink && s.Priority != int(priority):
			return false
		case step.Role == flow.Request && !step.Fresh:
			s.speed.retries++
		case h.shown != 0 && advances(step):
			s.speed.add(h.shown)
			return true
		}
		switch {
		case h.proven != 0, hasMACs && src == s.mac:
		case elapsed > h.lasts(usualLink):
			h.proven = usualLink
		// On a mirror a frame may be of another link, so only one that goes toward the sender shows a faster link than that.
		case toward && elapsed > h.lasts(fastestLink):
			h.proven = fastestLink
		}
		if h.proven != 0 && h.shown == 0 && step.Fresh && (toward || !s.addressed) {
			if h.shown = float64(h.lasts(1)) / float64(elapsed); !step.Flow.Heard() { // The capture may have no answers.
				s.speed.add(h.shown)
				return true
			}
		}
		return h.proven != 0 && h.shown == 0
	})
	if len(ps.holding) == 0 {
		ps.heldUntil = 0
	}
}

// longest returns how long so many bit times can last on the source's link.
func (s *PauseSource) longest(bits int64) int64 {
	return int64(float64(bits) / s.speed.least())
}

// likelySpeed is the one at which a pause is taken to have run out.
func (s *PauseSource) likelySpeed() int64 {
	if s.speed.least() > usualLink {
		return fastestLink
	}
	return usualLink
}

// endHold takes a pause to have lasted until the next frame, if that came before it could have run out and no RoCE passed.
func (s *PauseSource) endHold(next int64) {
	h := s.hold
	held := max(next-h.at, 0)
	if h.proven != 0 || held > s.longest(h.lasts(1)) {
		held = min(held, h.lasts(max(h.proven, s.likelySpeed())))
	}
	if held > 0 {
		s.Paused += time.Duration(held)
		s.extendRun(h, held)
	}
}

// retime shortens the stretches that were timed before the link was known to be too fast for them.
func (s *PauseSource) retime() {
	for i := range s.Stretches {
		if stretch := &s.Stretches[i]; int64(stretch.Paused) > s.longest(stretch.bits) {
			paused := time.Duration(stretch.bits / s.likelySpeed())
			s.Paused, stretch.Paused = s.Paused-stretch.Paused+paused, paused
		}
	}
	s.Stretches = slices.DeleteFunc(s.Stretches, func(o Stretch) bool { return o.Share() < HeavyPause || int64(o.Paused) < leastStretch })
}

// run finds the stretches. Its credit is the pause beyond HeavyPause, and a stretch ends where that peaked.
type run struct {
	all, best    Stretch
	end          int64
	credit, peak float64
}

func (s *PauseSource) extendRun(h hold, held int64) {
	r, from, frame := &s.run, h.at, h.frame
	if r.credit -= HeavyPause * float64(max(from-r.end, 0)); r.credit <= 0 || r.peak-r.credit > HeavyPause*float64(stretchBreak) {
		s.endRun()
	}
	if r.all.Frames == 0 {
		r.all = Stretch{From: time.Unix(0, from).UTC(), FirstFrame: frame}
	}
	r.end, r.credit = from+held, r.credit+(1-HeavyPause)*float64(held)
	r.all.Paused, r.all.Frames, r.all.LastFrame = r.all.Paused+time.Duration(held), r.all.Frames+1, frame
	if r.all.bits += h.lasts(1); r.credit > r.peak {
		r.peak, r.best = r.credit, r.all
		r.best.To = time.Unix(0, r.end).UTC()
	}
}

func (s *PauseSource) endRun() {
	if int64(s.run.best.Paused) >= leastStretch {
		s.keep(s.run.best)
	}
	s.run = run{}
}

func (s *PauseSource) keep(stretch Stretch) {
	if len(s.Stretches) == maxStretches {
		slices.SortStableFunc(s.Stretches, func(x, y Stretch) int { return cmp.Compare(y.Paused, x.Paused) })
		s.Stretches, s.Omitted = s.Stretches[:maxStretches/2], s.Omitted+maxStretches/2
		slices.SortFunc(s.Stretches, func(x, y Stretch) int { return x.From.Compare(y.From) })
	}
	s.Stretches = append(s.Stretches, stretch)
}

// finish ends the pauses, learns who their senders are, and adds what the counters show.
func (ps *Pauses) finish(info *capfile.Info) {
	ps.readCounters(info)
	hosts, mirrors := map[roce.MAC]flow.Addr{}, uint64(0)
	for route, c := range ps.crossings {
		if host, known := hosts[c.src]; !known && c.src != (roce.MAC{}) {
			hosts[c.src] = route.Src
		} else if host != route.Src {
			hosts[c.src] = flow.Addr{}
		}
		if ps.mirrored(route) {
			mirrors |= c.places
		}
	}
	for _, s := range ps.Sources {
		s.endHold(s.hold.at + s.hold.lasts(usualLink))
		s.endRun()
		s.retime()
		slices.SortStableFunc(s.Stretches, func(x, y Stretch) int { return x.From.Compare(y.From) }) // The clock may have jumped back.
		switch s.Host, s.Side = hosts[s.mac], Observed; {
		case s.direction == packet.DirectionOut:
			s.Side = Outgoing
		case s.direction == packet.DirectionIn && s.places&mirrors == 0:
			s.Side = Incoming
		}
		for _, port := range ps.Ports {
			if port.places&s.places != 0 {
				s.bridge(port.Meters[UnkeptPauses])
			}
		}
	}
	for _, port := range ps.Ports {
		ps.Sources = append(ps.Sources, port.pauseSources()...)
	}
}

// bridge lets a stretch go on through the seconds in which the recorder kept only some runs of the pause frames.
func (s *PauseSource) bridge(unkept []Meter) {
	// A stretch with fewer frames took up only a part of such a run.
	const mostOfARun = 128
	if len(unkept) == 0 {
		return
	}
	var joined []Stretch
	reach := int64(0)
	for _, next := range s.Stretches {
		if last := len(joined) - 1; last >= 0 && next.Frames >= mostOfARun && next.From.UnixNano() <= reach {
			whole, share := &joined[last], min(joined[last].Share(), next.Share())
			whole.Paused += next.Paused + time.Duration(share*float64(next.From.Sub(whole.To)))
			whole.To, whole.LastFrame, whole.Frames = next.To, next.LastFrame, whole.Frames+next.Frames
		} else {
			joined = append(joined, next)
		}
		if reach = 0; next.Frames >= mostOfARun {
			reach = unkept[0].risesUntil(next.To.UnixNano())
		}
	}
	s.Stretches = joined
}
