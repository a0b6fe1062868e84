package top

import (
	"encoding/json"
	"fmt"
	"math"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

// wire is a veth pair, of which top watches the near end.
type wire struct {
	*netlab.Net
	t         *testing.T
	near, far *netlab.Sender
}

func newWire(t *testing.T) *wire {
	t.Helper()
	testenv.Root(t)
	net, err := netlab.New(netlab.Options{MTU: 9000})
	must(t, err)
	t.Cleanup(func() { net.Close() })
	w := &wire{Net: net, t: t}
	w.near, err = net.Sender(netlab.Near)
	must(t, err)
	w.far, err = net.Sender(netlab.Far)
	must(t, err)
	t.Cleanup(func() { _, _ = w.near.Close(), w.far.Close() })
	return w
}

// conversation is a connection across the wire. Its local end is the near one, and sent is what each end has sent.
type conversation struct {
	*wire
	addresses [2]string
	qpns      [2]uint32
	psn       uint32
	sent      [2]counts
}

func (c *conversation) frame(from int, b roce.Builder) []byte {
	b.Src, b.Dst = roce.GIDFrom(netip.MustParseAddr(c.addresses[from])), roce.GIDFrom(netip.MustParseAddr(c.addresses[1-from]))
	b.QPN = c.qpns[1-from]
	frame := b.Append(nil)
	c.sent[from].Frames++
	c.sent[from].WireBytes += len(frame)
	return frame
}

func (c *conversation) send(from int, b roce.Builder) {
	must(c.t, [2]*netlab.Sender{c.near, c.far}[from].Send(c.frame(from, b)))
}

func (c *conversation) request(op roce.Opcode) {
	c.send(0, roce.Builder{Opcode: op, PSN: c.psn, Payload: make([]byte, 1000), RETH: roce.RETH{Length: 1000}})
}

func (c *conversation) answer(syndrome roce.Syndrome) {
	c.send(1, roce.Builder{Opcode: roce.OpAck, PSN: c.psn, AETH: roce.AETH{Syndrome: syndrome}})
}

func (c *conversation) write(messages int) *conversation {
	for range messages {
		c.request(roce.OpWriteOnly)
		c.answer(0)
		c.psn++
		c.sent[0].Operations.Write++
	}
	return c
}

// sendFaults has two sends refused, for a lost frame and for want of a buffer, and three CNPs.
func (c *conversation) sendFaults() *conversation {
	const rnr = 0x21
	for _, refusal := range []roce.Syndrome{roce.NAKSequence, rnr} {
		c.request(roce.OpSendOnly)
		c.answer(refusal)
		c.request(roce.OpSendOnly)
		c.answer(0)
		c.psn++
	}
	for range 3 {
		c.send(1, roce.Builder{Opcode: 0x81})
	}
	c.sent[0].Operations.Send, c.sent[0].Retransmissions = 2, 2
	c.sent[1].NAKs, c.sent[1].RNRs, c.sent[1].CNPs = 1, 1, 3
	return c
}

const (
	longLocal = "2001:db8:aaaa:bbbb:cccc:dddd:eeee:1111"
	longPeer  = "2001:db8:aaaa:bbbb:cccc:dddd:eeee:2222"
)

// sendTraffic sends a busy, healthy connection and a troubled one.
func (w *wire) sendTraffic() (healthy, troubled *conversation) {
	healthy = &conversation{wire: w, addresses: [2]string{"192.0.2.1", "192.0.2.2"}, qpns: [2]uint32{0x11, 0x21}, psn: 100}
	troubled = &conversation{wire: w, addresses: [2]string{longLocal, longPeer}, qpns: [2]uint32{0xabcd12, 0xabcd22}, psn: 5000}
	return healthy.write(50), troubled.write(6).sendFaults()
}

func wantRate(t *testing.T, what string, rate *float64, bytes int, seconds float64) {
	t.Helper()
	if rate == nil || math.Abs(*rate*seconds/8-float64(bytes)) > 0.01 {
		t.Errorf("%s: the rate is not that of %d bytes in %v s", what, bytes, seconds)
	}
}

// wantPortRates checks a port's rates in a run's only interval, which began before the run was ready and ended after
// its interrupt. No load can break those bounds.
func (r *run) wantPortRates(port, in, out int) {
	r.t.Helper()
	p := r.onlySample().Ports[port]
	if p.In == nil || p.Out == nil || *p.In == 0 {
		r.t.Fatalf("%s has no rates", p.Name)
	}
	seconds := 8 * float64(in) / *p.In
	wantRate(r.t, p.Name, p.Out, out, seconds)
	if least, most := r.interruptedAt.Sub(r.readyAt), r.endedAt.Sub(r.startedAt); seconds < least.Seconds() || seconds > most.Seconds() {
		r.t.Errorf("%s has %v bit/s in, for %d bytes in %v to %v", p.Name, *p.In, in, least, most)
	}
}

// longEnough lengthens the interval, which brings the bounds of wantPortRates close together.
func longEnough() { time.Sleep(500 * time.Millisecond) }

func TestFiguresAreThoseSent(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	r := top(t, w.Start, untilInterrupted("-i", netlab.Near, "-i", netlab.Near, "--json")...).ready()
	text := top(t, w.Start, untilInterrupted("-i", netlab.Near, "--sort", "naks")...).ready()
	filtered := top(t, w.Start, untilInterrupted("-i", netlab.Near, "--json", "--source", "packet", "gid", "192.0.2.0/24")...).ready()
	healthy, troubled := w.sendTraffic()
	longEnough()

	s := r.interrupt().onlySample()
	if len(s.Ports) != 1 || len(s.Connections) != 2 {
		t.Fatalf("want a port and two connections: %s", r.Stdout())
	}
	port := s.Ports[0]
	if c := port.Capture; port.State != "UP" || port.RatesFrom != "netdev" || c.Source != "tc" || c.Sniffer || c.Lossy || *c.Dropped != 0 {
		t.Errorf("the port is wrong in %s", r.Stdout())
	}
	wantMatch(t, r.Stdout(), `"counters":null,"qps":null`, `"no_capture":null`, `"owner":null`, `"latency":\{"count":[1-9]`)
	r.wantPortRates(0, healthy.sent[1].WireBytes+troubled.sent[1].WireBytes, healthy.sent[0].WireBytes+troubled.sent[0].WireBytes)
	for i, want := range []*conversation{healthy, troubled} {
		for e, end := range s.Connections[i].Ends {
			if end.Address != want.addresses[e] || end.QPN != want.qpns[e] || *end.Local != (e == 0) || *end.Total != want.sent[e] || *end.Interval != want.sent[e] {
				t.Errorf("%s %#x sent %+v, want %s %#x and %+v", end.Address, end.QPN, *end.Total, want.addresses[e], want.qpns[e], want.sent[e])
			}
			wantRate(t, end.Address, end.Rate, want.sent[e].WireBytes, port.Capture.Seconds)
		}
	}

	wantMatch(t, text.interrupt().Stdout(), `\A[^\x1b]*\z`, `^near +UP +[1-9]\S* +[1-9]\S* +- +- tc +near$`,
		`^! - +\S+ +\S+ +\S+ +2 +1 +1 +3 W75 S25 near `+longLocal+` 0xabcd12 `+longPeer+` 0xabcd22 RC\n  - +\S+ +\S+ +[\d.]+[num]?s +0 +0 +0 +0 write +near 192.0.2.1 0x11 +192.0.2.2 0x21 +RC$`)
	if got := filtered.interrupt().onlySample().Connections; len(got) != 1 || *got[0].Ends[0].Total != healthy.sent[0] {
		t.Errorf("the filter left %s", filtered.Stdout())
	}
}

func TestIntervalsAddUp(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	r := top(t, w.Start, "-i", netlab.Near, "--json", "--interval", "0.1").ready()
	healthy, troubled := w.sendTraffic()
	awaitMatch(t, r.Stdout, `"cnps":3`)
	healthy.write(10)
	var frames, retransmissions int
	samples := r.interrupt().samples()
	for _, s := range samples {
		frames, retransmissions = frames+s.Ports[0].Capture.Interval.Frames, retransmissions+s.Ports[0].Capture.Interval.Retransmissions
	}
	want := 2*healthy.sent[0].Frames + troubled.sent[0].Frames + troubled.sent[1].Frames
	if total := samples[len(samples)-1].Ports[0].Capture.Total; frames != want || total.Frames != want || retransmissions != 2 {
		t.Errorf("the intervals have %d frames and %d retransmissions, and the total is %+v; want %d and 2", frames, retransmissions, total, want)
	}
}

func TestReplayedSoftRoCECountsAsInAnalyze(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"06a-loss-seqnak", "07-rnr-exceeded", "20-many-qps-loss"} {
		w, path := newWire(t), filepath.Join(testenv.RepoDir(t), "testdata/softroce", name+".pcap")
		var report struct {
			Connections []struct{ Directions [2]counts }
		}
		must(t, json.Unmarshal([]byte(launch(t, w.Start, testenv.Binary(t), "analyze", "--json", path).exits(0).Stdout()), &report))
		var want [4]int
		for _, c := range report.Connections {
			for _, d := range c.Directions {
				want = [4]int{want[0] + d.Frames, want[1] + d.Retransmissions, want[2] + d.NAKs, want[3] + d.RNRs}
			}
		}
		r := top(t, w.Start, untilInterrupted("-i", netlab.Near, "--json")...).ready()
		must(t, w.far.Send(testenv.Frames(t, path)...))
		s := r.interrupt().onlySample()
		c := s.Ports[0].Capture.Total
		if got := [4]int{c.Frames, c.Retransmissions, c.NAKs, c.RNRs}; got != want || want[1] == 0 || len(s.Connections) != len(report.Connections) {
			t.Errorf("%s: %d connections with %v frames, retransmissions, NAKs and RNRs; analyze has %d with %v",
				name, len(s.Connections), got, len(report.Connections), want)
		}
	}
}

func TestDroppedFramesAreShownAndAreNoTrouble(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	args := untilInterrupted("-i", netlab.Near, "-B", "256KiB")
	runs := []*run{top(t, w.Start, append(args, "--json")...).ready(), top(t, w.Start, args...).ready()}
	c := &conversation{wire: w, addresses: [2]string{"192.0.2.1", "192.0.2.2"}, qpns: [2]uint32{0x11, 0x21}}
	for _, signal := range []syscall.Signal{syscall.SIGSTOP, syscall.SIGCONT} {
		for _, r := range runs {
			r.Signal(signal)
		}
		c.write(15000)
	}
	got := runs[0].interrupt().onlySample().Ports[0].Capture
	if !got.Lossy || *got.Dropped == 0 || *got.Dropped+got.Total.Frames != 60000 || got.Total.Retransmissions+got.Total.NAKs != 0 {
		t.Errorf("of 60000 healthy frames: %s", runs[0].Stdout())
	}
	wantMatch(t, runs[1].interrupt().Stdout(), `The capture, not the network, dropped \d+ frames`, `\A[^!]*\z`)
}

func TestNoEndOnAMirrorPortIsLocal(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	r := top(t, w.Start, untilInterrupted("-i", netlab.Near, "--mirror", "--json")...).ready()
	copies := &wire{Net: w.Net, t: t, near: w.far, far: w.far}
	healthy, _ := copies.sendTraffic()
	s := r.interrupt().onlySample()
	if len(s.Connections) != 2 || s.Ports[0].Capture.Source != "xdp" {
		t.Fatalf("want two connections from xdp: %s", r.Stdout())
	}
	for i, end := range s.Connections[0].Ends {
		if *end.Local || *end.Total != healthy.sent[i] {
			t.Errorf("%s is local (%v) or sent %+v, want %+v", end.Address, *end.Local, *end.Total, healthy.sent[i])
		}
	}
}

func TestALostSourceKeepsItsFiguresAndComesBack(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	r := top(t, w.Start, "-i", netlab.Near, "--json", "--interval", "100ms").ready()
	// While top stands still, so that no interval ends between the frames and the removal.
	r.Signal(syscall.SIGSTOP)
	healthy, troubled := w.sendTraffic()
	pair := func() *netlink.Veth {
		return &netlink.Veth{LinkAttrs: netlink.LinkAttrs{Name: netlab.Near}, PeerName: netlab.Far}
	}
	must(t, w.Do(func() error { return netlink.LinkDel(pair()) }))
	r.Signal(syscall.SIGCONT)
	frames := 2*healthy.sent[0].Frames + troubled.sent[0].Frames + troubled.sent[1].Frames
	awaitMatch(t, r.Stdout, fmt.Sprintf(`"total":\{"frames":%d,.*"lossy":true.*the source was lost`, frames),
		`"state":"GONE","in_bits_per_second":null.*"capture":null,"no_capture":"the source was lost.*"bits_per_second":null.*"cnps":3`)

	must(t, w.Do(func() error { return netlink.LinkAdd(pair()) }))
	awaitMatch(t, r.Stdout, `"state":"DOWN".*"source":"tc".*"gaps":1.*near is down`)
	for _, name := range []string{netlab.Near, netlab.Far} {
		launch(t, w.Start, testenv.Program(t, "ip"), "link", "set", name, "up").exits(0)
	}
	awaitMatch(t, r.Stdout, `"state":"UP".*"gaps":1.*"notes":\[\]`)
	r.interrupt()
}

func TestAReaderThatLeavesEndsIt(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	reader, writer, err := os.Pipe()
	must(t, err)
	r := top(t, func(cmd *exec.Cmd) error { cmd.Stdout = writer; return w.Start(cmd) }, "-i", netlab.Near, "--interval", "100ms")
	must(t, writer.Close())
	must(t, reader.Close())
	r.exits(0)
}

func TestMistakesAreRefused(t *testing.T) {
	t.Parallel()
	w := newWire(t)
	for args, want := range map[string]string{
		"-i near --interval 1ms":   "use 100ms or more",
		"-i near --sort size":      "use one of rate, retransmissions",
		"-i near qpn":              "qpn",
		"-i near --no-capture nak": "--no-capture opens no source",
		"-i near --source afxdp":   "add --mirror",
		"--mirror":                 "name each with -d DEVICE or -i NETDEV",
	} {
		wantMatch(t, top(t, w.Start, strings.Fields(args)...).exits(2).Stderr(), want)
	}
	wantMatch(t, top(t, w.Start, "-i", "absent").exits(1).Stderr(), `absent`)
}

func TestJSONEscapesControls(t *testing.T) {
	w := newWire(t)
	out := top(t, w.Start, "-i", netlab.Near, "--once", "--json", "comm \"x\u202e\u009by\"").exits(0).Stdout()
	if !strings.Contains(out, `x\u202e\u009by`) || strings.ContainsAny(out, "\u202e\u009b") {
		t.Errorf("top printed %q", out)
	}
}
