package incident

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"os"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/sink"
	"github.com/rocecap/rocecap/internal/store"
	"github.com/rocecap/rocecap/packet"
)

// Upper estimates of what things take in the file.
const (
	frameBytes   = 48
	droppedBytes = 12
	commentBytes = 256 // a gap's, a context frame's or a QP's
	sampleBytes  = 72
	// closingBytes is always held back, for the statistics, a few QPs and a short JSON file.
	closingBytes = 64 << 10
	// reserveStep spares the store a call for each frame.
	reserveStep = 256 << 10
	// keptWhenShort is how many QPs stay when room is short.
	keptWhenShort = 16
)

// captureFile is an incident's pcapng file while it grows.
type captureFile struct {
	pending *store.Pending
	writer  *capfile.Writer
	sink    sink.Sink
	// context has the CM messages that are not yet due.
	context []packet.Frame
	out     packet.Batch
	// size is no less than the file's.
	size, reserved int64
	// noRoom ends the writing of frames, and lost then has the stretch and the number that are left out.
	noRoom error
	lost   []loss
}

type loss struct {
	from, to int64
	frames   uint64
}

func create(job *Job) (*captureFile, error) {
	pending, err := job.Store.BeginBorrowed(job.Policy, job.ID, job.First.Time)
	if err != nil {
		return nil, err
	}
	header := job.Header
	if len(header.Interfaces) == 0 { // the source has never been open
		header.Interfaces = []packet.Interface{{Name: job.Policy, Source: "none", Link: packet.LinkEthernet}}
	}
	header.Comments = append(slices.Clip(header.Comments), "Incident "+pending.ID()+": "+job.First.String())
	c := &captureFile{pending: pending, context: job.Context, lost: make([]loss, len(header.Interfaces))}
	if err = c.reserve(int64(2*len(header.Filter) + commentBytes*(len(header.QPs)+4*len(header.Interfaces)))); err == nil {
		c.writer, err = capfile.Create(pending.Path(), capfile.Pcapng, header)
	}
	if err != nil {
		pending.Discard()
		return nil, err
	}
	c.sink = sink.NewFile(c.writer, sink.Options{})
	return c, nil
}

// reserve makes room for n more bytes. It asks for a step more than that, but does not insist.
func (c *captureFile) reserve(n int64) error {
	if need := c.size + n + closingBytes; need > c.reserved {
		var err error
		for step := int64(reserveStep); ; step /= 8 {
			if err = c.pending.Reserve(need + step); err == nil {
				c.reserved = need + step
				break
			}
			if step < 8<<10 {
				return err
			}
		}
	}
	c.size += n
	return nil
}

func readAll(snapshot *recorder.Snapshot, take func(*packet.Batch)) error {
	var batch packet.Batch
	for {
		switch err := snapshot.Read(&batch); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
		take(&batch)
	}
}

func (c *captureFile) write(batch *packet.Batch) {
	c.out.Reset()
	last := uint16(len(c.lost) - 1) // frames may be from before the source was opened anew
	for _, gap := range batch.Gaps {
		gap.Interface = min(gap.Interface, last)
		if c.fits(commentBytes) {
			c.out.Gaps = append(c.out.Gaps, gap)
		} else {
			c.lost[gap.Interface].add(gap.From, gap.To, 0)
		}
	}
	for _, f := range batch.Frames {
		f.Interface = min(f.Interface, last)
		c.mergeContext(&f, last)
		if c.fits(sizeOf(&f)) {
			c.out.Frames = append(c.out.Frames, f)
		} else {
			c.lost[f.Interface].add(f.Time, f.Time, uint64(f.Dropped)+uint64(f.Filters&1))
		}
	}
	_ = c.sink.Write(&c.out) // the writer keeps its error for Close, and counts the frames that it costs
}

// mergeContext shows the sink the messages up to f, so that it knows each connection as it was at that time.
func (c *captureFile) mergeContext(f *packet.Frame, last uint16) {
	for len(c.context) > 0 && c.context[0].Time <= f.Time {
		message := c.context[0]
		c.context = c.context[1:]
		message.Interface, message.Filters, message.Dropped = min(message.Interface, last), 0, 0
		if message.Time != f.Time || !bytes.Equal(message.Data, f.Data) {
			c.out.Frames = append(c.out.Frames, message)
			c.size += sizeOf(&message) // few of them are written: fits corrects this before it gives up
		}
	}
}

func sizeOf(f *packet.Frame) int64 {
	size := int64(frameBytes + len(f.Data))
	if f.Dropped > 0 {
		size += droppedBytes
	}
	if f.Filters&1 == 0 {
		size += commentBytes
	}
	return size
}

// fits makes room for n bytes, unless room has run out before.
func (c *captureFile) fits(n int64) bool {
	if c.noRoom == nil && c.reserve(n) != nil {
		_ = c.sink.Write(&c.out) // as in write
		c.out.Reset()
		c.measure()
		c.noRoom = c.reserve(n)
	}
	return c.noRoom == nil
}

// measure replaces the estimate with the file's size.
func (c *captureFile) measure() {
	_ = c.writer.Flush() // as in write
	if info, err := os.Stat(c.pending.Path()); err == nil {
		c.size = info.Size()
	}
}

func (l *loss) add(from, to int64, frames uint64) {
	if l.to == 0 {
		l.from = from
	}
	l.from, l.to, l.frames = min(l.from, from), max(l.to, to), l.frames+frames
}

// recordLoss tells the sink of the frames that were left out, as a source would.
func (c *captureFile) recordLoss() {
	c.out.Reset()
	for i, l := range c.lost {
		if l.to != 0 {
			c.out.Gaps = append(c.out.Gaps, packet.Gap{From: l.from, To: l.to, Frames: packet.Exactly(0), Reason: "no room on disk", Interface: uint16(i)})
		}
		for left := l.frames; left > 0; left -= min(left, math.MaxUint32) {
			c.out.Frames = append(c.out.Frames, packet.Frame{Time: l.to, Dropped: uint32(min(left, math.MaxUint32)), Interface: uint16(i)})
		}
	}
	_ = c.sink.Write(&c.out) // as in write
}

// close adds the QPs and counters, and ends the file. An error means that frames are missing from it.
func (c *captureFile) close(ending *Ending, doc *document) error {
	c.measure()
	c.recordLoss()
	qps, counters := ending.QPs, ending.Counters
	need := int64(commentBytes * (len(qps) + len(counters)))
	for _, counter := range counters {
		need += int64(sampleBytes * len(counter.Samples))
	}
	if need > closingBytes/4 && c.reserve(need) != nil {
		qps, counters = fewQPs(qps), nil
		doc.warn("for want of room, the capture has no counters and %d of %d QPs", len(qps), len(ending.QPs))
	}
	c.writer.AddQPs(qps)
	c.writer.AddCounters(counters)
	totals, err := c.sink.Close(nil)
	doc.Frames, doc.Dropped = totals.Written, totals.Dropped
	for _, l := range c.lost {
		if from := time.Unix(0, l.from).UTC(); l.to != 0 && from.Before(doc.Span.To) {
			doc.setSpan(min(doc.Span.From.UnixNano(), l.from), l.from)
		}
	}
	return cmp.Or(err, c.noRoom)
}

// fewQPs keeps those in the error state before the others.
func fewQPs(qps []packet.QP) []packet.QP {
	var failed, others []packet.QP
	for _, qp := range qps {
		if qp.State == "ERR" {
			failed = append(failed, qp)
		} else {
			others = append(others, qp)
		}
	}
	return append(failed, others...)[:min(len(qps), keptWhenShort)]
}
