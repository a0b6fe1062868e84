package fleet

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/natslab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

// home has all that the guest leaves for the host: a directory for each daemon, the NATS store, the logs and the truth.
const home = "/run/tmp/fleet"

// configuration is the shipped one, but the faults of a day come within a minute here, so nothing cools down, and an incident reaches less far back.
const configuration = `directory: %s
socket: %s
min_free: 1MiB
fleet: {url: %q, obey_limit: 100}
policies:
  - name: default
    device: [%s]
    buffer: 16MiB
    recorder: {memory: 16MiB, before: 20s}
    triggers:
      - {counter: qp-errors, cooldown: 0}
      - {event: stall, cooldown: 0}
      - {event: qp-error, cooldown: 0}
      - {event: fatal-nak, cooldown: 0}
      - {event: cm-reject, cooldown: 0}
      - {event: link, cooldown: 0}
`

var ends = []lab.End{lab.A, lab.B, lab.C, lab.D, lab.D2}

// onHost gives the command that host's name.
func onHost(host string, command ...string) *exec.Cmd {
	cmd := exec.Command("sh", append([]string{"-c", `echo "$0" >/proc/sys/kernel/hostname && exec "$@"`, host}, command...)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWUTS}
	return cmd
}

// hosts are the daemons and their server.
type hosts struct {
	t       *testing.T
	server  *natslab.Server
	daemons map[string]*proc.Process
}

func socketPath(host string) string { return filepath.Join(os.TempDir(), host+".sock") }

func startHosts(t *testing.T) hosts {
	h := hosts{t, natslab.Start(t, natslab.Options{Store: filepath.Join(home, "nats")}), map[string]*proc.Process{}}
	devices := map[string][]string{}
	for _, end := range ends {
		devices[end.Host] = append(devices[end.Host], end.Device)
	}
	for host, own := range devices {
		directory := filepath.Join(home, host)
		settings := fmt.Appendf(nil, configuration, directory, socketPath(host), h.server.URL(), strings.Join(own, ", "))
		must(t, os.WriteFile(directory+".yaml", settings, 0o644))
		h.daemons[host] = proc.Start(t, proc.Here, onHost(host, lab.Binary(t), "run", "-c", directory+".yaml"))
	}
	for host, daemon := range h.daemons {
		daemon.Await("its ports to be captured", func() bool { return strings.Count(daemon.Stderr(), "capturing on") >= len(devices[host]) })
	}
	h.await("every daemon to join", func() bool {
		var joined []struct{ State string }
		return h.ask(&joined, "hosts") && len(joined) == len(h.daemons)
	})
	return h
}

// await rests between its tries, since each may start a process.
func (h hosts) await(what string, done func() bool) {
	h.t.Helper()
	proc.Eventually(h.t, what, func() bool {
		for host, daemon := range h.daemons {
			if daemon.Exited() {
				h.t.Fatalf("the daemon of %s ended during the wait for %s", host, what)
			}
		}
		time.Sleep(250 * time.Millisecond)
		return done()
	})
}

// ask reports whether the fleet command worked.
func (h hosts) ask(answer any, command string) bool {
	out, err := exec.Command(lab.Binary(h.t), "fleet", command, "--json", "--url", h.server.URL()).Output()
	return err == nil && json.Unmarshal(out, answer) == nil
}

// part is a host's share of an incident, as "fleet incidents --json" has it.
type part struct {
	Host, Role, Problem string
	LocalID             string `json:"local_id"`
	Time                time.Time
	Capture             *struct{}
	Asked               []struct{ Host, Outcome string }
}

type fleetIncident struct {
	ID    string
	Parts []part
}

// settled says that every host that was asked has answered, and that each capture is on the server.
func (i fleetIncident) settled() bool {
	for _, p := range i.Parts {
		if p.Capture == nil && p.Problem == "" {
			return false
		}
		for _, asked := range p.Asked {
			answered := slices.ContainsFunc(i.Parts, func(other part) bool { return other.Host == asked.Host })
			if slices.Contains([]string{"unasked", "busy"}, asked.Outcome) || asked.Outcome == "obeyed" && !answered {
				return false
			}
		}
	}
	return true
}

// awaitIncidents returns when each failed QP is in an incident of its host, and the fleet has all of every incident.
func (h hosts) awaitIncidents(failures []failure, since time.Time) {
	h.t.Helper()
	for _, f := range failures {
		h.await(fmt.Sprintf("an incident of %+v", f), func() bool { return len(f.incidents(h.t, home, since, time.Now())) > 0 })
	}
	h.await("the fleet to have every incident", func() bool {
		files := func(pattern string) []string {
			paths, _ := filepath.Glob(filepath.Join(home, "*", "default", "incidents", pattern))
			return paths
		}
		var listed []fleetIncident
		if len(files(".*")) > 0 || !h.ask(&listed, "incidents") {
			return false
		}
		unlisted := files("[0-9]*.json")
		for _, i := range listed {
			if !i.settled() {
				return false
			}
			for _, p := range i.Parts {
				unlisted = slices.DeleteFunc(unlisted, func(path string) bool { return path == incidentPath(home, p.Host, p.LocalID) })
			}
		}
		return len(unlisted)+len(files(".*")) == 0
	})
}

// explain pipes the log in, and leaves the command to learn the directory and the fleet from the daemon.
func (h hosts) explain(f failure) {
	cmd := onHost(f.From.Host, lab.Binary(h.t), "explain", "--json", "--socket", socketPath(f.From.Host))
	cmd.Stdin = bytes.NewReader(content(h.t, filepath.Join(home, f.Log)))
	p := proc.Run(h.t, proc.Here, cmd)
	must(h.t, os.WriteFile(filepath.Join(home, liveFile), []byte(p.Stdout()), 0o644))
}

func (h hosts) stop() {
	for _, daemon := range h.daemons {
		daemon.Signal(syscall.SIGTERM)
	}
	for host, daemon := range h.daemons {
		daemon.WantExit(0)
		must(h.t, os.WriteFile(filepath.Join(home, "logs", host+".log"), []byte(daemon.Stderr()), 0o644))
	}
	h.server.Signal(syscall.SIGINT)
	h.server.AwaitExit()
}
