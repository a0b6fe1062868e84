package extcap

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// user runs commands on a test's host, with a home folder of its own.
type user struct {
	t             *testing.T
	home, rocecap string
	launch        proc.Launcher
	// prefix goes ahead of each command.
	prefix []string
}

func newUser(t *testing.T, launch proc.Launcher) *user {
	t.Helper()
	testenv.Program(t, "tshark")
	return &user{t: t, home: t.TempDir(), rocecap: testenv.Binary(t), launch: launch}
}

// installed puts the link in the personal folders of old and new Wiresharks, which spares two runs of tshark.
func (u *user) installed() *user {
	for _, dir := range []string{".config/wireshark/extcap", ".local/lib/wireshark/extcap"} {
		must(u.t, os.MkdirAll(filepath.Join(u.home, dir), 0o755))
		must(u.t, os.Symlink(u.rocecap, filepath.Join(u.home, dir, "rocecap")))
	}
	return u
}

type process struct {
	*user
	proc.Group
}

func (u *user) start(args ...string) *process {
	u.t.Helper()
	args = slices.Concat(u.prefix, args)
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Dir, cmd.Env = u.home, []string{"HOME=" + u.home, "TMPDIR=" + u.home, "PATH=" + os.Getenv("PATH")}
	return &process{u, proc.StartGroup(u.t, u.launch, cmd)}
}

func (p *process) await(what string, done func() bool) *process {
	p.t.Helper()
	p.Await(what, done)
	return p
}

func (p *process) ends() *process {
	p.t.Helper()
	p.AwaitExit()
	return p
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	p.WantExit(status)
	return p
}

func (p *process) signal(s syscall.Signal) *process {
	p.t.Helper()
	p.Signal(s)
	return p
}

const captureFile = "out.pcapng"

// tshark captures to a file, and prints each frame's PSN and captured length as it comes.
func (u *user) tshark(args ...string) *process {
	return u.start(append([]string{"tshark", "-n", "-l", "-w", captureFile, "-P", "-T", "fields", "-e", "infiniband.bth.psn", "-e", "frame.cap_len"}, args...)...)
}

func (p *process) file() string { return filepath.Join(p.home, captureFile) }

// ready waits for the file, which dumpcap makes once it has read the stream's header.
func (p *process) ready() *process {
	p.t.Helper()
	return p.await("the start of the capture", func() bool { _, err := os.Stat(p.file()); return err == nil })
}

func (p *process) shows(lines string) *process {
	p.t.Helper()
	p.await("the frames", func() bool { return len(p.Stdout()) >= len(lines) })
	if p.Stdout() != lines {
		p.t.Fatalf("tshark shows %q, want %q", p.Stdout(), lines)
	}
	return p
}

// quietly wants a run of tshark in which rocecap said nothing.
func (p *process) quietly() *process {
	p.t.Helper()
	if said := p.exits(0).Stderr(); strings.Contains(said, "rocecap: ") || strings.Contains(said, "extcap pipe") {
		p.t.Errorf("a clean run is not quiet")
	}
	return p
}

// refuses wants tshark to fail, and to pass on one line of rocecap's with all the words.
func (p *process) refuses(words ...string) {
	p.t.Helper()
	_, said, _ := strings.Cut(p.ends().Stderr(), "rocecap: ")
	line, rest, _ := strings.Cut(said, "\n")
	wantText(p.t, line, words...)
	if p.Cmd.ProcessState.Success() || strings.Contains(rest, "rocecap: ") {
		p.t.Errorf("want one line and a failure, got %v", p.Cmd.ProcessState)
	}
}
