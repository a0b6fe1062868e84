package rdma

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// makeTree points root at a made-up tree, with a line "PATH=CONTENT" for a file and "PATH -> TARGET" for a link.
func makeTree(t *testing.T, root *string, lines string) {
	t.Helper()
	before := *root
	t.Cleanup(func() { *root = before })
	*root = t.TempDir()
	for line := range strings.Lines(strings.TrimSpace(lines) + "\n") {
		name, content, isFile := strings.Cut(line, "=")
		if !isFile {
			name, content, _ = strings.Cut(strings.TrimSpace(line), " -> ")
		}
		path := filepath.Join(*root, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o755))
		if isFile {
			must(t, os.WriteFile(path, []byte(content), 0o644))
		} else {
			must(t, os.Symlink(filepath.Join(*root, content), path))
		}
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
