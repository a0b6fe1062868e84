package anonymize

import (
	"cmp"
	"errors"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// writer anonymizes all that goes to a file. It must not embed the file's writer, whose other methods would then pass unseen.
type writer struct {
	a      *Anonymizer
	file   *capfile.Writer
	frames roce.Readdresser
	err    error
}

// Create makes a file for a selection with HeadersOnly, which has removed the payload and the keys.
func (a *Anonymizer) Create(h capfile.Header, create excerpt.Create) (excerpt.Writer, error) {
	file, err := create(a.header(h))
	if err != nil {
		return nil, err
	}
	return &writer{a: a, file: file, frames: roce.Readdresser{Map: a}}, nil
}

func (w *writer) frame(f *packet.Frame) (packet.Frame, bool) {
	data, ok := w.frames.Readdress(w.file.Interfaces()[f.Interface].Link, f.Data)
	if !ok {
		w.err = errors.New("a frame that is neither RoCE, InfiniBand nor a pause cannot be anonymized")
	}
	return withData(f, data), ok
}

func withData(f *packet.Frame, data []byte) packet.Frame {
	return packet.Frame{Data: data, Time: f.Time, Length: f.Length, Dropped: f.Dropped, Interface: f.Interface, Direction: f.Direction}
}

func (w *writer) WriteFrames(frames []packet.Frame) {
	for i := range frames {
		w.WriteCommented(&frames[i])
	}
}

// WriteCommented leaves the comments out.
func (w *writer) WriteCommented(f *packet.Frame, _ ...string) {
	if frame, ok := w.frame(f); ok {
		w.file.WriteFrames([]packet.Frame{frame})
	}
}

func (w *writer) WriteContext(f packet.Frame, at int64) {
	if frame, ok := w.frame(&f); ok {
		w.file.WriteContext(frame, at)
	}
}

func (w *writer) AddInterface(iface packet.Interface, filter string, snap packet.Snap) (uint16, error) {
	return w.file.AddInterface(w.a.iface(iface), w.a.filter(filter), snap)
}

func (w *writer) AddDropped(index uint16, n uint64) { w.file.AddDropped(index, n) }

func (w *writer) AddGap(g packet.Gap) { w.file.AddGap(gap(g)) }

func (w *writer) AddQPs(qps []packet.QP) { w.file.AddQPs(each(qps, w.a.qp)) }

func (w *writer) AddIncident(in *capfile.Incident) { w.file.AddIncident(new(w.a.incident(*in))) }

func (w *writer) AddLinksDown(outages []capfile.LinkDown) {
	w.file.AddLinksDown(each(outages, w.a.linkDown))
}

func (w *writer) AddCut(cut capfile.CutFrames) { w.file.AddCut(cut) }

func (w *writer) AddCounters(counters []capfile.Counter) {
	w.file.AddCounters(each(counters, w.a.history))
}

func (w *writer) AddTimelines(timelines ...capfile.Timeline) {
	w.file.AddTimelines(each(timelines, w.a.timeline)...)
}

func (w *writer) Flush() error { return cmp.Or(w.file.Flush(), w.err) }

func (w *writer) Err() error { return cmp.Or(w.file.Err(), w.err) }

func (w *writer) Close(end time.Time, counts []capfile.Counts) error {
	return cmp.Or(w.file.Close(end, counts), w.err)
}
