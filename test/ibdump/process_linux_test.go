package ibdump

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// process is a run of the binary through a link named ibdump, in a folder of its own.
type process struct {
	*proc.Process
	t       *testing.T
	machine *standin.Machine
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func boot(t *testing.T, devices ...standin.Device) *standin.Machine {
	t.Helper()
	return standin.ForTest(t, standin.Host{Devices: devices})
}

func start(t *testing.T, m *standin.Machine, args ...string) *process {
	t.Helper()
	dir := t.TempDir()
	link := filepath.Join(dir, "ibdump")
	must(t, os.Symlink(testenv.Binary(t), link))
	cmd := exec.Command(link, args...)
	cmd.Dir = dir
	// Some tests read the standard output as a capture file.
	stdout, err := os.Create(filepath.Join(dir, "stdout"))
	must(t, err)
	defer stdout.Close()
	cmd.Stdout = stdout
	return &process{proc.Start(t, m.Start, cmd), t, m}
}

// read returns "stdout", "stderr" or a file of the folder. A file that is still to come is empty.
func (p *process) read(name string) string {
	if name == "stderr" {
		return p.Stderr()
	}
	data, _ := os.ReadFile(p.Path(name))
	return string(data)
}

func (p *process) awaitText(name, text string) {
	p.t.Helper()
	p.Await(text, func() bool { return strings.Contains(p.read(name), text) })
}

func (p *process) awaitFeed(device string) standin.Progress {
	p.t.Helper()
	var progress standin.Progress
	p.Await("the feed's end", func() bool {
		progress, _ = p.machine.Progress(device, 1) // There is none before the flow.
		return progress.Finished
	})
	return progress
}

func (p *process) interrupt() {
	p.t.Helper()
	p.Signal(syscall.SIGINT)
	p.WantExit(0)
}

func (p *process) wantText(name string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if got := p.read(name); !strings.Contains(got, part) {
			p.t.Errorf("%q: no %q in %s:\n%s", p.Cmd.Args[1:], part, name, got)
		}
	}
}

// wantFrames compares a file's frames, past their first skip bytes.
func (p *process) wantFrames(name string, skip int, want [][]byte) {
	p.t.Helper()
	got := testenv.Frames(p.t, p.Path(name))
	if !slices.EqualFunc(got, want, func(a, b []byte) bool { return bytes.Equal(a[skip:], b) }) {
		p.t.Errorf("%q: the %d frames of %s differ from the %d expected", p.Cmd.Args[1:], len(got), name, len(want))
	}
}

func (p *process) wantCapinfos(name string, parts ...string) {
	p.t.Helper()
	out, err := exec.CommandContext(p.t.Context(), testenv.Program(p.t, "capinfos"), "-M", p.Path(name)).Output()
	must(p.t, err)
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(string(out)), " ")+" ", part+" ") {
			p.t.Errorf("no %q in:\n%s", part, out)
		}
	}
}
