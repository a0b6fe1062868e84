package natslab

import (
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testenv"
)

// Server is a nats-server with JetStream. Its port and its files outlast Kill.
type Server struct {
	t      testing.TB
	folder string
	launch func(*exec.Cmd) error
	cmd    *exec.Cmd
	// Address is its HOST:PORT, and monitor that of its counters.
	Address, monitor string
}

// Options may all be zero.
type Options struct {
	// Launch chooses the network namespace.
	Launch func(*exec.Cmd) error
	// Settings are more lines for the server's configuration file.
	Settings    string
	NoJetStream bool
}

// Start returns when the server is ready. It ends with the test.
func Start(t testing.TB, o Options) *Server {
	t.Helper()
	s := &Server{t: t, folder: t.TempDir(), launch: o.Launch, Address: "127.0.0.1:-1"}
	if s.launch == nil {
		s.launch = (*exec.Cmd).Start
	}
	if !o.NoJetStream {
		// The limit is only a promise, so that the disk's free space plays no part.
		o.Settings += fmt.Sprintf("\njetstream { store_dir: %q, max_file_store: 8GB }\n", s.folder)
	}
	s.must(os.WriteFile(filepath.Join(s.folder, "nats.conf"), []byte(o.Settings), 0o600))
	t.Cleanup(s.Kill)
	s.Restart()
	return s
}

func (s *Server) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

// URL is how to reach it.
func (s *Server) URL() string { return "nats://" + s.Address }

var (
	clientPort  = regexp.MustCompile(`Listening for client connections on (\S+)`)
	monitorPort = regexp.MustCompile(`Starting http monitor on (\S+)`)
)

// Restart starts a server that was killed.
func (s *Server) Restart() {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.folder, "log"))
	s.must(err)
	host, port, err := net.SplitHostPort(s.Address)
	s.must(err)
	cmd := exec.Command(testenv.Program(s.t, "nats-server"), "-c", filepath.Join(s.folder, "nats.conf"), "-a", host, "-p", port, "-m", "-1")
	// A test binary that times out runs no clean-ups. The signal follows the thread, so that must last as the test does.
	runtime.LockOSThread()
	cmd.Stderr, cmd.SysProcAttr = log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	s.must(s.launch(cmd))
	s.must(log.Close())
	s.cmd = cmd
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(10 * time.Millisecond) {
		said, _ := os.ReadFile(log.Name())
		text := string(said)
		if client := clientPort.FindStringSubmatch(text); client != nil && strings.Contains(text, "Server is ready") {
			s.Address, s.monitor = client[1], monitorPort.FindStringSubmatch(text)[1]
			return
		}
		if time.Now().After(deadline) || strings.Contains(text, "[FTL]") || strings.HasPrefix(text, "nats-server: ") {
			s.t.Fatalf("nats-server did not start: %s", text)
		}
	}
}

// Kill gives the server no time to tidy up.
func (s *Server) Kill() {
	if s.cmd != nil {
		_ = s.cmd.Process.Kill() // it may have died
		_ = s.cmd.Wait()         // of the signal
		s.cmd = nil
	}
}

// Freeze leaves connections open and unanswered, until Thaw.
func (s *Server) Freeze() { s.must(s.cmd.Process.Signal(syscall.SIGSTOP)) }

// Thaw ends Freeze.
func (s *Server) Thaw() { s.must(s.cmd.Process.Signal(syscall.SIGCONT)) }

// Messages returns the server's own count of what it has taken in and handed out. It needs the test's namespace.
func (s *Server) Messages() int {
	s.t.Helper()
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // and no proxy
	response, err := client.Get("http://" + s.monitor + "/varz")
	s.must(err)
	defer func() { _ = response.Body.Close() }() // only read from
	var counts struct {
		In  int `json:"in_msgs"`
		Out int `json:"out_msgs"`
	}
	s.must(json.NewDecoder(response.Body).Decode(&counts))
	return counts.In + counts.Out
}
