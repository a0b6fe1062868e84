package live

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
)

// refuses checks that the process ends with this status, says all the words, and leaves no file. A failure gets
// one line; bad usage may get more.
func (p *process) refuses(status int, words ...string) {
	p.t.Helper()
	said := p.exits(status).Stderr()
	if status == 1 && strings.Count(said, "\n") != 1 {
		p.t.Error("the refusal is not one line")
	}
	for _, word := range words {
		if !strings.Contains(said, word) {
			p.t.Errorf("the refusal does not mention %q", word)
		}
	}
	if left, err := os.ReadDir(p.Cmd.Dir); err != nil || len(left) > 0 || p.Stdout() != "" {
		p.t.Errorf("the refusal left the files %v (%v) and the output %q", left, err, p.Stdout())
	}
}

func TestRefusals(t *testing.T) {
	for _, test := range []struct {
		name   string
		args   []string
		status int
		words  []string
	}{
		{"missing interface", []string{"-i", "naer"}, 1, []string{"naer", netlab.Near}},
		{"missing folder", []string{"-w", "absent/out.pcapng"}, 1, []string{"absent"}},
		{"misspelt filter", []string{"qnp 5"}, 2, []string{"qnp 5", "^", "qpn"}},
		{"and mixed with or", []string{"v1 and cm or nak"}, 2, []string{"parenthes"}},
		{"QPN too large", []string{"qpn 0x1000000"}, 2, []string{"^"}},
		{"bad snap length", []string{"-s", "some"}, 2, []string{"headers"}},
		{"bad buffer size", []string{"-B", "lots"}, 2, []string{"lots"}},
		{"counts over the capture", []string{"--stats-json", "./" + captureFile}, 2, []string{"same place"}},
		{"bad source", []string{"--source", "xpd"}, 2, []string{"xdp"}},
	} {
		t.Run(test.name, func(t *testing.T) {
			w := newWire(t)
			w.start(append([]string{"-w", captureFile}, test.args...)...).refuses(test.status, test.words...)
			w.wantAttached(0)
		})
	}
}

func TestRefusalKeepsAnOlderFile(t *testing.T) {
	older := filepath.Join(t.TempDir(), "older.pcapng")
	must(t, os.WriteFile(older, []byte("yesterday's evidence"), 0o600))
	newWire(t).start("-w", older, "-i", "absent0").refuses(1, "absent0")
	if content, err := os.ReadFile(older); string(content) != "yesterday's evidence" {
		t.Errorf("the file now holds %q, %v", content, err)
	}
}

func TestWithoutPrivilege(t *testing.T) {
	for _, args := range [][]string{{"capture", "-i", netlab.Near, "-w", captureFile}, {"demo"}} {
		t.Run(args[0], func(t *testing.T) {
			w := newWire(t)
			cmd := rocecap(t, args...)
			// The user needs a program that it can reach, and a folder in which a file could be left.
			program, err := os.ReadFile(cmd.Path)
			must(t, err)
			cmd.Path = filepath.Join(filepath.Dir(cmd.Dir), "rocecap")
			must(t, os.WriteFile(cmd.Path, program, 0o755))
			must(t, os.Chmod(filepath.Dir(cmd.Dir), 0o755))
			must(t, os.Chmod(cmd.Dir, 0o777))
			const nobody = 65534
			cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: nobody, Gid: nobody}}
			run(t, w.Start, cmd).refuses(1, "root")
			w.wantAttached(0)
		})
	}
}
