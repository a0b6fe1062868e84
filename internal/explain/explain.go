// Package explain leads from an error in a job's log, a time or an ID to what rocecap kept of it, and tells what happened.
package explain

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/analyze"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/html"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/daemon/control"
	"github.com/rocecap/rocecap/internal/daemon/fleet"
	"github.com/rocecap/rocecap/internal/explain/joblog"
)

const schema = 1

// Question is what to explain. Its zero value asks for the latest incident.
type Question struct {
	// ID is an incident's, or the start or the last part of one. Path is that of one of its files.
	ID, Path string
	Log      *joblog.Log
	// At is right to within Precision. With a Log, it says when the error was.
	At        time.Time
	Precision time.Duration
}

// Sources are where to look. Any may be absent.
type Sources struct {
	Directory string
	Config    *config.Config
	// Daemon is the running one that writes to Directory.
	Daemon *Daemon
	Fleet  *Fleet
	// FleetError is why there is no Fleet, if there should be.
	FleetError error
}

// Daemon is a running daemon. Each call to it may take up to Timeout.
type Daemon struct {
	Client  control.Client
	Status  control.Status
	Timeout time.Duration
}

// Fleet is the way to the other hosts' incidents.
type Fleet struct {
	Client *fleet.Client
	// Folder takes the captures, which stay there if Keep is set.
	Folder string
	Keep   bool
	// Wait is how long an end that is on its way is waited for. Waiting is told whose it is.
	Wait    time.Duration
	Waiting func(who string)
}

// Basis is what a verdict rests on.
type Basis string

// The bases. Ambiguous and Nothing mean that there is no explanation.
const (
	Incident   Basis = "incident"
	Recordings Basis = "recordings"
	Journal    Basis = "journal"
	Timeline   Basis = "timeline"
	Ambiguous  Basis = "ambiguous"
	Nothing    Basis = "nothing"
)

// Answer is the explanation. Its JSON form is that of explain --json, and its sentences are in UTC.
type Answer struct {
	Schema int   `json:"schema"`
	Basis  Basis `json:"basis"`
	// Incident is the ID, or nil. Host and Policy are those that kept it.
	Incident *string `json:"incident"`
	Host     string  `json:"host,omitzero"`
	Policy   string  `json:"policy,omitzero"`
	// Time is that of the fault, or else the one that was asked about.
	Time       time.Time     `json:"time,omitzero"`
	Verdict    string        `json:"verdict"`
	Cause      finding.Cause `json:"cause,omitzero"`
	Story      *story.Story  `json:"story"`
	Understood Understood    `json:"understood"`
	// Reasons say why this is the answer.
	Reasons []string `json:"reasons,omitempty"`
	// AlsoIn are the other incidents of the same outage.
	AlsoIn     []string    `json:"also_in,omitempty"`
	Candidates []Candidate `json:"candidates,omitempty"`
	// CandidatesOmitted counts those beyond the list.
	CandidatesOmitted int    `json:"candidates_omitted,omitzero"`
	OtherErrors       *Tally `json:"other_errors,omitempty"`
	// Counters say what the timeline shows, if there is no incident.
	Counters []string `json:"counters,omitempty"`
	NotKept  []string `json:"not_kept,omitempty"`
	Notes    []string `json:"notes,omitempty"`
	// Ends are the captures that the verdict is from.
	Ends []End `json:"ends,omitempty"`
	// Hosts has the fleet's names for the addresses of the connection.
	Hosts map[netip.Addr]string `json:"hosts,omitempty"`

	// Report is nil unless there is something to draw.
	Report    *analyze.Report `json:"-"`
	hostNames *fleet.HostNames
	// matrix draws the fleet at the time of the incident. It is nil unless the fleet has that.
	matrix func() *html.Matrix
	// asked is the time in the question, in the right zone, or zero.
	asked time.Time
}

// Understood is what was taken from the question.
type Understood struct {
	// Input is "latest", "id", "time" or "log".
	Input string    `json:"input"`
	ID    string    `json:"id,omitzero"`
	At    time.Time `json:"at,omitzero"`
	// Error is the one of the log that is explained, and Errors counts all.
	Error  *joblog.Clue `json:"error,omitempty"`
	Errors int          `json:"errors,omitzero"`
}

// Candidate is a fault that is not given as the answer.
type Candidate struct {
	// Incident is empty for one that is in none.
	Incident string    `json:"incident,omitzero"`
	Host     string    `json:"host,omitzero"`
	Time     time.Time `json:"time"`
	Summary  string    `json:"summary"`
	// Objection is empty if it fits as well as any.
	Objection string `json:"objection,omitzero"`
}

// End is one host's capture.
type End struct {
	Host string `json:"host"`
	// Path is empty for a download that was not kept.
	Path string `json:"path,omitzero"`
}

// Explained reports whether the verdict says what happened.
func (a *Answer) Explained() bool { return a.Basis != Ambiguous && a.Basis != Nothing }

// ErrNoSuchID is wrapped by the error for an ID that names no incident, or several.
var ErrNoSuchID = errors.New("no incident")

// inquiry is the work on one question.
type inquiry struct {
	Sources
	hosts
	*Answer
	stored *directory
	// shared are the fleet's incidents, and summaries has a record for each part.
	shared    []fleet.Incident
	summaries []*record
	members   []fleet.Listed
	// journalNotes say what the journal lacks.
	journalNotes []string
}

// Run answers a question. A source that fails is told of in the answer, unless it is the only one.
func Run(ctx context.Context, q Question, from Sources) (*Answer, error) {
	in := &inquiry{Sources: from, Answer: &Answer{Schema: schema, Basis: Nothing}}
	var dirErr error
	fleetErr := from.FleetError
	in.stored, dirErr = openDirectory(from.Directory)
	if from.Fleet != nil {
		fleetErr = in.listFleet(ctx)
	}
	if q.Path == "" && (from.Directory == "" || dirErr != nil) && (from.Fleet == nil || fleetErr != nil) {
		return nil, errors.Join(dirErr, fleetErr)
	}
	if dirErr != nil && q.Path == "" {
		in.note("Only the fleet was searched: %v.", dirErr)
	}
	if dirErr != nil {
		in.Directory = ""
	}
	if fleetErr != nil {
		in.note("The fleet was not searched: %v.", fleetErr)
		in.Fleet = nil
	}
	in.atHost = in.Directory != ""
	var err error
	if q.Log != nil || !q.At.IsZero() {
		in.search(ctx, q)
	} else {
		err = in.lookUp(ctx, q)
	}
	in.hostNames = in.names
	return in.Answer, errors.Join(err, ctx.Err())
}
