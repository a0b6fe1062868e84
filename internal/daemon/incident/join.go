package incident

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/excerpt"
	"github.com/rocecap/rocecap/internal/daemon/store"
	"github.com/rocecap/rocecap/rdma"
)

// Publish makes one incident of the captures of its ports, of which there should have been so many. id is as in a Job.
// If there is no room to join them, each becomes an incident of its own.
func Publish(captures []*Capture, id string, expected int) (published []*Incident, err error) {
	slices.SortFunc(captures, func(a, b *Capture) int { return rdma.CompareNames(a.doc.Ports[0], b.doc.Ports[0]) })
	if len(captures) > 1 {
		if joined, err := join(captures, id); err == nil {
			for _, c := range captures {
				c.pending.Discard()
			}
			captures, expected = []*Capture{joined}, expected-len(captures)+1
		} else {
			for _, c := range captures {
				c.doc.warn("this is one of %d ports' captures, which could not be joined: %v", len(captures), err)
			}
		}
	}
	for _, c := range captures {
		if lost := expected - len(captures); lost > 0 {
			c.doc.warn("the captures of %d more ports could not be written", lost)
		}
		in, failure := c.publish()
		if err = errors.Join(err, failure); failure == nil {
			published = append(published, in)
		}
	}
	return published, err
}

// join merges the captures by time into a new file.
func join(captures []*Capture, id string) (*Capture, error) {
	var paths []string
	var size int64
	for _, c := range captures {
		_ = c.pending.Restore() // If the file stays lost, opening it says so.
		paths, size = append(paths, c.pending.Path()), size+c.size
	}
	reader, err := capfile.Open(paths)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }() // only read from

	first := captures[0]
	pending, err := first.store.BeginIncident(first.doc.Policy, id, first.doc.Time)
	if err != nil {
		return nil, err
	}
	joined := &Capture{store: first.store, pending: pending, doc: joinDocuments(captures, pending.ID()), log: first.log}
	file := joinedFile{info: reader.Info(), pending: pending, size: size + closingBytes, incident: &joined.doc.recorded}
	all := excerpt.Selection{Filter: new(filter.Filter), Pauses: true}
	file.Destination = excerpt.Pcapng(&all, file.info, true, file.create)
	if _, err := all.Copy(reader, &file); err != nil {
		if !file.discarded {
			pending.Discard()
		}
		return nil, err
	}
	return joined, nil
}

// joinedFile tells of the whole incident, where its inputs each tell of a part.
type joinedFile struct {
	excerpt.Destination
	info      *capfile.Info
	pending   *store.Pending
	size      int64
	incident  *capfile.Incident
	discarded bool
}

func (f *joinedFile) create(h capfile.Header) (*capfile.Writer, error) {
	h.Comments = []string{f.incident.Title()}
	w, err := f.pending.Create(h, f.size)
	f.discarded = err != nil
	return w, err
}

func (f *joinedFile) Close(complete bool, cut capfile.CutFrames) error {
	f.info.Incidents = []capfile.Incident{*f.incident}
	return f.Destination.Close(complete, cut)
}

func joinDocuments(captures []*Capture, id string) *document {
	d := *captures[0].doc
	d.ID, d.recorded.ID = id, id
	d.Warnings = nil
	var blind, forgotten []string
	for i, c := range captures {
		part, port := c.doc, c.doc.Ports[0]
		for _, warning := range part.Warnings {
			d.warn("%s: %s", port, warning)
		}
		blind, forgotten = append(blind, part.recorded.Blind), append(forgotten, part.recorded.Forgotten)
		if i == 0 {
			continue
		}
		d.Ports, d.Counters, d.QPs = slices.Concat(d.Ports, part.Ports), slices.Concat(d.Counters, part.Counters), slices.Concat(d.QPs, part.QPs)
		d.Timelines, d.lastLoss = slices.Concat(d.Timelines, part.Timelines), max(d.lastLoss, part.lastLoss)
		d.Frames, d.Dropped, d.Missed = d.Frames+part.Frames, d.Dropped+part.Dropped, d.Missed.Plus(part.Missed)
		// A port without frames has only the trigger's time for a span.
		if part.Frames > 0 && d.Frames == part.Frames {
			d.Span = part.Span
		} else if part.Frames > 0 {
			d.setSpan(min(d.Span.From.UnixNano(), part.Span.From.UnixNano()), max(d.Span.To.UnixNano(), part.Span.To.UnixNano()))
		}
	}
	d.recorded.Blind, d.recorded.Forgotten = byPort(d.Ports, blind), byPort(d.Ports, forgotten)
	return &d
}

// byPort joins what each port has to say, and names the ports unless they all say the same.
func byPort(ports, remarks []string) string {
	if len(slices.Compact(slices.Clone(remarks))) == 1 {
		return remarks[0]
	}
	var all []string
	for i, remark := range remarks {
		if remark != "" {
			all = append(all, fmt.Sprintf("%s on %s", remark, ports[i]))
		}
	}
	return strings.Join(all, "; ")
}
