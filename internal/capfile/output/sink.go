// Package output takes a source's batches to a capture file or to text, and
// keeps the accounts: every matched frame is either written or dropped.
package output

import (
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/packet"
)

// flushInterval, plus two waits of packet.MaxWait, is within the 200 ms in
// which a lone frame must reach the reader.
const flushInterval = 50 * time.Millisecond

// Sink consumes the frames that match a source's first filter. It belongs to one goroutine.
type Sink interface {
	// Write takes every batch, empty ones too, since that is when it flushes.
	// Its errors wrap the system's: a closed pipe is syscall.EPIPE.
	Write(batch *packet.Batch) error
	// Full reports whether the limit is reached.
	Full() bool
	// Progress returns the totals so far, without those that only the source knows.
	Progress() Totals
	// Close ends the output. stats are the source's final ones, or nil if it
	// has none to give. The totals are valid even with an error.
	Close(stats []packet.Stats) (Totals, error)
	// CloseStretch is Close for a stretch of a source's frames, whose loss is what its frames and gaps have told of.
	// knowsMissed says whether the source counted the frames that it missed in that time.
	CloseStretch(knowsMissed bool) (Totals, error)
}

// Options are the choices that all sinks share.
type Options struct {
	// Limit is how many frames to write, or 0 for all.
	Limit uint64
	// NoContext keeps CM messages that did not match out of a pcapng file.
	NoContext bool
}

// output is where frames go. It keeps its first error, and writes nothing after it.
type output interface {
	WriteFrames(frames []packet.Frame)
	AddDropped(index uint16, n uint64)
	AddGap(gap packet.Gap)
	AddQPs(qps []packet.QP)
	Flush() error
	Err() error
	Written() (frames, context uint64)
	Close(end time.Time, counts []capfile.Counts) error
}

// Series is an output of several files, which supplies their CM context itself.
type Series interface {
	output
	// Observe takes the frames that did not match.
	Observe(f *packet.Frame)
	// Evicted counts the handshakes forgotten for want of room.
	Evicted() uint64
}

type sink struct {
	series      Series // out, if it is one and has context
	out         output
	interfaces  []packet.Interface
	limit       uint64
	taken, gaps uint64
	accounts    []account
	lastFlush   time.Time
	context     *handshakes // nil when context is off
}

// handshakes supplies a pcapng file with CM context.
type handshakes struct {
	memory *handshake.Memory
	file   *handshake.File
	writer *capfile.Writer
}

// NewFile returns a sink that writes to w, and closes it in Close.
func NewFile(w *capfile.Writer, o Options) Sink {
	s := newSink(w, w.Interfaces(), o)
	if w.Format() == capfile.Pcapng && !o.NoContext {
		memory := handshake.NewMemory(handshake.DefaultCapacity, w.Interfaces())
		s.context = &handshakes{memory: memory, file: memory.NewFile(), writer: w}
	}
	return s
}

// NewSeries returns a sink that writes to a series, and closes it in Close.
func NewSeries(series Series, interfaces []packet.Interface, o Options) Sink {
	s := newSink(series, interfaces, o)
	if !o.NoContext {
		s.series = series
	}
	return s
}

func newSink(out output, interfaces []packet.Interface, o Options) *sink {
	return &sink{out: out, interfaces: interfaces, limit: o.Limit, accounts: make([]account, len(interfaces))}
}

func matches(f *packet.Frame) bool { return f.Filters&1 != 0 }

func (s *sink) Full() bool { return s.limit != 0 && s.taken >= s.limit }

func (s *sink) Write(batch *packet.Batch) error {
	s.out.AddQPs(batch.QPs) // also past the limit, as they may own frames within it
	if !s.Full() {
		frames, last := s.withinLimit(batch.Frames)
		for _, gap := range batch.Gaps {
			if last == nil || gap.From <= last.Time {
				s.out.AddGap(gap)
				s.accounts[gap.Interface].inGaps.Add(gap)
				s.gaps++
			}
		}
		s.writeFrames(frames)
	}
	if now := time.Now(); now.Sub(s.lastFlush) >= flushInterval {
		s.lastFlush = now
		return s.out.Flush()
	}
	return s.out.Err()
}

// withinLimit cuts frames after the one that reaches the limit, and returns that one too, or nil.
func (s *sink) withinLimit(frames []packet.Frame) ([]packet.Frame, *packet.Frame) {
	room := s.limit - s.taken
	if s.limit == 0 || room > uint64(len(frames)) {
		return frames, nil
	}
	for i := range frames {
		if matches(&frames[i]) {
			if room--; room == 0 {
				return frames[:i+1], &frames[i]
			}
		}
	}
	return frames, nil
}

// writeFrames hands the output whole runs of matched frames.
func (s *sink) writeFrames(frames []packet.Frame) {
	run := 0
	for i := range frames {
		f := &frames[i]
		a := &s.accounts[f.Interface]
		a.dropped += uint64(f.Dropped)
		if !matches(f) {
			s.out.WriteFrames(frames[run:i])
			run = i + 1
			s.skip(f)
			continue
		}
		a.taken++
		s.taken++
		if c := s.context; c != nil && c.file.Concerns(f) {
			c.memory.Observe(f)
			for _, message := range c.file.Before(f) {
				s.out.WriteFrames(frames[run:i])
				run = i
				c.writer.WriteContext(message, f.Time)
			}
		}
	}
	s.out.WriteFrames(frames[run:])
}

// skip leaves out an unmatched frame, but records the loss before it and its part in a handshake.
func (s *sink) skip(f *packet.Frame) {
	s.out.AddDropped(f.Interface, uint64(f.Dropped))
	if s.context != nil {
		s.context.memory.Observe(f)
	} else if s.series != nil {
		s.series.Observe(f)
	}
}
