// Package html writes a diagnosis as one HTML page that needs no other file
// and no network. Every list on it is bounded, so it stays light whatever the capture.
package html

import (
	_ "embed"
	"io"
	"time"

	"github.com/rocecap/rocecap/internal/analyze"
)

//go:embed report.html
var reportTemplate string

// page is what the template shows.
type page struct {
	Preface      Preface
	Verdict      verdictView
	Story        *storyView
	Timelines    []*timeFigure
	Figures      []figure
	Findings     []findingView
	MoreFindings []*table
	Sections     []section
}

type section struct {
	ID, Title string
	Cards     []card
}

// card is one box of the page. Whatever is empty is left out.
type card struct {
	ID, Tone              string
	Title, Subtitle, Lead string
	Figures               []figure
	Sequence              []*chart
	Legend                []legendEntry
	Charts                []*chart
	Matrices              []*matrixView
	Tables                []*table
	Notes                 []string
}

type figure struct{ Name, Value, Tone string }

// alarm is a count that takes the tone unless it is 0.
func alarm[T integer](name string, n T, tone string) figure {
	if n == 0 {
		tone = ""
	}
	return figure{name, count(n), tone}
}

// Preface is what a command puts on top of the page. Its text may come from anywhere.
type Preface struct {
	Title string
	Lines []string
	Marks []Mark
	// Names, unless it is nil, puts hosts' names beside the addresses in a sentence.
	Names func(string) string
	// Matrix is that of the hosts of a fleet, or nil.
	Matrix *Matrix
}

// Shown returns the lines that are seen at once. They are few, so that the verdict stays on the first screen.
func (p Preface) Shown() []string { return p.Lines[:min(len(p.Lines), 3)] }

// Folded returns the rest, up to a limit.
func (p Preface) Folded() []string { return p.Lines[len(p.Shown()):min(len(p.Lines), 200)] }

// Mark is a time to draw beside the story, such as that of a line in a log.
type Mark struct {
	Time  time.Time
	Label string
}

// Write writes the page.
func Write(w io.Writer, r *analyze.Report) error { return WriteWith(w, r, Preface{}) }

// WriteWith writes the page with a preface.
func WriteWith(w io.Writer, r *analyze.Report, preface Preface) error {
	p := newPage(r, preface)
	f := frame{Name: captureName(r), Near: nearTime(r),
		Footer: "Point at a mark for its time and frame. A connection with many events has only the first and the last marked; its table counts them all."}
	if p.Story != nil || len(p.Timelines) > 0 {
		f.Nav = append(f.Nav, link{"story", p.StoryTitle()})
	}
	if len(p.Findings) > 0 {
		f.Nav = append(f.Nav, link{"findings", "Findings"})
	}
	if p.nameHosts(); preface.Matrix != nil {
		f.Nav = append(f.Nav, link{"hosts", "Host by host"})
	}
	for _, s := range p.Sections {
		f.Nav = append(f.Nav, link{s.ID, s.Title})
	}
	return writePage(w, f, reportTemplate, matrixStyle, p)
}

// nearTime returns the time that the report is about, or the zero time.
func nearTime(r *analyze.Report) time.Time {
	if r.Story != nil && !r.Story.Near().IsZero() {
		return r.Story.Near()
	}
	return r.Start.Add(r.End.Sub(r.Start) / 2)
}

// StoryTitle is that of the section with the figures, which a capture without a fault has too.
func (p *page) StoryTitle() string {
	if p.Story == nil {
		return "Over time"
	}
	return "The story"
}

func newPage(r *analyze.Report, preface Preface) *page {
	p := &page{Preface: preface, Verdict: verdict(r), Story: storyOf(r), Timelines: timeFigures(r, preface.Marks), Figures: headline(r)}
	ranked := rankConnections(r)
	charted := chooseCharted(ranked)
	if len(charted) > 0 && r.Story != nil && r.Story.Connection == charted[0] {
		p.Verdict.Link = anchor(charted[0].ID)
	}
	p.Findings, p.MoreFindings = findings(r, charted)
	for _, s := range []section{
		{"connections", "Connections", connectionCards(r, ranked, charted)},
		{"peer", "Both ends compared", peerCards(r.Peer)},
		{"slow", "Slow peers", slowCards(r)},
		{"pauses", "Pauses", pauseCards(&r.Pauses)},
		{"traffic", "All traffic", trafficCards(r)},
		{"nvme", "NVMe over Fabrics", nvmeCards(r.NVMe)},
		{"mpi", "MPI", mpiCards(r.MPI)},
		{"counters", "Counters", counterCards(r)},
		{"owners", "QP owners", ownerCards(r.QPs)},
		{"capture", "The capture", captureCards(r)},
	} {
		if len(s.Cards) > 0 {
			p.Sections = append(p.Sections, s)
		}
	}
	return p
}
