package store

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// fewEntries is the largest directory that quickScan reads. That takes a few milliseconds.
	fewEntries = 1000
	// Scans are spaced by the number of entries, which bounds their share of a core.
	idlePerEntry = 2 * time.Millisecond
	busyPerEntry = 100 * time.Microsecond
)

// survey is the result of a scan.
type survey struct {
	contents
	// unfinished gives the bytes under the store's own dot names.
	unfinished map[key]int64
	entries    int
}

func (s *Store) survey() *survey {
	v := &survey{unfinished: map[key]int64{}}
	s.walk(v, s.directory, key{})
	for _, list := range []*itemList{&v.routine, &v.incidents} {
		slices.SortFunc(list.items, func(a, b item) int { return a.compare(b.key) })
		joined := list.items[:0]
		for _, it := range list.items {
			list.bytes += it.size
			if last := len(joined) - 1; last >= 0 && joined[last].key == it.key {
				joined[last].size += it.size
			} else {
				joined = append(joined, it)
			}
		}
		list.items = joined
	}
	return v
}

// walk adds a folder to the survey. The key is zero unless that is a policy's folder or its incidents'.
func (s *Store) walk(v *survey, path string, folder key) {
	dir, err := os.Open(path)
	for err == nil {
		var infos []fs.FileInfo
		infos, err = dir.Readdir(512)
		v.entries += len(infos)
		for _, info := range infos {
			switch name := info.Name(); {
			case info.Mode().IsRegular():
				k, hidden, ours := s.owns(folder, name)
				switch {
				case !ours:
					v.other += info.Size()
				case hidden:
					v.unfinished[k] += info.Size()
				default:
					v.listOf(k).items = append(v.listOf(k).items, item{k, info.Size(), info.ModTime()})
				}
			case !info.IsDir(): // links are neither followed nor counted
			case path == s.directory:
				s.walk(v, filepath.Join(path, name), key{policy: name})
			case !folder.incident && name == incidentFolder:
				s.walk(v, filepath.Join(path, name), key{policy: folder.policy, incident: true})
			default:
				s.walk(v, filepath.Join(path, name), key{})
			}
		}
	}
	_ = dir.Close() // only read from, or nil
	if !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) && filepath.Base(path) != "lost+found" {
		s.warn("cannot read a folder, so disk_budget leaves it out", err)
	}
}

// rescan finds files that others have added or removed. The store stays in use
// meanwhile, so for a key that was claimed during the scan the accounts win.
func (s *Store) rescan() {
	s.scanning.Lock()
	defer s.scanning.Unlock()
	s.scan()
}

func (s *Store) scan() {
	s.mu.Lock()
	s.touched = map[key]bool{}
	for k := range s.claims {
		s.touched[k] = true
	}
	s.mu.Unlock()

	v := s.survey()

	s.mu.Lock()
	defer s.mu.Unlock()
	for k := range s.touched {
		delete(v.unfinished, k)
		v.listOf(k).take(k)
		if at, found := s.listOf(k).find(k); found {
			v.listOf(k).put(s.listOf(k).items[at])
		}
	}
	for _, size := range v.unfinished {
		v.other += size
	}
	s.contents, s.touched, s.entries, s.scanned, s.refused = v.contents, nil, v.entries, time.Now(), false
}

// quickScan scans if that is cheap, was not just done and is not being done.
func (s *Store) quickScan() {
	s.mu.Lock()
	due := s.entries <= fewEntries && time.Since(s.scanned) > time.Duration(s.entries)*busyPerEntry
	s.mu.Unlock()
	if due && s.scanning.TryLock() {
		defer s.scanning.Unlock()
		s.scan()
	}
}
