package story

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

// tellHealthy takes the connection's own frames, and what reaches further back: its route's seconds, or else its port's.
func (t *teller) tellHealthy() {
	if t.course.NeverWorked {
		return
	}
	until := t.troubled
	if s, ok := t.healthyFrames(until); ok {
		t.add(s)
		until = s.Time
		if s, ok := t.healthyRoute(until); ok && until.Sub(s.Time) > 2*time.Second && t.result.Start.Sub(s.Time) > time.Second {
			t.add(s)
		}
		return
	}
	if until.IsZero() {
		until = t.lastEvidence()
		if q := t.parties[0].QP; q != nil {
			until = moment.Earlier(until, q.Destroyed)
		}
	}
	if s, ok := t.healthyRoute(until); ok {
		t.add(s)
	} else if s, ok := t.healthyPort(moment.Earlier(until, t.anyTrouble)); ok {
		t.add(s)
	} else if since := t.connectedAt(); !since.IsZero() && until.After(since) && t.Connection == nil && t.parties[0].QP != nil && t.parties[0].QP.RQPN != 0 {
		s := t.step(Healthy, Journal, t.parties[0].Host.Remote, since, until,
			fmt.Sprintf("The journal has no error of it in the %s. Nothing shows what it carried.", lasting(since, until)))
		s.Unknown = true
		t.add(s)
	}
}

func (t *teller) healthyFrames(until time.Time) (s Step, ok bool) {
	c := t.Connection
	if c == nil || c.Start.IsZero() || t.about.Finding == nil && c.Severity.Worse(conn.Info) {
		return s, false
	}
	var wire, payload uint64
	var timed flow.Latency
	until = moment.Earlier(until, c.End)
	for i := range c.Directions {
		d := &c.Directions[i]
		wire, payload = wire+bytesUntil(d.Throughput, until.UnixNano()), payload+d.Bytes
		for _, l := range []flow.Latency{d.AckLatency, d.ReadLatency} {
			if l.Count > timed.Count {
				timed = l
			}
		}
	}
	a, b := &c.Directions[0], &c.Directions[1]
	answered := a.ACKs+b.ACKs > 0 || a.Operations.Read > 0 && b.Bytes > 0 || b.Operations.Read > 0 && a.Bytes > 0
	from := moment.Later(c.Start, t.connectedAt())
	if !until.After(from) || payload == 0 || c.Transport == "RC" && !answered && a.Frames > 0 && b.Frames > 0 {
		return s, false
	}
	// The totals are those of the healthy time if nothing new was sent afterwards. Otherwise the plot tells, roughly.
	var what string
	whole := until.Equal(c.End) || t.about.Finding.Severity == conn.Error && !c.End.After(t.course.To) && !t.preceded
	switch {
	case whole:
		what = "The two ends sent " + text.Size(int64(payload)) + " in the "
	case wire > 0:
		what = "The two ends sent about " + text.Size(int64(min(wire, payload))) + " in the "
	default:
		what = "It ran for the "
	}
	what += lasting(from, until)
	switch latency := t.usualLatency(from, until); {
	case whole && timed.Count > 0:
		what += ", at a median latency of " + elapsed(timed.P50)
	case latency > 0:
		what += ", at a median latency of " + elapsed(latency) + " between the hosts"
	case timed.Count > 0:
		what += " (its median latency over the whole capture is " + elapsed(timed.P50) + ")"
	}
	faults := slices.DeleteFunc(slices.Clone(t.faults), func(fault finding.Course) bool { return fault.To.Before(from) })
	if n := len(faults); n > 0 {
		last := slices.MaxFunc(faults, func(x, y finding.Course) int { return x.From.Compare(y.From) })
		what += fmt.Sprintf(", apart from %s, the last at %s", text.Count(n, "earlier fault"), text.Clock(last.From))
	}
	if slices.ContainsFunc(t.result.Gaps, func(gap conn.Span) bool { return gap.From < until.UnixNano() && gap.To > from.UnixNano() }) {
		what += ", as far as a capture with gaps shows"
	}
	if c.Transport == "RC" && (a.Frames == 0 || b.Frames == 0) {
		what += ", though only one direction was captured"
	}
	return t.step(Healthy, Frames, false, from, until, what+"."), true
}

func lasting(from, to time.Time) string {
	return elapsed(to.Sub(from)) + " until " + text.Clock(to)
}

// bytesUntil takes a step in which the time falls to be spread evenly.
func bytesUntil(t conn.Throughput, until int64) (sum uint64) {
	for i, n := range t.Bytes {
		share := float64(until-t.Start-int64(i)*t.Step) / float64(t.Step)
		sum += uint64(float64(n) * min(max(share, 0), 1))
	}
	return sum
}

// usualLatency returns the median of the route's seconds in a time, or 0.
func (t *teller) usualLatency(from, to time.Time) time.Duration {
	// A slowdown has its own measure of what was usual, and the story must not give a second one.
	if f := t.about.Finding; f != nil && len(f.Slowdowns()) > 0 && !f.Slowdowns()[0].FromStart {
		return f.Slowdowns()[0].Usual
	}
	var medians []time.Duration
	for _, route := range []flow.Route{t.Route, t.Route.Reverse()} {
		for _, second := range t.result.SecondsOf(route) {
			if second.Latency > 0 && second.To > from.UnixNano() && second.To <= to.UnixNano() {
				medians = append(medians, second.Latency)
			}
		}
		if slices.Sort(medians); medians != nil {
			return medians[len(medians)/2]
		}
	}
	return 0
}

// connectedAt returns when the subject came to be, or the zero time.
func (t *teller) connectedAt() (at time.Time) {
	for _, s := range t.Steps {
		if s.Stage == Connected && !s.Unknown {
			at = moment.Later(at, s.Time)
		}
	}
	return at
}

// healthyRoute goes back to the last second in which a frame was sent again. It has all the QPs between the two hosts.
func (t *teller) healthyRoute(until time.Time) (s Step, ok bool) {
	if t.Route == (flow.Route{}) {
		return s, false
	}
	since, source := t.connectedAt(), Timeline
	if len(t.result.Timelines) == 0 {
		since, source = moment.Later(since, t.result.Start), Frames
	}
	for _, fault := range t.faults {
		if fault.To.Before(until) {
			since = moment.Later(since, fault.To)
		}
	}
	var bytes uint64
	var from, to time.Time
	var whole, counted time.Duration
	for _, second := range slices.Backward(t.result.SecondsOf(t.Route)) {
		if wall(second.To).After(until) || second.Retransmissions > 0 && bytes == 0 {
			continue
		} else if second.Retransmissions > 0 || !wall(second.To).After(since) {
			break
		}
		if second.Whole && (second.Bytes > 0 || bytes > 0) {
			whole += time.Duration(second.To - second.From)
		}
		if second.Bytes > 0 {
			counted = whole
			bytes, from, to = bytes+second.Bytes, moment.Later(wall(second.From), since), cmp.Or(to, wall(second.To))
		}
	}
	if bytes == 0 {
		return s, false
	}
	size := text.Size(int64(bytes))
	if counted < to.Sub(from) {
		size = "at least " + size
	}
	what := fmt.Sprintf("All QPs from %s to %s sent %s in the %s", t.Route.Src, t.Route.Dst, size, lasting(from, to))
	if latency := t.usualLatency(from, to); latency > 0 {
		what += ", at a median latency of " + elapsed(latency)
	}
	return t.step(Healthy, source, false, from, to, what+", and no frame was seen to be sent again."), true
}

// healthyPort is all that is known without frames. It goes back to the last sign of trouble in the port's counters or link.
func (t *teller) healthyPort(until time.Time) (s Step, ok bool) {
	for _, port := range t.Ports {
		tracks := t.tracksOf(port)
		ways, ok := conn.BytesOf(tracks, port.Name)
		if !ok || len(ways[0].Known) == 0 {
			continue
		}
		recorded := func(own time.Time) int64 { return own.Add(port.Ahead).UnixNano() }
		calm := conn.Span{From: ways[0].Known[0].From, To: min(recorded(until), ways[0].Known[len(ways[0].Known)-1].To)}
		if since := t.connectedAt(); !since.IsZero() {
			calm.From = max(calm.From, recorded(since))
		}
		for _, track := range tracks {
			for _, rise := range track.Rises {
				if track.IsTrouble() && !alsoWhenHealthy(track) && rise.To <= calm.To {
					calm.From = max(calm.From, rise.To)
				}
			}
		}
		for _, down := range port.Outages(port.Name) {
			if !down.To.IsZero() && down.To.UnixNano() <= calm.To {
				calm.From = max(calm.From, down.To.UnixNano())
			}
		}
		in, out := ways[0].Within(calm), ways[1].Within(calm)
		if in+out == 0 || calm.To-calm.From < int64(time.Second) {
			continue
		}
		from, to := port.OwnTime(wall(calm.From)), port.OwnTime(wall(calm.To))
		what := fmt.Sprintf("The whole port %s received %s and sent %s in the %s, and counted no error or loss",
			text.Line(port.Name), text.Size(int64(in)), text.Size(int64(out)), lasting(from, to))
		if !slices.ContainsFunc(ways[0].Known, func(read conn.Span) bool { return read.From <= calm.From && read.To >= calm.To }) {
			what += ", as far as its counters were read"
		}
		return t.step(Healthy, Timeline, port.Remote, from, to, what+"."), true
	}
	return s, false
}

func alsoWhenHealthy(track *conn.Track) bool {
	return track.Class == "congestion" || track.Class == "rnr" || track.Class == "pause"
}
