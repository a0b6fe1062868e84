package live

import (
	"bytes"
	"slices"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/roce"
)

func TestPauseFramesComeOnlyWhenAskedFor(t *testing.T) {
	sender := roce.MAC{2, 0, 0, 0, 0, 3}
	var pauses [][]byte
	for _, p := range []roce.Pause{
		roce.PauseOf(sender, 3, 0xffff), {Src: sender, WholeLink: true}, {Src: sender, Enabled: 1, VLANs: [2]uint16{100}, VLANCount: 1},
	} {
		pauses = append(pauses, p.Append(nil))
	}
	sent, inner := slices.Clone(pauses), slices.Clone(pauses)
	for n, wrapper := range wrappers {
		sent, inner = append(sent, wrapper.wrap(pauses[n%len(pauses)], n%2 == 0)), append(inner, pauses[n%len(pauses)])
	}
	for _, args := range [][]string{{"--source", "tc"}, {"--source", "packet"}, {"--mirror", "--source", "xdp"}, {"--mirror", "--decap", "--source", "afxdp"}} {
		t.Run(args[len(args)-1], func(t *testing.T) {
			w, want := newWire(t), sent
			if slices.Contains(args, "--decap") {
				want = inner
			}
			host := w.listen(netlab.Near, 0x8808)
			capture := w.capture(append(args, "-s", "20", "pfc or psn 0xabcdef")...)
			w.send(inbound, append(slices.Clone(sent), frame())...)
			wantSameFrames(t, capture.interrupt().records(), want)
			if stats := capture.statistics(); stats.Matched != len(sent) || stats.RoCE != 1 || stats.Dropped != 0 {
				t.Errorf("counted %+v", stats.counts)
			}
			if got := host.next(); !bytes.Equal(got, pauses[0]) {
				t.Errorf("the host got %x", got)
			}

			capture = w.capture(append(args, "not qpn 5")...)
			w.send(inbound, append(slices.Clone(sent), frame())...)
			wantSameFrames(t, capture.interrupt().records(), [][]byte{frame()})
		})
	}
}
