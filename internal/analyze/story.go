package analyze

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/packet"
)

// tell gives a report that has been worded the story of its verdict.
func (r *Report) tell() {
	r.Story = story.Tell(&r.List, r.Result, r.Complete(story.Subject{Finding: r.Lead()}, r.Result))
}

// Focus makes the verdict, the story, the text and the page about one finding, connection or QP.
func (r *Report) Focus(s story.Subject) {
	if s == (story.Subject{}) {
		return
	}
	s = r.Complete(s, r.Result)
	r.List.Focus(s, r.Result)
	r.Story = story.Tell(&r.List, r.Result, s)
}

// FromJSON reads a report's JSON form, for an incident whose capture is gone. That form lacks the timelines and the links' outages.
func FromJSON(data []byte, timelines []capfile.Timeline, links []capfile.LinkDown) (*Report, error) {
	// The protocols' parts and the comparison have no place in a story.
	var stored struct {
		finding.List
		conn.Result
		Warnings []string `json:"warnings"`
		// Others hides the field of Result, which cannot be read back.
		Others json.RawMessage `json:"other_frames"`
	}
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, fmt.Errorf("cannot read the stored analysis: %w", err)
	}
	r := &Report{Schema: schema, List: stored.List, Result: &stored.Result, Warnings: stored.Warnings}
	r.Connections = slices.DeleteFunc(r.Connections, func(c *conn.Connection) bool { return c == nil })
	r.Pauses.Sources = slices.DeleteFunc(r.Pauses.Sources, func(s *conn.PauseSource) bool { return s == nil })
	if r.Incident != nil && len(r.Incident.Triggers) == 0 {
		r.Incident = nil
	}
	r.Timelines, r.LinksDown = timelines, links
	r.SumListed()
	r.Restore(r.Result)
	r.tell()
	return r, nil
}

// OfHost returns the report of a host's journal and timelines, for a time of which there is no file.
func OfHost(qps []packet.QP, timelines []capfile.Timeline, links []capfile.LinkDown) (*Report, error) {
	a, err := start(Options{}, flow.Limits{Flows: 2, Troubled: 1, Timed: 1, Handshakes: 1}, &capfile.Info{QPs: qps, Timelines: timelines, LinksDown: links})
	if err != nil {
		return nil, err
	}
	r := a.finish()
	r.Word(r.Result)
	r.tell()
	return r, nil
}
