package story

import (
	"fmt"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/text"
)

// maxTriggers is how many of each end's triggers a story has.
const maxTriggers = 2

func (t *teller) tellFailure() {
	t.troubled = t.course.From
	if f := t.about.Finding; f != nil {
		s := t.ofFinding(Failure, f, t.course)
		if t.course.Why != "" && f.Kind != finding.PFC {
			s.Text += " Cause: " + t.course.Why + "."
		}
		if sign, next, ok := t.opening(f); ok {
			t.add(sign)
			if t.troubled, s.Time = earlier(t.troubled, sign.Time), next; !s.End.After(next) {
				s.End = time.Time{}
			}
		}
		t.add(s)
		t.tellRecovery(f)
	}
	if t.course.From.IsZero() {
		return
	}
	if t.list.Incident != nil {
		t.tellTriggers(finding.Host{}, t.list.Incident.Triggers)
	}
	for _, host := range t.list.Hosts() {
		if host.Remote {
			t.tellTriggers(host, slices.DeleteFunc(slices.Clone(host.Triggers()), func(fired capfile.Trigger) bool { return fired.Asked }))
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
		what = c.Why + "; " + what
	}
	if f.Severity == conn.Error && c.LastTry.After(c.Silent) {
		to = c.LastTry // The finding's own end allows for the wait after that.
	}
	s := t.step(stage, source, f.Side != "", c.From, to, sentence(what))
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
	marks := slices.DeleteFunc(slices.Clone(t.marksOf(f)), func(m conn.Mark) bool {
		return m.Kind == conn.MarkCNP || !slices.Contains(f.Frames, m.Frame)
	})
	if len(marks) < 2 {
		if c.LastTry.After(c.Silent) && f.Severity == conn.Error {
			sign = t.step(FirstSign, Frames, f.Side != "", c.Silent, c.Silent, "The first try that came to nothing.")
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
	case c.From.Before(at):
		sign.Time, next = c.From, at
		sign.Text = fmt.Sprintf("%s sent PSN %d, and had to send it again %s later.", f.Src, psn, text.Elapsed(at.Sub(c.From)))
		sign.Frames = slices.Compact([]uint64{f.Frames[0], first.Frame})
	default:
		sign.Text = fmt.Sprintf("%s sent PSN %d again.", f.Src, psn)
	}
	return sign, next, true
}

// tellTriggers takes those that fired while the trouble lasted, and of them first those about the subject.
func (t *teller) tellTriggers(host finding.Host, triggers []capfile.Trigger) {
	told := 0
	for _, fired := range triggers {
		at, route := host.OwnTime(fired.Time), fired.Flow.Route
		stranger := route != flow.Route{} && t.Route != flow.Route{} && route != t.Route && route != t.Route.Reverse()
		if c := t.Connection; c != nil && fired.Flow.QPN > 1 && c.Paired != "" {
			stranger = stranger || fired.Flow.QPN != c.Key(0).QPN && fired.Flow.QPN != c.Key(1).QPN
		}
		if told == maxTriggers || stranger || !t.meanwhile(at, at) {
			continue
		}
		told++
		what := "A trigger fired: "
		if fired.Asked {
			what = "The incident was saved: "
		}
		t.add(t.step(Failure, Trigger, host.Remote, at, at, sentence(what+text.Line(fired.Text))))
	}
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
		if !slices.ContainsFunc(slow, func(s capfile.Slowdown) bool { return !s.Ended }) {
			add(source, to, "The latency came down again.")
		}
	case t.course.Pause != nil && f.Kind == finding.PFC:
		if t.lastEvidence().Sub(to) > runningWithin {
			add(source, to, "The pauses ended.")
		}
	case c != nil && c.Severity != conn.Error && f.Side == "" && c.End.After(to) && t.failedQP() == nil:
		t.add(t.step(Recovered, Frames, false, to, c.End, fmt.Sprintf("The connection went on for %s.", text.Elapsed(c.End.Sub(to)))))
	}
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
