package live

import (
	"bytes"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

func onEachMirrorSource(t *testing.T, test func(t *testing.T, w *wire, mirror []string)) {
	t.Helper()
	for _, source := range []string{"xdp", "afxdp"} {
		t.Run(source, func(t *testing.T) {
			test(t, newWireWith(t, netlab.Options{MTU: 9216, Queues: 4}), []string{"--mirror", "--source", source})
		})
	}
}

// wantSameFrames allows for queues overtaking each other.
func wantSameFrames(t *testing.T, records []record, want [][]byte) {
	t.Helper()
	sorted := func(frames [][]byte) [][]byte { return slices.SortedFunc(slices.Values(frames), bytes.Compare) }
	wantFrames(t, sorted(framesGoing(inbound, records)), sorted(want))
}

// flows is frames that differ in their source port, so that they reach every queue.
func flows(count int, edits ...edit) (frames [][]byte) {
	for i := range count {
		frames = append(frames, frame(append(slices.Clip(edits), sourcePort(uint16(50000+i)))...))
	}
	return frames
}

func TestMirrorReturnsEveryForm(t *testing.T) {
	plain := slices.Concat(softRoCE(t), unusualFrames(), flows(16, payload(8192)), flows(16, ipv6, vlans(3<<13|100), payload(8192)))
	selected := func(frame []byte) bool {
		var p roce.Packet
		return p.Parse(frame) && (p.QPN == 0x12 || p.QPN == 0x18 || p.Dst == gid("fe80::202:c9ff:fe00:2")) && p.Src != gid("192.0.2.2")
	}
	sent, want := slices.Clone(plain), slices.DeleteFunc(slices.Clone(plain), func(f []byte) bool { return !selected(f) })
	for i, inner := range plain {
		for n, wrapper := range wrappers {
			wrapped := wrapper.wrap(inner, (i+n)%2 == 0)
			if sent = append(sent, wrapped); selected(inner) {
				want = append(want, wrapped)
			}
		}
	}
	const filter = "(qpn 0x12,0x18 or dst gid fe80::202:c9ff:fe00:2) and not src gid 192.0.2.2"
	onEachMirrorSource(t, func(t *testing.T, w *wire, mirror []string) {
		capture := w.capture(append(mirror, "-B", "512MiB", "--no-context", filter)...)
		start := time.Now()
		w.send(inbound, slices.Concat(notRoCE(), sent)...)
		records := capture.interrupt().records()
		wantSameFrames(t, records, want)
		wantTimes(t, records, start)
		if stats := capture.statistics(); stats.RoCE != len(sent) || stats.Written != len(want) || stats.Source != mirror[2] || len(want) < 1000 {
			t.Errorf("counted %+v, for %d sent and %d selected", stats, len(sent), len(want))
		}
	})
}

func TestMirrorSnapAndDecap(t *testing.T) {
	inner := slices.Concat(flows(4, payload(1024)), flows(4, payload(8192)), [][]byte{frame(payload(1024))[:100]})
	onEachMirrorSource(t, func(t *testing.T, w *wire, mirror []string) {
		for _, test := range []struct {
			args  []string
			keep  int
			decap bool
		}{
			{[]string{"-s", "headers"}, plainHeaders, false},
			{[]string{"-s", "5000"}, 5000, false},
			{[]string{"-s", "90", "--decap"}, 90, true},
		} {
			var sent, want [][]byte
			for _, frame := range inner {
				for n, wrapper := range wrappers {
					wrapped := wrapper.wrap(frame, n%2 == 0)
					start, end := len(wrapped)-len(frame), len(wrapped)-len(frame)+min(test.keep, len(frame))
					if !test.decap {
						start = 0
					}
					sent, want = append(sent, wrapped), append(want, wrapped[start:end])
				}
			}
			capture := w.capture(slices.Concat(mirror, test.args)...)
			w.send(inbound, sent...)
			wantSameFrames(t, capture.interrupt().records(), want)
		}
	})
}

func TestTsharkFindsTheInnerFramesAndAnalyzeCountsThemOnce(t *testing.T) {
	inner := testenv.Frames(t, testenv.RepoDir(t)+"/testdata/softroce/14-rping-cm.pcap")
	var sent [][]byte
	var want []string
	for _, frame := range inner {
		for n, wrapper := range wrappers {
			var p roce.Packet
			if sent = append(sent, wrapper.wrap(frame, n%2 == 0)); p.Parse(frame) && !wrapper.foreign {
				want = append(want, fmt.Sprintf("%d %#06x %d", p.Opcode, p.QPN, p.PSN))
			}
		}
	}
	slices.Sort(want)
	onEachMirrorSource(t, func(t *testing.T, w *wire, mirror []string) {
		capture := w.capture(mirror...)
		w.send(inbound, sent...)
		path := capture.interrupt().Path(captureFile)
		var got []string
		for _, line := range tsharkFields(t, path, "infiniband.bth.opcode", "infiniband.bth.destqp", "infiniband.bth.psn") {
			if fields := strings.Fields(line); len(fields) > 0 {
				got = append(got, strings.Join(fields, " "))
			}
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			t.Errorf("tshark finds %q, want %q", got, want)
		}

		// As from a switch that mirrors both the port that a frame enters and the one that it leaves.
		twice := w.capture(mirror...)
		for _, frame := range inner {
			w.send(inbound, wrappers[1].wrap(frame, false), wrappers[1].wrap(frame, false))
		}
		path = twice.interrupt().Path(captureFile)
		if verdict := run(t, proc.Here, rocecap(t, "analyze", path)).exits(0).Stdout(); !strings.HasPrefix(verdict, "ok") {
			t.Errorf("frames that were mirrored twice give: %s", verdict)
		}
	})
}

func TestMirrorSwallowsRoCEAndPassesTheRest(t *testing.T) {
	ping := testenv.Program(t, "ping")
	onEachMirrorSource(t, func(t *testing.T, w *wire, mirror []string) {
		capture := w.capture(append(mirror, "qpn 0x77")...)
		if w.link(netlab.Near).Attrs().Promisc != 1 {
			t.Error("the port is not promiscuous")
		}
		arrivals := w.listen(netlab.Near, roce.EtherType)
		tooShort := frame(v1)[:60]
		w.send(inbound, frame(v1, qpn(0x77)), frame(v1), tooShort)
		if got := arrivals.next(); !bytes.Equal(got, tooShort) {
			t.Errorf("a RoCE frame reached the stack: %x", got)
		}

		// The far end moves out, so that ARP and ICMP have to cross the link.
		script := `ip address add 198.51.100.1/24 dev near
			unshare --net sh -c 'until ip link set far up; do sleep 0.05; done; ip address add 198.51.100.2/24 dev far; ` + ping + ` -c 2 -i 0.2 -w 20 198.51.100.1' &
			until [ "$(readlink /proc/$!/ns/net)" != "$(readlink /proc/self/ns/net)" ]; do sleep 0.05; done
			peer=$!; exec 3</proc/$peer/ns/net; ip link set far netns $peer && wait $peer && nsenter --net=/proc/self/fd/3 ip link set far netns $$`
		if pinger := proc.StartGroup(t, w.Start, exec.Command("sh", "-c", script)); pinger.AwaitExit() != 0 {
			t.Errorf("ping: %v: %s", pinger.Cmd.ProcessState, pinger.Stdout())
		}

		capture.Signal(syscall.SIGKILL)
		capture.exits(-1)
		proc.Eventually(t, "promiscuous mode to end", func() bool { return w.link(netlab.Near).Attrs().Promisc == 0 })
	})
}

func TestMirrorOverloadIsCountedExactly(t *testing.T) {
	onEachMirrorSource(t, func(t *testing.T, w *wire, mirror []string) {
		capture := w.capture(append(mirror, "-B", "64k")...)
		frames := flows(3000, payload(5000))
		capture.whileFrozen(func() { w.send(inbound, frames...) })
		stats := capture.interrupt().statistics()
		file := readPcapng(t, capture.Path(captureFile))
		lost := len(frames) - len(file.records)
		if stats.Matched != len(frames) || lost == 0 || stats.Written != len(file.records) || stats.Dropped != lost || file.dropped != lost {
			t.Errorf("counted %+v for %d frames; the file has %d and says %d dropped", stats, len(frames), len(file.records), file.dropped)
		}
		if said := capture.Stderr(); mirror[2] == "afxdp" && (!strings.Contains(said, "socket was full") || !strings.Contains(said, "4 queues, copy mode")) {
			t.Error("it does not tell of the sockets' mode and their drops")
		}
	})
}

// More frames pass than the socket and the merge can hold, so both must reuse their memory.
func TestOneBusyQueueAmongMany(t *testing.T) {
	w := newWireWith(t, netlab.Options{MTU: 3000, Queues: 32})
	capture := w.start("--mirror", "--source", "afxdp", "-w", "/dev/null").ready()
	burst := slices.Repeat([][]byte{frame(payload(2048))}, 200)
	const bursts = 200
	sender, err := w.Sender(netlab.Far)
	must(t, err)
	defer sender.Close()
	for range bursts {
		must(t, sender.Send(burst...))
		time.Sleep(time.Millisecond)
	}
	w.send(inbound)
	if stats := capture.interrupt().statistics(); stats.Matched != bursts*len(burst) || stats.Written < 2048 {
		t.Errorf("counted %+v", stats)
	}
}

func TestAFXDPNeedsAMirrorPort(t *testing.T) {
	newWire(t).start("-w", captureFile, "--source", "afxdp").refuses(2, "--mirror")
}

// testMirrorInGuest needs the VLAN driver and Soft-RoCE.
func testMirrorInGuest(t *testing.T) {
	_, err := lab.StartFabric()
	must(t, err)
	captureDevice(t, "--mirror").refuses(1, "Soft-RoCE")

	w := newWireWith(t, netlab.Options{Queues: 2})
	tagger := exec.Command("ip", "link", "add", "link", netlab.Far, "name", "tagged", "up", "type", "vlan", "id", "100")
	proc.Run(t, w.Start, tagger).WantExit(0)
	sender, err := w.Sender("tagged")
	must(t, err)
	defer sender.Close()
	for _, source := range []string{"xdp", "afxdp"} {
		capture := w.capture("--mirror", "--source", source)
		// veth hands this tag over beside the frame, as a NIC that strips tags does.
		must(t, sender.Send(frame()))
		wrapped := wrappers[1].wrap(frame(), false)
		w.send(inbound, wrapped)
		records := capture.interrupt().records()
		want := frame(vlans(100))
		if warned := strings.Contains(capture.Stderr(), "rxvlan"); warned != (lab.GuestKernel() == lab.Linux61) {
			t.Errorf("%s: warned of hidden tags: %v", source, warned)
		} else if warned {
			want = frame()
		}
		wantSameFrames(t, records, [][]byte{want, wrapped})
	}
	if lab.GuestKernel() == lab.Linux61 {
		newWire(t).start("-w", captureFile, "--mirror", "--source", "afxdp").refuses(1, "6.6", "--source xdp")
	}
}
