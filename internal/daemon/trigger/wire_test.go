package trigger

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

func frameTrigger(t *testing.T, text string) config.Trigger {
	t.Helper()
	f, err := filter.Parse(text)
	if err != nil {
		t.Fatal(err)
	}
	return config.Trigger{Frame: f}
}

func softRoCE(t *testing.T, name string) (packets []*roce.Packet) {
	t.Helper()
	for _, data := range testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata/softroce", name)) {
		if p := new(roce.Packet); p.Parse(data) {
			packets = append(packets, p)
		}
	}
	return packets
}

func TestFramesAndRejects(t *testing.T) {
	for name, want := range map[string]string{"14-rping-cm.pcap": "", "09-remote-access.pcap": "nak", "10-cm-reject.pcap": "cm-reject"} {
		w := NewWire([]config.Trigger{frameTrigger(t, "nak"), {Event: "cm-reject"}, {Event: "stall"}})
		got := ""
		for _, p := range softRoCE(t, name) {
			if w.Frame(&packet.Frame{Time: start.UnixNano()}, p, recorder.Quiet) != nil {
				t.Errorf("%s: an unmatched frame fired", name)
			}
			for _, f := range w.Frame(&packet.Frame{Time: start.UnixNano(), Filters: 1}, p, recorder.Quiet) {
				got += f.Name
				t.Log(f)
			}
		}
		if got != want {
			t.Errorf("%s fired %q, want %q", name, got, want)
		}
	}
}

func TestStormOfFramesIsCountedWithoutAllocation(t *testing.T) {
	w := NewWire([]config.Trigger{{Event: "stall"}})
	f, p := &packet.Frame{Time: start.UnixNano(), Filters: 1}, softRoCE(t, "01-rc-send.pcap")[0]
	if len(w.Frame(f, p, recorder.Stall)) != 1 {
		t.Fatal("a stall did not fire")
	}
	if n := testing.AllocsPerRun(999, func() { w.Frame(f, p, recorder.Stall) }); n != 0 {
		t.Errorf("%v allocations a frame", n)
	}
	if rest := w.QPs(nil, nil, nil, second(1)); len(rest) != 1 || rest[0].Count != 1000 {
		t.Errorf("the rest came as %+v", rest)
	}
}

func TestQPErrorNeedsEvidenceAndFiresOnce(t *testing.T) {
	w := NewWire([]config.Trigger{{Event: "qp-error"}})
	failed := packet.QP{Device: "rxe0", LQPN: 17, State: "ERR", Owner: packet.Owner{PID: 42, Command: "fio"}}
	closed := packet.QP{Device: "rxe0", LQPN: 18, State: "ERR"}
	known := map[uint32]string{}
	check := func(at int, want int, changed ...packet.QP) []Firing {
		t.Helper()
		firings := w.QPs(changed, nil, func(qp *packet.QP) string { return known[qp.LQPN] }, second(float64(at)))
		if len(firings) != want {
			t.Fatalf("at %d s: %v", at, firings)
		}
		return firings
	}
	check(0, 0, failed, closed)
	known[17] = "a fatal NAK"
	if got := check(1, 1)[0].Detail; !strings.Contains(got, "QP 0x11 of rxe0 (fio, pid 42)") {
		t.Error(got)
	}
	check(2, 0, failed)
	known[18] = "a fatal counter"
	check(10, 0) // too late to be this QP's
	again := failed
	again.State = "RTS"
	check(11, 0, again)
	check(12, 1, failed)
}
