package rotate

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"time"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/fileset"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/text"
	"github.com/rocecap/rocecap/packet"
)

const (
	// counterInterval spaces the readings of counters, which cost firmware commands, however short the files are.
	counterInterval = time.Second
	// counterBytes covers a counter's two samples, and counterRoom is the most that a file keeps free for them.
	counterBytes = 384
	counterRoom  = 64 << 10
)

// ErrTooSmall is the refusal of a size that leaves no room for frames.
var ErrTooSmall = errors.New("the files are too small")

// SeriesOptions describe a Series. Its functions are called on the Series' goroutine.
type SeriesOptions struct {
	Files  *fileset.Set
	Format capfile.Format
	// Each file has its own Start and QPs.
	Header capfile.Header
	// No file passes Size bytes, or is open for longer than Every. 0 is no limit.
	Size  int64
	Every time.Duration
	// NoContext keeps a file from repeating the handshakes of earlier ones.
	NoContext bool
	QPs       func() []packet.QP
	// Stats returns the source's counts so far.
	Stats func() ([]packet.Stats, error)
	// Counters, unless nil, returns those that have risen since its last call.
	Counters func() []capfile.Counter
}

// Series is one capture's rotating files, as an output.Series. It has no queue, so it loses no frame: a slow disk holds
// up the source, which counts what it drops. It keeps its first error, and writes nothing after it.
type Series struct {
	options SeriesOptions
	writer  writer
	// told is the loss and the frames that the writer has had, and filed what the closed files say.
	told, filed []capfile.Counts
	// final are the capture's counts, once it has ended.
	final   []capfile.Counts
	context uint64
	// counters wait for a file with room.
	counters   []capfile.Counter
	countersAt time.Time
}

// NewSeries makes no file before the first frame or loss.
func NewSeries(o SeriesOptions) (*Series, error) {
	interfaces := len(o.Header.Interfaces)
	o.Header.QPs = nil
	s := &Series{options: o, told: make([]capfile.Counts, interfaces), filed: make([]capfile.Counts, interfaces)}
	w := &s.writer
	w.options, w.destination, w.accounts = Options{QPs: o.QPs}, s, new(accounts)
	w.log, w.memory = slog.New(slog.DiscardHandler), handshake.NewMemory(handshake.DefaultCapacity, nil)
	w.noContext = o.NoContext || o.Format == capfile.Pcap
	w.apply(newSettings(o.Header, config.Record{RotateSize: o.Size, RotateEvery: o.Every}))

	trial, err := capfile.NewWriter(io.Discard, o.Format, o.Header)
	if err != nil || o.Size == 0 {
		return s, err
	}
	w.closingRoom = int64(interfaces * statisticsBytes)
	// The other half is for QPs and counters.
	if least := 2 * (trial.Size() + w.closingRoom + frameAllowance + minFrameRoom); o.Size < least {
		return nil, fmt.Errorf("%w: %s cannot hold this capture's header, statistics and a frame; make them at least %dK", ErrTooSmall, text.Size(o.Size), least>>10+1)
	}
	if o.Counters != nil {
		w.closingRoom += min(o.Size/16, counterRoom)
	}
	return s, nil
}

// WriteFrames takes frames that matched.
func (s *Series) WriteFrames(frames []packet.Frame) {
	w := &s.writer
	for i := range frames {
		f := &frames[i]
		// Frames that waited in the source's buffer go by their own times.
		if w.file != nil && s.options.Every > 0 && f.Time-w.file.start.UnixNano() >= int64(s.options.Every) {
			s.rotate()
		}
		s.told[f.Interface].Matched += 1 + uint64(f.Dropped)
		w.takeFrame(f)
	}
}

// Observe takes a frame that did not match, which may be part of a handshake.
func (s *Series) Observe(f *packet.Frame) {
	if !s.writer.noContext {
		s.writer.memory.Observe(f)
	}
}

// Evicted counts the handshakes forgotten for want of room.
func (s *Series) Evicted() uint64 { return s.writer.memory.Evicted() }

// AddDropped records frames that the source lost.
func (s *Series) AddDropped(index uint16, n uint64) {
	if n > 0 {
		s.told[index].Matched += n
		s.writer.unwritten.on(index).dropped += n
	}
}

// AddGap records a stretch of possible loss.
func (s *Series) AddGap(gap packet.Gap) {
	var m metadata
	m.addGap(gap.Interface, gap)
	lost := &m.on(gap.Interface).inGaps
	lost.Add(gap)
	s.told[gap.Interface].Matched += lost.Dropped
	s.told[gap.Interface].Missed.N += lost.Missed
	s.writer.takeMetadata(&m)
}

// AddQPs records QPs that have appeared or changed.
func (s *Series) AddQPs(qps []packet.QP) { s.writer.unwritten.addQPs(qps) }

// Flush writes out what is buffered, and ends a file whose time is up.
func (s *Series) Flush() error {
	w := &s.writer
	if w.file != nil && (w.file.isDue() || w.isDisplaced()) {
		s.rotate()
	}
	if w.file != nil && w.file.out.Flush() != nil {
		w.closeFile()
	}
	return w.failure
}

// rotate ends the file with what has happened since its last frame.
func (s *Series) rotate() {
	w := &s.writer
	if w.file.fits(w.unwritten.needWithin(s.options.Size, 0)) {
		w.writeMetadata(0)
	}
	w.closeFile()
}

// Err returns the first error.
func (s *Series) Err() error { return s.writer.failure }

// Written counts the frames of all the files, and apart from them the context frames.
func (s *Series) Written() (frames, context uint64) {
	if f := s.writer.file; f != nil {
		_, context = f.out.Written()
	}
	return s.writer.written(), s.context + context
}

// Close ends the last file, which gets all of the capture's counts that no other has.
func (s *Series) Close(_ time.Time, counts []capfile.Counts) error {
	w := &s.writer
	s.final, s.countersAt = counts, time.Time{}
	for i, c := range counts {
		l := w.unwritten.on(uint16(i))
		l.dropped += beyond(c.Matched, s.told[i].Matched)
		l.inGaps.Missed += beyond(c.Missed.N, s.told[i].Missed.N)
	}
	if s.options.Format == capfile.Pcap { // It cannot tell of loss, so loss starts no file.
		w.unwritten = metadata{}
	}
	w.closeLastFile()
	return w.failure
}

func beyond(total, part uint64) uint64 { return total - min(part, total) }

func (s *Series) begin(start time.Time) (place, error) {
	file, err := s.options.Files.Begin(start)
	return setFile{file, s.options.Format}, err
}

// complete gives the file its share of the source's counts. Matched frames that still wait are left for their own files.
func (s *Series) complete(f *file, counts []capfile.Counts) {
	stats, _ := s.options.Stats() // Without them the counts are unknown, and the next file has them.
	for i := range min(len(counts), len(stats)) {
		c, filed, st := &counts[i], &s.filed[i], &stats[i]
		filed.Matched += c.Matched
		waiting := beyond(st.Matched[0], filed.Matched)
		if s.final != nil {
			waiting = 0
		}
		c.Seen = packet.Exactly(beyond(st.Seen, waiting+filed.Seen.N))
		c.RoCE = packet.Exactly(beyond(st.RoCE, waiting+filed.RoCE.N))
		c.Missed.Known = st.Missed.Known
		if !s.writer.noContext {
			c.ContextDropped = beyond(st.ContextDropped, filed.ContextDropped)
		}
		filed.Seen.N, filed.RoCE.N, filed.ContextDropped = filed.Seen.N+c.Seen.N, filed.RoCE.N+c.RoCE.N, filed.ContextDropped+c.ContextDropped
	}
	if f.bound != nil {
		f.out.OmitQPs(f.bound.unused)
	}
	s.addCounters(f)
}

func (s *Series) addCounters(f *file) {
	if s.options.Counters == nil {
		return
	}
	if len(s.counters) == 0 && time.Since(s.countersAt) >= counterInterval {
		s.counters, s.countersAt = s.options.Counters(), time.Now()
	}
	n := len(s.counters)
	if f.bound != nil {
		n = min(n, int((max(f.room(), 0)+min(f.limit/16, counterRoom))/counterBytes))
	}
	f.out.AddCounters(s.counters[:n])
	s.counters = s.counters[n:]
}

func (s *Series) take(f closedFile) {
	s.context += f.context
	if path, err := f.pending.Publish(false); err != nil {
		s.writer.fail(err)
	} else {
		s.options.Files.End(path, f.frames)
	}
}

// setFile is a place in a fileset.Set. It has its name from the start, and needs no room set aside.
type setFile struct {
	*fileset.File
	format capfile.Format
}

func (f setFile) Create(h capfile.Header, _ int64) (*capfile.Writer, error) {
	return f.File.Create(f.format, h)
}
func (setFile) ReserveAhead(int64) error { return nil }

func (f setFile) Publish(bool) (string, error) {
	err := f.File.Publish()
	return f.Path(), err
}
