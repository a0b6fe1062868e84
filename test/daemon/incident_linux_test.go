package daemon

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func TestStalledQPKeepsItsPastAmongBusyNeighbours(t *testing.T) {
	const (
		memory          = 4 << 20
		good, retries   = 20, 7
		neighbours      = 8
		size, perBurst  = 8192, 32
		burstsEachRetry = 100*memory/(retries*neighbours*perBurst*size) + 1
	)
	w := newWire(t)
	// One policy is asked only after the last retry. The other fires by itself.
	d := w.daemon(`
policies:
  - {name: asked, interface: near, snap: full, buffer: 64MiB, recorder: {memory: 4MiB, before: 10m, after: 10ms}}
  - name: watchful
    interface: near
    snap: full
    buffer: 64MiB
    recorder: {memory: 4MiB, before: 10m, after: 10ms}
    triggers: [{event: stall}]`).start().ready(2)
	w.send(append(exchanges(mainQP, 0, good, 256), request(mainQP, good, 256))...)
	sent, psn := 2*good+1, 0
	for retry := range retries {
		for range burstsEachRetry {
			var frames [][]byte
			for n := range uint32(neighbours) {
				// Where flows share their PSNs, an answer may be another's, and it takes more tries to show a stall.
				frames = append(frames, exchanges(0x200+2*n, int(n+1)<<16+psn, perBurst, size)...)
			}
			w.send(frames...)
			sent, psn = sent+len(frames), psn+perBurst
			if psn%(8*perBurst) == 0 { // so that the kernel's buffer cannot overflow
				d.untilMatched("asked", sent)
			}
		}
		w.send(request(mainQP, good, 256))
		sent++
		// This retry shows the stall. If the ring overtook the incident's writer now, so few tries and a gap would make only a warning.
		if retry+1 == flow.StallTries {
			d.incident("watchful", 1)
		}
	}
	if p := d.untilMatched("asked", sent); p.Dropped != 0 {
		t.Fatalf("the status is %+v", p)
	}

	asked, fired := d.snapshot("asked"), d.incident("watchful", 1)
	frames := framesOf(t, asked.capture)
	wantPSNs(t, "requests", psnsTo(mainQP, frames), append(series(0, good), slices.Repeat([]int{good}, 1+retries)...))
	wantPSNs(t, "ACKs", psnsTo(mainQP+1, frames), series(0, good))
	if len(frames) > sent/20 {
		t.Errorf("the incident has %d frames of %d, so the ring was hardly overwritten", len(frames), sent)
	}
	fired.firedBy(t, "event", "stall")
	for _, i := range []incident{asked, fired} {
		stall := i.found(t, "stall")
		if stall.QPN != mainQP || stall.PSN != good {
			t.Errorf("the verdict of %s is %+v", i.Policy, stall)
		}
		i.wantNoFindingBut(t, stall)
	}
	wantWiresharkOpens(t, []string{asked.capture}, len(frames))
}

func TestTriggersOverlapAndCoolDown(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - name: all
    interface: near
    recorder: {memory: 4MiB, after: 2s}
    triggers:
      - {frame: nak, cooldown: 1h}
      - {event: cm-reject, cooldown: 1h}
  - name: eager
    interface: near
    recorder: {memory: 4MiB, after: 10ms}
    triggers: [{frame: rnr, cooldown: 1s}]`).start().ready(2)
	w.send(slices.Concat(exchanges(mainQP, 0, 10, 64), [][]byte{request(mainQP, 10, 64), answer(mainQP, 10, remoteAccessNAK)},
		softRoCE(t, "10-cm-reject"), exchanges(0x200, 0, 5, 64))...)
	i := d.incident("all", 1)
	if i.Trigger.Kind != "frame" || i.Policy != "all" {
		t.Errorf("the incident is %+v", i)
	}
	i.firedBy(t, "frame", "nak")
	i.firedBy(t, "event", "cm-reject")
	verdict := i.found(t, "remote-access")
	i.wantNoFindingBut(t, verdict, i.found(t, "cm-reject"))
	frames := framesOf(t, i.capture)
	wantPSNs(t, "before the trigger", psnsTo(mainQP, frames), series(0, 11))
	wantPSNs(t, "after the trigger", psnsTo(0x200, frames), series(0, 5))
	d.await("the verdict in the log", func() bool { return strings.Contains(d.Stderr(), i.Verdict[:30]) })
	if listed := string(d.ask("incidents")); !strings.Contains(listed, i.ID) || !strings.Contains(listed, i.Verdict[:30]) {
		t.Errorf("incidents lists:\n%s", listed)
	}

	w.send(slices.Repeat([][]byte{answer(mainQP, 10, remoteAccessNAK)}, 1000)...)
	d.until("all", "suppressed triggers", func(p policyStatus) bool { return p.Suppressed > 0 })
	if taken := d.snapshot("all"); taken.Trigger.Kind != "snapshot" || len(d.incidents("all")) != 2 {
		t.Errorf("during the cooldown, the incidents are %+v", d.incidents("all"))
	}

	if early := d.incidents("eager"); len(early) > 0 {
		t.Errorf("with no RNR NAK: %+v", early)
	}
	w.send(answer(0x400, 0, rnrNAK))
	d.incident("eager", 1)
	time.Sleep(1100 * time.Millisecond)
	w.send(answer(0x400, 1, rnrNAK))
	d.incident("eager", 2).firedBy(t, "frame", "rnr")
}

func TestVerdictIsAboutWhatFired(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 10ms}, triggers: [{frame: nak, cooldown: 0s}]}]`).start().ready(1)
	for n, qpn := range []uint32{0x100, 0x200} {
		w.send(request(qpn, 0, 64), answer(qpn, 0, remoteAccessNAK))
		if i := d.incident("all", n+1); len(i.Analysis.Findings) != n+1 || !strings.Contains(i.Verdict, fmt.Sprintf("%#x", qpn)) {
			t.Errorf("after the NAK of QP %#x, the verdict is %q among %+v", qpn, i.Verdict, i.Analysis.Findings)
		}
	}
}

func TestStopFinishesAnOpenIncident(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`policies: [{name: all, interface: near, recorder: {memory: 4MiB, after: 1m}, triggers: [{frame: nak}]}]`).start().ready(1)
	w.send(request(mainQP, 0, 64), answer(mainQP, 0, remoteAccessNAK))
	d.stop()
	all := d.incidents("all")
	if len(all) != 1 {
		t.Fatalf("the incidents are %+v", all)
	}
	all[0].found(t, "remote-access")
}

func TestOnIncident(t *testing.T) {
	w := newWire(t)
	dir := t.TempDir()
	hook, out, pidFile := filepath.Join(dir, "hook"), filepath.Join(dir, "out"), filepath.Join(dir, "pid")
	must(t, os.WriteFile(hook, []byte(`out=$1; shift; { printf '%s\n' "$@"; env | grep ^ROCECAP_; } >"$out.new"; mv "$out.new" "$out"`), 0o600))
	d := w.daemon(fmt.Sprintf(`
policies:
  - name: told
    interface: near
    recorder: {memory: 4MiB, after: 10ms}
    on_incident: [/bin/sh, %s, %s, "two words; $HOME *"]
  - name: stuck
    interface: near
    recorder: {memory: 4MiB, after: 10ms}
    on_incident: [/bin/sh, -c, "sleep 200 & echo $! >%s; wait"]
    on_incident_timeout: 1s`, hook, out, pidFile)).start().ready(2)
	d.snapshot("stuck")
	w.send(request(mainQP, 0, 64))
	d.untilMatched("stuck", 1)
	i := d.snapshot("told")
	d.await("the hook", func() bool { _, err := os.Stat(out); return err == nil })
	if got := string(content(t, out)); !strings.HasPrefix(got, "two words; $HOME *\n") || !strings.Contains(got, i.capture) {
		t.Errorf("the hook did not get its argument untouched, and the path %s", i.capture)
	}
	d.until("stuck", "the time limit", func(p policyStatus) bool { return p.HooksFailed == 1 })
	pid, err := strconv.Atoi(strings.TrimSpace(string(content(t, pidFile))))
	must(t, err)
	proc.Eventually(t, "the hook's child to end", func() bool {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return err != nil || bytes.Contains(stat, []byte(") Z "))
	})
	if p := d.untilMatched("told", 1); p.HooksFailed != 0 || p.Incidents != 1 {
		t.Errorf("the status is %+v", p)
	}
}

// nvmeSession splits a recording at the middle of its traffic, and leaves out the disconnect.
func nvmeSession(t *testing.T) (opening, later [][]byte) {
	t.Helper()
	frames := softRoCE(t, "12-nvmeof")
	frames = frames[:slices.IndexFunc(frames, func(frame []byte) bool {
		var p roce.Packet
		p.Parse(frame)
		cm, ok := p.CM()
		return ok && cm.Kind == roce.CMDReq
	})]
	return frames[:len(frames)/2], frames[len(frames)/2:]
}

func nvmeFrames(t *testing.T, path string) int {
	t.Helper()
	return strings.Count(testenv.Tshark(t, "-r", path, "-Y", "nvme.cmd.opc", "-T", "fields", "-e", "frame.number"), "\n")
}

func TestHandshakesOutliveARestart(t *testing.T) {
	w := newWire(t)
	d := w.daemon(`
policies:
  - {name: nvme, interface: near, snap: full, record: {rotate_size: 16MiB}, recorder: {memory: 4MiB, after: 10ms}}`).start().ready(1)
	opening, later := nvmeSession(t)
	w.send(opening...)
	d.untilMatched("nvme", len(opening))
	d.stop()
	d.start().ready(1)
	w.send(later...)
	d.untilMatched("nvme", len(later))
	i := d.snapshot("nvme")
	d.stop()
	files := d.routine("nvme")
	for _, path := range []string{i.capture, files[len(files)-1]} {
		if nvmeFrames(t, path) == 0 || !bytes.Contains(content(t, path), []byte("context rocecap=1")) {
			t.Errorf("%s lacks the handshake with which tshark decodes NVMe", path)
		}
	}
}
