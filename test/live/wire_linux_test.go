package live

import (
	"encoding/binary"
	"errors"
	"slices"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// direction is seen from netlab.Near, where rocecap captures. The values are those of pcapng's epb_flags.
type direction uint32

const (
	inbound  direction = 1
	outbound direction = 2
)

var directions = []direction{inbound, outbound}

func (d direction) ends() (from, to string) {
	if d == inbound {
		return netlab.Far, netlab.Near
	}
	return netlab.Near, netlab.Far
}

// wire is a veth pair in a namespace that only one test uses.
type wire struct {
	*netlab.Net
	t    *testing.T
	cpus []int
}

func newWire(t *testing.T) *wire {
	t.Helper()
	return newWireWith(t, netlab.Options{MTU: 9000})
}

func newWireWith(t *testing.T, options netlab.Options) *wire {
	t.Helper()
	testenv.Root(t)
	net, err := netlab.New(options)
	must(t, err)
	t.Cleanup(func() { _ = net.Close() })
	cpus, err := netlab.CPUs()
	must(t, err)
	return &wire{Net: net, t: t, cpus: cpus}
}

// onEachHook runs the test once for each --source that has a BPF program.
func onEachHook(t *testing.T, test func(t *testing.T, w *wire, source string)) {
	t.Helper()
	for _, source := range []string{"tc", "xdp"} {
		t.Run(source, func(t *testing.T) { test(t, newWire(t), source) })
	}
}

// start runs rocecap capture on Near, with statistics.
func (w *wire) start(args ...string) *process {
	w.t.Helper()
	return run(w.t, w.Start, rocecap(w.t, append([]string{"capture", "-i", netlab.Near, "--stats-json", statsFile}, args...)...))
}

// capture starts a capture to a file, and waits until it is ready.
func (w *wire) capture(args ...string) *process {
	w.t.Helper()
	return w.start(append([]string{"-w", captureFile}, args...)...).ready()
}

// markerType is the ethertype for local experiments.
const markerType = 0x88b5

// send returns once the frames have passed every hook at both ends. It knows by a marker, one more frame that is
// not RoCE, which follows them through the same CPU's queue.
func (w *wire) send(d direction, frames ...[]byte) {
	w.t.Helper()
	from, to := d.ends()
	arrivals := w.listen(to, markerType)
	marker := make([]byte, 60)
	binary.BigEndian.PutUint16(marker[12:], markerType)
	sender, err := w.Sender(from)
	must(w.t, err)
	w.t.Cleanup(func() { _ = sender.Close() })
	must(w.t, sender.SendFrom(w.cpus[0], append(slices.Clip(frames), marker)...))
	arrivals.next()
}

// listener gets frames of one ethertype where a protocol would: after XDP and tc have run.
type listener struct {
	t  *testing.T
	fd int
}

func (w *wire) listen(ifname string, ethertype uint16) listener {
	w.t.Helper()
	l := listener{t: w.t}
	index := w.link(ifname).Attrs().Index
	must(w.t, w.Do(func() (err error) {
		l.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	}))
	w.t.Cleanup(func() { _ = unix.Close(l.fd) })
	timeout := unix.NsecToTimeval(proc.Timeout.Nanoseconds())
	must(w.t, unix.SetsockoptTimeval(l.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &timeout))
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, ethertype))
	must(w.t, unix.Bind(l.fd, &unix.SockaddrLinklayer{Ifindex: index, Protocol: protocol}))
	return l
}

func (l listener) next() []byte {
	l.t.Helper()
	frame := make([]byte, 1<<14)
	for {
		n, err := unix.Read(l.fd, frame)
		if errors.Is(err, unix.EINTR) {
			continue
		}
		if err != nil {
			l.t.Fatalf("a frame did not reach the other end: %v", err)
		}
		return frame[:n]
	}
}

func (w *wire) link(ifname string) (link netlink.Link) {
	w.t.Helper()
	must(w.t, w.Do(func() (err error) {
		link, err = netlink.LinkByName(ifname)
		return err
	}))
	return link
}
