package ibdump

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/standin"
	"github.com/rocecap/rocecap/internal/testenv"
)

const patience = 20 * time.Second

// process is a run of the binary through a link named ibdump, in a folder of its own.
type process struct {
	t       *testing.T
	machine *standin.Machine
	cmd     *exec.Cmd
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
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	p := &process{t, m, exec.CommandContext(ctx, link, args...)}
	p.cmd.Dir = dir
	p.cmd.Stdout, p.cmd.Stderr = p.create("stdout"), p.create("stderr")
	t.Cleanup(func() {
		if cancel(); p.cmd.ProcessState == nil {
			_ = p.cmd.Wait() // killed, after the test has failed
		}
	})
	must(t, m.Start(p.cmd))
	return p
}

func (p *process) path(name string) string { return filepath.Join(p.cmd.Dir, name) }

func (p *process) create(name string) *os.File {
	file, err := os.Create(p.path(name))
	must(p.t, err)
	p.t.Cleanup(func() { _ = file.Close() })
	return file
}

func (p *process) read(name string) string {
	data, _ := os.ReadFile(p.path(name)) // A file that is still to come is empty.
	return string(data)
}

func (p *process) await(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.t.Fatalf("still waiting for %s; stderr:\n%s", what, p.read("stderr"))
		}
	}
}

func (p *process) awaitText(name, text string) {
	p.t.Helper()
	p.await(text, func() bool { return strings.Contains(p.read(name), text) })
}

func (p *process) awaitFeed(device string) standin.Progress {
	p.t.Helper()
	var progress standin.Progress
	p.await("the feed's end", func() bool {
		progress, _ = p.machine.Progress(device, 1) // There is none before the flow.
		return progress.Finished
	})
	return progress
}

func (p *process) interrupt() {
	p.t.Helper()
	must(p.t, p.cmd.Process.Signal(os.Interrupt))
	p.wantExit(0)
}

func (p *process) wantExit(status int) {
	p.t.Helper()
	if err := p.cmd.Wait(); p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%q: %v, want status %d; stderr:\n%s", p.cmd.Args[1:], err, status, p.read("stderr"))
	}
}

func (p *process) wantText(name string, parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if got := p.read(name); !strings.Contains(got, part) {
			p.t.Errorf("%q: no %q in %s:\n%s", p.cmd.Args[1:], part, name, got)
		}
	}
}

// wantFrames compares a file's frames, past their first skip bytes.
func (p *process) wantFrames(name string, skip int, want [][]byte) {
	p.t.Helper()
	got := testenv.Frames(p.t, p.path(name))
	if !slices.EqualFunc(got, want, func(a, b []byte) bool { return bytes.Equal(a[skip:], b) }) {
		p.t.Errorf("%q: the %d frames of %s differ from the %d expected", p.cmd.Args[1:], len(got), name, len(want))
	}
}

func (p *process) wantCapinfos(name string, parts ...string) {
	p.t.Helper()
	out, err := exec.CommandContext(p.t.Context(), testenv.Program(p.t, "capinfos"), "-M", p.path(name)).Output()
	must(p.t, err)
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(string(out)), " ")+" ", part+" ") {
			p.t.Errorf("no %q in:\n%s", part, out)
		}
	}
}
