package capfile

import (
	"errors"
	"io/fs"
	"math"
)

// Plan says how to read many files as one capture.
type Plan struct {
	Parts []Part
	// Successor, if set, gives the name that a file has after a rename, or "". A Shared file that has gone for good is no error.
	Successor func(path string) string
	// Warnings become the first of Info.Warnings.
	Warnings []string
}

// Part is one file of a Plan.
type Part struct {
	Path string
	// Start, unless it is 0, is no later than the first frame. The file is then not opened ahead of that time.
	Start int64
	// Shared marks a file whose frames other Shared files may hold too. Such a frame is read once.
	Shared bool
	// Host, if set, is the same for Shared files in which one name means one interface.
	Host string
	// Incident marks a file that was saved from memory. Recorded is when its policy's routine files begin, unless they
	// begin after it or there are none. It is then 0, and a gap follows the file.
	Incident bool
	Recorded int64

	earliest, latest int64
}

// Span returns the times of the frames of a file that has ended, if it had any.
func (r *Reader) Span(index int) (earliest, latest int64, ok bool) {
	return r.parts[index].earliest, r.parts[index].latest, r.info.Files[index].Frames > 0
}

// open opens a part under whichever name it has now.
func (r *Reader) open(index, bufferSize int) (*file, error) {
	for about := &r.info.Files[index]; ; {
		f, err := openFile(&r.catalog, index, bufferSize, r.wait)
		if !errors.Is(err, fs.ErrNotExist) || r.successor == nil || r.successor(about.Path) == "" {
			return f, err
		}
		about.Path = r.successor(about.Path)
	}
}

// ErrNotCapture is wrapped by the error for a file that is in no format which can be read.
var ErrNotCapture = errors.New("not a capture")

type notCaptureError struct{ error }

func (notCaptureError) Unwrap() error { return ErrNotCapture }

// Scan tells the time of each frame of a file, for as long as visit returns true. It is quick, as it reads no comments.
// Damage only ends it, since reading the file tells of that.
func Scan(path string, visit func(time int64) (more bool)) error {
	f, err := openAside(path, smallBuffer)
	if err != nil {
		return err
	}
	defer f.close()
	for more := true; more; {
		more = f.next() == nil && visit(f.record.Time)
	}
	return nil
}

// FirstTime returns the time of a file's first frame. A file without one has the least time, and so sorts first.
func FirstTime(path string) (first int64, err error) {
	first = math.MinInt64
	err = Scan(path, func(time int64) bool {
		first = time
		return false
	})
	return first, err
}
