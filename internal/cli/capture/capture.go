// Package capture runs one capture from start to summary.
package capture

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/sink"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

// Stdout is the path that stands for standard output.
const Stdout = "-"

// Job is a capture to run.
type Job struct {
	// Request has one selection.
	Request source.Request
	// Path is the file to write, or Stdout. If it is empty, frames are printed.
	Path   string
	Format capfile.Format
	Sink   sink.Options
	// StatsPath is where the totals go as JSON, if anywhere.
	StatsPath string
	// Duration is how long to capture, or 0 for no limit.
	Duration time.Duration
	// Output takes the data, and Console the messages.
	Output  io.Writer
	Console *Console
}

func (j Job) selection() source.Selection { return j.Request.Selections[0] }

// Session is a capture that has started: from now on no frame is missed.
type Session struct {
	job      Job
	source   packet.Source
	sink     sink.Sink
	output   output
	file     *capfile.Writer // nil for text
	counters counterBaseline
}

// Start opens the source and only then the output, so that a failed start
// neither leaves a file nor empties one.
func Start(ctx context.Context, job Job) (_ *Session, err error) {
	if err := job.checkStatsPath(); err != nil {
		return nil, err
	}
	output, err := job.prepareOutput(ctx)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			output.close()
		}
	}()
	start := time.Now()
	// A failed start gets one line, so the notices wait until it has succeeded.
	job.Console.hold()
	job.Request.Notify = job.Console.Line
	job.Request.QPTable = job.Path != "" && job.Format == capfile.Pcapng
	src, err := source.Open(job.Request)
	if err != nil {
		return nil, err
	}
	out, file, err := job.openSink(output, src, start)
	if err != nil {
		_ = src.Close()
		return nil, err
	}
	session := &Session{job: job, source: src, sink: out, output: output, file: file}
	if job.Request.QPTable {
		session.counters = readBaseline(src.Ports())
	}
	job.Console.release()
	job.announce(src.Interfaces())
	return session, nil
}

func (j Job) announce(interfaces []packet.Interface) {
	var names []string
	for _, i := range interfaces {
		names = append(names, i.Name+" ("+i.Source+")")
		for _, note := range i.Notes {
			j.Console.Line(i.Name + ": " + note)
		}
	}
	j.Console.Line("capturing on " + strings.Join(names, ", ") + ", snap " + j.selection().Snap.String())
}

// Run moves frames until the context ends or a limit is reached, closes
// everything and prints the summary. The totals are valid even with an error.
func (s *Session) Run(ctx context.Context) (sink.Totals, error) {
	if s.job.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.job.Duration)
		defer cancel()
	}
	// From its own goroutine, so that the hooks come off even while the output blocks.
	stopped := make(chan error, 1)
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { stopped <- s.source.Stop() })

	pumpErr := s.pump()
	stop()
	stopErr := <-stopped
	stats, statsErr := s.source.Stats()
	if risen := s.counters.risen(); len(risen) > 0 {
		s.file.AddCounters(risen)
	}
	totals, sinkErr := s.sink.Close(stats)
	closeErr := s.source.Close()

	s.output.close()

	s.job.Console.summarize(totals, s.job.Path)
	if pumpErr == nil && sinkErr == nil {
		for _, hint := range hints(totals, s.job.selection().Filter.String()) {
			s.job.Console.Line(hint)
		}
	}
	failure := cmp.Or(UnlessClosedPipe(pumpErr), UnlessClosedPipe(sinkErr), stopErr, statsErr, closeErr)
	return totals, errors.Join(failure, s.job.writeStats(totals))
}

func (s *Session) pump() error {
	var batch packet.Batch
	for !s.sink.Full() {
		if err := s.source.Read(&batch); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.sink.Write(&batch); err != nil {
			return err
		}
		s.job.Console.tellGaps(batch.Gaps, s.source.Interfaces())
		if len(batch.Frames) == 0 && s.output.readerGone() {
			return syscall.EPIPE
		}
		if s.job.Path != "" && s.job.Console.wantsProgress() {
			if stats, err := s.source.Stats(); err == nil {
				s.job.Console.progress(stats, s.sink.Progress().Written)
			}
		}
	}
	return nil
}

// UnlessClosedPipe drops the error of a reader that has gone, as after `| head`.
func UnlessClosedPipe(err error) error {
	if errors.Is(err, syscall.EPIPE) {
		return nil
	}
	return err
}
