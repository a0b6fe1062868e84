// Package recordings finds the captures in files and directories, the daemon's included, and opens those of a time.
package recordings

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/moment"
)

// ErrNoCaptures is wrapped by the error for directories that hold no capture.
var ErrNoCaptures = errors.New("no capture file")

// Set is the captures that some paths name. It belongs to one goroutine.
type Set struct {
	// files are in the order of the paths, and within a directory in that of their names.
	files    []*file
	series   []*series
	warnings []string
	// HasDirectory is set if a path is a directory, and HasStream if one can be read only once.
	HasDirectory, HasStream bool
}

type file struct {
	path string
	// argument indexes the path that led to it, and listed is set if that is a directory.
	argument int
	listed   bool
	stream   bool
	// series is nil unless the daemon named it. named is then the time of its ID, and modified that of its last write.
	series          *series
	named, modified int64
	// first is the time of its first frame, or 0 if that is not known yet. span is that of all, once spanned is set.
	first   int64
	span    moment.Window
	spanned bool
}

// finder makes a Set.
type finder struct {
	*Set
	argument int
	// visited has the real paths of the folders so far, and seen those of the daemon's files without their extensions.
	visited, seen map[string]bool
	byFolder      map[seriesKey]*series
	real          map[string]string
}

// Find lists the directories among the paths, with their subfolders. It opens no file that the daemon named.
func Find(paths []string) (*Set, error) {
	if len(paths) == 0 {
		return nil, errors.New("no capture file was named: give a path, or - for standard input")
	}
	f := finder{Set: new(Set), visited: map[string]bool{}, seen: map[string]bool{}, byFolder: map[seriesKey]*series{}, real: map[string]string{}}
	for i, path := range paths {
		f.argument = i
		info, err := os.Stat(path)
		switch {
		case path == capfile.Stdin || err == nil && !info.IsDir() && !info.Mode().IsRegular():
			f.files, f.HasStream = append(f.files, &file{path: path, argument: i, stream: true}), true
		case err == nil && info.IsDir():
			f.HasDirectory = true
			if err := f.list(path); err != nil {
				return nil, capfile.CannotRead(path, err)
			}
		case len(paths) == 1 || !f.addDaemons(path, false, exists):
			f.files = append(f.files, &file{path: path, argument: i}) // Opening it tells of any error.
		}
	}
	if len(f.files) == 0 {
		return nil, fmt.Errorf("%w is in %q%s", ErrNoCaptures, paths[0], cmp.Or(strings.Join(append([]string{""}, f.warnings[:min(1, len(f.warnings))]...), ": "),
			": name a folder with pcap or pcapng files, or the daemon's directory once a policy has recorded something"))
	}
	for _, s := range f.series {
		s.settle()
	}
	return f.Set, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// realPath returns a folder's absolute path without links.
func (f *finder) realPath(folder string) string {
	path, ok := f.real[folder]
	if !ok {
		path, _ = filepath.Abs(folder)
		if resolved, err := filepath.EvalSymlinks(path); err == nil {
			path = resolved
		}
		f.real[folder] = path
	}
	return path
}

func (f *finder) list(folder string) error {
	if f.visited[f.realPath(folder)] {
		return nil
	}
	f.visited[f.realPath(folder)] = true
	names, err := namesIn(folder)
	if err != nil {
		return err
	}
	has := func(path string) bool {
		_, found := slices.BinarySearch(names, filepath.Base(path))
		return found
	}
	for _, name := range names {
		path := filepath.Join(folder, name)
		if _, _, isID := capfile.CutID(strings.TrimPrefix(name, ".")); isID && isDaemonsOther(name) || f.addDaemons(path, true, has) {
			continue
		}
		switch info, err := os.Stat(path); {
		case err != nil: // It has gone, or is a broken link.
		case info.IsDir() && name[0] != '.' && name != "lost+found":
			if err := f.list(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
				f.warnings = append(f.warnings, capfile.CannotRead(path, err).Error())
			}
		case info.Mode().IsRegular():
			f.addOther(path)
		}
	}
	return nil
}

// namesIn lists a folder twice if it changed meanwhile, since a listing can miss a file that is renamed during it.
func namesIn(folder string) (names []string, err error) {
	for range 2 {
		dir, err := os.Open(folder)
		if err != nil {
			return nil, err
		}
		before, _ := dir.Stat()
		more, err := dir.Readdirnames(-1)
		after, _ := dir.Stat()
		if _ = dir.Close(); err != nil { // only read from
			return nil, err
		}
		if names = append(names, more...); before == nil || after == nil || before.ModTime().Equal(after.ModTime()) {
			break
		}
	}
	slices.Sort(names)
	return slices.Compact(names), nil
}

// isDaemonsOther knows an incident's JSON file, and the files of a compression that is under way.
func isDaemonsOther(name string) bool {
	return strings.HasSuffix(name, ".json") || name[0] == '.' && !strings.HasSuffix(name, extCapture)
}

const extCapture, extZstd = ".pcapng", ".zst"

// addDaemons takes a file if the daemon named it. One ID is one file, in whichever form it is met first.
func (f *finder) addDaemons(path string, listed bool, has func(path string) bool) bool {
	folder, name := filepath.Split(path)
	bare := strings.TrimPrefix(name, ".")
	at, ext, ok := capfile.CutID(bare)
	if !ok || ext != extCapture && ext != extCapture+extZstd && ext != extCapture+".gz" {
		return false
	}
	info, err := os.Stat(path)
	for errors.Is(err, fs.ErrNotExist) && successor(path) != "" {
		path = successor(path)
		info, err = os.Stat(path)
	}
	if err != nil || !info.Mode().IsRegular() {
		return listed && errors.Is(err, fs.ErrNotExist)
	}
	resolved, id := f.realPath(cmp.Or(folder, ".")), strings.TrimSuffix(bare, ext)
	if key := filepath.Join(resolved, id); f.seen[key] || info.Size() == 0 && bare != name {
		return true
	} else if f.seen[key] = true; info.Size() == 0 {
		delete(f.seen, key)
	}
	s := f.seriesOf(seriesKey{resolved, filepath.Base(resolved) == capfile.IncidentFolder || has(folder+id+".json")}, folder)
	added := &file{path: path, argument: f.argument, listed: listed, series: s, named: at.UnixNano(), modified: info.ModTime().UnixNano()}
	f.files, s.files = append(f.files, added), append(s.files, added)
	return true
}

// successor returns the next name of one of the daemon's files: it loses its dot, and is then compressed.
func successor(path string) string {
	folder, name := filepath.Split(path)
	bare, hidden := strings.CutPrefix(name, ".")
	switch _, ext, ok := capfile.CutID(bare); {
	case !ok || ext != extCapture:
		return ""
	case hidden:
		return folder + bare
	}
	return path + extZstd
}

var captureName = regexp.MustCompile(`(?i)^[^.].*\.(pcap|pcapng|cap)[0-9]*(\.(gz|zst|xz|bz2|lz4|zip))?$`)

// addOther takes a file of a directory if it is a capture. It warns of one that may be, and cannot be read.
func (f *finder) addOther(path string) {
	first, err := capfile.FirstTime(path)
	switch {
	case err == nil:
		f.files = append(f.files, &file{path: path, argument: f.argument, listed: true, first: first})
	case errors.Is(err, fs.ErrNotExist):
	case errors.Is(err, fs.ErrPermission) || captureName.MatchString(filepath.Base(path)):
		f.warnings = append(f.warnings, err.Error())
	}
}

// Paths returns the path of every file.
func (s *Set) Paths() []string {
	paths := make([]string, len(s.files))
	for i, f := range s.files {
		paths[i] = f.path
	}
	return paths
}

// LeaveOutIncidents keeps only the routine files of a daemon, and captures of other names.
func (s *Set) LeaveOutIncidents() {
	s.files = slices.DeleteFunc(s.files, func(f *file) bool { return f.series != nil && f.series.incidents })
	s.series = slices.DeleteFunc(s.series, func(s *series) bool { return s.incidents })
}
