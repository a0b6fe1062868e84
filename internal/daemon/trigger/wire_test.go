package trigger

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/config"
	"github.com/rocecap/rocecap/filter"
	"github.com/rocecap/rocecap/internal/flow"
	"github.com/rocecap/rocecap/internal/recorder"
	"github.com/rocecap/rocecap/internal/testing/testenv"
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
	for name, want := range map[string]string{"14-rping-cm.pcap": "", "09-remote-access.pcap": "nak fatal-nak qp-error ", "10-cm-reject.pcap": "cm-reject "} {
		w := NewWire([]config.Trigger{frameTrigger(t, "nak"), {Event: "cm-reject"}, {Event: "stall"}, {Event: "fatal-nak"}, {Event: "qp-error"}})
		got := ""
		for _, p := range softRoCE(t, name) {
			if w.Frame(&packet.Frame{Time: start.UnixNano()}, p, 0) != nil {
				t.Errorf("%s: an unmatched frame fired", name)
			}
			for _, f := range w.Frame(&packet.Frame{Time: start.UnixNano(), Filters: 1}, p, 0) {
				got += f.Name + " "
				t.Log(f)
			}
		}
		if got != want {
			t.Errorf("%s fired %q, want %q", name, got, want)
		}
	}
}

func TestStormOfFramesIsCountedWithoutAllocation(t *testing.T) {
	w := NewWire([]config.Trigger{frameTrigger(t, "v2")})
	f, p := &packet.Frame{Time: start.UnixNano(), Filters: 1}, softRoCE(t, "01-rc-send.pcap")[0]
	if len(w.Frame(f, p, 0)) != 1 {
		t.Fatal("the frame did not fire")
	}
	if n := testing.AllocsPerRun(999, func() { w.Frame(f, p, 0) }); n != 0 {
		t.Errorf("%v allocations a frame", n)
	}
	if rest := w.EndBatch(&Batch{Now: second(1)}); len(rest) != 1 || rest[0].Count != 1000 {
		t.Errorf("the rest came as %+v", rest)
	}
}

func TestStallsNameTheirEndsAndAreCounted(t *testing.T) {
	w := NewWire([]config.Trigger{{Event: "stall"}})
	key := flow.Key{Route: flow.Route{Src: flow.LIDAddr(5), Dst: flow.LIDAddr(6)}, QPN: 0x12}
	stall := recorder.Stall{Key: key, Time: start.UnixNano(), PSN: 7, Opcode: roce.OpSendOnly}
	first := w.EndBatch(&Batch{Now: start, Stalls: slices.Repeat([]recorder.Stall{stall}, 100)})
	if len(first) != 1 || !strings.HasPrefix(first[0].Detail, "LID 5 -> LID 6 QP 0x12 ") || first[0].Flow != key {
		t.Errorf("the first came as %+v", first)
	}
	if rest := w.EndBatch(&Batch{Now: second(1)}); len(rest) != 1 || rest[0].Count != 99 {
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
		firings := w.EndBatch(&Batch{Now: second(float64(at)), Changed: changed, Evidence: func(qp *packet.QP) recorder.Trouble { return recorder.Trouble{What: known[qp.LQPN]} }})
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

func TestEachFaultOfABurstFires(t *testing.T) {
	w := NewWire([]config.Trigger{{Event: "stall"}})
	stalls := make([]recorder.Stall, maxListed+5)
	for i := range stalls {
		stalls[i] = recorder.Stall{Key: flow.Key{QPN: uint32(i + 2)}, Time: start.UnixNano()}
	}
	if first := w.EndBatch(&Batch{Now: start, Stalls: stalls}); len(first) != maxListed {
		t.Errorf("%d fired at once", len(first))
	}
	if rest := w.EndBatch(&Batch{Now: second(1)}); len(rest) != 1 || rest[0].Count != 5 || !rest[0].anonymous || !rest[0].failure {
		t.Errorf("the rest came as %+v", rest)
	}
}
