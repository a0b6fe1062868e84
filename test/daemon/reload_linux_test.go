package daemon

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

const steadyPolicy = `
policies:
  - name: steady
    interface: near
    filter: qpn 0x100
    record: {rotate_size: 1MiB}
    recorder: {memory: 64MiB, before: 10m, after: 10ms}
`

func TestReloadsLoseNoFrameAndNoHistory(t *testing.T) {
	w := newWire(t)
	d := w.daemon(steadyPolicy).start().ready(1)
	l := w.load(256)
	// A neighbour on the same attachment comes, changes and goes, before and after the steady policy in the list.
	const neighbour = "  - {name: neighbour, interface: near, filter: %s, snap: %s, recorder: {memory: 4MiB}}\n"
	for i := range 100 {
		switch i % 4 {
		case 0:
			d.configure(steadyPolicy + fmt.Sprintf(neighbour, "op send", "full"))
		case 1:
			d.configure(strings.Replace(steadyPolicy, "policies:\n", "policies:\n"+fmt.Sprintf(neighbour, fmt.Sprint("qpn ", i), "headers"), 1))
		case 2:
			d.configure(steadyPolicy)
		}
		if i%5 == 0 {
			d.Signal(syscall.SIGHUP)
			d.await("SIGHUP to take effect", func() bool { return d.status().Reloads == i+1 })
		} else {
			d.ask("reload")
		}
	}
	sent := l.stop()
	if p := d.untilMatched("steady", sent); p.Written != sent || p.Dropped != 0 || p.Gaps != 0 {
		t.Errorf("sent %d frames, and the status is %+v", sent, p)
	}
	if s := d.status(); s.Reloads != 100 || s.ReloadFailures != 0 || len(s.Policies) != 1 {
		t.Errorf("the status is %+v", s)
	}
	wantPSNs(t, "the history", psnsTo(mainQP, framesOf(t, d.snapshot("steady").capture)), series(0, sent))
	d.stop()
	files := d.routine("steady")
	wantPSNs(t, "the files", psnsTo(mainQP, framesOf(t, files...)), series(0, sent))
	if dropped := droppedIn(t, files); dropped != 0 {
		t.Errorf("the files tell of %d lost frames", dropped)
	}
	wantWiresharkOpens(t, files, sent)
}

func TestBadReloadLeavesTheOldPoliciesRunning(t *testing.T) {
	w := newWire(t)
	d := w.daemon(steadyPolicy).start().ready(1)
	mistakes := []struct{ settings, named string }{
		{strings.Replace(steadyPolicy, "rotate_size", "rotate_sise", 1), "rotate_sise"},
		{strings.Replace(steadyPolicy, "qpn 0x100", "qpm 0x100", 1), "qpm"},
		{"policies: [", "config.yaml"},
		// Only the host can tell that this one is wrong.
		{steadyPolicy + "    triggers: [{counter: no_such_counter}]\n", "no_such_counter"},
	}
	for i, mistake := range mistakes {
		d.configure(mistake.settings)
		if _, err := d.try("reload"); err == nil || !strings.Contains(err.Error(), mistake.named) {
			t.Errorf("reload gave %v, want an error that names %s", err, mistake.named)
		}
		if s := d.status(); s.ReloadFailures != i+1 || !strings.Contains(s.LastReloadError, mistake.named) {
			t.Errorf("after %s the status is %+v", mistake.named, s)
		}
		w.send(request(mainQP, i, 64))
		d.untilMatched("steady", i+1)
	}

	d.configure(strings.Replace(steadyPolicy, "qpn 0x100", "qpn 0x200", 1))
	d.ask("reload")
	w.send(request(mainQP, 99, 64), request(0x200, 7, 64))
	d.stop()
	frames := framesOf(t, d.routine("steady")...)
	wantPSNs(t, "under the old filter", psnsTo(mainQP, frames), series(0, len(mistakes)))
	wantPSNs(t, "under the new filter", psnsTo(0x200, frames), []int{7})
}
