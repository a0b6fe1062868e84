// Package testenv gives tests what they need from the machine: privileges,
// programs, sample captures and the rocecap binary.
//
// A test whose need is not met is skipped, unless the environment variable CI
// is set: then it fails, so that a broken runner cannot pass for a green one.
package testenv

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Unavailable ends a test that this machine cannot run.
func Unavailable(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("%s (CI is set, so this test may not be skipped)", reason)
	} else {
		t.Skip(reason)
	}
}

// Root ends the test unless it runs as root.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Unavailable(t, "needs root: run make test")
	}
}

// Program returns the path of an installed program, or ends the test.
func Program(t testing.TB, name string) string {
	t.Helper()
	// An ordinary user's PATH lacks the sbin folders.
	for _, candidate := range []string{name, filepath.Join("/usr/sbin", name), filepath.Join("/sbin", name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Unavailable(t, "needs "+name+": make test installs it")
	return ""
}

// Tshark runs tshark without the user's preferences and returns its standard
// output. The test fails if tshark does, as it will on a damaged file.
func Tshark(t testing.TB, args ...string) string {
	t.Helper()
	cmd := exec.Command(Program(t, "tshark"), args...)
	cmd.Env = append(os.Environ(), "WIRESHARK_CONFIG_DIR="+t.TempDir(), "TZ=UTC")
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("tshark %s: %v\n%s", strings.Join(args, " "), err, &stderr)
	}
	return string(out)
}
