package deploy

import (
	"os"
	"path/filepath"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func repoPath(t *testing.T, name string) string {
	t.Helper()
	return filepath.Join(testenv.RepoDir(t), name)
}

func readText(t *testing.T, name string) string {
	t.Helper()
	text, err := os.ReadFile(repoPath(t, name))
	must(t, err)
	return string(text)
}

func readYAML[T any](t *testing.T, name string) (value T) {
	t.Helper()
	must(t, yaml.Unmarshal([]byte(readText(t, name)), &value))
	return value
}

func writeTemp(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}
