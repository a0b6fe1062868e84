package fileset

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var noon = time.Date(2026, 3, 1, 12, 0, 0, 0, time.Local)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string, keep int) *Set {
	t.Helper()
	names, err := ParseNames(path, false)
	must(t, err)
	s, err := Open(names, keep)
	must(t, err)
	t.Cleanup(func() { s.Close() })
	return s
}

// add writes a file that starts that long after noon.
func add(t *testing.T, s *Set, after time.Duration) string {
	t.Helper()
	f, err := s.Begin(noon.Add(after))
	must(t, err)
	must(t, os.WriteFile(f.Path(), []byte("frames"), 0o600))
	s.End(f.Path(), 10)
	return f.Path()
}

// wantFiles also checks the order of the names.
func wantFiles(t *testing.T, want ...string) {
	t.Helper()
	var got []string
	must(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if entries, _ := os.ReadDir(path); len(entries) == 0 {
			got = append(got, path)
		}
		return err
	}))
	if !slices.Equal(got, want) {
		t.Errorf("the folder has %q, want %q", got, want)
	}
}

func TestNamesSortAndNeverCollide(t *testing.T) {
	for _, path := range []string{"out.pcapng", "out", "c-%H%M.pcap", "%F/%H/c.pcap", "100%%-2006 Jan.pcap"} {
		t.Chdir(t.TempDir())
		s := open(t, path, 3)
		var all []string
		for _, after := range []time.Duration{0, 0, time.Second, -time.Hour, time.Minute, time.Minute, 2 * time.Hour, 24 * time.Hour, 24 * time.Hour} {
			if strings.HasPrefix(path, "c-") {
				after = min(after, 2*time.Hour) // That pattern has no day.
			}
			all = append(all, add(t, s, after))
			wantFiles(t, all[max(len(all)-3, 0):]...)
		}
		if kept := s.Close(); kept != (Kept{3, all[6], all[8], 6, 60}) || filepath.Ext(path) != "" && filepath.Ext(all[8]) != filepath.Ext(path) {
			t.Errorf("%s: %+v", path, kept)
		}
	}
}

func TestOnlyItsOwnFilesAreDeleted(t *testing.T) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("c-1200.pcap", []byte("somebody's"), 0o600))
	unlimited := add(t, open(t, "c-%H%M.pcap", 0), time.Minute)
	if unlimited != "c-1201.pcap" {
		t.Errorf("the pattern gave %s", unlimited)
	}
	other := add(t, open(t, "c-%H%M%S.pcap", 1), 2*time.Minute)

	first := open(t, "c-%H%M.pcap", 4)
	if first.Unmarked() {
		t.Skip("the file system has no extended attributes")
	}
	if _, err := Open(first.names, 1); err == nil || !strings.Contains(err.Error(), "another capture") {
		t.Errorf("a second capture got %v", err)
	}
	oldest, renamed, rewritten := add(t, first, 0), add(t, first, 3*time.Minute), add(t, first, 4*time.Minute)
	killed, err := first.Begin(noon.Add(5 * time.Minute))
	must(t, err)
	must(t, os.WriteFile(killed.Path(), []byte("never ended"), 0o600))
	first.Close()
	must(t, os.Rename(renamed, "c-1206.pcap"))
	must(t, os.WriteFile(rewritten, []byte("edited"+oldest), 0o600))

	second := open(t, "./c-%H%M.pcap", 2)
	replaced := add(t, second, 7*time.Minute)
	wantFiles(t, "c-1200.pcap", unlimited, other, rewritten, killed.Path(), "c-1206.pcap", replaced)
	must(t, os.Remove(replaced))
	must(t, os.WriteFile(replaced, []byte("somebody's"), 0o600))
	a, b := add(t, second, 8*time.Minute), add(t, second, 9*time.Minute)
	wantFiles(t, "c-1200.pcap", unlimited, other, rewritten, "c-1206.pcap", replaced, a, b)
}

func TestWhatCannotWorkIsRefusedAtTheStart(t *testing.T) {
	t.Chdir(t.TempDir())
	for path, want := range map[string]string{
		"absent/out.pcap": "create that folder", "out/": "is a folder", "50%.pcap": "strftime", "%Q.pcap": "strftime", strings.Repeat("x", 240): "too long",
	} {
		names, err := ParseNames(path, true)
		if err == nil {
			_, err = Open(names, 2)
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", path, err, want)
		}
	}
}
