package durable

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
)

func TestReplaceLeavesTheOldFileOrTheNew(t *testing.T) {
	dir := t.TempDir()
	path, draft, other := filepath.Join(dir, "state"), filepath.Join(dir, "state.new"), filepath.Join(dir, "other")
	if err := errors.Join(os.WriteFile(path, []byte("old"), 0o600), os.WriteFile(other, []byte("other"), 0o600), os.Symlink(other, draft)); err != nil {
		t.Fatal(err)
	}
	want := func(path, content string) {
		t.Helper()
		got, _ := os.ReadFile(path)
		if _, err := os.Lstat(draft); string(got) != content || err == nil {
			t.Errorf("%s has %q, want %q; the draft: %v", path, got, content, err)
		}
	}
	broken := errors.New("broken")
	if err := Replace(path, draft, func(w io.Writer) error { return errors.Join(Bytes([]byte("half"))(w), broken) }); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	want(path, "old")
	want(other, "other")
	if err := Replace(path, draft, Bytes([]byte("new"))); err != nil {
		t.Error(err)
	}
	want(path, "new")
	if Replace(dir, draft, Bytes(nil)) == nil {
		t.Error("a folder was replaced")
	}
	want(path, "new")
}
