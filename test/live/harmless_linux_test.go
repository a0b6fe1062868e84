package live

import (
	"encoding/binary"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
)

// wantBothDirections sends three frames each way, with their two markers, and ends the capture.
func wantBothDirections(w *wire, capture *process) {
	w.t.Helper()
	for _, d := range directions {
		w.send(d, numbered(3)...)
	}
	records := capture.interrupt().records()
	for _, d := range directions {
		wantFrames(w.t, framesGoing(d, records), numbered(3))
	}
}

func TestFramesGoOnUnaltered(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		capture := w.capture("--source", source, "-s", "headers", "qpn 5")
		frames := [][]byte{frame(qpn(5)), frame(qpn(6)), frame(qpn(5), ipv6), frame(qpn(5), v1, payload(8192)), notRoCE()[0]}
		for _, d := range directions {
			_, to := d.ends()
			for _, sent := range frames {
				arrivals := w.listen(to, binary.BigEndian.Uint16(sent[12:]))
				w.send(d, sent)
				wantFrames(t, [][]byte{arrivals.next()}, [][]byte{sent})
			}
		}
		capture.interrupt().wantCounts(counts{Seen: 20, RoCE: 8, Matched: 6, Written: 6})
		w.wantAttached(0)
	})
}

func TestOtherTCProgramsStillSeeFrames(t *testing.T) {
	for name, add := range map[string]func(*wire) neighbour{"clsact": (*wire).addClsactNeighbour, "tcx": (*wire).addTCXNeighbour} {
		t.Run(name, func(t *testing.T) {
			w := newWire(t)
			if _, supported := w.tcxPrograms(); name == "tcx" && !supported {
				t.Skip("this kernel has no TCX")
			}
			other := add(w)
			wantBothDirections(w, w.capture())
			other.wantSeen(8)
			w.wantAttached(2)
		})
	}
}

func TestAnotherXDPProgramStays(t *testing.T) {
	w := newWire(t)
	other := w.addXDPNeighbour()
	w.start("-w", captureFile, "--source", "xdp").refuses(1, "XDP")
	w.wantAttached(1)
	wantBothDirections(w, w.capture())
	other.wantSeen(4)
	w.wantAttached(1)
}

func TestCapturesShareAnInterface(t *testing.T) {
	w := newWire(t)
	first, second := w.capture(), w.capture()
	wantBothDirections(w, first)
	w.send(outbound, frame())
	second.interrupt().wantCounts(counts{Seen: 10, RoCE: 7, Matched: 7, Written: 7})
	w.wantAttached(0)
}

func TestRestartAfterSIGKILL(t *testing.T) {
	onEachHook(t, func(t *testing.T, w *wire, source string) {
		killed := w.capture("--source", source)
		w.wantAttached(2)
		killed.Signal(syscall.SIGKILL)
		killed.exits(-1)
		if _, supported := w.tcxPrograms(); supported {
			proc.Eventually(t, "the kernel to detach the programs", func() bool { return w.attached() == 0 })
		}
		// A clsact filter outlives its process, until the next capture removes it.
		restarted := w.capture("--source", source)
		w.wantAttached(2)
		wantBothDirections(w, restarted)
		w.wantAttached(0)
	})
}

// Without TCX, a filter meant for egress would land silently on the ingress qdisc.
func TestExistingIngressQdisc(t *testing.T) {
	w := newWire(t)
	w.addQdisc("ingress")
	capture := w.capture()
	wantBothDirections(w, capture)
	want := "tc"
	if _, supported := w.tcxPrograms(); !supported {
		want = "packet"
		w.start("-w", captureFile, "--source", "tc").refuses(1, "ingress")
	}
	if got := capture.statistics().Source; got != want {
		t.Errorf("the source was %s, want %s", got, want)
	}
	w.wantAttached(0)
}
