package live

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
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

func TestASnifferPrintsThePauseFramesThatItGets(t *testing.T) {
	t.Parallel()
	pause, device := roce.PauseOf(roce.MAC{2, 0, 0, 0, 0, 3}, 3, 0), standin.ConnectX5(0)
	device.Ports[0].Feed = standin.Feed{Frames: [][]byte{frame(), pause.Append(nil)}, Lossless: true}
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{device}})
	capture := run(t, m.Start, rocecap(t, "capture", "-d", "mlx5_0", "-B", "1MiB", "-s", "headers", "-c", "1", "pfc or lid 5")).exits(0)
	if capture.says("proves nothing", "only InfiniBand has LIDs"); !strings.HasSuffix(capture.Stdout(), " pfc 02:00:00:00:00:03 priority 3 resume\n") {
		t.Errorf("it printed %q", capture.Stdout())
	}
}

func TestTheShellCompletesFilterWords(t *testing.T) {
	for typed, want := range map[string]string{"capture -i eth0 nak or p": "pfc", "read -f l": "lid"} {
		if offered := run(t, proc.Here, rocecap(t, strings.Fields("__complete "+typed)...)).exits(0).Stdout(); !slices.Contains(strings.Fields(offered), want) {
			t.Errorf("after %q the shell is offered %q", typed, offered)
		}
	}
}
