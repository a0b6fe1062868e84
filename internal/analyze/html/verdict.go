package html

import (
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/text"
)

// maxTriggers is how many the top of the page lists.
const maxTriggers = 3

// verdictView is the top of the page: the trigger and the cause, and then what happened and what to do.
type verdictView struct {
	Tone, Label, Title, Subject string
	Advice, Link                string
	Facts                       []fact
}

type fact struct {
	Name  string
	Lines []string
}

// add leaves out what is empty.
func (v *verdictView) add(name string, lines ...string) {
	for i := range lines {
		lines[i] = arrows(strings.TrimSpace(lines[i]))
	}
	if lines = slices.DeleteFunc(lines, func(line string) bool { return line == "" }); len(lines) > 0 {
		v.Facts = append(v.Facts, fact{name, lines})
	}
}

func verdict(r *analyze.Report) (v verdictView) {
	v.add("Trigger", triggers(r)...)
	if f := r.Lead(); f != nil {
		v.tell(r, f)
	} else {
		v.allClear(r)
	}
	if r.Selection != nil && r.Frames > 0 {
		v.add("Selected", story.Sentence(r.Selection.String()))
	}
	if r.Peer != nil {
		v.add("Both ends", r.Peer.Verdict)
	}
	v.add("Warning", slices.Clone(r.Warnings[:min(len(r.Warnings), maxCautions)])...)
	return v
}

func (v *verdictView) tell(r *analyze.Report, f *finding.Finding) {
	p, course := r.LeadProblem(), r.Course(f)
	v.Tone, v.Label, v.Advice = string(p.Severity), string(p.Severity)+" · "+kindOf(&p), p.Advice
	what := story.Sentence(strings.TrimPrefix(course.What, f.Key().Route.String()+": "))
	if r.Story != nil && p.ID == 0 {
		v.Subject = arrows(r.Story.Subject)
	}
	switch {
	case course.Why != "":
		v.add("Cause", string(f.Cause)+": "+f.Grounds+".")
	case f.Cause != "":
		v.add("Cause", string(f.Cause))
	case len(f.Open)+len(f.RuledOut) > 0:
		v.add("Cause", "The evidence does not show one. "+stillOpen(f)+p.WeighingText())
	}
	switch {
	case p.ID != 0:
		v.Title = story.Sentence(p.Headline())
		v.add("For example", strings.TrimPrefix(p.Example(), "For example, "))
	case course.Why != "":
		v.Title = story.Sentence(course.Why)
		v.add("What happened", strings.TrimSuffix(what, ".")+f.FrameText(f.Frames...)+". "+f.KeyText())
	case course.What != "":
		v.Title = what
		v.add("Memory key", f.KeyText())
	default:
		v.Title = p.Summary
	}
	v.Title = arrows(v.Title)
	v.add("Next step", p.Advice)
	v.add("Caveat", r.Caveat(f))
}

func stillOpen(f *finding.Finding) string {
	var names []string
	for _, cause := range f.Open {
		names = append(names, string(cause))
	}
	if names == nil {
		return ""
	}
	return "Open: " + strings.Join(names, ", ") + ". "
}

// allClear is for a verdict without a finding, which starts with its severity.
func (v *verdictView) allClear(r *analyze.Report) {
	severity, summary, _ := strings.Cut(r.Verdict, ": ")
	switch v.Title = arrows(story.Sentence(summary)); {
	case severity == string(conn.Warning) && r.Incident != nil:
		v.Tone, v.Label = severity, "warning · trigger"
	case severity == string(conn.Warning) || severity == string(conn.Error):
		v.Tone, v.Label = severity, severity
	case r.RoCEFrames == 0 && r.Story == nil:
		v.Tone, v.Label = "info", "no RoCE"
	case severity == "ok" && r.RoCEFrames > 0:
		v.Tone, v.Label = "ok", "ok"
	default:
		v.Tone, v.Label = "info", "not all judged"
	}
}

// triggers says what made the incident, if the capture is one.
func triggers(r *analyze.Report) (lines []string) {
	if r.Incident == nil {
		return nil
	}
	// That of the story must not be among those left out.
	all := slices.Clone(r.Incident.Triggers)
	if i := slices.IndexFunc(all, func(t capfile.Trigger) bool {
		return r.Story != nil && slices.ContainsFunc(r.Story.Steps, func(s story.Step) bool { return s.Source == story.Trigger && s.Time.Equal(t.Time) })
	}); i >= maxTriggers {
		all[maxTriggers-1] = all[i]
	}
	for _, t := range all[:min(len(all), maxTriggers)] {
		lines = append(lines, text.Date(t.Time)+": "+t.Text)
	}
	if rest := len(all) - len(lines); rest > 0 {
		lines = append(lines, "and "+count(rest)+" more")
	}
	return lines
}
