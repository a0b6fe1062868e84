package live

import (
	"encoding/json"
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// process is one run of rocecap, in an empty folder of its own.
type process struct {
	*proc.Process
	t *testing.T
}

func rocecap(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(lab.Binary(t), args...)
	cmd.Dir = t.TempDir()
	return cmd
}

func run(t *testing.T, launch proc.Launcher, cmd *exec.Cmd) *process {
	t.Helper()
	return &process{proc.Start(t, launch, cmd), t}
}

// ready waits for the promise that no frame will be missed.
func (p *process) ready() *process {
	p.t.Helper()
	p.AwaitStderr("capturing on")
	return p
}

// whileFrozen calls f with the process stopped, so that only the kernel's buffers take frames.
func (p *process) whileFrozen(f func()) {
	p.t.Helper()
	p.Freeze()
	f()
	p.Thaw()
}

func (p *process) exits(status int) *process {
	p.t.Helper()
	p.WantExit(status)
	return p
}

func (p *process) interrupt() *process {
	p.t.Helper()
	p.Signal(syscall.SIGINT)
	return p.exits(0)
}

// The names under which captures leave their results.
const (
	captureFile = "out.pcapng"
	statsFile   = "stats.json"
)

// counts are the fields of --stats-json that every source knows.
type counts struct{ Seen, RoCE, Matched, Written, Dropped int }

type statistics struct {
	counts
	Source  string
	Missed  *int
	Context int
}

func (p *process) statistics() statistics {
	p.t.Helper()
	text, err := os.ReadFile(p.Path(statsFile))
	must(p.t, err)
	var stats statistics
	must(p.t, json.Unmarshal(text, &stats))
	return stats
}

func (p *process) wantCounts(want counts) {
	p.t.Helper()
	if got := p.statistics().counts; got != want {
		p.t.Errorf("counted %+v, want %+v", got, want)
	}
}

func (p *process) records() []record {
	p.t.Helper()
	return readPcapng(p.t, p.Path(captureFile)).records
}
