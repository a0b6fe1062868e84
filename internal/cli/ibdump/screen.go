package ibdump

import (
	"fmt"
	"sync/atomic"
	"time"

	"github.com/rocecap/rocecap/internal/cli/console"
	"github.com/rocecap/rocecap/internal/cli/pipe"
	"github.com/rocecap/rocecap/internal/source"
	"github.com/rocecap/rocecap/packet"
)

const (
	progressInterval = time.Second
	// maxGapLines keeps an overloaded capture from flooding the terminal too.
	maxGapLines = 10
	clockLayout = "15:04:05.000000"

	// Scripts look for these two, so they have ibdump's form and go to its streams.
	readyLine      = "Ready to capture (Press ^c to stop):"
	capturedFormat = "Captured:  %8d packets, %8d bytes"
)

// screen tells the user what happens. Classic pcap has no place for loss, so this is its only record.
type screen struct {
	job           Job
	console       *console.Console
	frames, bytes atomic.Uint64
	// midLine is set while the line of progress has no newline after it.
	midLine  atomic.Bool
	done     chan struct{}
	gapCount int
	// gapFrames sums the gaps whose size is known.
	gapFrames uint64
}

func newScreen(job Job) *screen {
	job.Silent = job.Silent || job.Path == pipe.Stdout
	return &screen{job: job, console: console.New(job.Stderr), done: make(chan struct{})}
}

// line may be called from any goroutine.
func (s *screen) line(text string) {
	s.endProgressLine()
	s.console.Line(text)
}

func (s *screen) endProgressLine() {
	if s.midLine.Swap(false) {
		_, _ = fmt.Fprintln(s.job.Stderr)
	}
}

func (s *screen) start(interfaces []packet.Interface) {
	s.line("capturing on " + source.Describe(interfaces) + " to " + s.job.Path)
	if !s.job.Silent {
		_, _ = fmt.Fprintln(s.job.Stdout, readyLine)
		go s.showProgress()
	}
}

// showProgress has its own goroutine, so that a stdout that nobody reads costs no frames.
func (s *screen) showProgress() {
	ticker := time.NewTicker(progressInterval)
	defer ticker.Stop()
	terminal := console.IsTerminal(s.job.Stdout)
	for shown := uint64(0); ; {
		select {
		case <-s.done:
			return
		case <-ticker.C:
		}
		if frames := s.frames.Load(); frames != shown {
			shown = frames
			text := fmt.Sprintf(capturedFormat, frames, s.bytes.Load())
			if terminal {
				s.midLine.Store(true)
				_, _ = fmt.Fprint(s.job.Stdout, "\r", text)
			} else {
				_, _ = fmt.Fprintln(s.job.Stdout, text)
			}
		}
	}
}

// count leaves each frame's first headerLen bytes out.
func (s *screen) count(frames []packet.Frame, headerLen int) {
	var bytes uint64
	for i := range frames {
		bytes += uint64(max(int(frames[i].Length), len(frames[i].Data), headerLen) - headerLen)
	}
	s.bytes.Add(bytes)
	s.frames.Add(uint64(len(frames)))
}

func (s *screen) gaps(gaps []packet.Gap) {
	for _, gap := range gaps {
		if gap.Frames.Known {
			s.gapFrames += gap.Frames.N
		}
		if s.gapCount++; s.gapCount <= maxGapLines {
			s.line(fmt.Sprintf("gap from %s to %s: %s (frames lost: %s)",
				time.Unix(0, gap.From).Format(clockLayout), time.Unix(0, gap.To).Format(clockLayout+" MST"), gap.Reason, gap.Frames))
		}
	}
}

func (s *screen) finish(written uint64, missed packet.Count, full bool) {
	close(s.done)
	s.endProgressLine()
	if full {
		s.line("stopped, since the memory of -M is full")
	}
	frames := s.frames.Load()
	_, _ = fmt.Fprintf(s.job.Stderr, capturedFormat+"\n", frames, s.bytes.Load())
	summary := fmt.Sprintf("%d written, %d dropped, %s missed", written, frames-written, missed)
	if !missed.Known && s.gapFrames > 0 {
		summary += fmt.Sprintf(" (at least %d)", s.gapFrames)
	}
	if s.gapCount > 0 {
		summary += fmt.Sprintf("; gaps: %d", s.gapCount)
	}
	s.line(summary)
	if missed.N > 0 || s.gapFrames > 0 {
		s.line("the capture, not the network, lost the missed frames: try a larger -b, or -M or -p")
	}
}
