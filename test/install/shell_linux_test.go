package install

import (
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs scripts somewhere, and gives their stdout and stderr together.
type shell func(script string) *exec.Cmd

// in is a shell in a folder of this machine, free of the make that may have started the tests and of the user's git settings.
func in(dir string) shell {
	ours := []string{"MAKEFLAGS", "MAKELEVEL", "MFLAGS", "VERSION", "PREFIX", "DESTDIR", "DIST", "MAINTAINER", "LICENSE", "SOURCE_DATE_EPOCH", "CC"}
	env := slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return slices.Contains(ours, name) || strings.HasPrefix(name, "GIT_")
	})
	env = append(env, "LC_ALL=C", "GIT_CONFIG_GLOBAL=/dev/null",
		"GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test", "GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test")
	return func(script string) *exec.Cmd {
		cmd := exec.Command("bash", "-e", "-o", "pipefail", "-c", script)
		cmd.Dir, cmd.Env = dir, env
		return cmd
	}
}

func (s shell) try(script string) (string, error) {
	out, err := s(script).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (s shell) run(t *testing.T, script string) string {
	t.Helper()
	out, err := s.try(script)
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (s shell) prints(t *testing.T, script, want string) {
	t.Helper()
	if got := s.run(t, script); got != want {
		t.Errorf("%s printed\n%s\nwant\n%s", script, got, want)
	}
}

func (s shell) mentions(t *testing.T, script string, wants ...string) {
	t.Helper()
	contains(t, script, s.run(t, script), wants...)
}

func (s shell) refuses(t *testing.T, script string, wants ...string) {
	t.Helper()
	out, err := s.try(script)
	if err == nil {
		t.Errorf("%s succeeded:\n%s", script, out)
	}
	contains(t, script, out, wants...)
}

func (s shell) eventually(t *testing.T, script string) {
	t.Helper()
	for deadline := time.Now().Add(proc.Timeout); ; {
		began := time.Now()
		out, err := s.try(script)
		if err == nil {
			return
		} else if time.Now().After(deadline) {
			t.Fatalf("waited %v in vain for %s\n%s", proc.Timeout, script, out)
		}
		// The guest has one CPU, and most of it must go to what the test waits for.
		time.Sleep(2 * time.Since(began))
	}
}

func contains(t *testing.T, what, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q:\n%s", what, want, text)
		}
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}
