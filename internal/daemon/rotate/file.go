package rotate

import (
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/packet"
)

const (
	// frameAllowance covers a frame's block, its CM context, and the statistics that may follow.
	frameAllowance = 4 << 10
	// headerAllowance covers a header without its filter and QPs.
	headerAllowance = 4 << 10
)

// place is where one file is written. The daemon's is a *store.Pending.
type place interface {
	Create(h capfile.Header, size int64) (*capfile.Writer, error)
	ReserveAhead(total int64) error
	Displaced() bool
	Discard()
	Path() string
	Publish(compress bool) (path string, err error)
}

// destination is what differs between a Recording's files and a Series'.
type destination interface {
	begin(start time.Time) (place, error)
	// complete adds what the writer cannot know to a file that is about to be closed.
	complete(f *file, counts []capfile.Counts)
	take(closedFile)
}

// file is the capture file being written.
type file struct {
	pending place
	// bound is nil unless the file must never pass its limit.
	bound   *bound
	out     *capfile.Writer
	context *handshake.File
	counts  []capfile.Counts
	// limit and due are when to rotate; zero is never.
	limit      int64
	due        time.Time
	headerSize int64
	start      time.Time
	last       int64 // the newest frame's time
	// gaps are those that it tells of, merged. latestGap is the one that ends last.
	gaps      metadata
	latestGap packet.Gap
}

// openFile starts a file at a frame's time, with room for need bytes after its header.
func (w *writer) openFile(at, need int64) error {
	h, record := w.settings.header, w.settings.record
	h.Start = time.Unix(0, at)
	pending, err := w.destination.begin(h.Start)
	if err != nil {
		return err
	}
	h.QPs = w.options.QPs()
	f := &file{pending: pending, start: h.Start, limit: record.RotateSize, counts: make([]capfile.Counts, len(h.Interfaces))}
	if w.closingRoom > 0 {
		f.bound = &bound{reserved: w.closingRoom}
		h.QPs = f.bound.headerQPs(h.QPs, f.limit)
	}
	need += int64(len(h.Interfaces)*(headerAllowance+3*len(h.Filter)) + len(h.QPs)*qpBytes)
	if f.out, err = pending.Create(h, need); err != nil {
		return err
	}
	if record.RotateEvery > 0 {
		f.due = time.Now().Add(record.RotateEvery)
	}
	f.headerSize, f.context = f.out.Size(), w.memory.NewFile()
	if gap := w.latestGap; gap.To > at && int(gap.Interface) < len(f.counts) {
		gap.Frames = packet.Count{} // The file before has counted them.
		f.addGap(gap)
	}
	w.file = f
	return nil
}

// fits reports whether the file can take need more bytes. A file without a bound may always grow to twice
// its header's size, as a large QP table would otherwise leave room for only one frame.
func (f *file) fits(need int64) bool {
	if f.bound != nil {
		return need <= f.room()
	}
	size := f.out.Size()
	return f.limit == 0 || size+need <= f.limit || size < 2*f.headerSize
}

func (f *file) isDue() bool { return !f.due.IsZero() && !time.Now().Before(f.due) }

func (f *file) reserve(need int64) error { return f.pending.ReserveAhead(f.out.Size() + need) }

// addMetadata leaves room for a frame of that size.
func (f *file) addMetadata(m *metadata, frameSize int) {
	if f.bound != nil {
		f.trim(m, frameSize)
	}
	for i, l := range m.losses {
		f.out.AddDropped(uint16(i), l.dropped)
		f.counts[i].Matched += l.dropped + l.inGaps.Dropped
		f.counts[i].Missed.N += l.inGaps.Missed
		f.counts[i].ContextDropped += l.contextDropped
		for _, gap := range l.gaps {
			f.addGap(gap)
		}
	}
	f.out.AddQPs(m.qps)
	f.out.OmitQPs(m.qpsOmitted)
}

func (f *file) addGap(gap packet.Gap) {
	if f.bound != nil {
		f.bound.reserved += gapBytes
	}
	f.out.AddGap(gap)
	f.gaps.addGap(gap.Interface, gap)
	if gap.To > f.latestGap.To {
		f.latestGap = gap
	}
}

func (f *file) write(frame packet.Frame) {
	if f.bound != nil {
		f.admit(&frame)
	}
	if f.context.Concerns(&frame) {
		for _, message := range f.context.Before(&frame) {
			if int(message.Interface) >= len(f.counts) {
				message.Interface = frame.Interface
			}
			f.out.WriteContext(message, frame.Time)
		}
	}
	f.counts[frame.Interface].Matched += 1 + uint64(frame.Dropped)
	f.last = frame.Time
	f.out.WriteFrames([]packet.Frame{frame})
}

// closeFile ends the file, if there is one, and hands it to the publisher.
func (w *writer) closeFile() {
	f := w.file
	if f == nil {
		return
	}
	w.file, w.latestGap = nil, f.latestGap
	f.context.Close()
	counts := slices.Clone(f.counts)
	for i := range counts {
		counts[i].ContextEvicted = w.memory.Evicted() - w.evicted
	}
	w.destination.complete(f, counts)
	err := f.out.Close(time.Unix(0, max(f.last, time.Now().UnixNano())), counts)
	if err != nil {
		w.fail(err)
	}
	written, context := f.out.Written()
	closed := closedFile{pending: f.pending, compress: w.settings.record.Compress, frames: written, context: context, losses: f.allLoss()}
	if written == 0 && err != nil {
		w.unwritten.addLosses(closed.losses, len(counts))
		f.pending.Discard()
		return
	}
	if f.out.Complete() || f.out.Format() == capfile.Pcap {
		w.evicted = w.memory.Evicted()
	} else {
		w.carryOverLoss(f, closed.losses)
	}
	w.filed += written
	w.updateAccounts() // before the publisher can take the frames off them
	w.destination.take(closed)
}

// allLoss returns what is lost if the whole file is.
func (f *file) allLoss() []loss {
	losses := make([]loss, len(f.counts))
	for i, c := range f.counts {
		losses[i] = loss{c.Matched, c.ContextDropped, capfile.GapLoss{Missed: c.Missed.N}, f.gaps.on(uint16(i)).gaps}
	}
	return losses
}

// carryOverLoss passes the loss of a file that ended without statistics on to the next file. It leaves in all only
// the file's own frames.
func (w *writer) carryOverLoss(f *file, all []loss) {
	carried := slices.Clone(all)
	for i := range all {
		all[i] = loss{dropped: f.out.WrittenOn(uint16(i))}
		carried[i].dropped -= all[i].dropped
		carried[i].gaps = f.out.WaitingGaps(uint16(i))
	}
	w.unwritten.addLosses(carried, len(carried))
}
