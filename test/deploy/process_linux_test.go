package deploy

import (
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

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

// start runs a server until the test ends, and then lets it release what it holds.
func start(t *testing.T, n node, argv ...string) *proc.Process {
	t.Helper()
	p := proc.StartGroup(t, n.Start, exec.Command(argv[0], argv[1:]...)).Process
	t.Cleanup(func() {
		_ = p.Cmd.Process.Signal(syscall.SIGTERM) // it may have exited
		p.AwaitExit()
	})
	return p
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
	client := http.Client{Timeout: proc.Timeout, Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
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
