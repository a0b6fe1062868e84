package daemon

import (
	"context"
	"net/netip"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/roce"
)

var (
	requester = roce.GIDFrom(netip.MustParseAddr("203.0.113.1"))
	responder = roce.GIDFrom(netip.MustParseAddr("203.0.113.2"))
)

// mainQP is where frames go unless a test needs several flows.
const mainQP = 0x100

func request(qpn uint32, psn, size int) []byte {
	b := roce.Builder{
		Src: requester, Dst: responder, SourcePort: 50000, PKey: 0xffff, Opcode: roce.OpSendOnly,
		Flags: roce.Flags{AckRequest: true}, QPN: qpn, PSN: uint32(psn), Payload: make([]byte, size),
	}
	return b.Append(nil)
}

// answer is the reply to a request. The requester's own QPN is one more than its peer's.
func answer(qpn uint32, psn int, syndrome roce.Syndrome) []byte {
	b := roce.Builder{
		Src: responder, Dst: requester, SourcePort: 50001, PKey: 0xffff, Opcode: roce.OpAck,
		QPN: qpn + 1, PSN: uint32(psn), AETH: roce.AETH{Syndrome: syndrome, MSN: uint32(psn)},
	}
	return b.Append(nil)
}

const (
	rnrNAK          roce.Syndrome = 0x21
	remoteAccessNAK roce.Syndrome = 0x62
)

func requests(qpn uint32, first, count, size int) (frames [][]byte) {
	for _, psn := range series(first, count) {
		frames = append(frames, request(qpn, psn, size))
	}
	return frames
}

// exchanges are requests, each with its ACK.
func exchanges(qpn uint32, first, count, size int) (frames [][]byte) {
	for _, psn := range series(first, count) {
		frames = append(frames, request(qpn, psn, size), answer(qpn, psn, roce.SyndromeACK))
	}
	return frames
}

func softRoCE(t *testing.T, name string) [][]byte {
	t.Helper()
	return testenv.Frames(t, filepath.Join(testenv.RepoDir(t), "testdata", "softroce", name+".pcap"))
}

// wire is a veth pair in a namespace that only one test uses. Daemons capture on its end "near".
type wire struct {
	*netlab.Net
	t *testing.T
}

func newWire(t *testing.T) wire {
	t.Helper()
	testenv.Root(t)
	t.Parallel()
	net, err := netlab.New(netlab.Options{MTU: 9000})
	must(t, err)
	t.Cleanup(func() { _ = net.Close() })
	return wire{net, t}
}

func (w wire) daemon(settings string) *daemon {
	w.t.Helper()
	return newDaemon(w.t, w.Start, settings)
}

func (w wire) send(frames ...[]byte) {
	w.t.Helper()
	w.sendOn(netlab.Far, frames...)
}

func (w wire) sendOn(ifname string, frames ...[]byte) {
	w.t.Helper()
	sender, err := w.Sender(ifname)
	must(w.t, err)
	must(w.t, sender.Send(frames...))
	must(w.t, sender.Close())
}

// load is a steady stream of requests to mainQP, whose PSNs count from 0.
type load struct {
	sent atomic.Int64
	// stop ends it, and returns how many were sent.
	stop func() int
}

// load sends some 3,000 requests a second, for a few minutes at most.
func (w wire) load(size int) *load {
	w.t.Helper()
	const burst, pause = 16, 5 * time.Millisecond
	sender, err := w.Sender(netlab.Far)
	must(w.t, err)
	ctx, cancel := context.WithTimeout(w.t.Context(), 2*proc.Timeout)
	l, done := &load{}, make(chan error)
	go func() {
		var err error
		for ; ctx.Err() == nil && err == nil; time.Sleep(pause) {
			err = sender.Send(requests(mainQP, int(l.sent.Load()), burst, size)...)
			l.sent.Add(burst)
		}
		_ = sender.Close()
		done <- err
	}()
	l.stop = sync.OnceValue(func() int {
		cancel()
		if err := <-done; err != nil {
			w.t.Error(err)
		}
		return int(l.sent.Load())
	})
	w.t.Cleanup(func() { l.stop() })
	return l
}

// run runs a program in the namespace, and returns its output.
func (w wire) run(input, program string, args ...string) string {
	w.t.Helper()
	var out []byte
	cmd := exec.Command(testenv.Program(w.t, program), args...)
	cmd.Stdin = strings.NewReader(input)
	if err := w.Do(func() (err error) { out, err = cmd.CombinedOutput(); return err }); err != nil {
		w.t.Fatalf("%s: %v: %s", program, err, out)
	}
	return string(out)
}
