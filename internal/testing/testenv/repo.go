package testenv

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
)

// Read before any test can change directory.
var startDir, errStartDir = os.Getwd()

// RepoDir returns the folder that holds go.mod.
func RepoDir(t testing.TB) string {
	t.Helper()
	if errStartDir != nil {
		t.Fatal(errStartDir)
	}
	for dir := startDir; ; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
		if dir == filepath.Dir(dir) {
			t.Fatalf("no go.mod in or above %s", startDir)
		}
	}
}

var binary struct {
	once sync.Once
	path string
	err  error
}

// Binary returns the path of cmd/rocecap, built from the working tree. The
// file lives in Go's build cache: test packages share it, and must not change it.
func Binary(t testing.TB) string {
	t.Helper()
	dir := RepoDir(t)
	binary.once.Do(func() { binary.path, binary.err = buildCached(dir, "./cmd/rocecap") })
	if binary.err != nil {
		t.Fatal(binary.err)
	}
	return binary.path
}

// buildCached has "go run" link a program into the build cache, and print its
// path instead of running it.
func buildCached(dir, pkg string) (string, error) {
	// The run that links may name a temporary copy; the next names the cached one.
	for range 2 {
		cmd := exec.Command("go", "run", "-exec", "echo", pkg)
		cmd.Dir = dir
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		out, err := cmd.Output()
		if err != nil {
			return "", fmt.Errorf("build %s: %w\n%s", pkg, err, &stderr)
		}
		path := strings.TrimSpace(string(out))
		if _, err := os.Stat(path); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("build %s: the build cache did not keep the program", pkg)
}
