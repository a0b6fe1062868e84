package suspect

import (
	"fmt"
	"io"

	"github.com/rocecap/rocecap/internal/text"
)

// mostShown is how many suspects the text and the page give in full.
const mostShown = 20

// WriteText writes each suspect with what speaks for it and against it, in the user's zone.
func (r *Ranking) WriteText(w io.Writer) error {
	var out text.Page
	for i, s := range r.Suspects[:min(len(r.Suspects), mostShown)] {
		near := s.blame.first().from
		if i > 0 {
			out.Linef("")
		}
		out.Linef("%d. %s: %s", i+1, s.Severity, text.Local(s.Summary, near))
		out.Linef("   %s", text.Local(r.explains(&s), near))
		for _, line := range s.Evidence {
			out.Linef("   for:     %s", text.Local(line, near))
		}
		for _, line := range s.Against {
			out.Linef("   against: %s", text.Local(line, near))
		}
		out.Linef("   next:    %s", s.Advice)
		out.Linef("   frames:  %s", s.command())
	}
	if rest := r.rest(); rest != "" {
		out.Linef("")
		out.Linef("%s", rest)
	}
	return out.Print(w)
}

func (r *Ranking) explains(s *Suspect) string {
	told := fmt.Sprintf("Explains %d of %s", len(s.Incidents), text.Count(r.Incidents, "incident"))
	if s.Episodes > 1 {
		return fmt.Sprintf("%s, on %d occasions from %s to %s. The worst was at %s.", told, s.Episodes, text.Date(s.Time), text.Date(s.End), text.Date(s.blame.first().from))
	}
	return fmt.Sprintf("%s, from %s.", told, text.Date(s.Time))
}

func (s *Suspect) command() string { return "rocecap fleet fetch " + s.Incidents[0] }

func (r *Ranking) rest() string {
	if more := len(r.Suspects) - mostShown; more > 0 {
		return fmt.Sprintf("And %s: narrow the time with --since and --until, or see them all with --json.", text.Count(more, "lesser suspect"))
	}
	return ""
}
