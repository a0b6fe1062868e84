package read

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
)

var start = time.Date(2025, time.March, 1, 23, 59, 58, 0, time.UTC)

type result struct {
	out, messages string
	status        int
}

func command(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.Command(testenv.Binary(t), append([]string{"read"}, args...)...)
	cmd.Env = append(os.Environ(), "TZ=UTC")
	return cmd
}

func finish(t *testing.T, cmd *exec.Cmd) result {
	t.Helper()
	var out, messages strings.Builder
	if cmd.Stderr = &messages; cmd.Stdout == nil {
		cmd.Stdout = &out
	}
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return result{out.String(), messages.String(), cmd.ProcessState.ExitCode()}
}

// read runs a command that must succeed.
func read(t *testing.T, args ...string) result {
	t.Helper()
	r := finish(t, command(t, args...))
	if r.status != 0 {
		t.Fatalf("read %q: %+v", args, r)
	}
	return r
}

type line struct {
	Frame, Opcode, QPN, PSN, Len int
	Time, Src, Dst, ICRC         string
	Context                      bool
	Wrapper                      struct {
		Kind string
		ID   int
	}
}

func lines(t *testing.T, args ...string) (all []line) {
	t.Helper()
	for text := range strings.Lines(read(t, append(args, "--json")...).out) {
		var l line
		if err := json.Unmarshal([]byte(text), &l); err != nil {
			t.Fatalf("%v in %s", err, text)
		}
		all = append(all, l)
	}
	return all
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func softRoCE(t *testing.T, name string) string {
	return filepath.Join(testenv.RepoDir(t), "testdata", "softroce", name)
}

// save writes frames a second apart.
func save(t *testing.T, link packet.LinkType, frames ...[]byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "in.pcapng")
	w := must(capfile.Create(path, capfile.Pcapng, capfile.Header{Interfaces: []packet.Interface{{Link: link}}}))
	for i, frame := range frames {
		w.WriteFrames([]packet.Frame{{Data: frame, Time: start.Add(time.Duration(i) * time.Second).UnixNano()}})
	}
	if err := w.Close(start, nil); err != nil {
		t.Fatal(err)
	}
	return path
}
