// Package fileset names the files of a rotating capture, and deletes the oldest. It never replaces a file, and deletes
// only those that a capture with the same name wrote, and that nobody has renamed or changed since.
package fileset

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
)

const (
	fileMode   = 0o600
	folderMode = 0o700
)

// Set is the files of one capture. It belongs to one goroutine.
type Set struct {
	names *Names
	keep  int
	// folder holds the lock on the names. It is nil without a limit.
	folder *os.File
	// members are the files that count toward keep, oldest first.
	members []member
	// made are the folders that the set has made.
	made      map[string]bool
	kept      Kept
	inherited int
	unmarked  bool
	freeing   sync.WaitGroup
}

type member struct {
	name  string
	start time.Time
	// info is the file as its capture left it.
	info      fs.FileInfo
	frames    uint64
	inherited bool
}

// Kept tells what became of a capture's files. The JSON form is that of --stats-json.
type Kept struct {
	// Files counts those that were not deleted, from First to Last.
	Files         int    `json:"files"`
	First         string `json:"first_file,omitzero"`
	Last          string `json:"last_file,omitzero"`
	FilesDeleted  int    `json:"files_deleted"`
	FramesDeleted uint64 `json:"frames_deleted"`
}

// Open checks that it can create and delete files. Unless keep is 0, no more than that many exist at a time. They
// include those that earlier captures with a limit wrote under the same name, so that the limit holds across restarts.
func Open(names *Names, keep int) (*Set, error) {
	s := &Set{names: names, keep: keep, made: map[string]bool{}}
	if err := s.tryFolder(); err != nil || keep == 0 {
		return s, err
	}
	var err error
	if s.folder, err = os.Open(names.folder); err != nil {
		return nil, cannotUse(names.folder, err)
	}
	if !lockName(s.folder, names.pattern) {
		s.Close()
		return nil, fmt.Errorf("another capture is writing the files %q: stop it, or choose another name", s.path(names.pattern))
	}
	s.inherit()
	return s, nil
}

func cannotUse(folder string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("cannot write files in %q: %w; create that folder first", folder, err)
	}
	return fmt.Errorf("cannot create and delete files in %q: %w; choose a place where you may, and a name that fits", folder, err)
}

// tryFolder finds out now what would otherwise end the capture hours later. The trial's name is as long as a real one.
func (s *Set) tryFolder() error {
	names := *s.names
	names.stamped = true
	length := len(filepath.Base(names.next(time.Now())))
	path := s.path(("." + rand.Text() + strings.Repeat("-", length))[:length])
	trial, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, fileMode)
	if err == nil {
		s.unmarked = !setMark(path, "trial")
		err = errors.Join(trial.Close(), os.Remove(path))
	}
	if err != nil {
		return cannotUse(s.names.folder, err)
	}
	return nil
}

func (s *Set) path(name string) string { return filepath.Join(s.names.folder, name) }

// Inherited counts the files of earlier captures that Open found.
func (s *Set) Inherited() int { return s.inherited }

// Unmarked reports whether the file system has no extended attributes, without which a later capture inherits nothing.
func (s *Set) Unmarked() bool { return s.unmarked }

// File is an empty file of the set.
type File struct {
	set   *Set
	path  string
	start time.Time
	// held reaches the content once the file has no name.
	held *os.File
}

// Begin deletes the files that a new one leaves no room for, and makes that one.
func (s *Set) Begin(start time.Time) (*File, error) {
	for s.keep > 0 && len(s.members) >= s.keep {
		if err := s.deleteOldest(); err != nil {
			return nil, err
		}
	}
	for {
		name := s.names.next(start)
		err := s.makeFolders(filepath.Dir(name))
		var file *os.File
		if err == nil {
			if file, err = os.OpenFile(s.path(name), os.O_RDWR|os.O_CREATE|os.O_EXCL, fileMode); errors.Is(err, fs.ErrExist) {
				continue
			}
		}
		if err != nil {
			return nil, cannotUse(filepath.Dir(s.path(name)), err)
		}
		m := member{name: name, start: s.names.lastTime}
		if m.info, err = file.Stat(); err != nil {
			return nil, errors.Join(cannotUse(s.names.folder, err), file.Close())
		}
		if s.keep > 0 {
			s.mark(m, stillOpen)
			s.members = append(s.members, m)
		}
		return &File{s, s.path(name), start, file}, nil
	}
}

// makeFolders makes those that a pattern names.
func (s *Set) makeFolders(name string) error {
	if _, err := os.Stat(s.path(name)); name == "." || !errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err := s.makeFolders(filepath.Dir(name)); err != nil {
		return err
	}
	err := os.Mkdir(s.path(name), folderMode)
	if s.keep > 0 && err == nil {
		s.made[name] = true
	}
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Path returns where the file is.
func (f *File) Path() string { return f.path }

// Create writes the header. On an error the file is discarded.
func (f *File) Create(format capfile.Format, h capfile.Header) (*capfile.Writer, error) {
	w, err := capfile.Create(f.path, format, h)
	if err != nil {
		f.Discard()
		return nil, err
	}
	return w, nil
}

// Discard deletes the file, which must be the newest.
func (f *File) Discard() {
	_ = os.Remove(f.path) // The failure that led here is the one to tell.
	_ = f.held.Close()
	f.set.forgetNewest()
}

// Displaced reports whether somebody has deleted the file, or moved it to another file system.
func (f *File) Displaced() bool { return capfile.IsDeleted(f.held) }

// Publish follows the close of its writer. It saves a displaced file under a new name, since frames have gone into it meanwhile.
func (f *File) Publish() error {
	if !f.Displaced() {
		return f.held.Close()
	}
	lost := *f
	defer func() { _ = lost.held.Close() }() // only read from
	lost.set.forgetNewest()
	saved, err := f.set.Begin(f.start)
	if err != nil {
		return err
	}
	*f = *saved
	_, err = io.Copy(f.held, lost.held)
	return errors.Join(err, f.held.Close())
}

func (s *Set) forgetNewest() {
	if s.keep > 0 {
		s.members = s.members[:len(s.members)-1]
	}
}

// End records that the newest file is closed.
func (s *Set) End(path string, frames uint64) {
	if s.kept.Files++; s.kept.Files == 1 {
		s.kept.First = path
	}
	s.kept.Last = path
	if s.keep == 0 {
		return
	}
	m := &s.members[len(s.members)-1]
	m.frames = frames
	if info, err := os.Lstat(path); err == nil && os.SameFile(info, m.info) {
		m.info = info
		s.mark(*m, info.Size())
	}
}

// deleteOldest only forgets a file that somebody has taken away or changed.
func (s *Set) deleteOldest() error {
	m := s.members[0]
	path := s.path(m.name)
	info, err := os.Lstat(path)
	deletes := err == nil && os.SameFile(info, m.info) && info.Size() == m.info.Size() && info.ModTime().Equal(m.info.ModTime())
	if deletes {
		if err := s.remove(path); err != nil {
			return cannotUse(filepath.Dir(path), err)
		}
	}
	for folder := filepath.Dir(m.name); s.made[folder] && os.Remove(s.path(folder)) == nil; folder = filepath.Dir(folder) {
		delete(s.made, folder)
	}
	if s.members = s.members[1:]; m.inherited {
		return nil
	}
	if s.kept.Files--; len(s.members) > 0 {
		s.kept.First = s.path(s.members[0].name)
	}
	if deletes {
		s.kept.FilesDeleted++
		s.kept.FramesDeleted += m.frames
	}
	return nil
}

// remove has another goroutine wait for the file's blocks to be freed. That happens at its last close, and for a large
// file takes long enough to cost frames.
func (s *Set) remove(path string) error {
	s.freeing.Wait()
	held, openErr := os.Open(path)
	err := os.Remove(path)
	if openErr == nil {
		s.freeing.Go(func() { _ = held.Close() })
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}

// Close gives up the name.
func (s *Set) Close() Kept {
	s.freeing.Wait()
	if s.folder != nil {
		_ = s.folder.Close() // It was only read.
	}
	if s.kept.Files == 0 {
		s.kept.First, s.kept.Last = "", ""
	}
	return s.kept
}

func (s *Set) inherit() {
	names, _ := fs.Glob(os.DirFS(s.names.folder), s.names.glob()) // The pattern is sound.
	for _, name := range names {
		if m, ok := s.marked(filepath.FromSlash(name)); ok {
			s.members = append(s.members, m)
		}
	}
	slices.SortFunc(s.members, func(a, b member) int { return a.start.Compare(b.start) })
	if s.inherited = len(s.members); s.inherited > 0 {
		// A name without a stamp would sort ahead of those that had to have one.
		s.names.lastStem = s.names.stem.FormatString(s.members[s.inherited-1].start.Local())
	}
}
