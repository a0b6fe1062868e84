package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// ending records how a test would have been ended.
type ending struct {
	testing.TB
	how string
}

func (e *ending) Skip(...any)           { e.how = "skip" }
func (e *ending) Skipf(string, ...any)  { e.how = "skip" }
func (e *ending) Fatalf(string, ...any) { e.how = "fail" }

func TestAMissingProgramFailsOnlyInCI(t *testing.T) {
	for ci, want := range map[string]string{"": "skip", "true": "fail"} {
		t.Setenv("CI", ci)
		got := &ending{TB: t}
		Program(got, "rocecap-no-such-program")
		if got.how != want {
			t.Errorf("CI=%q: got %q, want %q", ci, got.how, want)
		}
	}
}

func TestAMissingPublicCaptureSkipsEvenInCI(t *testing.T) {
	t.Setenv("CI", "true")
	got := &ending{TB: t}
	Public(got, "absent.pcap")
	if got.how != "skip" {
		t.Errorf("got %q, want a skip", got.how)
	}
}

func TestFramesAgreesWithTsharkInBothFormats(t *testing.T) {
	pcap := SoftRoCE(t)[0]
	pcapng := filepath.Join(t.TempDir(), "copy.pcapng")
	want := strings.Count(Tshark(t, "-r", pcap, "-P", "-F", "pcapng", "-w", pcapng), "\n")
	for _, path := range []string{pcap, pcapng} {
		if got := len(Frames(t, path)); got != want || got == 0 {
			t.Errorf("%s: %d frames, tshark shows %d", path, got, want)
		}
	}
}

func TestABuiltProgramOutlivesItsBuild(t *testing.T) {
	dir := t.TempDir()
	// The folder's name makes the program new to the build cache.
	for name, content := range map[string]string{
		"go.mod":  "module example.com/hello\n",
		"main.go": "package main\nfunc main() { print(`" + dir + "`) }\n",
	} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	path, err := buildCached(dir, ".")
	if err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(path).CombinedOutput(); err != nil || string(out) != dir {
		t.Errorf("%s printed %q, error %v", path, out, err)
	}
}
