package capfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
)

// fileMode is private because payload is somebody's data.
const fileMode = 0o600

// ownedFile is an output that Create opened.
type ownedFile struct {
	*os.File
	created bool
	// mustStay is set by FailIfDeleted.
	mustStay bool
}

// Create makes or replaces the file at path, with mode 0600, and writes the
// header. A device or FIFO is only written to. On an error it leaves no new file.
func Create(path string, format Format, h Header) (*Writer, error) {
	qps := newQPQueue()
	header, err := h.encode(format, qps)
	if err != nil {
		return nil, err
	}
	file, err := openOutput(path)
	if err != nil {
		return nil, err
	}
	w, err := begin(file.File, format, h, header, qps)
	if err != nil {
		_ = file.Close() // the write's error is the one to tell
		return nil, errors.Join(err, file.removeIfCreated())
	}
	w.owned = file
	return w, nil
}

// FailIfDeleted makes Flush and Close fail, with no frame written, once the file that Create opened has lost its last name.
// A file that has none to begin with is the caller's to read.
func (w *Writer) FailIfDeleted() { w.owned.mustStay = w.disk != nil && !IsDeleted(w.owned.File) }

func (w *Writer) checkDeleted() {
	if w.owned == nil || !w.owned.mustStay || !IsDeleted(w.owned.File) {
		return
	}
	w.err = fmt.Errorf("%q was deleted during the capture, so its frames are lost: start the capture again", w.owned.Name())
	w.buf, w.disk.torn = w.buf[:0], true
	clear(w.links)
}

// Discard is Close for a capture that failed to start: it writes nothing more,
// and removes the file if Create made it. After Close it does nothing.
func (w *Writer) Discard() error {
	if w.closed {
		return nil
	}
	err := w.release()
	if w.owned != nil {
		err = errors.Join(err, w.owned.removeIfCreated())
	}
	return err
}

func (w *Writer) release() error {
	w.closed = true
	if w.disk != nil && w.disk.reader != nil {
		_ = w.disk.reader.Close() // only read from
	}
	if w.owned != nil {
		if err := w.owned.Close(); err != nil {
			return explain(w.owned.Name(), err)
		}
	}
	return nil
}

func (f *ownedFile) removeIfCreated() error {
	if !f.created {
		return nil
	}
	return os.Remove(f.Name())
}

func openOutput(path string) (*ownedFile, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err == nil {
		_ = file.Chmod(fileMode) // undoes the umask, which can only have narrowed the mode
		lock(file)
		return &ownedFile{File: file, created: true}, nil
	}
	if _, statErr := os.Lstat(path); statErr != nil {
		return nil, explain(path, err)
	}
	file, err = os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("cannot write %q: it is a link to a missing file; remove the link or name the file itself", path)
	}
	if err != nil {
		return nil, explain(path, err)
	}
	if err := makePrivateAndEmpty(file); err != nil {
		_ = file.Close() // nothing was written
		return nil, err
	}
	return &ownedFile{File: file}, nil
}

// makePrivateAndEmpty leaves devices and FIFOs alone, and keeps the contents
// of a file that it cannot make private.
func makePrivateAndEmpty(file *os.File) error {
	info, err := file.Stat()
	if err != nil {
		return explain(file.Name(), err)
	}
	if !info.Mode().IsRegular() {
		return nil
	}
	if !lock(file) {
		return fmt.Errorf("another capture is writing %q: stop it, or choose another name", file.Name())
	}
	if err := file.Chmod(fileMode); err != nil && info.Mode().Perm()&^fileMode != 0 {
		return fmt.Errorf("cannot make %q private: %w; remove it or choose another name", file.Name(), cause(err))
	}
	if err := file.Truncate(0); err != nil {
		return explain(file.Name(), err)
	}
	return nil
}
