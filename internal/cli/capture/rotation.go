package capture

import (
	"fmt"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/daemon/rotate"
	"github.com/rocecap/rocecap/internal/text"
)

// Rotation says when to start another file, and how many to keep. 0 is no limit.
type Rotation struct {
	// Names is nil without rotation.
	Names *fileset.Names
	Size  int64
	Every time.Duration
	Keep  int
}

func (j Job) openFiles() (*fileset.Set, error) {
	if j.Rotation.Names == nil {
		return nil, nil //nolint:nilnil // There is no set without rotation.
	}
	return fileset.Open(j.Rotation.Names, j.Rotation.Keep)
}

func (s *Session) openSeries(header capfile.Header) error {
	r := s.job.Rotation
	options := rotate.SeriesOptions{
		Files: s.files, Format: s.job.Format, Header: header, Size: r.Size, Every: r.Every,
		NoContext: s.job.Sink.NoContext, QPs: s.source.QPs, Stats: s.source.Stats,
	}
	if s.job.Request.QPs != nil && len(s.source.Ports()) > 0 {
		options.Counters = s.risenCounters
	}
	series, err := rotate.NewSeries(options)
	if err == nil {
		s.sink = output.NewSeries(series, header.Interfaces, s.job.Sink)
	}
	return err
}

// announceRotation says what will be deleted, before it is.
func (s *Session) announceRotation() {
	r := s.job.Rotation
	if r.Keep == 0 {
		return
	}
	if r.Size == 0 && s.job.Duration == 0 && s.job.Sink.Limit == 0 {
		s.job.Console.Line(fmt.Sprintf("keeping the newest %s until stopped: to stop after that many as tcpdump does, use --duration in place of -W", text.Count(r.Keep, "file")))
	}
	if n := s.files.Inherited(); n > 0 {
		s.job.Console.Line(fmt.Sprintf("-W also counts %s of an earlier capture with this name, and deletes the oldest first: rename a file to keep it", text.Count(n, "file")))
	}
	if s.files.Unmarked() {
		s.job.Console.Line("this file system has no extended attributes to mark the files with, so -W does not count those of other runs")
	}
}
