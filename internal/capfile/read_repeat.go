package capfile

import (
	"bytes"
	"os"
)

// maxRereads bounds how often a file is opened again for a repeat that then turns out to differ.
const maxRereads = 16

// repeats finds the frames of a file that holds a capture several times, one after the other. When the time goes back to
// that of the first frame, it reads the file from the start a second time, and compares. So it needs no memory of frames.
type repeats struct {
	first, previous int64
	// original is the second reading, for as long as it agrees.
	original *file
	rereads  int
	// timed is set once the times are known to advance, and probed once the file has been searched for that.
	timed, probed bool
}

// isRepeat must see every frame of the file.
func (f *file) isRepeat() bool {
	s, now := &f.repeats, f.record.Time
	if f.frames == 1 {
		s.first, s.previous = now, now
	}
	returned := now == s.first && now != s.previous
	s.previous = now
	return (returned || s.original != nil) && f.agreesWithOriginal()
}

func (f *file) agreesWithOriginal() bool {
	s := &f.repeats
	if s.original == nil {
		if s.rereads++; s.rereads > maxRereads {
			return false
		}
		if s.original = f.reopen(); s.original == nil {
			return false
		}
	}
	was, is := &s.original.record, &f.record
	if s.original.next() == nil && was.Time == is.Time && was.Length == is.Length && bytes.Equal(was.Data, is.Data) {
		s.original.pending = Metadata{}
		return true
	}
	s.stop()
	return false
}

// reopen returns a second reading of the file, or nil if there can be none, as of a pipe.
func (f *file) reopen() *file {
	path := f.about().Path
	if stat, err := os.Stat(path); f.input.file == nil || err != nil || !stat.Mode().IsRegular() {
		return nil
	}
	again, _ := openAside(path, smallBuffer)
	return again
}

// isUntimed follows isRepeat. Equal frames with one time are a merge's copies, unless the whole file has one time.
func (f *file) isUntimed() bool {
	s := &f.repeats
	if s.timed = s.timed || f.record.Time != s.first; !s.timed && !s.probed && f.frames > 1 {
		s.probed, s.timed = true, f.advancesSoon()
	}
	return !s.timed && (f.frames > 1 || s.first == 0)
}

func (f *file) advancesSoon() bool {
	const mostFrames = 1024
	again := f.reopen()
	if again == nil {
		return false
	}
	defer again.close()
	for again.frames < mostFrames && again.next() == nil {
		if again.record.Time != f.repeats.first {
			return true
		}
	}
	return false
}

func (s *repeats) stop() {
	if s.original != nil {
		s.original.close()
		s.original = nil
	}
}
