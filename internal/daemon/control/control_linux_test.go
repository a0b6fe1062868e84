package control

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

var (
	quiet    = slog.New(slog.DiscardHandler)
	incident = Incident{ID: "1", Policy: "storage", Time: time.Unix(1e9, 0).UTC(), Path: "/d/1.pcapng", Verdict: "fio\x1b[2J stalled", Severity: "error"}
	status   = Status{Version: "1.0", Started: time.Unix(1e9, 0).UTC(), Policies: []PolicyStatus{{
		Name: "storage", Target: "mlx5_0", LastIncident: &incident,
		PortStatus: PortStatus{Source: "verbs", State: Capturing, Counts: Counts{Matched: 1<<63 + 1}, HistorySeconds: 12.5},
	}}}
)

type fakeDaemon struct {
	mistakes error
	waits    chan struct{} // told when a slow snapshot begins, and when it ends
}

func (*fakeDaemon) Status() Status  { return status }
func (d *fakeDaemon) Reload() error { return d.mistakes }

func (d *fakeDaemon) Snapshot(ctx context.Context, policy string) ([]Incident, error) {
	switch policy {
	case "storage":
		return []Incident{incident}, nil
	case "slow":
		d.waits <- struct{}{}
		<-ctx.Done()
		d.waits <- struct{}{}
		return nil, ctx.Err()
	}
	return []Incident{incident}, errors.New("gpu: disk full")
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

// socketPath is short, and in a folder that any user can enter.
func socketPath(t *testing.T) string {
	dir, err := os.MkdirTemp("", "control") //nolint:usetesting // t.TempDir is private, and may be too long
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	must(t, os.Chmod(dir, 0o755))
	return filepath.Join(dir, "sock")
}

func serve(t *testing.T, path string, d Daemon) (*Server, Client) {
	s, err := Listen(path, d, quiet)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s, Client{path}
}

func TestSocketIsPrivateWhateverTheUmask(t *testing.T) {
	defer syscall.Umask(syscall.Umask(0))
	path := filepath.Join(socketPath(t), "new", "sock")
	s, client := serve(t, path, &fakeDaemon{})
	info, err := os.Stat(path)
	must(t, err)
	if info.Mode().Perm() != 0o600 {
		t.Errorf("mode %v", info.Mode())
	}
	got, err := client.Status(t.Context())
	must(t, err)
	if !reflect.DeepEqual(got, status) {
		t.Errorf("got %+v", got)
	}
	must(t, s.Close())
	if _, err := os.Lstat(path); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestOnlyAStaleSocketIsReplaced(t *testing.T) {
	path := socketPath(t)
	stale, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	stale.SetUnlinkOnClose(false)
	must(t, stale.Close())
	wantError(t, Client{path}.Reload(t.Context()), "no daemon is listening")
	s, client := serve(t, path, &fakeDaemon{})

	must(t, os.WriteFile(path+".file", nil, 0o600))
	must(t, os.Symlink(path, path+".link"))
	for name, want := range map[string]string{
		path: "another process", path + ".file": "not a socket", path + ".link": "not a socket",
		filepath.Dir(path): "not a socket", path + strings.Repeat("x", 108): "at most 107", "@" + path: "abstract",
	} {
		_, err := Listen(name, &fakeDaemon{}, quiet)
		wantError(t, err, want)
	}
	must(t, client.Reload(t.Context()))

	must(t, os.Rename(path+".file", path))
	must(t, s.Close())
	if _, err := os.Lstat(path); err != nil {
		t.Error("Close removed a file that was not its own")
	}
}

func TestBadAndSilentClientsHarmNoOther(t *testing.T) {
	s, client := serve(t, socketPath(t), &fakeDaemon{})
	dial := func() net.Conn {
		conn, err := net.Dial("unix", client.Socket)
		must(t, err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	silent := dial()
	for sent, want := range map[string]string{
		"status\n": "cannot read", strings.Repeat("x", 2*maxRequest): "longer than", `{"command":"dance"}` + "\n": `no command "dance"`,
	} {
		conn := dial()
		_, err := io.WriteString(conn, sent)
		must(t, err)
		var r reply
		must(t, json.NewDecoder(conn).Decode(&r))
		wantError(t, errors.New(r.Error), want)
	}
	must(t, client.Reload(t.Context()))
	for range 2 * maxClients {
		dial()
	}
	wantError(t, client.Reload(t.Context()), "busy")

	must(t, silent.SetDeadline(time.Now().Add(time.Minute)))
	answer, err := io.ReadAll(silent)
	must(t, err)
	wantError(t, errors.New(string(answer)), "timeout")
	must(t, s.Close())
}

func TestAWaitEndsWithItsClientOrTheServer(t *testing.T) {
	d := &fakeDaemon{waits: make(chan struct{}, 2)}
	s, client := serve(t, socketPath(t), d)
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-d.waits; cancel() }()
	_, err := client.Snapshot(ctx, "slow")
	wantError(t, err, "interrupted")
	<-d.waits

	go func() { <-d.waits; _ = s.Close() }()
	_, err = client.Snapshot(t.Context(), "slow")
	wantError(t, err, "stopping")
}

func TestCommands(t *testing.T) {
	binary := testenv.Binary(t)
	_, good := serve(t, socketPath(t), &fakeDaemon{})
	_, bad := serve(t, socketPath(t), &fakeDaemon{mistakes: errors.New("a: wrong\nb: wrong"), waits: make(chan struct{}, 2)})
	for _, c := range []struct {
		args, socket   string
		exit           int
		stdout, stderr string
	}{
		{"status", good.Socket, 0, "storage: capturing, on mlx5_0, source verbs\n", ""},
		{"status", good.Socket, 0, "missed unknown, gaps 0\n  history    12.5 s", ""},
		{"status", good.Socket, 0, `2001-09-09T01:46:40Z error: fio\x1b[2J stalled`, ""},
		{"status --json", good.Socket, 0, `"missed": null`, ""},
		{"status", good.Socket + "x", 1, "", "no daemon is listening"},
		{"snapshot storage", good.Socket, 0, "/d/1.pcapng\n  error: fio\\x1b[2J stalled\n", ""},
		{"snapshot --json", good.Socket, 1, `"path": "/d/1.pcapng"`, "gpu: disk full"},
		{"snapshot slow --timeout 50ms", bad.Socket, 1, "", "did not answer in time"},
		{"reload", good.Socket, 0, "", "reloaded"},
		{"reload", bad.Socket, 2, "", "reload failed:\na: wrong\nb: wrong\n"},
	} {
		cmd := exec.Command(binary, append(strings.Fields(c.args), "--socket", c.socket)...)
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		stdout, _ := cmd.Output()
		if cmd.ProcessState.ExitCode() != c.exit || !strings.Contains(string(stdout), c.stdout) || !strings.Contains(stderr.String(), c.stderr) {
			t.Errorf("%+v: %v\n%s%s", c, cmd.ProcessState, stdout, &stderr)
		}
	}
}

func TestOtherUsersAreRefused(t *testing.T) {
	testenv.Root(t)
	_, client := serve(t, socketPath(t), &fakeDaemon{})
	program, err := os.ReadFile(testenv.Binary(t))
	must(t, err)
	binary := client.Socket + ".rocecap"
	must(t, os.WriteFile(binary, program, 0o755))
	for mode, want := range map[os.FileMode]string{0o600: "only root may use", 0o666: "answers only root"} {
		must(t, os.Chmod(client.Socket, mode))
		cmd := exec.Command(binary, "status", "--socket", client.Socket)
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 65534, Gid: 65534}}
		if out, err := cmd.CombinedOutput(); err == nil || !strings.Contains(string(out), want) {
			t.Errorf("mode %v: %v: %s", mode, err, out)
		}
	}
}
