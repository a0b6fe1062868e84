// Package excerpt selects frames of capture files, and copies them to a new file or another destination.
package excerpt

import (
	"cmp"
	"errors"
	"io"

	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// Selection says which frames to take, and how much of each.
type Selection struct {
	Filter *filter.Filter
	// Owners takes the place of a Filter that names QPs. With LearnsOwners, it is given the input's QPs as they come.
	Owners       *filter.Follower
	LearnsOwners bool
	// Pauses takes the pause frames whatever the filter, as evidence.
	Pauses bool
	// Between, if set, gives the times to select. It is told the time of the input's first frame.
	Between func(first int64) moment.Window
	// Limit is how many frames to select, or 0 for all.
	Limit uint64
	// HeadersOnly makes the copy fit to share. Frames go through a roce.Redactor, and QPs that no frame belongs to are left out.
	HeadersOnly bool
	// KeepSecrets limits HeadersOnly to cutting the payload of all but CM messages.
	KeepSecrets bool
	// Anonymize, if set, makes the writer, which replaces what tells whose capture it is. It needs HeadersOnly.
	Anonymize func(capfile.Header, Create) (Writer, error)
	// Thinning, if any, leaves out frames by a rule that no filter describes.
	Thinning Thinning
}

func (s *Selection) redacts() bool { return s.HeadersOnly && !s.KeepSecrets }

func (s *Selection) filters() bool {
	return s.Owners != nil || s.Filter != nil && s.Filter.String() != ""
}

// Thinning chooses among the frames, and accounts for the others.
type Thinning interface {
	Keep(r *capfile.Record, p *roce.Packet) bool
	// Gaps are the stretches in which Keep refuses frames. They go on record for every interface.
	Gaps() []packet.Gap
}

// Destination receives the records of one pass over the input.
type Destination interface {
	// Begin comes first, with the time of the input's first frame. Nothing follows if it fails.
	Begin(first int64, w moment.Window) error
	// Note receives every record, selected or not, for its loss and its QPs.
	Note(r *capfile.Record) error
	// Remember takes every CM message, selected or not.
	Remember(r *capfile.Record, p *roce.Packet)
	// Put takes a selected frame. p is nil for a pause frame.
	Put(r *capfile.Record, p *roce.Packet) error
	// Flush leaves its error to the next put or close.
	Flush()
	// Close is told whether the input was read to its end, and of the frames that were too short to select.
	Close(complete bool, cut capfile.CutFrames) error
}

// Totals count the frames that were read, those that are RoCE, and those that were selected within Window.
type Totals struct {
	Frames, RoCE, Selected uint64
	Window                 moment.Window
	// Cut are those that may be RoCE, but are too short to decode.
	Cut capfile.CutFrames
	// Others are all that are not RoCE.
	Others capfile.OtherFrames
}

// pass is one run over the input.
type pass struct {
	*Selection
	Totals
	reader   *capfile.Reader
	to       Destination
	redactor roce.Redactor
}

// Copy hands the selected frames to a destination, and closes that. After a failure in the input, the destination
// has all that came before it. If the input fails ahead of its first frame, the destination is not touched.
func (s *Selection) Copy(reader *capfile.Reader, to Destination) (Totals, error) {
	p := pass{Selection: s, Totals: Totals{Window: moment.Always}, reader: reader, to: to}
	r, err := reader.Next()
	var first int64
	if err == nil {
		first = r.Time
	} else if !errors.Is(err, io.EOF) {
		return p.Totals, err
	}
	if s.Between != nil {
		p.Window = s.Between(first)
	}
	if err := to.Begin(first, p.Window); err != nil {
		return p.Totals, err
	}
	if err == nil {
		reader.OnWait(to.Flush)
		err = p.selectFrom(r)
	}
	if errors.Is(err, io.EOF) {
		return p.Totals, to.Close(true, p.Cut)
	}
	return p.Totals, cmp.Or(err, to.Close(false, p.Cut))
}

func (s *Selection) matches(r *capfile.Record, decoded *roce.Packet) bool {
	if s.Owners != nil {
		return s.Owners.Match(decoded, r.Time)
	}
	return s.Filter.Match(decoded)
}

// trim leaves in the record what is to be taken of it.
func (p *pass) trim(r *capfile.Record, decoded *roce.Packet) {
	if p.redacts() {
		r.Data, r.Comments = p.redactor.Redact(decoded), shareable(r.Comments)
	} else if p.HeadersOnly && !decoded.IsCM() {
		r.Data = r.Data[:min(len(r.Data), decoded.HeaderEnd())]
	}
}

// selectOther takes a frame that is not RoCE, and reports whether it has reached the limit.
func (p *pass) selectOther(r *capfile.Record) (full bool, err error) {
	p.Others.Add(r)
	if !p.Window.Holds(r.Time) {
		return false, nil
	}
	p.Cut.Add(r)
	if !p.Pauses && !p.Filter.MatchesPauses() {
		return false, nil
	}
	if _, ok := roce.ParsePause(r.Link, r.Data); !ok {
		return false, nil
	}
	if p.redacts() {
		r.Data, r.Comments = p.redactor.RedactPause(r.Link, r.Data), shareable(r.Comments)
	}
	if !p.Filter.MatchesPauses() { // Like context, evidence does not count toward the limit.
		return false, p.to.Put(r, nil)
	}
	p.Selected++
	return p.Selected == p.Limit, p.to.Put(r, nil)
}

// selectFrom returns io.EOF at the end of the input, and nil at the limit.
func (p *pass) selectFrom(r *capfile.Record) (err error) {
	var decoded roce.Packet
	for ; err == nil; r, err = p.reader.Next() {
		p.Frames++
		if r.Dropped != 0 || len(r.Gaps)+len(r.QPs) != 0 {
			if p.LearnsOwners {
				p.Owners.Add(r.QPs, r.Time)
			}
			if err := p.to.Note(r); err != nil {
				return err
			}
		}
		if !r.Parse(&decoded) {
			if full, err := p.selectOther(r); full || err != nil {
				return err
			}
			continue
		}
		p.RoCE++
		isCM := decoded.IsCM()
		if isCM { // It may be written later, as context.
			p.trim(r, &decoded)
			p.to.Remember(r, &decoded)
		}
		if !p.Window.Holds(r.Time) || !p.matches(r, &decoded) {
			continue
		}
		if p.Thinning != nil && !p.Thinning.Keep(r, &decoded) {
			continue
		}
		if !isCM {
			p.trim(r, &decoded)
		}
		if err := p.to.Put(r, &decoded); err != nil {
			return err
		}
		if !r.Context {
			if p.Selected++; p.Selected == p.Limit {
				return nil
			}
		}
	}
	return err
}
