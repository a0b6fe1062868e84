package incident

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"math"
	"slices"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/output"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/packet"
)

// Upper estimates of what things take in the file.
const (
	frameBytes   = 48
	droppedBytes = 12
	commentBytes = 256 // a gap's or a context frame's
	sampleBytes  = 72
	// closingBytes is always reserved, for the statistics, a few QPs and a short JSON file.
	closingBytes = 64 << 10
	// keptWhenShort is how many QPs and triggers stay when room is short.
	keptWhenShort = 16
)

// captureFile is an incident's pcapng file while it grows.
type captureFile struct {
	// lastLoss is when the last gap ended or the last frames were dropped, or 0.
	lastLoss int64
	pending  *store.Pending
	writer   *capfile.Writer
	sink     output.Sink
	// context has the CM messages that are not yet due.
	context []packet.Frame
	out     packet.Batch
	// size is no less than the file's.
	size int64
	// Once noRoom is set no more frames are written, and lost counts them for each interface.
	noRoom error
	lost   []loss
}

type loss struct {
	from, to int64
	frames   uint64
	inGaps   capfile.GapLoss
}

func create(job *Job) (*captureFile, error) {
	pending, err := job.Store.BeginIncident(job.Policy, job.ID, job.First.Time)
	if err != nil {
		return nil, err
	}
	header := job.Header
	if len(header.Interfaces) == 0 { // the source has never been open
		header.Interfaces = []packet.Interface{{Name: job.Policy, Source: "none", Link: packet.LinkEthernet}}
	}
	about := capfile.Incident{ID: pending.ID(), Triggers: []capfile.Trigger{job.First.Recorded()}}
	header.Comments = append(slices.Clip(header.Comments), about.Title())
	c := &captureFile{pending: pending, context: job.Context, lost: make([]loss, len(header.Interfaces))}
	c.size = int64(2*len(header.Filter)+commentBytes*4*len(header.Interfaces)) + capfile.QPBytes(header.QPs)
	if c.writer, err = pending.Create(header, c.size+closingBytes); err != nil {
		return nil, err
	}
	c.sink = output.NewFile(c.writer, output.Options{})
	return c, nil
}

// reserve makes room for n more bytes.
func (c *captureFile) reserve(n int64) error {
	err := c.pending.ReserveAhead(c.size + n + closingBytes)
	if err == nil {
		c.size += n
	}
	return err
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
		gap.Interface, c.lastLoss = min(gap.Interface, last), max(c.lastLoss, gap.To)
		if c.fits(commentBytes) {
			c.out.Gaps = append(c.out.Gaps, gap)
		} else {
			c.lost[gap.Interface].add(gap.From, gap.To, 0)
			c.lost[gap.Interface].inGaps.Add(gap)
		}
	}
	for _, f := range batch.Frames {
		f.Interface = min(f.Interface, last)
		if f.Dropped > 0 {
			c.lastLoss = max(c.lastLoss, f.Time)
		}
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
	if c.writer.Flush() == nil {
		c.size = c.writer.Size()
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
			c.out.Gaps = append(c.out.Gaps, packet.Gap{From: l.from, To: l.to, Frames: packet.Exactly(l.inGaps.Missed), Reason: "no room on disk", Interface: uint16(i)})
		}
		for left := l.frames + l.inGaps.Dropped; left > 0; left -= min(left, math.MaxUint32) {
			c.out.Frames = append(c.out.Frames, packet.Frame{Time: l.to, Dropped: uint32(min(left, math.MaxUint32)), Interface: uint16(i)})
		}
	}
	_ = c.sink.Write(&c.out) // as in write
}

// close adds the QPs and counters, and ends the file. An error means that frames are missing from it.
func (c *captureFile) close(ending *Ending, doc *document) error {
	c.measure()
	c.recordLoss()
	qps, counters, timeline, recorded := ending.QPs, ending.Counters, ending.Timeline, doc.recorded
	need := capfile.QPBytes(qps) + timeline.Size() + int64(commentBytes*(len(counters)+2*len(recorded.Triggers)))
	for _, counter := range counters {
		need += int64(sampleBytes * len(counter.Samples))
	}
	if need > closingBytes/4 && c.reserve(need) != nil {
		qps, counters, recorded.Triggers = fewQPs(qps), nil, recorded.Triggers[:min(len(recorded.Triggers), keptWhenShort)]
		timeline = capfile.Timeline{}
		doc.warn("for want of room, the capture has no counters, no timeline and %d of %d QPs", len(qps), len(ending.QPs))
	}
	c.writer.AddIncident(&recorded)
	c.writer.AddLinksDown(ending.LinksDown)
	c.writer.AddQPs(qps)
	c.writer.AddCounters(counters)
	c.writer.AddTimelines(timeline)
	totals, err := c.sink.CloseStretch(ending.KnowsMissed)
	doc.Frames, doc.Dropped, doc.Missed = totals.Written, totals.Dropped, totals.Missed
	doc.lastLoss = c.lastLoss
	for _, l := range c.lost {
		doc.lastLoss = max(doc.lastLoss, l.to)
		if from := time.Unix(0, l.from).UTC(); l.to != 0 && from.Before(doc.Span.To) {
			doc.setSpan(min(doc.Span.From.UnixNano(), l.from), l.from)
		}
	}
	return cmp.Or(err, c.noRoom)
}

// fewQPs keeps those in the error state before the others.
func fewQPs(qps []packet.QP) []packet.QP {
	failed := slices.DeleteFunc(slices.Clone(qps), func(qp packet.QP) bool { return qp.State != "ERR" })
	others := slices.DeleteFunc(slices.Clone(qps), func(qp packet.QP) bool { return qp.State == "ERR" })
	return append(failed, others...)[:min(len(qps), keptWhenShort)]
}
