package store

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rocecap/rocecap/config"
)

const kib = 1024

var epoch = time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t testing.TB, dir string, budget int64) *Store {
	t.Helper()
	s, err := Open(Options{Directory: dir, Budget: budget})
	check(t, err)
	t.Cleanup(s.Close)
	return s
}

func fill(p *Pending, size int) error {
	err := p.reserve(int64(size))
	if err == nil {
		err = os.WriteFile(p.Path(), bytes.Repeat([]byte("rocecap "), size/8), 0o600)
	}
	if err != nil {
		p.Discard()
	}
	return err
}

func second(n int) time.Time { return epoch.Add(time.Duration(n) * time.Second) }

func routine(s *Store, policy string, n, size int, compress bool) (string, error) {
	p, err := s.Begin(policy, second(n))
	if err == nil {
		err = fill(p, size)
	}
	if err != nil {
		return "", err
	}
	return p.Publish(compress)
}

const document = `{"trigger":{"kind":"event","name":"stall"},"verdict":"It stalled.","severity":"error"}`

func incident(s *Store, policy string, n, size int) (string, error) {
	p, err := s.BeginIncident(policy, "", second(n))
	if err == nil {
		err = fill(p, size)
	}
	if err != nil {
		return "", err
	}
	path, _, err := p.PublishIncident([]byte(document))
	return path, err
}

// files returns the paths of the files under dir, and their bytes.
func files(dir string) (paths []string, total int64) {
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, _ error) error {
		if info := regular(path); info != nil {
			paths, total = append(paths, path), total+info.Size()
		}
		return nil
	})
	return paths, total
}

func present(t *testing.T, want bool, paths ...string) {
	t.Helper()
	for _, path := range paths {
		if exists(path) != want {
			t.Fatalf("%s: present is %v", path, !want)
		}
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("never happened:", what)
		}
	}
}

func TestNamesSortAndNeverCollide(t *testing.T) {
	dir := t.TempDir()
	var paths []string
	for range 2 {
		s := open(t, dir, 0)
		paths = append(paths, must(routine(s, "a", 0, 8, false)), must(routine(s, "a", 0, 8, false)))
		s.Close()
	}
	if !slices.IsSorted(paths) || len(slices.Compact(slices.Clone(paths))) != 4 || !strings.Contains(paths[0], "/a/20260102T030405.000000000Z-") {
		t.Fatal(paths)
	}
	if mode := must(os.Stat(dir + "/a")).Mode().Perm(); mode != 0o700 {
		t.Fatal(mode)
	}
	// The hash is a stored format: the value is from sha256sum.
	if id := identity("X").id(key{policy: "a", incident: true}, "T"); id != "T-9b213e07" {
		t.Fatal(id)
	}
}

func TestOneDaemonPerDirectory(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, 0)
	if _, err := Open(Options{Directory: dir}); err == nil || !strings.Contains(err.Error(), fmt.Sprintf("pid %d", os.Getpid())) {
		t.Fatal(err)
	}
	s.Close()
	open(t, dir, 0)
}

func TestTheStoreDoesNotTakeItsOwnNewLockForAnothers(t *testing.T) {
	var lock dirLock
	defer lock.unlock()
	dir := filepath.Join(t.TempDir(), "data")
	for range 2000 {
		var takers sync.WaitGroup
		for range 4 {
			takers.Go(func() {
				if _, err := lock.take(dir); err != nil {
					t.Error(err)
				}
			})
		}
		takers.Wait()
		check(t, os.Remove(dir))
	}
}

func TestIncidentsOutliveRoutineFiles(t *testing.T) {
	s := open(t, t.TempDir(), 100*kib)
	first := must(incident(s, "gone", 0, 40*kib))
	old, newer := must(routine(s, "gone", 1, 20*kib, false)), must(routine(s, "a", 2, 20*kib, false))
	newest := must(routine(s, "a", 3, 20*kib, false))
	present(t, false, old)
	if _, err := routine(s, "a", 4, 70*kib, false); !errors.Is(err, ErrNoRoom) {
		t.Fatal(err)
	}
	present(t, true, first, newer, newest)
	next := must(incident(s, "a", 5, 50*kib))
	present(t, false, newer, newest)
	present(t, true, first)
	must(incident(s, "a", 6, 20*kib))
	present(t, false, first, strings.TrimSuffix(first, extCapture)+extJSON)
	present(t, true, next)
	if v := s.survey(); len(v.routine.items) != 0 || len(v.incidents.items) != 2 {
		t.Fatalf("%+v", v)
	}
}

func TestAnOpenFileLeavesRoomForAnIncident(t *testing.T) {
	s := open(t, t.TempDir(), 100*kib)
	p := must(s.Begin("a", epoch))
	for size := int64(0); p.reserve(size) == nil; {
		size += kib
	}
	must(incident(s, "a", 1, 20*kib))
}

func TestOnlyItsOwnFilesAreDeleted(t *testing.T) {
	dir, outside := t.TempDir(), t.TempDir()
	s := open(t, dir, 0)
	own, moved := must(routine(s, "a", 0, kib, false)), must(routine(s, "b", 0, kib, false))
	elsewhere := must(routine(open(t, t.TempDir(), 0), "a", 0, kib, false))
	foreign := []string{
		dir + "/a/2026-notes.pcapng", dir + "/a/.2026-notes.pcapng", own + ".bak", dir + "/" + filepath.Base(own),
		dir + "/a/" + filepath.Base(elsewhere), dir + "/a/" + filepath.Base(moved),
	}
	for _, path := range foreign {
		check(t, os.WriteFile(path, make([]byte, kib), 0o600))
	}
	check(t, errors.Join(os.Rename(dir+"/b", outside+"/b"), os.Symlink(outside+"/b", dir+"/b")))
	if _, err := s.Begin("b", epoch); err == nil {
		t.Fatal("wrote through a link")
	}
	s.Close()
	s = open(t, dir, 1)
	present(t, false, own)
	present(t, true, append(foreign, moved)...)
	if _, total := files(dir); s.Usage().Bytes != total {
		t.Fatal(s.Usage(), total)
	}
}

func TestOthersChangeTheDirectory(t *testing.T) {
	dir := t.TempDir() + "/store"
	s := open(t, dir, 100*kib)
	kept := must(incident(s, "a", 0, 30*kib))
	check(t, os.Remove(must(incident(s, "a", 1, 60*kib))))
	must(incident(s, "a", 2, 30*kib))
	old := must(routine(s, "a", 3, 20*kib, false))
	check(t, os.WriteFile(dir+"/core", make([]byte, 30*kib), 0o600))
	eventually(t, "a routine file making way", func() bool { return !exists(old) })
	present(t, true, kept)

	p := must(s.Begin("a", epoch))
	check(t, errors.Join(fill(p, 8), os.RemoveAll(dir)))
	if _, err := p.Publish(false); err == nil {
		t.Fatal("published a deleted file")
	}
	again := must(routine(s, "a", 4, 60*kib, false))
	if _, err := Open(Options{Directory: dir}); err == nil {
		t.Fatal("the new directory is not locked")
	}
	s.Close()
	open(t, dir, 1)
	present(t, false, again)
}

func TestRetention(t *testing.T) {
	s := open(t, t.TempDir(), 0)
	check(t, s.Configure(0, config.Free{}, map[string]time.Duration{"a": time.Hour, "b": 0}))
	old, young := must(routine(s, "a", 0, 8, false)), must(routine(s, "a", 1, 8, false))
	unlimited, kept := must(routine(s, "b", 0, 8, false)), must(incident(s, "a", 0, 8))
	for _, path := range []string{unlimited, kept, old} {
		check(t, os.Chtimes(path, time.Time{}, time.Now().Add(-2*time.Hour)))
	}
	eventually(t, "expiry", func() bool { return !exists(old) })
	present(t, true, young, unlimited, kept)
}

func TestADocumentWithoutRoomKeepsItsVerdict(t *testing.T) {
	dir := t.TempDir()
	p := must(open(t, dir, 20*kib).BeginIncident("a", "", epoch))
	check(t, fill(p, 18*kib))
	_, _, err := p.PublishIncident([]byte(`{"more":"` + strings.Repeat("x", 9*kib) + `",` + document[1:]))
	check(t, err)
	listed := must(Incidents(dir))
	if _, total := files(dir); total > 20*kib || len(listed) != 1 || listed[0].Verdict != "It stalled." {
		t.Fatal(total, listed)
	}
}

func TestReservingAheadSettlesForLess(t *testing.T) {
	s := open(t, t.TempDir(), 1000*kib)
	p := must(s.BeginIncident("a", "", epoch))
	check(t, p.ReserveAhead(400*kib))
	if used := s.Usage().Bytes; used < 450*kib {
		t.Errorf("only %d bytes are reserved", used)
	}
	check(t, p.ReserveAhead(990*kib))
	if err := p.ReserveAhead(1000 * kib); !errors.Is(err, ErrNoRoom) {
		t.Error(err)
	}
}
