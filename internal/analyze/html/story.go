package html

import (
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/story"
)

type storyView struct {
	Subject, Heading string
	Steps            []stepView
	Notes            []string
}

// stepView has a Stage only if it is the first of its stage.
type stepView struct {
	Number                              int
	Class, Stage, Clock, Text, Evidence string
}

func storyOf(r *analyze.Report) *storyView {
	if r.Story == nil {
		return nil
	}
	heading, clocks := r.Story.Clocks()
	view := &storyView{Subject: arrows(r.Story.Subject), Heading: heading, Notes: r.Story.Notes}
	for i, s := range r.Story.Steps {
		step := stepView{Number: i + 1, Class: stepClass(r, &s), Clock: clocks[i], Text: arrows(s.Text), Evidence: "· " + s.Evidence()}
		if i == 0 || r.Story.Steps[i-1].Stage != s.Stage {
			step.Stage, step.Class = s.Stage.Name(), step.Class+" opens"
		}
		view.Steps = append(view.Steps, step)
	}
	return view
}

// stepClass gives a step its colour. A failure has that of the verdict.
func stepClass(r *analyze.Report, s *story.Step) string {
	class := string(s.Stage)
	if s.Stage == story.Failure && !strings.HasPrefix(r.Verdict, "error") {
		class = "warning"
	}
	if s.Unknown {
		class += " unknown"
	}
	return class
}

// pin is the number of one step, or of several that lie too close.
type pin struct {
	X, Y, Width       float64
	Class, Text, Hint string
}

// Middle is where its text is.
func (p pin) Middle() float64 { return p.X + p.Width/2 }

// addStory has a lane for each stage. Its numbers are those of the list above the figure.
func (f *timeFigure) addStory(r *analyze.Report) {
	const size = 16
	for _, stage := range story.Stages {
		shown := func(s story.Step) bool {
			return s.Stage == stage && !s.Time.IsZero() && f.shows(spanBetween(s.Time, s.End))
		}
		if r.Story == nil || !slices.ContainsFunc(r.Story.Steps, shown) {
			continue
		}
		c, first, open := f.addRow(strings.ToUpper(stage.Name()[:1])+stage.Name()[1:], "", size-4), 0, false
		for i, s := range r.Story.Steps {
			if !shown(s) {
				continue
			}
			hint := fmt.Sprintf("%d. %s: %s", i+1, exactClock(s.Time.UnixNano()), arrows(s.Text))
			// A counter is read by the second, which would draw the failure as longer than it was.
			if !s.End.IsZero() && (!open || s.Stage != story.Failure || s.Source != story.Timeline) {
				f.shade(c, "lasts "+stepClass(r, &s), spanBetween(s.Time, s.End), hint)
			}
			p := pin{c.atX(f.at(s.Time.UnixNano())) - size/2, c.Top - 2, size, stepClass(r, &s), number(i + 1), hint}
			if s.Time.UnixNano() < f.From {
				p.Text, p.Width = "‹ "+p.Text, size+10
			}
			if last := len(f.Pins) - 1; open && p.X < f.Pins[last].X+f.Pins[last].Width {
				joined := &f.Pins[last]
				joined.Text, joined.Hint = fmt.Sprintf("%d–%d", first, i+1), joined.Hint+" "+hint
				joined.Width = 6 + 6*float64(len([]rune(joined.Text)))
				joined.X = min(joined.X, float64(f.Width)-joined.Width)
				continue
			}
			f.Pins, first, open = append(f.Pins, p), i+1, true
		}
	}
}
