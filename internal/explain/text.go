package explain

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/text"
)

// fewIDs is how many incidents a sentence names.
const fewIDs = 3

// section is sentences in UTC under a title, which may be empty.
type section struct {
	title string
	lines []string
}

// WriteText writes what was understood, the verdict and its story, and then what they rest on.
func (a *Answer) WriteText(w io.Writer) error {
	var out text.Page
	show := func(sentence string) string { return text.Local(sentence, cmp.Or(a.Time, time.Now())) }
	out.Linef("%s", show(a.understood()))
	out.Linef("")
	out.Linef("%s", show(a.hostNames.Beside(a.Verdict)))
	if a.Cause != "" {
		out.Linef("Cause: %s.", a.Cause)
	}
	if a.Story != nil {
		var story strings.Builder
		if err := a.Story.WriteText(&story); err != nil {
			return err
		}
		out.Linef("")
		for line := range strings.Lines(a.hostNames.Beside(story.String())) {
			out.Linef("%s", strings.TrimSuffix(line, "\n"))
		}
	}
	for _, s := range a.sections() {
		out.Linef("")
		out.Linef("%s", show(s.title))
		for _, line := range s.lines {
			out.Linef("  %s", show(a.hostNames.Beside(line)))
		}
	}
	return out.Print(w)
}

func (a *Answer) understood() string {
	switch u := &a.Understood; {
	case u.Error != nil:
		s := "Understood: " + strings.TrimSuffix(u.Error.Summary(), ".")
		if u.Errors > 1 {
			s += fmt.Sprintf(" (line %d, of %d errors)", u.Error.Line, u.Errors)
		}
		if !u.At.IsZero() {
			s += ", with --at " + text.Date(u.At)
		}
		return s + "."
	case u.Input == "time":
		return "Understood: the time " + text.Date(u.At) + "."
	case u.Input == "id":
		return "Understood: incident " + u.ID + "."
	}
	return "Understood: the latest incident."
}

func (a *Answer) sections() (all []section) {
	add := func(title string, lines ...string) {
		if len(lines) > 0 {
			all = append(all, section{title, lines})
		}
	}
	if source := a.source(); source != "" {
		lines := slices.Clone(a.Reasons)
		for _, end := range a.Ends {
			lines = append(lines, "Capture"+labelled(" of %s", end.Host)+": "+cmp.Or(end.Path, "fetched from the fleet (-o keeps it)"))
		}
		if len(a.AlsoIn) > 0 {
			lines = append(lines, "The same outage is also in "+text.Some(a.AlsoIn, fewIDs)+".")
		}
		all = append(all, section{source, lines})
	}
	add("Other errors in the log:", a.OtherErrors.lines()...)
	var equal, others []string
	for _, c := range a.Candidates {
		line := cmp.Or(c.Incident, "No incident") + labelled(" on %s", c.Host) + ", at " + text.Date(c.Time)
		if summary := "  " + text.Local(c.Summary, c.Time); c.Objection == "" {
			equal = append(equal, line, summary)
		} else {
			others = append(others, line+": "+c.Objection, summary)
		}
	}
	if more := fmt.Sprintf("and %d more", a.CandidatesOmitted); a.CandidatesOmitted > 0 && len(others) == 0 {
		equal = append(equal, more)
	} else if a.CandidatesOmitted > 0 {
		others = append(others, more)
	}
	add("These fit equally well:", equal...)
	add("Timeline:", a.Counters...)
	add("Not kept:", a.NotKept...)
	add("Other candidates:", others...)
	add("Notes:", a.Notes...)
	return all
}

func (a *Answer) source() string {
	switch a.Basis {
	case Incident:
		return "From incident " + *a.Incident + labelled(" of policy %s", a.Policy) + labelled(" on %s", a.Host) + ", at " + text.Date(a.Time) + "."
	case Recordings:
		return "No incident fits, so this is from the routine recordings."
	case Journal:
		return "No incident fits, so this is from the QP journal."
	case Timeline:
		return "No incident fits, so this is from the timeline."
	case Ambiguous, Nothing:
	}
	return ""
}

func (t *Tally) lines() (lines []string) {
	if t == nil {
		return nil
	}
	add := func(n int, what string) {
		if n > 0 {
			lines = append(lines, fmt.Sprintf("%d %s.", n, what))
		}
	}
	add(t.Same, "of the same outage")
	add(t.Elsewhere, "of "+text.Count(len(t.Incidents), "other incident")+": "+text.Some(t.Incidents, fewIDs))
	add(t.Secondary, "that only came of another error, as a flushed request does")
	add(t.Earlier, "that came earlier and that no incident fits: the first cause may be among them")
	add(t.Unmatched-t.Earlier, "that no one incident was found for")
	add(t.Unread, "past the limit, and not searched for")
	return lines
}

// labelled is empty for an empty value.
func labelled(format, value string) string {
	if value == "" {
		return ""
	}
	return fmt.Sprintf(format, value)
}
