// Package capture runs one capture from start to summary.
package capture

import (
	"cmp"
	"context"
	"errors"
	"io"
	"syscall"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/host/counters"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/internal/version"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
)

// Job is a capture to run.
type Job struct {
	// Request has one selection.
	Request source.Request
	// Path is the file to write, or pipe.Stdout. If it is empty, frames are printed.
	Path   string
	Format capfile.Format
	// Rotation, unless it is zero, makes Path the name of a set of files.
	Rotation Rotation
	Sink     output.Options
	// StatsPath is where the totals go as JSON, if anywhere.
	StatsPath string
	// Duration is how long to capture, or 0 for no limit.
	Duration time.Duration
	// Observe, if set, sees each batch before it is written.
	Observe func(*packet.Batch)
	// Output takes the data, and Console the messages.
	Output  io.Writer
	Console *console.Console
}

func (j Job) selection() source.Selection { return j.Request.Selections[0] }

// Session is a capture that has started: from now on no frame is missed.
type Session struct {
	job      Job
	source   *source.Live
	sink     output.Sink
	output   *pipe.Output
	file     *capfile.Writer // nil for text, and with rotation
	files    *fileset.Set    // nil without rotation
	samplers []*counters.Sampler
	// gapReasons are those that have been printed.
	gapReasons []string
	// zoneEnd is when the zone that was named ends, or zero.
	zoneEnd time.Time
}

// Start opens the source and only then the output, so that a failed start
// neither leaves a file nor empties one.
func Start(ctx context.Context, job Job) (_ *Session, err error) {
	if err := job.checkStatsPath(); err != nil {
		return nil, err
	}
	output, err := pipe.OpenOutput(ctx, cmp.Or(job.Path, pipe.Stdout), job.Output, job.Console.Line)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			output.Close()
		}
	}()
	files, err := job.openFiles()
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil && files != nil {
			files.Close()
		}
	}()
	start := time.Now()
	// A failed start gets one line, so the notices wait until it has succeeded.
	job.Console.Hold()
	job.Request.Notify = job.Console.Line
	if job.Path != "" && job.Format == capfile.Pcapng {
		job.Request.QPs = new(qp.Host)
	}
	src, err := source.Open(job.Request)
	if err != nil {
		return nil, err
	}
	session := &Session{job: job, source: src, output: output, files: files}
	if err := session.openSink(start); err != nil {
		_ = src.Close()
		return nil, err
	}
	if job.Request.QPs != nil {
		for _, port := range src.Ports() {
			session.samplers = append(session.samplers, counters.NewSampler(rdma.Target{Port: port}))
		}
		session.risenCounters() // takes the baselines
	}
	session.announceRotation()
	session.nameZone()
	job.Console.Release()
	job.Console.Line("capturing on " + source.Describe(src.Interfaces()) + ", snap " + job.selection().Snap.String())
	return session, nil
}

func (s *Session) openSink(start time.Time) (err error) {
	if s.job.Path == "" {
		s.sink = output.NewText(s.output.Stream, s.source.Interfaces(), s.job.Sink)
		return nil
	}
	header := capfile.Header{
		Interfaces:  s.source.Interfaces(),
		QPs:         s.source.QPs(),
		Filter:      s.job.selection().Filter.String(),
		Snap:        s.job.selection().Snap,
		Application: version.Application(),
		Start:       start,
	}
	if s.files != nil {
		return s.openSeries(header)
	}
	if s.file, err = s.output.Create(s.job.Format, header); err == nil {
		s.sink = output.NewFile(s.file, s.job.Sink)
	}
	return err
}

// Run moves frames until the context ends or a limit is reached, closes
// everything and prints the summary. The totals are valid even with an error.
func (s *Session) Run(ctx context.Context) (output.Totals, error) {
	if s.job.Duration > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.job.Duration)
		defer cancel()
	}
	// Stop on another goroutine, so that the source detaches even while the output blocks.
	stopped := make(chan error, 1)
	ctx, stop := context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { stopped <- s.source.Stop() })

	copyErr := s.copyFrames()
	stop()
	stopErr := <-stopped
	stats, statsErr := s.source.Stats()
	var lastErr error
	if s.job.Request.QPs != nil {
		if s.file != nil {
			s.file.AddCounters(s.risenCounters())
		}
		lastErr = s.sink.Write(&packet.Batch{QPs: s.source.LastQPs()})
	}
	totals, sinkErr := s.sink.Close(stats)
	closeErr := s.source.Close()

	s.output.Close()
	var kept *fileset.Kept
	if s.files != nil {
		kept = new(s.files.Close())
	}

	s.job.Console.Line(summary(totals) + whereabouts(s.job.Path, kept))
	if copyErr == nil && sinkErr == nil {
		for _, hint := range hints(totals, s.job.selection().Filter.String()) {
			s.job.Console.Line(hint)
		}
	}
	failure := cmp.Or(pipe.UnlessClosed(copyErr), pipe.UnlessClosed(lastErr), pipe.UnlessClosed(sinkErr), stopErr, statsErr, closeErr)
	return totals, errors.Join(failure, s.job.writeStats(totals, kept))
}

// risenCounters returns the ports' counters that have gone up since the last call.
func (s *Session) risenCounters() (risen []capfile.Counter) {
	for _, sampler := range s.samplers {
		moves, _ := sampler.Rises(time.Now()) // The capture is worth having without them.
		for _, m := range moves {
			risen = append(risen, capfile.Counter{Port: m.Port, Name: m.Name, Samples: []capfile.Sample{m.Before, m.After}})
		}
	}
	return risen
}

func (s *Session) copyFrames() error {
	var batch packet.Batch
	for !s.sink.Full() {
		if err := s.source.Read(&batch); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if s.job.Observe != nil {
			s.job.Observe(&batch)
		}
		if err := s.sink.Write(&batch); err != nil {
			return err
		}
		s.reportGaps(batch.Gaps)
		if !s.zoneEnd.IsZero() && time.Now().After(s.zoneEnd) {
			s.nameZone()
		}
		if len(batch.Frames) == 0 && s.output.ReaderGone() {
			return syscall.EPIPE
		}
		if s.job.Path != "" && s.job.Console.WantsProgress() {
			if stats, err := s.source.Stats(); err == nil {
				s.job.Console.Progress(progress(stats, s.sink.Progress().Written))
			}
		}
	}
	return nil
}
