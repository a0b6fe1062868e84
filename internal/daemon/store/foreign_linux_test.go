package store

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func borrow(t *testing.T, s *Store, id string) string {
	t.Helper()
	p := must(s.BeginIncident("p", id, epoch))
	check(t, fill(p, 100*kib))
	path, _, err := p.PublishIncident([]byte("{}"))
	check(t, err)
	return path
}

func TestAForeignNameIsTheStoresOwnAcrossRestarts(t *testing.T) {
	dir, id := t.TempDir(), NewID(epoch)
	s := open(t, dir, 0)
	path := borrow(t, s, id)
	if filepath.Base(path) != id+extCapture {
		t.Errorf("%s is named %s", id, path)
	}
	// The same kind of name, but copied here by somebody.
	copied := filepath.Join(filepath.Dir(path), NewID(epoch.Add(-time.Minute))+extCapture)
	check(t, os.WriteFile(copied, []byte("kept"), 0o600))
	gone := borrow(t, s, NewID(epoch))
	check(t, errors.Join(os.Remove(gone), os.Remove(strings.TrimSuffix(gone, extCapture)+extJSON)))
	s.Close()

	s = open(t, dir, 150*kib)
	check(t, fill(must(s.BeginIncident("p", "", epoch.Add(time.Hour))), 100*kib))
	if marks := must(os.ReadDir(s.StatePath(foreignFolder))); exists(path) || !exists(copied) || len(marks) != 0 {
		t.Errorf("borrowed: %v, copied: %v, marks: %v", exists(path), exists(copied), marks)
	}
}

func TestAnIDThatWillNotDoAsANameIsReplaced(t *testing.T) {
	s, taken := open(t, t.TempDir(), 0), NewID(epoch)
	folder := filepath.Dir(borrow(t, s, taken))
	for _, id := range []string{taken, "", "../../x", taken + "/../x", NewID(epoch.AddDate(100, 0, 0))} {
		if path := borrow(t, s, id); filepath.Dir(path) != folder || filepath.Base(path) == id+extCapture || TimeOfID(filepath.Base(path)).Sub(epoch) > time.Second {
			t.Errorf("%q is saved as %s", id, path)
		}
	}
}
