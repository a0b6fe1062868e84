// Package story tells what happened to one connection, in order: connected, healthy, first sign, failure, exit.
// It draws on the frames, the journal and the timeline of both ends, and any one of them is enough.
package story

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/internal/text"
)

// Subject is what a story is about.
type Subject = finding.Subject

// Story is the steps of a subject. Its sentences are in UTC, and safe for a terminal.
type Story struct {
	// Subject names the connection, the route or the port.
	Subject string `json:"subject"`
	// Steps are in the order of their stages, and then of time.
	Steps []Step   `json:"steps"`
	Notes []string `json:"notes,omitempty"`

	// Connection, Route and Ports are what to draw beside the steps. Each may be zero.
	Connection *conn.Connection `json:"-"`
	Route      flow.Route       `json:"-"`
	Ports      []finding.Port   `json:"-"`
}

// Step is one thing that the evidence shows.
type Step struct {
	Stage Stage `json:"stage"`
	// Time and End are by this end's clock, whichever end recorded them. End is zero unless it lasted.
	Time time.Time `json:"time,omitzero"`
	End  time.Time `json:"end,omitzero"`
	Text string    `json:"text"`
	// Frames are numbers in the capture of Side.
	Frames []uint64 `json:"frames,omitempty"`
	Source Source   `json:"source"`
	// Side is "local" for this end's evidence, and "remote" for the other's. Host is that end's address, if it is known.
	Side string    `json:"side"`
	Host flow.Addr `json:"host,omitzero"`
	// Unknown marks a stage that the evidence does not reach. Time is then where the evidence begins or ends.
	Unknown bool `json:"unknown,omitzero"`
}

// Stage is a part of a story.
type Stage string

// The stages.
const (
	Connected Stage = "connected"
	Healthy   Stage = "healthy"
	FirstSign Stage = "first-sign"
	Failure   Stage = "failure"
	Recovered Stage = "recovered"
	Exit      Stage = "exit"
)

// Stages has them in order.
var Stages = []Stage{Connected, Healthy, FirstSign, Failure, Recovered, Exit}

// Name returns the stage in words.
func (s Stage) Name() string { return strings.ReplaceAll(string(s), "-", " ") }

// Source is a kind of evidence.
type Source string

// The sources.
const (
	Frames   Source = "frames"
	Journal  Source = "journal"
	Timeline Source = "timeline"
	Trigger  Source = "trigger"
)

// The sides.
const (
	Local  = "local"
	Remote = "remote"
)

// teller gathers the steps of one story.
type teller struct {
	Story
	list   *finding.List
	result *conn.Result
	about  Subject
	// parties are the sender and the receiver of what failed.
	parties [2]finding.Party
	// course is the finding's. Without one it has the time of the trigger, or is zero.
	course finding.Course
	tracks map[*conn.Result][]*conn.Track
	// troubled is when the subject's own trouble began, and anyTrouble when that of its ports did. Both are zero if there was none.
	troubled, anyTrouble time.Time
	// failed is the time of the failure's own step.
	failed time.Time
	// preceded is set if other faults of the subject led up to the failure.
	preceded bool
	// faults are the subject's findings that were over long before.
	faults []finding.Course
}

// Tell returns the story of a subject that the list has completed. That of the zero Subject is about an incident's triggers and ports.
// It is nil if there is nothing to tell.
func Tell(l *finding.List, r *conn.Result, about Subject) *Story {
	t := &teller{list: l, result: r, about: about, parties: l.Parties(about), tracks: map[*conn.Result][]*conn.Track{}}
	switch {
	case about.Finding != nil:
		if t.course = l.Course(about.Finding); t.course.From.IsZero() {
			return nil // It is about the capture, and not about anything that happened.
		}
	case about == Subject{} && l.Incident == nil:
		return nil
	case about == Subject{}:
		at := l.Incident.Triggers[0].Time
		t.course = finding.Course{From: at, To: at, Since: at}
	}
	t.Connection, t.Route = about.Connection, flow.Route{Src: t.parties[0].Address, Dst: t.parties[1].Address}
	t.Ports = t.ports()
	t.Subject = t.name()

	t.tellConnected()
	t.tellFailure()
	t.tellSigns()
	t.tellExit()
	t.tellHealthy()
	t.noteClocks()
	t.putInOrder()
	if len(t.Steps) == 0 {
		return nil
	}
	return new(t.Story)
}

// putInOrder sorts the steps. One that would be out of time in its own stage goes to the stage of its time.
func (t *teller) putInOrder() {
	var lastFailure, firstExit time.Time
	for _, s := range t.Steps {
		if s.Stage == Failure && (s.Source == Frames || s.Source == Journal) {
			lastFailure = moment.Later(lastFailure, s.Time)
		}
	}
	for i := range t.Steps {
		if s := &t.Steps[i]; s.Stage == Exit && s.Time.Before(lastFailure) {
			s.Stage = Failure
		} else if s.Stage == Exit {
			firstExit = moment.Earlier(firstExit, s.Time)
		}
	}
	for i := range t.Steps {
		switch s := &t.Steps[i]; {
		case s.Stage != Failure:
		case s.Time.Before(t.failed):
			s.Stage = FirstSign
		case !firstExit.IsZero() && s.Time.After(firstExit):
			s.Stage = Exit
		}
	}
	slices.SortStableFunc(t.Steps, func(x, y Step) int {
		return cmp.Or(slices.Index(Stages, x.Stage)-slices.Index(Stages, y.Stage), x.Time.Compare(y.Time))
	})
}

// ports returns those of the two ends. For a subject without ends, they are all that were followed.
func (t *teller) ports() (ports []finding.Port) {
	if t.course.Port.Name != "" {
		ports = append(ports, t.course.Port)
	}
	for _, p := range slices.Concat(t.parties[0].Ports, t.parties[1].Ports) {
		if !slices.Contains(ports, p) {
			ports = append(ports, p)
		}
	}
	if hosts := t.list.Hosts(); ports == nil && len(hosts) > 0 && t.Route == (flow.Route{}) && t.about.QP == nil {
		for _, name := range hosts[0].Ports() {
			if pause := t.course.Pause; pause == nil || pause.Source.Counters == nil || pause.Source.Port == name {
				ports = append(ports, finding.Port{Host: hosts[0], Name: name})
			}
		}
	}
	return ports
}

func (t *teller) name() string {
	switch f := t.about.Finding; {
	case t.Connection != nil:
		return t.Connection.Path(t.sender())
	case t.parties[0].QP != nil:
		return text.QP(t.parties[0].QP)
	case t.Route != flow.Route{}:
		return t.Route.String()
	case len(t.Ports) == 1:
		return "port " + text.Line(t.Ports[0].Name)
	case f != nil && f.Kind == finding.PFC:
		return "the pauses"
	}
	return "this host"
}

// sender returns the end of the connection that is the first of the parties.
func (t *teller) sender() int {
	c, f := t.Connection, t.about.Finding
	if c.Ends[0].Address != t.Route.Src && c.Ends[1].Address == t.Route.Src || f != nil && f.QPN != nil && f.Key() == c.Key(1) && f.Key() != c.Key(0) {
		return 1
	}
	return 0
}

// step returns one of a host's evidence. Its times are by this end's clock.
func (t *teller) step(stage Stage, source Source, remote bool, from, to time.Time, sentence string) Step {
	s := Step{Stage: stage, Time: from.UTC(), Text: sentence, Source: source, Side: Local}
	if to.After(from) {
		s.End = to.UTC()
	}
	if remote {
		s.Side = Remote
	}
	for _, p := range t.parties {
		if p.QP != nil && p.Host.Remote == remote && s.Host == (flow.Addr{}) {
			s.Host = p.Address
		}
	}
	return s
}

func (t *teller) add(steps ...Step) { t.Steps = append(t.Steps, steps...) }

func (t *teller) tracksOf(p finding.Port) (tracks []*conn.Track) {
	if t.tracks[p.Result] == nil {
		t.tracks[p.Result] = p.Tracks()
	}
	for _, track := range t.tracks[p.Result] {
		if track.Port == p.Name {
			tracks = append(tracks, track)
		}
	}
	return tracks
}

func (t *teller) noteClocks() {
	if t.result.Jumps > 0 {
		t.Notes = append(t.Notes, "The capture's clock jumped back, so the times may be out of order.")
	}
	if !slices.ContainsFunc(t.Steps, func(s Step) bool { return s.Side == Remote }) {
		return
	}
	switch hosts := t.list.Hosts(); {
	case len(hosts) < 2:
		t.Notes = append(t.Notes, "The other end's times are by its own clock, which could not be compared with this one.")
	case hosts[1].Ahead.Abs() >= time.Millisecond:
		way := "ahead"
		if hosts[1].Ahead < 0 {
			way = "behind"
		}
		t.Notes = append(t.Notes, fmt.Sprintf("The other end's clock is %s %s. The steps are placed by this end's, but a time within a sentence is as it was recorded.",
			elapsed(hosts[1].Ahead.Abs()), way))
	}
}

// Sentence makes one of a clause. A clause that starts with a name, such as an address, keeps its case.
func Sentence(clause string) string {
	word, _, _ := strings.Cut(clause, " ")
	if first, size := utf8.DecodeRuneInString(clause); size > 0 && !strings.ContainsAny(word, "0123456789_:") {
		clause = string(unicode.ToUpper(first)) + clause[size:]
	}
	return strings.TrimSuffix(clause, ".") + "."
}

// elapsed is text.Elapsed, but for minutes and hours, which a story often has.
func elapsed(d time.Duration) string {
	if d < 2*time.Minute {
		return text.Elapsed(d)
	}
	return text.Duration(d.Round(time.Second))
}

func wall(ns int64) time.Time { return time.Unix(0, ns).UTC() }
