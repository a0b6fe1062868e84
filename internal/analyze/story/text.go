package story

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

// Near returns a time for text.Local: that of the failure, or else of the last step.
func (s *Story) Near() (near time.Time) {
	for _, step := range s.Steps {
		if near = moment.Later(near, step.Time); step.Stage == Failure && !step.Time.IsZero() {
			return step.Time
		}
	}
	return near
}

// Evidence says where a step comes from: "frames 3, 11-17", "journal of 192.0.2.2".
func (s *Step) Evidence() string {
	what := string(s.Source)
	if cited := (&finding.Finding{}).FrameText(s.Frames...); cited != "" {
		what = strings.Trim(cited, " ()")
	}
	switch {
	case s.Side != Remote:
		return what
	case s.Host != flow.Addr{}:
		return what + " at " + s.Host.String()
	}
	return what + " at the other end"
}

// Clocks returns the time of each step in the user's zone, and a heading that names the zone. The date is in the heading, unless
// the steps have several. A step without a time has "".
func (s *Story) Clocks() (heading string, clocks []string) {
	var days []string
	for _, step := range s.Steps {
		if !step.Time.IsZero() {
			days = append(days, step.Time.Local().Format(time.DateOnly+" MST"))
		}
	}
	layout := "15:04:05.000"
	if days = slices.Compact(days); len(days) == 1 {
		heading = days[0]
	} else {
		layout = time.DateOnly + " " + layout + " MST"
	}
	for _, step := range s.Steps {
		if step.Time.IsZero() {
			clocks = append(clocks, "")
		} else {
			clocks = append(clocks, step.Time.Local().Format(layout))
		}
	}
	return heading, clocks
}

// WriteText prints a line for each step, in the user's zone. A nil Story prints nothing.
func (s *Story) WriteText(w io.Writer) error {
	if s == nil {
		return nil
	}
	var page text.Page
	heading, clocks := s.Clocks()
	if heading != "" {
		heading = ", on " + heading
	}
	page.Linef("Story of %s%s:", s.Subject, heading)
	var rows [][]string
	for i, step := range s.Steps {
		stage := step.Stage.Name()
		if i > 0 && s.Steps[i-1].Stage == step.Stage {
			stage = ""
		}
		rows = append(rows, []string{stage, clocks[i], fmt.Sprintf("%s [%s]", text.Local(step.Text, moment.Later(step.Time, s.Near())), step.Evidence())})
	}
	if rows != nil {
		page.Table("  ", rows)
	}
	for _, note := range s.Notes {
		page.Linef("  %s", note)
	}
	return page.Print(w)
}
