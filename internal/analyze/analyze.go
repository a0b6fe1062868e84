// Package analyze runs capture files through conn, the rules of finding and the protocols' decoders, and gathers the results.
package analyze

import (
	"errors"
	"io"
	"net/netip"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/analyze/conn"
	"github.com/rocecap/rocecap/internal/analyze/finding"
	"github.com/rocecap/rocecap/internal/analyze/mpi"
	"github.com/rocecap/rocecap/internal/analyze/nvmeof"
	"github.com/rocecap/rocecap/internal/analyze/peer"
	"github.com/rocecap/rocecap/internal/analyze/story"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/recordings"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/roce"
)

// schema is the version of the JSON form of a Report.
const schema = 1

// Options say what to analyze.
type Options struct {
	// Paths are the files or directories of one capture, and Peer those of the other end's.
	Paths, Peer []string
	// Times and Filter select a part of both. Filter may be nil.
	Times  moment.Range
	Filter *filter.Filter
	// NoIncidents leaves out a daemon's incidents, and so takes only its routine files.
	NoIncidents bool
	// PeerRanOn says that the other end's capture is known to have outlasted this one.
	PeerRanOn bool
	// Own, unless it is nil, leaves out the other end's findings about third hosts. It has this end's addresses.
	Own []netip.Addr
	// MPI asks for Open MPI's messages.
	MPI bool
	// Incident, unless it is nil, takes the place of the one that the files tell of.
	Incident *capfile.Incident

	// scope is nil unless a selection's faults are being judged again.
	scope *scope
}

// Report is all that is known of a capture. Its JSON form is that of analyze --json.
type Report struct {
	Schema int `json:"schema"`
	finding.List
	*conn.Result
	// Story is that of the verdict. It is nil if nothing is wrong and nothing fired.
	Story *story.Story `json:"story,omitempty"`
	// Selection is nil if the report is about all of the input.
	Selection *Selection         `json:"selection,omitempty"`
	Files     []capfile.FileInfo `json:"-"`
	// Comments are the files' free text, as they have it.
	Comments []string `json:"-"`
	// Warnings are about the files, such as one that is cut short.
	Warnings []string         `json:"warnings,omitempty"`
	NVMe     *nvmeof.Summary  `json:"nvme,omitempty"`
	MPI      *mpi.Summary     `json:"mpi,omitempty"`
	Peer     *peer.Comparison `json:"peer,omitempty"`
	// Lost is absent without a peer's capture, and empty if nothing was lost.
	Lost []peer.Lost `json:"lost,omitzero"`

	// Input is what was analyzed.
	Input *recordings.Selection `json:"-"`

	// sections are the protocols' parts of the text.
	sections []section
}

// Run reads the files. If one turns out corrupt, it returns the error along
// with a report of the frames before the damage.
func Run(options Options) (*Report, error) {
	report, err := run(options)
	if err == nil && report.Selection != nil && report.Selection.rereadable {
		report = recheck(report, options)
	}
	return report, err
}

func run(options Options) (*Report, error) {
	input, err := options.find(options.Paths, options.Times)
	if err != nil {
		return nil, err
	}
	var ends *twoEnds
	var keep func(*finding.Finding) bool
	if len(options.Peer) > 0 {
		ends = &twoEnds{retried: map[flow.Route]bool{}}
		keep = ends.note
		if ends.remote, err = options.find(options.Peer, input.Times); err != nil {
			return nil, err
		}
		// This comes first, so that captures past its limit are refused before any other work.
		if ends.comparison, ends.err = peer.Compare(input, ends.remote); errors.Is(ends.err, peer.ErrTooLarge) {
			return nil, ends.err
		} else if ends.err == nil {
			defer func() { _ = ends.comparison.Close() }() // On the way to a verdict, compare has closed it.
		}
	}
	report, err := read(input, options, keep)
	if report == nil {
		return nil, err
	}
	if err == nil && ends != nil {
		if err := ends.compare(report, options); err != nil {
			return nil, err
		}
	}
	report.Word(report.Result)
	report.tell()
	if report.Selection != nil && report.Frames == 0 && report.Lead() == nil {
		report.Verdict = report.Selection.emptiness()
	}
	return report, err
}

func (o *Options) find(paths []string, times moment.Range) (*recordings.Selection, error) {
	set, err := recordings.Find(paths)
	if err != nil {
		return nil, err
	}
	if o.NoIncidents {
		set.LeaveOutIncidents()
	}
	input, err := set.Select(times, o.Filter)
	if o.scope != nil {
		input.Within = &o.scope.window
	}
	return input, err
}

// read analyzes one capture, but makes no sentences. keep is that of finding.Collector.
func read(input *recordings.Selection, options Options, keep func(*finding.Finding) bool) (*Report, error) {
	reader, err := input.Open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }() // It is only read from.
	a, err := start(options, conn.FileLimits, reader.Info())
	if err != nil {
		return nil, err
	}
	if a.collector.Keep = keep; options.scope != nil {
		a.scope = options.scope
		a.collector.Keep = func(f *finding.Finding) bool { return a.scope.hasFinding(f) && (keep == nil || keep(f)) }
	}
	err = a.feed(reader)
	if errors.Is(err, moment.ErrUnclear) || errors.Is(err, recordings.ErrNoTable) {
		a.Release()
		return nil, err
	}
	report := a.finish()
	report.Input = input
	if !input.IsWhole() && options.scope == nil {
		_ = reader.Close() // It is only read from.
		report.Selection = selectionOf(input, reader)
		report.Frames, report.RoCEFrames = report.Frames-reader.Added, report.RoCEFrames-reader.Added
		report.InfiniBandFrames = min(report.InfiniBandFrames, report.RoCEFrames)
	}
	if err != nil && report.Frames == 0 {
		return nil, err
	} else if err != nil {
		report.Warnings = append(report.Warnings, "only the frames before the damage were analysed: "+err.Error())
	}
	return report, err
}

// analysis is the work on one capture.
type analysis struct {
	*conn.Analyzer
	collector *finding.Collector
	protocols []protocol
	scope     *scope
}

func start(options Options, limits flow.Limits, info *capfile.Info) (a *analysis, err error) {
	a = &analysis{collector: finding.NewCollector(info)}
	a.collector.Incident = options.Incident
	measure := conn.Options{Limits: limits, Info: info, Observe: a.collector.Observe}
	for _, open := range protocols {
		if p, wanted := open(options); wanted {
			a.protocols, measure.Decoders = append(a.protocols, p), append(measure.Decoders, p.Decoder)
		}
	}
	a.Analyzer, err = conn.New(measure)
	a.collector.Analyzer = a.Analyzer
	return a, err
}

func (a *analysis) feed(reader *recordings.Selected) error {
	var p roce.Packet
	for {
		record, err := reader.Next()
		switch {
		case err == nil && record.Parse(&p):
			a.Add(record, &p)
		case err == nil:
			a.Add(record, nil)
			for _, protocol := range a.protocols {
				if protocol.other != nil && !record.Repeat {
					protocol.other(record)
				}
			}
		case errors.Is(err, io.EOF):
			return nil
		default:
			return err
		}
	}
}

func (a *analysis) finish() *Report {
	info := a.collector.Info
	r := &Report{Schema: schema, Result: a.Finish(info), Files: info.Files, Comments: info.Comments, Warnings: info.Warnings}
	if a.scope != nil {
		a.scope.narrow(r.Result)
	}
	for _, p := range a.protocols {
		p.finish(r, a.collector)
	}
	r.List = a.collector.Finish(r.Result)
	return r
}
