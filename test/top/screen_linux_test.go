package top

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// terminal is top in a tmux of its own, at 80 by 24.
type terminal struct {
	t   *testing.T
	dir string
}

// The shell outlives top, to tell its status and what it left of the terminal.
const wrapper = `before=$(stty -g); sh -c 'echo $$ >pid; exec "$@"' sh "$@"; status=$?
[ "$before" = "$(stty -g)" ] && echo "restored, status $status"; read -r line`

func openTerminal(t *testing.T, start proc.Launcher, env string, args ...string) *terminal {
	t.Helper()
	term := openUnder(t, start, []string{env}, args...)
	proc.Eventually(t, "the sources to open", func() bool {
		screen := term.tmux("capture-pane", "-p")
		return strings.Contains(screen, "q quit") && !strings.Contains(screen, "Opening the sources")
	})
	return term
}

// openUnder gives env more to do ahead of top.
func openUnder(t *testing.T, start proc.Launcher, env []string, args ...string) *terminal {
	t.Helper()
	dir, err := os.MkdirTemp("", "top") //nolint:usetesting // A test's own folder is too long for a socket, and for a line.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	term := &terminal{t, dir}
	// A made-up host has no terminals, so tmux stays outside, and top joins a process that is inside.
	inside := launch(t, start, "sleep", "infinity")
	// With -D the server stays in the foreground, so that it ends with the test.
	server := term.command("-D")
	server.Env = inside.Cmd.Env
	proc.Start(t, proc.Here, server).Await("tmux to listen", func() bool { return term.command("-N", "list-sessions").Run() == nil })
	term.tmux(slices.Concat([]string{"new-session", "-d", "-x", "80", "-y", "24", "-c", dir, "sh", "-c", wrapper, "sh",
		testenv.Program(t, "nsenter"), "--target", strconv.Itoa(inside.PID()), "--mount", "--net", "env", "-C", dir},
		env, []string{testenv.Binary(t), "top", "--interval", "100ms", "--socket", "control.sock"}, args)...)
	term.shows(`^PORT +STATE`)
	return term
}

func (term *terminal) command(args ...string) *exec.Cmd {
	return exec.Command(testenv.Program(term.t, "tmux"), append([]string{"-S", filepath.Join(term.dir, "tmux"), "-f", os.DevNull}, args...)...)
}

func (term *terminal) tmux(args ...string) string {
	term.t.Helper()
	out, err := term.command(args...).CombinedOutput()
	if err != nil {
		term.t.Fatalf("tmux %q: %v: %s", args, err, out)
	}
	return string(out)
}

func (term *terminal) press(keys ...string) *terminal {
	term.t.Helper()
	term.tmux(append([]string{"send-keys"}, keys...)...)
	return term
}

func (term *terminal) signal(signal syscall.Signal) {
	term.t.Helper()
	pid, err := strconv.Atoi(strings.TrimSpace(readFile(term.dir, "pid")))
	must(term.t, err)
	if pid <= 1 {
		term.t.Fatalf("%d cannot be the ID of top", pid)
	}
	must(term.t, syscall.Kill(pid, signal))
}

func (term *terminal) shows(patterns ...string) string {
	term.t.Helper()
	screen := awaitMatch(term.t, func() string { return term.tmux("capture-pane", "-p") }, patterns...)
	term.t.Log("\n" + screen)
	return screen
}

func (term *terminal) isRestored() {
	term.t.Helper()
	term.shows(`^restored, status 0`)
	if got := term.tmux("display-message", "-p", "#{alternate_on} #{cursor_flag}"); got != "0 1\n" {
		term.t.Errorf("the alternate screen and the cursor are %q", got)
	}
}

func TestKeys(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	term := openTerminal(t, w.Start, "NO_COLOR=", "-i", netlab.Near, "-i", netlab.Far, "--sort", "address")
	healthy, troubled := w.sendTraffic()
	frames := 2 * (2*healthy.sent[0].Frames + troubled.sent[0].Frames + troubled.sent[1].Frames)
	term.shows(`^near +UP`, ` write\n +near 192.0.2.1 0x11 <-> 192.0.2.2 0x21 RC$`, `far 192.0.2.2 0x21 <-> 192.0.2.1 0x11 RC$`,
		` 2 +1 +1 +3 W75 S25\n +near `+longLocal+` 0xabcd12\n +<-> `+longPeer+` 0xabcd22 RC$`, `1-4 of 4 by address`)
	term.press("S").shows(`by latency`, ` IN +LAT +RETX`)
	term.press("s", "s", "s").shows(`by retransmissions`, `OPS *\n.* W75 S25$`)
	term.press("-l", "/0x21").press("Enter").shows(`1-2 of 2 by retransmissions, 2 hidden by /0x21`, `\A[^W]*OWNER[^W]*\z`)
	term.press("Escape").shows(`1-4 of 4`)
	term.press("?").shows(`Snapshot: by the daemon`, `Unknown`)
	term.press("?", "p").shows(`^PAUSED`)

	term.tmux("resize-window", "-x", "8", "-y", "2")
	term.shows(`\A1-1 of ~\nq quit ~\n\z`)
	term.tmux("resize-window", "-x", "80", "-y", "10")
	term.press("End").shows(`4-4 of 4|3-4 of 4`)
	term.tmux("resize-window", "-x", "180", "-y", "40")
	term.shows(`W75 S25 near ` + longLocal + ` 0xabcd12 ` + longPeer)
	term.tmux("resize-window", "-x", "80", "-y", "24")

	saved := fmt.Sprintf(`Saved %d frames to\s+(\S+\.pcapng)`, frames)
	path := regexp.MustCompile(saved).FindStringSubmatch(term.press("w").shows(saved))[1]
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o600 || filepath.Dir(path) != term.dir {
		t.Fatalf("%s: %v, %v", path, info, err)
	}
	ports := testenv.Tshark(t, "-r", path, "-Y", "infiniband && frame.cap_len < 120 && frame.time_delta >= 0", "-T", "fields", "-e", "frame.interface_name")
	if strings.Count(ports, netlab.Near) != frames/2 || strings.Count(ports, netlab.Far) != frames/2 {
		t.Errorf("want %d headers in order from each end, got %q", frames/2, ports)
	}
	term.press("q").isRestored()
	term.shows(`rocecap: Saved`)
}

func TestSnapshotByTheDaemon(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	term := openTerminal(t, w.Start, "NO_COLOR=", "-i", netlab.Near, "--no-capture")
	term.press("w").shows(`No snapshot: nothing to save`)
	config := filepath.Join(term.dir, "c.yaml")
	must(t, os.WriteFile(config, fmt.Appendf(nil, "version: 1\ndirectory: %[1]s/d\nsocket: %[1]s/control.sock\nmin_free: 1MiB\n"+
		"policies: [{name: p, interface: near, recorder: {memory: 4MiB, after: 100ms}}]\n", term.dir), 0o600))
	daemon := launch(t, w.Start, testenv.Binary(t), "run", "-c", config).ready()
	w.sendTraffic()
	const saved = `The daemon saved\s+(\S+\.pcapng)`
	path := regexp.MustCompile(saved).FindStringSubmatch(term.press("w").shows(saved))[1]
	if len(testenv.Frames(t, path)) == 0 {
		t.Errorf("%s is empty", path)
	}
	daemon.interrupt()
	term.press("q").isRestored()
}

// The made-up host fails the test if the sniffer's flow, or anything else, is left open.
func TestEveryWayOutClosesTheSnifferAndRestoresTheTerminal(t *testing.T) {
	t.Parallel()
	for name, signal := range map[string]syscall.Signal{"q": 0, "C-c": 0, "SIGTERM": syscall.SIGTERM, "SIGHUP": syscall.SIGHUP} {
		t.Run(name, func(t *testing.T) {
			m := standin.ForTest(t, standin.Host{Devices: []standin.Device{sniffable(t)}})
			env := map[bool]string{true: "NO_COLOR=", false: "NO_COLOR=1"}[signal == 0]
			term := openTerminal(t, m.Start, env)
			term.shows(`^Sniffer open on 1 port, within a budget. --no-capture shows counters only.$`, `^mlx5_0:1 ACTIVE .* verbs +eth0$`, ` RC$`)
			if colored := regexp.MustCompile("\x1b\\[[0-9;]*3[0-8][;m]").MatchString(term.tmux("capture-pane", "-p", "-e")); colored != (signal == 0) {
				t.Errorf("with %s, color is %v", env, colored)
			}
			if signal == 0 {
				term.press(name)
			} else {
				term.signal(signal)
			}
			term.isRestored()
		})
	}
}

func TestLosingTheTerminalClosesTheSniffer(t *testing.T) {
	t.Parallel()
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{sniffable(t)}})
	term := openTerminal(t, m.Start, "NO_COLOR=")
	pid := strings.TrimSpace(readFile(term.dir, "pid"))
	term.tmux("kill-server")
	awaitMatch(t, func() string { return readFile("/proc/"+pid, "stat") }, `\A\z|\) Z `)
}

// timeout makes its command a background job, which the kernel stops if it takes over the terminal.
func TestInTheBackgroundItPrintsTextAndCanBeEnded(t *testing.T) {
	t.Parallel()
	term := openUnder(t, newWire(t).Start, []string{"timeout", "10m"}, "-i", netlab.Near)
	term.shows(`^PORT +STATE(?s:.*)^PORT +STATE`)
	term.signal(syscall.SIGTERM)
	term.isRestored()
}

// The terminal library is linked into every command.
func TestOtherCommandsLeaveTheTerminalAlone(t *testing.T) {
	t.Parallel()
	out, err := exec.Command(testenv.Program(t, "script"), "-qec", strconv.Quote(testenv.Binary(t))+" --version", os.DevNull).Output()
	must(t, err)
	wantMatch(t, string(out), `\A[^\x1b]*rocecap[^\x1b]*\z`)
}
