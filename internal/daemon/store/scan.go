package store

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"
)

const (
	// fewEntries is the most that a writer scans in passing: a few milliseconds' work.
	fewEntries = 1000
	// Scans are spaced by the number of entries, which bounds their share of a core.
	idlePerEntry = 2 * time.Millisecond
	busyPerEntry = 100 * time.Microsecond
)

// survey is the result of a scan.
type survey struct {
	stock
	// unfinished gives the bytes under the store's own dot names.
	unfinished map[key]int64
	entries    int
}

// place is how far below the directory a folder is.
type place uint8

const (
	top place = iota
	policyLevel
	incidentLevel
	elsewhere
)

func (s *Store) survey() *survey {
	v := &survey{unfinished: map[key]int64{}}
	s.walk(v, s.directory, top, key{})
	for _, shelf := range []*shelf{&v.routine, &v.incidents} {
		slices.SortFunc(shelf.items, func(a, b item) int { return a.compare(b.key) })
		joined := shelf.items[:0]
		for _, it := range shelf.items {
			shelf.bytes += it.size
			if last := len(joined) - 1; last >= 0 && joined[last].key == it.key {
				joined[last].size += it.size
			} else {
				joined = append(joined, it)
			}
		}
		shelf.items = joined
	}
	return v
}

func (s *Store) walk(v *survey, path string, at place, folder key) {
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
				case !ours || at == top || at == elsewhere:
					v.other += info.Size()
				case hidden:
					v.unfinished[k] += info.Size()
				default:
					v.shelf(k).items = append(v.shelf(k).items, item{k, info.Size(), info.ModTime()})
				}
			case !info.IsDir(): // links are neither followed nor counted
			case at == top:
				s.walk(v, filepath.Join(path, name), policyLevel, key{policy: name})
			case at == policyLevel && name == incidentFolder:
				s.walk(v, filepath.Join(path, name), incidentLevel, key{policy: folder.policy, incident: true})
			default:
				s.walk(v, filepath.Join(path, name), elsewhere, key{})
			}
		}
	}
	_ = dir.Close() // only read from, or nil
	if !errors.Is(err, io.EOF) && !errors.Is(err, fs.ErrNotExist) && filepath.Base(path) != "lost+found" {
		s.warn("cannot read a folder, so disk_budget leaves it out", err)
	}
}

// rescan learns of files that others have added or removed. Work goes on
// meanwhile: for a key that was claimed at any time in it, the ledger knows best.
func (s *Store) rescan() {
	s.scanning.Lock()
	defer s.scanning.Unlock()
	s.scan()
}

func (s *Store) scan() {
	s.mu.Lock()
	s.touched = map[key]bool{}
	for k := range maps.Keys(s.claims) {
		s.touched[k] = true
	}
	s.mu.Unlock()

	v := s.survey()

	s.mu.Lock()
	defer s.mu.Unlock()
	for k := range s.touched {
		delete(v.unfinished, k)
		v.shelf(k).take(k)
		if at, found := s.shelf(k).find(k); found {
			v.shelf(k).put(s.shelf(k).items[at])
		}
	}
	for _, size := range v.unfinished {
		v.other += size
	}
	s.stock, s.touched, s.entries, s.scanned, s.starved = v.stock, nil, v.entries, time.Now(), false
}

// glance scans if that is cheap, was not just done and is not being done.
func (s *Store) glance() {
	s.mu.Lock()
	due := s.entries <= fewEntries && time.Since(s.scanned) > time.Duration(s.entries)*busyPerEntry
	s.mu.Unlock()
	if due && s.scanning.TryLock() {
		defer s.scanning.Unlock()
		s.scan()
	}
}
