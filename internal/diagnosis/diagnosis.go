// Package diagnosis runs capture files through the analysis and what rides on
// top of it, and gathers the results.
package diagnosis

import (
	"errors"
	"io"

	"github.com/rocecap/rocecap/internal/analysis"
	"github.com/rocecap/rocecap/internal/capread"
	"github.com/rocecap/rocecap/internal/mpi"
	"github.com/rocecap/rocecap/internal/nvmeof"
	"github.com/rocecap/rocecap/internal/peer"
	"github.com/rocecap/rocecap/roce"
)

// Options say what to diagnose.
type Options struct {
	// Paths are the files of one capture, and Peer those of the other end's.
	Paths, Peer []string
	// PeerRanOn says that the other end's capture is known to have outlasted this one.
	PeerRanOn bool
	// MPI asks for Open MPI's messages, which nothing on the wire announces.
	MPI bool
}

// Report is all that is known of a capture. Its JSON form is that of analyze --json.
type Report struct {
	*analysis.Result
	Files []capread.FileInfo `json:"-"`
	// Comments are the files' free text, as they have it.
	Comments []string `json:"-"`
	// Warnings are about the files, such as one that is cut short.
	Warnings []string         `json:"warnings,omitempty"`
	NVMe     *nvmeof.Summary  `json:"nvme,omitempty"`
	MPI      *mpi.Summary     `json:"mpi,omitempty"`
	Peer     *peer.Comparison `json:"peer,omitempty"`
	// Lost is absent without a peer's capture, and empty if nothing was lost.
	Lost []peer.Lost `json:"lost,omitzero"`
}

// Run reads the files. If one turns out corrupt, it returns the error along
// with a report of the frames before the damage.
func Run(options Options) (*Report, error) {
	reader, err := capread.Open(options.Paths)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }() // only read from

	storage, messages := nvmeof.New(), mpi.New()
	observers := []analysis.Observer{storage}
	if options.MPI {
		observers = append(observers, messages)
	}
	analyzer := analysis.New(analysis.Options{Observers: observers})
	readErr := feed(analyzer, reader)

	info := reader.Info()
	report := &Report{Result: analyzer.Finish(info), Files: info.Files, Comments: info.Comments, Warnings: info.Warnings}
	var findings []analysis.Finding
	report.NVMe, findings = storage.Finish()
	report.AddFindings(findings...)
	if options.MPI {
		report.MPI = messages.Finish()
	}
	if readErr != nil {
		if report.Frames == 0 {
			return nil, readErr
		}
		report.Warnings = append(report.Warnings, "only the frames before the damage were analysed: "+readErr.Error())
		return report, readErr
	}
	if len(options.Peer) > 0 {
		if report.Peer, err = peer.Compare(options.Paths, options.Peer); err != nil {
			return nil, err
		}
		if options.PeerRanOn {
			report.Peer.RemoteRanOn()
		}
		report.Lost = append([]peer.Lost{}, report.Peer.Lost...)
		other, err := Run(Options{Paths: options.Peer})
		if err != nil {
			return nil, err
		}
		report.addOtherEnd(other)
	}
	return report, nil
}

func feed(analyzer *analysis.Analyzer, reader *capread.Reader) error {
	var p roce.Packet
	for {
		record, err := reader.Next()
		switch {
		case err == nil && p.ParseWrapped(record.Link, record.Data):
			analyzer.Add(record, &p)
		case err == nil:
			analyzer.Add(record, nil)
		case errors.Is(err, io.EOF):
			return nil
		default:
			return err
		}
	}
}
