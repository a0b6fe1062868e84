package netlab_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNet(t *testing.T, o netlab.Options) (*netlab.Net, *netlab.Sender) {
	t.Helper()
	testenv.Root(t)
	n, err := netlab.New(o)
	must(t, err)
	t.Cleanup(func() { n.Close() })
	sender, err := n.Sender(netlab.Far)
	must(t, err)
	t.Cleanup(func() { sender.Close() })
	return n, sender
}

func link(t *testing.T, n *netlab.Net, name string) *netlink.LinkAttrs {
	t.Helper()
	var found netlink.Link
	must(t, n.Do(func() (err error) {
		found, err = netlink.LinkByName(name)
		return err
	}))
	return found.Attrs()
}

func numbered(number, size int) []byte {
	frame := make([]byte, size)
	binary.BigEndian.PutUint16(frame[12:], unix.ETH_P_802_EX1)
	binary.BigEndian.PutUint32(frame[14:], uint32(number))
	return frame
}

func TestFramesArriveOnceAndInOrder(t *testing.T) {
	n, sender := newNet(t, netlab.Options{MTU: 9000})
	var listener int
	must(t, n.Do(func() (err error) {
		listener, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW, 0)
		return err
	}))
	defer unix.Close(listener)
	must(t, unix.SetsockoptInt(listener, unix.SOL_SOCKET, unix.SO_RCVBUFFORCE, 64<<20))
	must(t, unix.SetsockoptTimeval(listener, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 10}))
	everything := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL})
	must(t, unix.Bind(listener, &unix.SockaddrLinklayer{Protocol: everything, Ifindex: link(t, n, netlab.Near).Index}))

	// More than a CPU's backlog holds, and no multiple of the batch size.
	frames := [][]byte{numbered(0, 9014)}
	for i := 1; i < 3001; i++ {
		frames = append(frames, numbered(i, 60+i%1000))
	}
	cpus, err := netlab.CPUs()
	must(t, err)
	must(t, sender.SendFrom(cpus[len(cpus)-1], frames...))

	buffer := make([]byte, 10000)
	for i, want := range frames {
		size, err := unix.Read(listener, buffer)
		must(t, err)
		if !bytes.Equal(buffer[:size], want) {
			t.Fatalf("frame %d: got %d bytes starting % x", i, size, buffer[:18])
		}
	}
	if got := link(t, n, netlab.Near).Statistics.RxPackets; got != uint64(len(frames)) {
		t.Errorf("%d frames arrived, want %d", got, len(frames))
	}
}

func TestAFrameThatCannotBeSentIsAnError(t *testing.T) {
	for _, bad := range [][]byte{numbered(1, 2000), {1, 2, 3}, nil} {
		n, sender := newNet(t, netlab.Options{})
		if err := sender.Send(numbered(0, 60), bad, numbered(2, 60)); err == nil {
			t.Errorf("no error for a frame of %d bytes", len(bad))
		}
		if got := link(t, n, netlab.Far).Statistics.TxPackets; got != 1 {
			t.Errorf("%d frames left, want only the one before the bad one", got)
		}
	}
}

func TestThePairIsQuietAndShapedAsAsked(t *testing.T) {
	n, _ := newNet(t, netlab.Options{MTU: 4200, Queues: 3})
	time.Sleep(100 * time.Millisecond) // IPv6 would have joined its groups by now
	for _, name := range []string{netlab.Near, netlab.Far} {
		got := link(t, n, name)
		if got.MTU != 4200 || got.NumRxQueues != 3 || got.Statistics.TxPackets != 0 {
			t.Errorf("%s: MTU %d, %d queues, %d frames sent", name, got.MTU, got.NumRxQueues, got.Statistics.TxPackets)
		}
	}
}

func TestOnlyDoAndChildrenAreInside(t *testing.T) {
	const self = "/proc/thread-self/ns/net"
	before, err := os.Readlink(self)
	must(t, err)
	n, _ := newNet(t, netlab.Options{})

	var inside string
	errMine := errors.New("mine")
	if err := n.Do(func() error { inside, _ = os.Readlink(self); return errMine }); !errors.Is(err, errMine) {
		t.Errorf("Do returned %v", err)
	}
	var child bytes.Buffer
	cmd := exec.Command("readlink", self)
	cmd.Stdout = &child
	must(t, n.Start(cmd))
	must(t, cmd.Wait())
	after, err := os.Readlink(self)
	must(t, err)
	if inside == before || child.String() != inside+"\n" || after != before {
		t.Errorf("before %s, inside %s, child %s, after %s", before, inside, &child, after)
	}
}

func TestOnCPUPinsAndLetsGo(t *testing.T) {
	all, err := netlab.CPUs()
	must(t, err)
	var pinned []int
	must(t, netlab.OnCPU(all[0], func() (err error) {
		pinned, err = netlab.CPUs()
		return err
	}))
	after, err := netlab.CPUs()
	must(t, err)
	if !slices.Equal(pinned, all[:1]) || !slices.Equal(after, all) {
		t.Errorf("allowed %v, pinned %v, afterwards %v", all, pinned, after)
	}
}
