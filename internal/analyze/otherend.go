package analyze

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/peer"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
)

// nearPSNs is how far apart the two ends may place one event: a time-out goes back to the start of a message.
const nearPSNs = 64

// twoEnds joins the findings of two captures with their comparison.
type twoEnds struct {
	remote     *recordings.Selection
	comparison *peer.Comparison
	// err is why there is no comparison.
	err error
	// retried has both routes of every loss, stall and early retry, listed or not.
	retried    map[flow.Route]bool
	directions map[flow.Route]peer.Direction
	// early has the flows whose timer, at either end, is seen to fire before the answer can come.
	early map[flow.Key]bool
}

func isRetry(f *finding.Finding) bool {
	return f.Kind == finding.Loss || f.Kind == finding.Stall || f.Kind == finding.MTU
}

// isShared reports whether a finding at one end counts for both. A harmless retry does, as it explains what the other end takes for loss.
func isShared(f *finding.Finding) bool { return f.Severity != conn.Info || f.Kind == finding.Retry }

func (t *twoEnds) note(f *finding.Finding) bool {
	if f.Kind == finding.Retry {
		if t.early == nil {
			t.early = map[flow.Key]bool{}
		}
		t.early[f.Key()] = true
	}
	if route := f.Key().Route; isRetry(f) || f.Kind == finding.Retry {
		t.retried[route], t.retried[route.Reverse()] = true, true
	}
	return true
}

// compare makes a report's findings those of both captures and their comparison.
func (t *twoEnds) compare(r *Report, options Options) error {
	if r.Peer = t.comparison; t.err != nil {
		return t.err
	}
	if options.PeerRanOn {
		r.Peer.RemoteRanOn()
	}
	r.Lost = append([]peer.Lost{}, r.Peer.Lost...)
	t.directions = map[flow.Route]peer.Direction{}
	for _, d := range r.Peer.Directions {
		t.directions[flow.Route{Src: d.Src, Dst: d.Dst}] = d
	}

	strangers := 0
	other, err := read(t.remote, Options{Incident: r.Incident, scope: options.scope}, func(f *finding.Finding) bool {
		if isShared(f) && options.Own != nil && t.isStranger(f.Key().Route, options) {
			strangers++
			return false
		}
		return isShared(f) && t.note(f)
	})
	if err != nil {
		return err
	}
	if strangers > 0 {
		r.Peer.Notes = append(r.Peer.Notes,
			fmt.Sprintf("The remote capture's findings about other hosts (%d) are left out: 'rocecap analyze' on its file shows them.", strangers))
	}
	for _, warning := range other.Warnings {
		if !slices.Contains(r.Warnings, warning) {
			r.Warnings = append(r.Warnings, warning)
		}
	}
	r.Join(&other.List, t.pairing())
	if r.Sampled != 0 || other.Sampled != 0 {
		r.Peer.Sampled()
		r.Lost, t.directions = []peer.Lost{}, nil
	}
	t.dropEarly(r, other)
	r.addRemote(other.Findings)
	r.CountOmitted(&other.List)
	for i := range r.Findings {
		if f := &r.Findings[i]; isRetry(f) && f.Kind != finding.MTU && f.PSN != nil {
			f.BothEnds = t.bothEnds(r.Peer, f)
			f.BothEnds.AnswersMissed = t.directions[f.Key().Reverse()].CaptureMissed > 0
			f.BothEnds.RequestsRenumbered, f.BothEnds.AnswersRenumbered = r.Peer.Renumbered(f.Key())
		}
	}
	for _, d := range r.Peer.Directions {
		if route := (flow.Route{Src: d.Src, Dst: d.Dst}); d.Lost > 0 && !t.retried[route] {
			r.Findings = append(r.Findings, finding.Unnoticed(route, uint64(d.Lost)))
		}
	}
	return r.Peer.Close()
}

// dropEarly removes the losses that one end guessed from a retry, where the other shows the timer to be short and nothing was lost.
func (t *twoEnds) dropEarly(reports ...*Report) {
	if len(t.early) == 0 {
		return
	}
	for _, r := range reports {
		cleared := map[int]conn.Severity{}
		r.Findings = slices.DeleteFunc(r.Findings, func(f finding.Finding) bool {
			if !t.early[f.Key()] || !f.MayBeEarly() {
				return false
			}
			_, lost := t.comparison.Culprit(f.Key(), *f.PSN)
			if !lost {
				cleared[f.Connection] = ""
			}
			return !lost
		})
		for i := range r.Findings {
			if worst, ok := cleared[r.Findings[i].Connection]; ok && r.Findings[i].Severity.Worse(worst) {
				cleared[r.Findings[i].Connection] = r.Findings[i].Severity
			}
		}
		for _, c := range r.Connections {
			if worst, ok := cleared[c.ID]; ok {
				c.Severity = worst
			}
		}
	}
}

// pairing returns what the comparison tells of how the two captures belong together.
func (t *twoEnds) pairing() finding.Pairing {
	p := finding.Pairing{SamePlace: t.comparison.Relation == peer.SamePlace, Shared: map[flow.Route]bool{}}
	p.Ahead, p.Timed = t.comparison.ClockOffset, t.comparison.Relation == peer.TwoEnds
	// The offset is known only to half the round trip, which pauses can make long. One within that is taken to be none.
	if doubt := t.comparison.RoundTrip / 2; p.Timed && doubt > time.Millisecond && p.Ahead.Abs() <= doubt+doubt/4 {
		p.Ahead = 0
	}
	if change := t.comparison.ClockChange.Abs(); p.Timed && change > time.Millisecond {
		p.Drift = change
	}
	for route, d := range t.directions {
		if d.Matched > 0 {
			p.Shared[route], p.Shared[route.Reverse()] = true, true
		}
	}
	return p
}

// isStranger reports whether a route is between the other end and a third host.
func (t *twoEnds) isStranger(route flow.Route, options Options) bool {
	_, there := t.directions[route]
	_, back := t.directions[route.Reverse()]
	return route != flow.Route{} && !there && !back && !slices.Contains(options.Own, route.Src.IP()) && !slices.Contains(options.Own, route.Dst.IP())
}

func (t *twoEnds) bothEnds(c *peer.Comparison, f *finding.Finding) finding.BothEnds {
	key := f.Key()
	there, compared := t.directions[key.Route]
	back := t.directions[key.Reverse()]
	switch lost, found := c.Culprit(key, *f.PSN); {
	case found && lost.Answer:
		return finding.BothEnds{Shows: finding.AnswerLost, AfterEnd: lost.AfterEnd}
	case found:
		return finding.BothEnds{Shows: finding.RequestLost, AfterEnd: lost.AfterEnd}
	case compared && there.Lost+there.Uncertain+there.NotCompared+back.Lost+back.Uncertain+back.NotCompared == 0:
		return finding.BothEnds{Shows: finding.NothingLost}
	default:
		return finding.BothEnds{Shows: finding.Inconclusive}
	}
}

// addRemote takes the other end's findings, unless this end tells of the same event as gravely.
func (r *Report) addRemote(findings []finding.Finding) {
	own := map[flow.Key][]int{}
	for i := range r.Findings {
		if f := &r.Findings[i]; isShared(f) {
			own[f.Key()] = append(own[f.Key()], i)
		}
	}
	connections := map[flow.Key]*conn.Connection{}
	for _, c := range r.Connections {
		connections[c.Key(0)], connections[c.Key(1)] = c, c
	}
	for _, f := range findings {
		key := f.Key()
		twin := slices.IndexFunc(own[key], func(i int) bool { return sameEvent(&r.Findings[i], &f) })
		f.Side, f.Connection = string(peer.Remote), 0
		if twin >= 0 && !f.SaysMoreThan(&r.Findings[own[key][twin]]) {
			for _, i := range own[key][twin:] {
				if sameEvent(&r.Findings[i], &f) {
					r.Findings[i].AlsoSeenAs(&f)
				}
			}
			continue
		}
		if c := connections[key]; c != nil {
			if f.Connection = c.ID; f.Severity.Worse(c.Severity) {
				c.Severity = f.Severity
			}
		}
		if twin >= 0 {
			f.AlsoSeenAs(&r.Findings[own[key][twin]])
			r.Findings[own[key][twin]] = f
		} else {
			r.Findings = append(r.Findings, f)
		}
	}
}

func sameEvent(x, y *finding.Finding) bool {
	if x.PSN == nil || y.PSN == nil {
		return x.Kind == y.Kind && x.PSN == y.PSN
	}
	apart := flow.Distance(*x.PSN, *y.PSN)
	return apart == 0 || x.Kind == y.Kind && max(apart, -apart) <= nearPSNs
}
