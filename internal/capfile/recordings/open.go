package recordings

import (
	"errors"
	"io"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
)

// Reading is one pass over the files that may have frames of some times. It yields all frames of those files.
type Reading struct {
	*capfile.Reader
	// Window is final once Begin has been called.
	Window moment.Window
	times  moment.Range
	// streamed is set if the window depends on the first frame that comes.
	streamed bool
	files    []*file
}

// Resolve settles which times are meant. For a stream that has to wait for the first frame, and they stay as they are.
func (s *Set) Resolve(times moment.Range) (moment.Range, error) {
	if s.HasStream {
		return times, nil
	}
	if times.NeedsFirst() {
		times = times.From(s.first())
	}
	var covered []moment.Window
	if times.NeedsCover() {
		covered = s.Covered()
	}
	w, err := times.Resolve(covered)
	return moment.Exactly(w), err
}

// Open leaves out the daemon's files of other times. Files of other names are all read: nothing but their frames
// tells their times, and only an earlier one may have a connection's handshake.
func (s *Set) Open(times moment.Range) (*Reading, error) {
	times, err := s.Resolve(times)
	if err != nil {
		return nil, err
	}
	r := &Reading{times: times, Window: moment.Always, streamed: times.NeedsFirst() || times.NeedsCover()}
	if !r.streamed {
		if r.Window, err = times.Resolve(nil); err != nil {
			return nil, err
		}
	}
	chosen := map[*series]map[*file]bool{}
	for _, series := range s.series {
		if r.Window != moment.Always {
			chosen[series] = series.choose(r.Window)
		}
	}
	plan := capfile.Plan{Successor: successor, Warnings: s.warnings}
	for _, f := range s.files {
		if some := chosen[f.series]; some == nil || some[f] {
			r.files, plan.Parts = append(r.files, f), append(plan.Parts, s.partOf(f))
		}
	}
	r.Reader, err = capfile.OpenPlan(plan)
	return r, err
}

func (s *Set) partOf(f *file) capfile.Part {
	part := capfile.Part{Path: f.path}
	if part.Shared = f.listed || f.series != nil; part.Shared {
		part.Start = f.firstTime()
	}
	if f.series != nil {
		part.Host, part.Incident = f.series.host, f.series.incidents
		for _, routine := range s.series {
			if began := routine.files[0].named; part.Incident && !routine.incidents && routine.policy == f.series.policy && began <= f.named {
				part.Recorded = began
			}
		}
	}
	return part
}

// Begin takes the time of the first frame, and returns the window.
func (r *Reading) Begin(first int64) moment.Window {
	if r.streamed {
		w, again, err := r.times.ResolveStream(first)
		r.Window, r.streamed = w, false
		r.RefuseFrom(again, err)
	}
	return r.Window
}

// Argument returns the index of the path that led to a record's file, and whether that path is a directory.
func (r *Reading) Argument(record *capfile.Record) (index int, isDirectory bool) {
	return r.files[record.File].argument, r.files[record.File].listed
}

// Close also lets the Set know the times of the files that were read to their ends.
func (r *Reading) Close() error {
	for i, f := range r.files {
		if earliest, latest, ok := r.Span(i); ok && f.series == nil {
			f.span, f.spanned = moment.Window{Since: earliest, Until: latest}, true
		}
	}
	return r.Reader.Close()
}

// ErrNoTable is the refusal of a filter that names QPs.
var ErrNoTable = errors.New("lqpn, pid and comm need a QP table, and the input has none: " +
	"only rocecap's own pcapng files of an RDMA port do, so use qpn and gid")

// LearnOwners reads the files a first time for a filter that names QPs, since a file may tell of a QP only after its
// first frames. A stream cannot be read twice, so there the filter has to learn as it goes.
func (s *Set) LearnOwners(f *filter.Filter, times moment.Range) (*filter.Follower, error) {
	owners := f.Follow()
	if s.HasStream {
		return owners, nil
	}
	reader, err := s.Open(times)
	if err != nil {
		return nil, err
	}
	defer func() { _ = reader.Close() }() // only read from
	var last int64
	record, err := reader.Next()
	for ; err == nil; record, err = reader.Next() {
		last = record.Time
		owners.Add(record.QPs, last)
	}
	owners.Add(reader.Info().Trailing.QPs, last)
	if errors.Is(err, io.EOF) && len(reader.Info().QPs) == 0 && len(reader.files) > 0 {
		return nil, ErrNoTable
	}
	return owners, nil // The second reading gets as far, and reports the damage.
}
