package natslab

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// Server is a nats-server with JetStream. Its port and its files outlast Kill, and Freeze leaves its connections open
// and unanswered.
type Server struct {
	*proc.Process
	t      testing.TB
	folder string
	launch proc.Launcher
	// Address is its HOST:PORT, and monitor that of its counters.
	Address, monitor string
}

// Options may all be zero.
type Options struct {
	// Launch chooses the network namespace.
	Launch proc.Launcher
	// Settings are more lines for the server's configuration file.
	Settings    string
	NoJetStream bool
	// Room is JetStream's limit for files, by default 8GB.
	Room string
	// Store is JetStream's folder, which may hold what an earlier server stored. The default is a new one.
	Store string
}

// Start returns when the server is ready. It ends with the test.
func Start(t testing.TB, o Options) *Server {
	t.Helper()
	s := &Server{t: t, folder: t.TempDir(), launch: o.Launch, Address: "127.0.0.1:-1"}
	if s.launch == nil {
		s.launch = proc.Here
	}
	if !o.NoJetStream {
		// The server reserves nothing. Without a limit it would derive one from the disk's free space.
		o.Settings += fmt.Sprintf("\njetstream { store_dir: %q, max_file_store: %s }\n", cmp.Or(o.Store, s.folder), cmp.Or(o.Room, "8GB"))
	}
	s.must(os.WriteFile(filepath.Join(s.folder, "nats.conf"), []byte(o.Settings), 0o600))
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
	host, port, err := net.SplitHostPort(s.Address)
	s.must(err)
	cmd := exec.Command(testenv.Program(s.t, "nats-server"), "-c", filepath.Join(s.folder, "nats.conf"), "-a", host, "-p", port, "-m", "-1")
	s.Process = proc.Start(s.t, s.launch, cmd)
	s.AwaitStderr("Server is ready")
	s.Address, s.monitor = clientPort.FindStringSubmatch(s.Stderr())[1], monitorPort.FindStringSubmatch(s.Stderr())[1]
}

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
