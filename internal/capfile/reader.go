package capfile

import (
	"errors"
	"hash/maphash"
	"io"
	"io/fs"
)

// Stdin is the path that means standard input.
const Stdin = "-"

// Reader yields the frames of capture files. It belongs to one goroutine.
type Reader struct {
	catalog
	merge
	// only is the file, if there is just one.
	only   *file
	number uint64
	// failure is the first file's error, and end what Next returns once all files have ended.
	failure, end error
	onWait       func()
	successor    func(path string) string
	shared       shared
	// lastDropped is that of the frame that was handed out last.
	lastDropped uint32
	// A frame from refuseFrom on ends the reading with refusal, unless that is nil.
	refuseFrom int64
	refusal    error
}

// Open checks that each path is a capture file. Several are merged by time.
func Open(paths []string) (*Reader, error) {
	if len(paths) == 0 {
		return nil, errors.New("no capture file was named: give a path, or - for standard input")
	}
	parts := make([]Part, len(paths))
	for i, path := range paths {
		parts[i].Path = path
	}
	return OpenPlan(Plan{Parts: parts})
}

// OpenPlan is Open for files of which more is known. There may be none.
func OpenPlan(plan Plan) (*Reader, error) {
	r := &Reader{successor: plan.Successor, shared: shared{seed: maphash.MakeSeed()}}
	r.qps.Limit, r.parts, r.table.seed = maxListedQPs, plan.Parts, r.shared.seed
	for _, warning := range plan.Warnings {
		r.warn(warning)
	}
	r.info.Files = make([]FileInfo, len(r.parts))
	for i := range r.parts {
		r.info.Files[i].Path = r.parts[i].Path
	}
	var err error
	if len(r.parts) == 1 && !r.parts[0].Shared {
		r.only, err = openFile(&r.catalog, 0, largeBuffer, r.wait)
	} else {
		err = r.plan()
	}
	if err != nil {
		_ = r.Close() // nothing was written
		return nil, err
	}
	return r, nil
}

// OnWait has Next call f before each read from a pipe, which may block. That is the time to flush output.
func (r *Reader) OnWait(f func()) { r.onWait = f }

// RefuseFrom has Next fail with err at the first frame from that time on.
func (r *Reader) RefuseFrom(time int64, err error) { r.refuseFrom, r.refusal = time, err }

func (r *Reader) wait() {
	if r.onWait != nil {
		r.onWait()
	}
}

// Info returns what is known so far. The pointer stays the same.
func (r *Reader) Info() *Info { return &r.info }

// Next returns the next frame. The record and all that it points to are valid
// until the next call. The error is io.EOF at the end, also of a file cut
// short, which Warnings tells of. A corrupt file ends early, and its error
// comes in place of io.EOF, after the frames of the other files.
func (r *Reader) Next() (*Record, error) {
	f := r.only
	if f == nil {
		f = r.nextMerged()
	} else if err := f.next(); err != nil {
		r.endFile(f, err)
		r.only, f = nil, nil
	}
	if f == nil {
		return nil, r.finish()
	}
	if r.refusal != nil && f.record.Time >= r.refuseFrom {
		r.fail(r.refusal)
		_ = r.Close() // only read from
		r.end = nil
		return nil, r.finish()
	}
	r.number += 1 + f.unnumbered
	f.unnumbered = 0
	record := &f.record
	record.Number, record.Repeat, record.Gaps, record.QPs = r.number, f.isRepeat(), nil, nil
	record.Untimed = f.isUntimed()
	if !f.pending.empty() || !r.info.Trailing.empty() {
		r.move(&r.info.Trailing, &f.pending)
		record.Gaps, record.QPs = r.info.Trailing.Gaps, r.info.Trailing.QPs
		r.info.Trailing = Metadata{}
	}
	return record, nil
}

// endFile closes a file that has ended with err.
func (r *Reader) endFile(f *file, err error) {
	r.number += f.unnumbered
	if f.part().Incident {
		r.holes.settle(f.wholeUntil(max(f.latest, f.end))...)
	}
	r.move(&r.info.Trailing, &f.pending)
	r.beginUnrecorded(f)
	r.fail(f.finish(err))
}

func (r *Reader) fail(err error) {
	switch {
	case err == nil:
	case r.failure == nil:
		r.failure = err
	default:
		r.warn(err.Error())
	}
}

func (r *Reader) finish() error {
	if r.end == nil {
		r.conclude()
		if r.end = r.failure; r.end == nil {
			r.end = io.EOF
		}
	}
	return r.end
}

// Close releases the files that have not been read to their end.
func (r *Reader) Close() error {
	for _, f := range append(append(r.active, r.unread...), r.only) {
		if f != nil {
			f.close()
		}
	}
	r.only, r.merge = nil, merge{}
	if r.end == nil {
		r.end = fs.ErrClosed
	}
	return nil
}
