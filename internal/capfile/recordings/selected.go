package recordings

import (
	"cmp"
	"errors"
	"io"
	"slices"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/capfile/handshake"
	"github.com/rocecap/rocecap/internal/host/qp"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Selection is a part of a Set, to be analyzed.
type Selection struct {
	*Set
	Times moment.Range
	// Filter may be nil.
	Filter *filter.Filter
	// Within, unless it is nil, asks for all frames of the Times. It and Filter then select only the triggers and the failed QPs.
	Within *moment.Window
	owners *filter.Follower
}

// Select settles the times.
func (s *Set) Select(times moment.Range, f *filter.Filter) (*Selection, error) {
	if f != nil && f.String() == "" {
		f = nil
	}
	times, err := s.Resolve(times)
	return &Selection{Set: s, Times: times, Filter: f}, err
}

// IsWhole reports whether all frames are selected.
func (s *Selection) IsWhole() bool { return s.Filter == nil && s.Times.IsZero() }

func (s *Selection) filters() bool { return s.Filter != nil && s.Within == nil }

// Selected yields what a capture would hold that had run only during the window, and with the filter. So it adds the
// handshakes as context, and its Info tells of the filter and of no other times. Frames keep their numbers.
type Selected struct {
	*Reading
	selection *Selection
	whole     bool
	// InWindow counts the frames of the window, selected or not. Added counts the context frames that were put in.
	InWindow, Added uint64

	begun, ended bool
	narrowed     int
	packet       roce.Packet
	memory       *handshake.Memory
	handshakes   *handshake.File
	// context is to be handed out ahead of held, each in turn as added.
	context []packet.Frame
	held    *capfile.Record
	added   capfile.Record
	// qps and loss wait for the next frame that is selected.
	qps  qp.Table
	loss windowLoss
}

// Open starts a pass.
func (s *Selection) Open() (_ *Selected, err error) {
	if s.filters() && s.Filter.NeedsQPs() && s.owners == nil {
		if s.owners, err = s.LearnOwners(s.Filter, s.Times); err != nil {
			return nil, err
		}
	}
	reading, err := s.Set.Open(s.Times)
	if err != nil {
		return nil, err
	}
	r := &Selected{Reading: reading, selection: s, whole: s.IsWhole()}
	if !r.whole {
		r.memory = handshake.NewMemory(handshake.DefaultCapacity, nil)
		r.handshakes = r.memory.NewFile()
	}
	return r, nil
}

// HasFrame reports whether the selection has a frame that is not context, as far as the files can be read.
func (s *Selection) HasFrame() bool {
	reader, err := s.Open()
	if err != nil {
		return false
	}
	defer func() { _ = reader.Close() }() // only read from
	var p roce.Packet
	for {
		record, err := reader.Next()
		if err != nil {
			return false
		}
		if _, isPause := roce.ParsePause(record.Link, record.Data); !record.Context && record.Parse(&p) || isPause && s.Filter.MatchesPauses() {
			return true
		}
	}
}

// Next is capfile.Reader's.
func (r *Selected) Next() (*capfile.Record, error) {
	if r.whole {
		return r.Reader.Next()
	}
	for r.held == nil {
		record, err := r.Reader.Next()
		if err != nil {
			return nil, r.end(err)
		}
		if r.note(record); r.selects(record) {
			r.held = record
		}
	}
	record := r.held
	if len(r.context) > 0 {
		message := r.context[0]
		r.added = capfile.Record{Number: record.Number, File: record.File, Frame: message, Link: r.Info().Interfaces[message.Interface].Link,
			Context: true, ContextTime: message.Time, Untimed: record.Untimed}
		r.added.Time, r.context, record = record.Time, r.context[1:], &r.added
		r.Added++
	} else {
		r.held = nil
	}
	record.Dropped, record.Gaps = r.loss.take(record.Interface)
	if record.QPs = nil; r.qps.Len() > 0 {
		record.QPs = r.qps.Drain()
	}
	return record, nil
}

// note keeps what a record tells apart from its frame.
func (r *Selected) note(record *capfile.Record) {
	if !r.begun {
		r.Begin(record.Time)
		r.begun = true
	}
	r.narrowInterfaces()
	r.loss.note(record, r.Window)
	if len(record.QPs) == 0 {
		return
	}
	if s := r.selection; s.owners != nil && s.HasStream {
		s.owners.Add(record.QPs, record.Time)
	}
	for i := 0; i < len(record.QPs) && record.Time <= r.Window.Until; i++ {
		r.qps.Add(&record.QPs[i], 0)
	}
}

func (r *Selected) selects(record *capfile.Record) bool {
	s, p, within := r.selection, &r.packet, r.Window.Holds(record.Time)
	if within {
		r.InWindow++
	} else if !handshake.MayBeCM(&record.Frame) {
		return false
	}
	if !record.Parse(p) {
		return within && (!s.filters() || isEvidence(record))
	}
	if p.IsCM() {
		captured := record.Frame
		captured.Time = cmp.Or(record.ContextTime, record.Time)
		r.memory.ObserveParsed(&captured, p)
	}
	if !within || s.owners != nil && !s.owners.Match(p, record.Time) || s.owners == nil && s.filters() && !s.Filter.Match(p) {
		return false
	}
	r.context = slices.DeleteFunc(slices.Clone(r.handshakes.BeforeParsed(p)), func(f packet.Frame) bool { return f.Data == nil })
	return true
}

// isEvidence reports whether a frame that is not RoCE bears on any flow: it pauses them, or was cut too short to tell.
func isEvidence(record *capfile.Record) bool {
	var cut capfile.CutFrames
	cut.Add(record)
	_, isPause := roce.ParsePause(record.Link, record.Data)
	return isPause || cut.Count() > 0
}

func (r *Selected) narrowInterfaces() {
	for all, f := r.Info().Interfaces, r.selection.Filter; r.selection.filters() && r.narrowed < len(all); r.narrowed++ {
		all[r.narrowed] = all[r.narrowed].Narrowed(f.String())
	}
}

func (r *Selected) end(err error) error {
	if r.ended {
		return err
	}
	r.ended = true
	s, info := r.selection, r.Info()
	if errors.Is(err, io.EOF) && s.owners != nil && s.HasStream && len(info.QPs) == 0 {
		return ErrNoTable
	}
	r.narrowInterfaces()
	r.loss.narrow(info, r.Window)
	narrowTimes(info, r.Window)
	triggers := cmp.Or(s.Within, &r.Window)
	keepTriggers(info, func(t capfile.Trigger) bool { return triggers.Holds(t.Time.UnixNano()) })
	if s.Filter != nil {
		narrowFlows(info, s.Filter)
	}
	return err
}
