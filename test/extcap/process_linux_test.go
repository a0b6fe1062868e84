package extcap

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testenv"
)

// patience is for hangs: nothing here measures speed.
const patience = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited in vain for %s", what)
		}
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

// desk is a user of a test's host, with a home of their own.
type desk struct {
	t             *testing.T
	home, rocecap string
	launch        func(*exec.Cmd) error
	// prefix goes ahead of each command.
	prefix []string
}

func newDesk(t *testing.T, launch func(*exec.Cmd) error) *desk {
	t.Helper()
	testenv.Program(t, "tshark")
	return &desk{t: t, home: t.TempDir(), rocecap: testenv.Binary(t), launch: launch}
}

// installed puts the link in the personal folders of old and new Wiresharks, which spares two runs of tshark.
func (d *desk) installed() *desk {
	for _, dir := range []string{".config/wireshark/extcap", ".local/lib/wireshark/extcap"} {
		must(d.t, os.MkdirAll(filepath.Join(d.home, dir), 0o755))
		must(d.t, os.Symlink(d.rocecap, filepath.Join(d.home, dir, "rocecap")))
	}
	return d
}

type process struct {
	*desk
	cmd    *exec.Cmd
	logs   string
	exited chan struct{}
}

func (d *desk) start(args ...string) *process {
	d.t.Helper()
	args = slices.Concat(d.prefix, args)
	p := &process{desk: d, cmd: exec.Command(args[0], args[1:]...), logs: d.t.TempDir(), exited: make(chan struct{})}
	stdout, err := os.Create(filepath.Join(p.logs, "stdout"))
	must(d.t, err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(p.logs, "stderr"))
	must(d.t, err)
	defer stderr.Close()
	p.cmd.Dir, p.cmd.Stdout, p.cmd.Stderr = d.home, stdout, stderr
	p.cmd.Env = []string{"HOME=" + d.home, "TMPDIR=" + d.home, "PATH=" + os.Getenv("PATH")}
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	must(d.t, d.launch(p.cmd))
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	d.t.Cleanup(func() {
		_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL)
		<-p.exited
		if d.t.Failed() {
			d.t.Logf("%q said:\n%s", args, p.stderr())
		}
	})
	return p
}

func (p *process) read(name string) string {
	text, err := os.ReadFile(filepath.Join(p.logs, name))
	must(p.t, err)
	return string(text)
}

func (p *process) stdout() string { return p.read("stdout") }
func (p *process) stderr() string { return p.read("stderr") }

func (p *process) hasExited() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

func (p *process) await(what string, done func() bool) *process {
	p.t.Helper()
	eventually(p.t, what, func() bool { return p.hasExited() || done() })
	if !done() {
		p.t.Fatalf("it ended before %s", what)
	}
	return p
}

func (p *process) ends() *process { p.t.Helper(); return p.await("the exit", p.hasExited) }

func (p *process) exits(status int) *process {
	p.t.Helper()
	if p.ends().cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("it ended with %v, want exit status %d", p.cmd.ProcessState, status)
	}
	return p
}

func (p *process) signal(s syscall.Signal) *process {
	must(p.t, p.cmd.Process.Signal(s))
	return p
}

const captureFile = "out.pcapng"

// tshark captures to a file, and prints each frame's PSN and captured length as it comes.
func (d *desk) tshark(args ...string) *process {
	return d.start(append([]string{"tshark", "-n", "-l", "-w", captureFile, "-P", "-T", "fields", "-e", "infiniband.bth.psn", "-e", "frame.cap_len"}, args...)...)
}

func (p *process) file() string { return filepath.Join(p.home, captureFile) }

// ready waits for the file, which dumpcap makes once it has read the stream's header.
func (p *process) ready() *process {
	p.t.Helper()
	return p.await("the start of the capture", func() bool { _, err := os.Stat(p.file()); return err == nil })
}

func (p *process) shows(lines string) *process {
	p.t.Helper()
	p.await("the frames", func() bool { return len(p.stdout()) >= len(lines) })
	if p.stdout() != lines {
		p.t.Fatalf("tshark shows %q, want %q", p.stdout(), lines)
	}
	return p
}

// quietly wants a run of tshark in which rocecap said nothing.
func (p *process) quietly() *process {
	p.t.Helper()
	if said := p.exits(0).stderr(); strings.Contains(said, "rocecap: ") || strings.Contains(said, "extcap pipe") {
		p.t.Errorf("a clean run is not quiet")
	}
	return p
}

// refuses wants tshark to fail, and to pass on one line of rocecap's with all the words.
func (p *process) refuses(words ...string) {
	p.t.Helper()
	_, said, _ := strings.Cut(p.ends().stderr(), "rocecap: ")
	line, rest, _ := strings.Cut(said, "\n")
	wantText(p.t, line, words...)
	if p.cmd.ProcessState.Success() || strings.Contains(rest, "rocecap: ") {
		p.t.Errorf("want one line and a failure, got %v", p.cmd.ProcessState)
	}
}
