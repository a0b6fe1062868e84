package doctor

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// host is a made-up host, and the command that rocecap is run under.
type host struct {
	*standin.Machine
	t      *testing.T
	prefix []string
}

// boot decides whether the host is a virtual machine, whatever runs the test.
func boot(t *testing.T, made standin.Host, virtual bool, prefix ...string) host {
	t.Helper()
	if len(prefix) > 0 {
		testenv.Program(t, prefix[0])
	}
	m := standin.ForTest(t, made)
	flags, path := "flags\t: fpu lm\n", filepath.Join(t.TempDir(), "cpuinfo")
	if virtual {
		flags = "flags\t: fpu hypervisor lm\n"
	}
	must(t, os.WriteFile(path, []byte(flags), 0o644))
	must(t, m.Do(func() error { return unix.Mount(path, "/proc/cpuinfo", "", unix.MS_BIND, "") }))
	return host{m, t, prefix}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

type outcome struct {
	stdout, stderr string
	status         int
}

func (o outcome) lastLine() string {
	text := strings.TrimSpace(o.stderr)
	return text[strings.LastIndexByte(text, '\n')+1:]
}

func (h host) run(command ...string) outcome {
	h.t.Helper()
	p := proc.Run(h.t, h.Start, exec.Command(command[0], command[1:]...))
	return outcome{p.Stdout(), p.Stderr(), p.AwaitExit()}
}

func (h host) rocecap(args ...string) outcome {
	h.t.Helper()
	return h.run(slices.Concat(h.prefix, []string{testenv.Binary(h.t)}, args)...)
}

// target spells out the promised JSON, rather than borrow the product's type.
type target struct {
	Name, Device, Netdev, Auto, Problem string
	Capturable                          bool
	Warnings                            []string
	Frames                              struct{ Get, Detail string }
	Sources                             []struct {
		Source, Status, Detail string
		Probed                 bool
	}
}

// verdicts is such as "verbs=ready tc=blind", with a * for each source that was opened.
func (t target) verdicts() string {
	var all []string
	for _, s := range t.Sources {
		all = append(all, s.Source+"="+s.Status+map[bool]string{true: "*"}[s.Probed])
	}
	return strings.Join(all, " ")
}

func targetsOf(t *testing.T, o outcome) []target {
	t.Helper()
	var report struct {
		Schema  int
		Targets []target
	}
	if err := json.Unmarshal([]byte(o.stdout), &report); err != nil || report.Schema != 1 || len(report.Targets) == 0 {
		t.Fatalf("no report (%v): %+v", err, o)
	}
	return report.Targets
}

func (h host) doctor(args ...string) ([]target, outcome) {
	h.t.Helper()
	o := h.rocecap(append([]string{"doctor", "--json"}, args...)...)
	return targetsOf(h.t, o), o
}

func wantAll(t *testing.T, text string, phrases ...string) {
	t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(text, phrase) {
			t.Errorf("%q is not in:\n%s", phrase, text)
		}
	}
}

func connectX5(changes ...func(*standin.Device)) []standin.Device {
	device := standin.ConnectX5(0)
	for _, change := range changes {
		change(&device)
	}
	return []standin.Device{device}
}

func without(capabilities string) []string {
	return []string{"setpriv", "--bounding-set", capabilities, "--inh-caps", capabilities}
}
