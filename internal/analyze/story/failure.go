package story

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

func (t *teller) tellFailure() {
	t.troubled, t.failed = t.course.From, t.course.From
	if f := t.about.Finding; f != nil {
		s := t.ofFinding(Failure, f, t.course)
		// An application reports its error only once the retries are over.
		if f.Severity == conn.Error && !t.course.LastTry.IsZero() && s.End.Sub(s.Time) > time.Millisecond {
			s.Text += " The last try was at " + text.Clock(s.End) + "."
		}
		if t.course.Why != "" && f.Kind != finding.PFC {
			s.Text += " Cause: " + t.course.Why + ": " + f.Grounds + "."
		}
		if sign, next, ok := t.opening(f); ok {
			t.add(sign)
			t.troubled, s.Time = moment.Earlier(t.troubled, sign.Time), next
		}
		// A request fails only once the pause that holds it up has begun.
		if p := t.course.Pause; p != nil {
			s.Time = moment.Later(s.Time, p.Host.OwnTime(p.From))
		}
		if !s.End.After(s.Time) {
			s.End = time.Time{}
		}
		t.failed = s.Time
		t.add(s)
		t.tellRecovery(f)
	}
	if t.course.From.IsZero() {
		return
	}
	if t.list.Incident != nil && t.tellTrigger(finding.Host{}, t.list.Incident.Triggers) {
		return
	}
	for _, host := range t.list.Hosts() {
		if host.Remote {
			t.tellTrigger(host, slices.DeleteFunc(slices.Clone(host.Triggers()), func(fired capfile.Trigger) bool { return fired.Asked }))
		}
	}
}

func (t *teller) ofFinding(stage Stage, f *finding.Finding, c finding.Course) Step {
	source, what, to := Frames, c.What, c.To
	switch {
	case f.Kind == finding.QPError:
		source = Journal
	case len(f.Frames) == 0:
		source = Timeline
	}
	if f.Kind == finding.PFC && c.Why != "" {
		what = c.Why + ": " + f.Grounds + "; " + what
	}
	what = strings.TrimPrefix(what, t.Route.String()+": ")
	if c.LastTry.After(c.From) || f.Kind == finding.Loss && !c.LastTry.IsZero() {
		to = c.LastTry // The finding's own end allows for the wait after that.
	}
	s := t.step(stage, source, f.Side != "", c.From, to, Sentence(what))
	s.Frames = f.Frames
	return s
}

// marksOf returns those of the direction that failed, if this end's frames are the finding's.
func (t *teller) marksOf(f *finding.Finding) []conn.Mark {
	if t.Connection == nil || f.Side != "" || t.result.Jumps > 0 {
		return nil
	}
	return t.Connection.Directions[t.sender()].Marks
}

// opening returns the first frame that showed a finding, and when the rest of it began.
func (t *teller) opening(f *finding.Finding) (sign Step, next time.Time, ok bool) {
	c := t.course
	if slow := f.Slowdowns(); len(slow) > 0 && !slow[0].FromStart {
		sign = t.ofFinding(FirstSign, f, c)
		sign.End, sign.Frames, sign.Text = time.Time{}, f.Frames[:min(len(f.Frames), 1)], "The first slow request was sent."
		return sign, c.From, true
	}
	marks := slices.DeleteFunc(slices.Clone(t.marksOf(f)), func(m conn.Mark) bool {
		return m.Kind == conn.MarkCNP || !slices.Contains(f.Frames, m.Frame)
	})
	if len(marks) < 2 {
		if c.LastTry.After(c.Silent) && f.Severity == conn.Error {
			sign = t.step(FirstSign, Frames, f.Side != "", c.Silent, c.Silent, f.Src.String()+" sent the first of the tries that came to nothing.")
			sign.Frames = f.Frames[:min(len(f.Frames), 1)]
			return sign, c.LastTry, true
		}
		return sign, next, false // One frame is the finding itself.
	}
	first := marks[0]
	at, psn := wall(first.Time), first.PSN&flow.PSNMask
	sign, next = t.step(FirstSign, Frames, false, at, at, ""), wall(marks[1].Time)
	switch sign.Frames = []uint64{first.Frame}; {
	case first.Kind == conn.MarkRNR:
		sign.Text = fmt.Sprintf("%s answered PSN %d with an RNR NAK.", f.Dst, psn)
	case first.Kind == conn.MarkNAK:
		sign.Text = fmt.Sprintf("%s sent a NAK for PSN %d.", f.Dst, psn)
	case c.From.Before(at) && len(f.Frames) > 0:
		sign.Time, next = c.From, at
		sign.Text = fmt.Sprintf("%s sent PSN %d, and had to send it again %s later.", f.Src, psn, elapsed(at.Sub(c.From)))
		sign.Frames = slices.Compact([]uint64{f.Frames[0], first.Frame})
	default:
		sign.Text = fmt.Sprintf("%s sent PSN %d again.", f.Src, psn)
	}
	return sign, next, true
}

// tellTrigger takes the first that fired while the trouble lasted, unless it is about another connection.
func (t *teller) tellTrigger(host finding.Host, triggers []capfile.Trigger) (unasked bool) {
	for _, fired := range triggers {
		at, route := host.OwnTime(fired.Time), fired.Flow.Route
		stranger := route != flow.Route{} && t.Route != flow.Route{} && route != t.Route && route != t.Route.Reverse()
		if c := t.Connection; c != nil && fired.Flow.QPN > 1 && c.Paired != "" {
			stranger = stranger || fired.Flow.QPN != c.Key(0).QPN && fired.Flow.QPN != c.Key(1).QPN
		}
		if stranger || !t.meanwhile(at, at) {
			continue
		}
		what := "A trigger fired: "
		if fired.Asked {
			what = "The incident was saved: "
		}
		t.add(t.step(Failure, Trigger, host.Remote, at, at, Sentence(what+text.Line(fired.Text))))
		return !fired.Asked
	}
	return false
}

// meanwhile reports whether a time overlaps the trouble, or is within the lag of a counter of it.
func (t *teller) meanwhile(from, to time.Time) bool {
	c := t.course
	return (to.IsZero() || c.Since.Sub(to) <= time.Second) && (c.To.IsZero() || from.Sub(c.To) <= nearby)
}

// tellRecovery says how a fault ended, if the evidence shows that it did.
func (t *teller) tellRecovery(f *finding.Finding) {
	c, to := t.Connection, t.course.To
	add := func(source Source, at time.Time, sentence string) {
		t.add(t.step(Recovered, source, f.Side != "", at, at, sentence))
	}
	source := Frames
	if len(f.Frames) == 0 {
		source = Timeline
	}
	switch slow := f.Slowdowns(); {
	case to.IsZero():
	case f.Kind == finding.Link:
		add(Timeline, to, "The link came back.")
	case len(slow) > 0:
		if cameDown(f) {
			add(source, to, "The latency came down again.")
		}
	case t.course.Pause != nil && f.Kind == finding.PFC:
		if t.lastEvidence().Sub(to) > together {
			add(source, to, "The pauses ended.")
		}
	case c != nil && c.Severity != conn.Error && f.Side == "" && c.End.After(to) && !t.course.Unsettled && t.failedQP() == nil:
		what, more := "The connection went on for "+elapsed(c.End.Sub(to)), 0
		for _, other := range t.list.Faults() {
			if other.Connection == c.ID && other.Time.After(f.Time) {
				more++
			}
		}
		if more > 0 {
			what += ", with " + text.Count(more, "more fault")
		}
		t.add(t.step(Recovered, Frames, false, to, c.End, what+"."))
	}
}

// cameDown reports whether a finding is a slowdown that was seen to end.
func cameDown(f *finding.Finding) bool {
	return len(f.Slowdowns()) > 0 && !slices.ContainsFunc(f.Slowdowns(), func(s capfile.Slowdown) bool { return !s.Ended })
}

func (t *teller) failedQP() *finding.Party {
	for i, p := range t.parties {
		if p.QP == nil {
			continue
		}
		if _, failed := p.QP.Failure(); failed {
			return &t.parties[i]
		}
	}
	return nil
}
