package daemon

import (
	"bufio"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
)

const metricsAddress = "127.0.0.1:9791"

// fullPipe returns a pipe that takes no further byte until it is read.
func fullPipe(t *testing.T) (reader, writer *os.File) {
	reader, writer, err := os.Pipe()
	must(t, err)
	t.Cleanup(func() { _, _ = reader.Close(), writer.Close() })
	size, err := unix.FcntlInt(writer.Fd(), unix.F_GETPIPE_SZ, 0)
	must(t, err)
	_, err = writer.WriteString(strings.Repeat(" ", size-1) + "\n")
	must(t, err)
	return reader, writer
}

func (d *daemon) startLoggingTo(stderr *os.File, flags ...string) *daemon {
	cmd := exec.Command(lab.Binary(d.t), append([]string{"run", "-c", d.path("config.yaml")}, flags...)...)
	cmd.Stderr = stderr
	d.Process = proc.StartGroup(d.t, d.launch, cmd).Process
	return d
}

func (w wire) awaitHealth(d *daemon, code int, text string) {
	d.await(fmt.Sprint("health ", code, " ", text), func() bool {
		got, body := w.get("http://" + metricsAddress + "/healthz")
		return got == code && strings.Contains(body, text)
	})
}

func (w wire) wantMetric(line string) {
	w.t.Helper()
	if _, page := w.get("http://" + metricsAddress + "/metrics"); !strings.Contains(page, "\n"+line+"\n") {
		w.t.Errorf("no %q in:\n%s", line, page)
	}
}

func TestABlockedLogStopsNothing(t *testing.T) {
	w := newWire(t)
	reader, writer := fullPipe(t)
	d := w.daemon("")
	settings := fmt.Sprintf(`metrics: %s
policies:
  - {name: all, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{event: fatal-nak}], on_incident: [/usr/bin/touch, %s]}`,
		metricsAddress, d.path("hooked"))
	d.configure(settings)
	d.startLoggingTo(writer, "--log-format", "json").untilState("all", "capturing")
	must(t, writer.Close())
	w.send(request(mainQP, 0, 64), answer(mainQP, 0, remoteAccessNAK))
	d.incident("all", 1)
	d.await("the hook", func() bool { _, err := os.Stat(d.path("hooked")); return err == nil })
	w.awaitHealth(d, http.StatusServiceUnavailable, "the log has been blocked")
	w.wantMetric("rocecap_log_blocked 1")

	// Each refused reload logs its mistakes, until the queue is full.
	var mistakes strings.Builder
	for i := range 100 {
		fmt.Fprintf(&mistakes, "\nunknown_%s_%d: 1", strings.Repeat("x", 60), i)
	}
	d.configure(settings + mistakes.String())
	var s struct {
		Log struct {
			Lost int `json:"lines_lost"`
		}
	}
	d.await("a lost line", func() bool {
		for range 10 {
			_, _ = d.try("reload")
		}
		must(t, json.Unmarshal(d.ask("status", "--json"), &s))
		return s.Log.Lost > 0
	})
	w.wantMetric(fmt.Sprint("rocecap_log_lines_lost_total ", s.Log.Lost))

	type line struct {
		Msg   string
		Lines int
	}
	logged := make(chan []line)
	go func() {
		var lines []line
		for decoder := json.NewDecoder(bufio.NewReader(reader)); ; {
			var l line
			if decoder.Decode(&l) != nil {
				logged <- lines
				return
			}
			lines = append(lines, l)
		}
	}()
	w.awaitHealth(d, http.StatusOK, "ok")
	d.stop()
	lines, told := <-logged, 0
	for _, l := range lines {
		told += l.Lines
	}
	if told != s.Log.Lost || !slices.Contains(lines, line{Msg: "incident"}) || lines[len(lines)-1].Msg != "stopped" {
		t.Errorf("%d lines were lost, and the log is %v", s.Log.Lost, lines)
	}
}

func TestAClosedLogStopsNothing(t *testing.T) {
	w := newWire(t)
	reader, writer := fullPipe(t)
	must(t, reader.Close())
	d := w.daemon("metrics: " + metricsAddress + "\n" + smallPolicy).startLoggingTo(writer)
	d.untilState("all", "capturing")
	d.snapshot("all")
	w.awaitHealth(d, http.StatusServiceUnavailable, "broken pipe")
	d.stop()
}

func TestABlockedStderrHoldsUpNoExitAndNoCapture(t *testing.T) {
	w := newWire(t)
	_, writer := fullPipe(t)
	mistaken := w.daemon("unknown: 1").startLoggingTo(writer)
	d := w.daemon(smallPolicy).startLoggingTo(writer)
	d.untilState("all", "capturing")
	d.Signal(syscall.SIGTERM)

	cmd := exec.Command(lab.Binary(t), "capture", "-i", "near", "-c", "1", "-w", d.path("one.pcapng"))
	cmd.Stderr = writer
	capture := proc.Start(t, d.launch, cmd)
	capture.Await("the capture's end", func() bool {
		w.send(request(mainQP, 0, 64))
		return capture.Exited()
	})
	capture.WantExit(0)
	wantPSNs(t, "the capture", psnsTo(mainQP, framesOf(t, d.path("one.pcapng"))), series(0, 1))
	d.WantExit(0)
	mistaken.WantExit(2)
}

// hookedDaemon has a hook that notes its incident, and then waits for a line in a FIFO.
func hookedDaemon(w wire, incidents int) (d *daemon, ids []string, gate *os.File) {
	d = w.daemon("")
	must(w.t, syscall.Mkfifo(d.path("gate"), 0o600))
	gate, err := os.OpenFile(d.path("gate"), os.O_RDWR, 0)
	must(w.t, err)
	w.t.Cleanup(func() { _ = gate.Close() })
	must(w.t, os.WriteFile(d.path("started"), nil, 0o600))
	d.configure(fmt.Sprintf(`metrics: %s
policies:
  - name: all
    interface: near
    recorder: {memory: 1MiB, after: 10ms}
    on_incident: [/bin/sh, -c, 'cd %s; echo $ROCECAP_ID >>started; read line <gate']
    on_incident_timeout: 10m`, metricsAddress, d.home))
	d.start().ready(1)
	for range incidents {
		var made []struct{ ID string }
		must(w.t, json.Unmarshal(d.ask("snapshot", "--json"), &made))
		ids = append(ids, made[0].ID)
	}
	return d, ids, gate
}

func TestHooksWaitTheirTurn(t *testing.T) {
	w := newWire(t)
	d, ids, gate := hookedDaemon(w, 21)
	started := func() []string { return strings.Fields(string(content(t, d.path("started")))) }
	d.await("16 hooks", func() bool { return len(started()) == 16 })
	w.wantMetric(`rocecap_hooks_queued{policy="all"} 5`)
	if said := string(d.ask("status")); !strings.Contains(said, "running 16, queued 5") || !strings.Contains(said, "hooks failed 0") {
		t.Error(said)
	}
	for n := 17; n <= 19; n++ {
		_, err := gate.WriteString("\n")
		must(t, err)
		d.await("the next hook", func() bool { return len(started()) == n })
	}
	d.stop()
	if got := started()[16:]; !slices.Equal(got, ids[16:19]) {
		t.Errorf("the queued hooks ran for %q, want %q", got, ids[16:19])
	}
	for _, want := range []string{`stopping" policy=all id=` + ids[19], `stopping" policy=all id=` + ids[20], "hooks_not_run=2"} {
		if !strings.Contains(d.Stderr(), want) {
			t.Errorf("the log lacks %s", want)
		}
	}
}
