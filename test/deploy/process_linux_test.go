package deploy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/netlab"
	"github.com/rocecap/rocecap/internal/testenv"
)

// patience is for hangs: nothing here measures speed.
const patience = 2 * time.Minute

// node is a network namespace of the test's own.
type node interface {
	Start(*exec.Cmd) error
	Do(func() error) error
}

func newNet(t *testing.T) *netlab.Net {
	t.Helper()
	testenv.Root(t)
	n, err := netlab.New(netlab.Options{})
	must(t, err)
	t.Cleanup(func() { _ = n.Close() })
	return n
}

// process runs until its test ends.
type process struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    string
	exited chan struct{}
}

func start(t *testing.T, n node, argv ...string) process {
	t.Helper()
	p := process{t, exec.Command(argv[0], argv[1:]...), writeTemp(t, "log", ""), make(chan struct{})}
	log, err := os.Create(p.log)
	must(t, err)
	// A test binary that times out runs no clean-ups. The signal follows the thread, so that must last.
	runtime.LockOSThread()
	p.cmd.Stderr, p.cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	must(t, errors.Join(n.Start(p.cmd), log.Close()))
	go func() {
		_ = p.cmd.Wait() // the outcome is in ProcessState
		close(p.exited)
	}()
	t.Cleanup(func() {
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		defer time.AfterFunc(patience, func() { _ = p.cmd.Process.Kill() }).Stop()
		<-p.exited
		if t.Failed() {
			t.Logf("%s said:\n%s", argv[0], p.said())
		}
	})
	return p
}

func (p process) said() string {
	text, _ := os.ReadFile(p.log)
	return string(text)
}

func (p process) await(what string, done func() bool) {
	p.t.Helper()
	for deadline := time.After(patience); !done(); {
		select {
		case <-p.exited:
			p.t.Fatalf("it ended (%v) before %s", p.cmd.ProcessState, what)
		case <-deadline:
			p.t.Fatalf("waited %v in vain for %s", patience, what)
		case <-time.After(50 * time.Millisecond):
		}
	}
}

func (p process) awaitLog(text string) {
	p.t.Helper()
	p.await(fmt.Sprintf("%q", text), func() bool { return strings.Contains(p.said(), text) })
}

func rocecap(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.Command(testenv.Binary(t), args...).CombinedOutput()
	if err != nil {
		t.Fatalf("rocecap %s: %v: %s", strings.Join(args, " "), err, out)
	}
	return string(out)
}

// shortDir is for a socket, whose path t.TempDir may make too long.
func shortDir(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "rocecap") //nolint:usetesting // see above
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// get asks a server inside the namespace. The status is 0 if none answers.
func get(n node, url string) (status int, body []byte) {
	dial := func(_ context.Context, network, address string) (conn net.Conn, err error) {
		err = n.Do(func() (err error) { conn, err = net.Dial(network, address); return err })
		return conn, err
	}
	client := http.Client{Timeout: patience, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err == nil {
		defer response.Body.Close()
		body, err = io.ReadAll(response.Body)
	}
	if err != nil {
		return 0, []byte(err.Error())
	}
	return response.StatusCode, body
}
