package analyze

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

// Selection says which part of the input a report is about.
type Selection struct {
	// Since and Until are zero for an open end.
	Since  time.Time `json:"since,omitzero"`
	Until  time.Time `json:"until,omitzero"`
	Filter string    `json:"filter,omitzero"`
	// Rechecked is set if the selected frames alone would have misled. The findings and the connections' figures then rest on
	// the frames around the window too, and on those that the filter leaves out.
	Rechecked bool `json:"rechecked,omitzero"`
	// Files counts those that were read.
	Files int `json:"files"`
	// Covered is what the input covers. It is there only if the window has no frame.
	Covered []Span `json:"covered,omitempty"`

	// inWindow counts the frames of that time, whether or not the filter selects them.
	inWindow   uint64
	rereadable bool
}

// Span is a stretch of time.
type Span struct {
	From time.Time `json:"from"`
	To   time.Time `json:"to"`
}

// selectionOf must follow the end of the reading.
func selectionOf(input *recordings.Selection, read *recordings.Selected) *Selection {
	s := &Selection{Since: read.Window.From(), Until: read.Window.To(), Files: len(read.Info().Files), inWindow: read.InWindow, rereadable: !input.HasStream}
	if input.Filter != nil {
		s.Filter = input.Filter.String()
	}
	if read.InWindow == 0 {
		for _, w := range input.Covered() {
			s.Covered = append(s.Covered, Span{w.From(), w.To()})
		}
	}
	return s
}

// String returns "the frames from A to B that match "nak"".
func (s *Selection) String() string {
	what := "the frames"
	if times := moment.Between(s.Since, s.Until).String(); times != "" {
		what += " " + times
	}
	if s.Filter != "" {
		what += " that match " + text.Quote(s.Filter)
	}
	if s.Rechecked {
		what += ". Alone they would mislead, so the findings and the connections' figures also rest on the other frames"
		if !s.Since.IsZero() || !s.Until.IsZero() {
			what += fmt.Sprintf(" within %s of that time", text.Duration(margin))
		}
	}
	return what
}

// emptiness returns the verdict on a selection without frames.
func (s *Selection) emptiness() string {
	w := moment.Between(s.Since, s.Until)
	if s.inWindow > 0 || w == moment.Always {
		return fmt.Sprintf("Nothing is selected: none of the %s matches the filter %s.", text.Count(s.inWindow, "frame"), text.Quote(s.Filter))
	}
	covered := make([]moment.Window, len(s.Covered))
	for i, span := range s.Covered {
		covered[i] = moment.Between(span.From, span.To)
	}
	return fmt.Sprintf("Nothing is selected: the input has no frame %s. It covers %s.", w, recordings.Describe(covered, w))
}
