package finding

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/text"
)

// TriggerLag is how long after a fault's last frame a counter or a listing of QPs may show it.
const TriggerLag = 5 * time.Second

// pollTime is how often counters are read by default.
const pollTime = time.Second

// relation is how a finding stands to an incident's triggers. An incident also holds the older faults that the recorder still had.
type relation uint8

const (
	// triggering is a fault of a flow that fired.
	triggering relation = iota
	// concurrent is any other that was not over when something fired. Without an incident, every finding is.
	concurrent
	earlier
)

// fired returns the triggers that show something to have gone wrong.
func fired(in *capfile.Incident) []capfile.Trigger {
	if in == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(in.Triggers), func(t capfile.Trigger) bool { return t.Asked })
}

// dating returns the triggers that tell when the trouble was. Another host's request does, as it has the time of what fired there.
func dating(in *capfile.Incident) []capfile.Trigger {
	if triggers := fired(in); len(triggers) > 0 || in == nil {
		return triggers
	}
	return slices.DeleteFunc(slices.Clone(in.Triggers), func(t capfile.Trigger) bool { return !t.IsRequest() })
}

func (f *Finding) relate(triggers []capfile.Trigger) relation {
	if len(triggers) == 0 || f.Time.IsZero() {
		return concurrent
	}
	best := earlier
	for i := range triggers {
		t := &triggers[i]
		switch over := t.Time.Sub(f.end); {
		case over > TriggerLag:
		case f.isAbout(t):
			return triggering
		case over <= 0 || t.Flow.QPN == 0:
			best = concurrent
		}
	}
	return best
}

// isAbout reports whether the finding is about the connection, or the link, that fired.
func (f *Finding) isAbout(t *capfile.Trigger) bool {
	if s, ok := f.Evidence.(slowdown); ok {
		return s.fired(t)
	}
	if f.Kind == Link {
		return t.Time.Equal(f.Time)
	}
	key := f.Key()
	switch c, from := f.About.Connection(); {
	case c == nil:
		return false
	case t.Flow.QPN == 1:
		return f.PSN == nil && (t.Flow.Route == key.Route || t.Flow.Route == key.Reverse())
	case t.Flow.Route == key.Reverse() && c.Ends[from].QPN != nil && *c.Ends[from].QPN == t.Flow.QPN:
		return true
	default:
		return t.Flow == key
	}
}

// nearer orders findings by how far a time is from their spans, and then from their starts.
func nearer(x, y *Finding, to time.Time) int {
	away := func(f *Finding) time.Duration { return max(f.Time.Sub(to), to.Sub(f.end), 0) }
	return cmp.Or(cmp.Compare(away(x), away(y)), cmp.Compare(x.Time.Sub(to).Abs(), y.Time.Sub(to).Abs()))
}

// putTriggerFirst moves the faults that the incident is about ahead of the earlier ones.
func (l *List) putTriggerFirst() {
	if l.Incident == nil {
		return
	}
	triggers := dating(l.Incident)
	first := slices.Concat(triggers, l.Incident.Triggers[:1])[0].Time
	faults := l.Faults()
	// The triggers are by this end's clock.
	l.shiftRemote(-l.pairing.Ahead)
	defer l.shiftRemote(l.pairing.Ahead)
	l.fresh = freshest(faults, triggers)
	for i := range faults {
		f := &faults[i]
		if f.relation = f.relate(triggers); f.relation == concurrent && !f.Time.IsZero() && l.fresh.supersedes(f.end, f.Severity) {
			f.relation = earlier
		}
		f.Earlier = f.relation == earlier
	}
	slices.SortStableFunc(faults, func(x, y Finding) int {
		return cmp.Or(cmp.Compare(x.relation/earlier, y.relation/earlier), y.Severity.Rank()-x.Severity.Rank(),
			cmp.Compare(x.relation, y.relation), nearer(&x, &y, first))
	})
}

func (l *List) shiftRemote(by time.Duration) {
	for i := range l.Findings {
		if f := &l.Findings[i]; f.Side != "" && !f.Time.IsZero() {
			f.Time, f.end = f.Time.Add(by), f.end.Add(by)
		}
	}
}

// lastPoll is what was under way in the last poll before an incident's first trigger.
type lastPoll struct {
	at time.Time
	// explains is the gravest severity of older fault that this can stand in for as what fired, or "".
	explains conn.Severity
}

func freshest(faults []Finding, triggers []capfile.Trigger) (p lastPoll) {
	if len(triggers) == 0 {
		return p
	}
	p.at = triggers[0].Time
	for i := range faults {
		if f := &faults[i]; !f.Time.IsZero() && f.Time.Sub(p.at) <= pollTime && p.at.Sub(f.end) <= pollTime && f.Severity.Worse(p.explains) {
			p.explains = f.Severity
		}
	}
	// A warning can have raised a counter of loss or congestion, but not one of failures.
	if p.explains != "" && slices.ContainsFunc(strings.Fields(triggers[0].Text), func(word string) bool {
		class := counters.ClassOf(strings.Trim(word, ":,()"))
		return class == counters.Loss || class == counters.Congestion
	}) {
		p.explains = conn.Error
	}
	return p
}

// supersedes reports whether a fault that ended at a time is not what fired, since a fresher one can be.
func (p lastPoll) supersedes(end time.Time, severity conn.Severity) bool {
	return !severity.Worse(p.explains) && p.at.Sub(end) > pollTime
}

// IncidentVerdict is Verdict, except that it starts with who asked for an incident in which nothing is wrong.
// Word must have been called, and the list must have an Incident.
func (l *List) IncidentVerdict(r *conn.Result) (string, conn.Severity) {
	in := l.Incident
	if lead := l.Lead(); lead != nil {
		return l.leadLine(lead) + l.Caveat(lead), lead.Severity
	}
	// A snapshot that was asked for explains nothing, so any other trigger is preferred.
	cause, severity := slices.Concat(fired(in), in.Triggers[:1])[0], conn.Warning
	if cause.Asked && in.Forgotten == "" {
		severity = conn.Info
	}
	var seen string
	switch faults := len(l.Faults()); {
	case r == nil:
		seen = "The capture could not be analyzed."
	case r.RoCEFrames == 0 && in.Blind != "":
		seen = "The capture holds no RoCE frames, as the policy was not capturing: " + text.Line(in.Blind) + "."
	case r.RoCEFrames == 0:
		seen = "The capture holds no RoCE frames."
	case in.Forgotten != "":
		seen = "The capture is inconclusive."
	case faults > 0:
		seen = fmt.Sprintf("The capture shows no fault at that time, only %s.", text.Count(faults, "earlier one"))
	default:
		seen = "The capture shows " + strings.TrimPrefix(l.allClear(r), "ok: ")
	}
	if r != nil && r.RoCEFrames > 0 && in.Blind != "" {
		seen += " Not all was being captured: " + text.Line(in.Blind) + "."
	}
	if !cause.Asked && r != nil && (r.RoCEFrames == 0 || in.Blind != "") {
		seen += l.suspects(cause.Time)
	}
	return fmt.Sprintf("%s: %s. %s%s", severity, text.Line(cause.Text), seen, l.recorderCaveat()), severity
}

func (l *List) recorderCaveat() string {
	if l.Incident == nil || l.Incident.Forgotten == "" {
		return ""
	}
	return " The recorder ran out of room at this time, and may have missed a fault: so far it has forgotten " + text.Line(l.Incident.Forgotten) + "."
}
