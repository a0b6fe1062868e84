package daemon

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/rdma"
	"github.com/rocecap/rocecap/roce"
)

const (
	crowdOfQPs = 100_000
	// lateQP is one that the listing reaches only after six minutes.
	lateQP = standin.FirstQPN + crowdOfQPs - 1
)

// exchangesOf returns a local QP's requests, of which the peer answers the first few.
func exchangesOf(qpn uint32, count, answered int) (frames [][]byte) {
	local, peer := roce.GIDFrom(standin.ConnectX5(0).Ports[0].GIDs[0]), responder
	for psn := range count {
		b := roce.Builder{Src: local, Dst: peer, Opcode: roce.OpSendOnly, Flags: roce.Flags{AckRequest: true}, QPN: qpn, PSN: uint32(min(psn, answered))}
		if frames = append(frames, b.Append(nil)); psn < answered {
			b = roce.Builder{Src: peer, Dst: local, Opcode: roce.OpAck, QPN: qpn, PSN: uint32(psn), AETH: roce.AETH{Syndrome: roce.SyndromeACK}}
			frames = append(frames, b.Append(nil))
		}
	}
	mac := standin.ConnectX5(0).Ports[0].MAC
	for _, frame := range frames {
		var p roce.Packet
		if p.Parse(frame); p.Src == local {
			copy(frame[len(mac):], mac)
		} else {
			copy(frame, mac)
			frame[2*len(mac)-1] = 0x99
		}
	}
	return frames
}

func newCrowdedHost(t *testing.T, frames [][]byte, interval time.Duration) (connectX, *standin.Driver) {
	t.Helper()
	c := newConnectX(t, standin.Feed{Frames: frames, Interval: interval, Hold: true, Lossless: true})
	driver, err := c.LoadDriver(standin.Firmware{QPs: crowdOfQPs})
	must(t, err)
	return c, driver
}

func (c connectX) command(args ...string) *proc.Process {
	return proc.Start(c.t, c.Start, exec.Command(testenv.Binary(c.t), args...))
}

func infoOf(t *testing.T, path string) capfile.Info {
	t.Helper()
	r, err := capfile.Open([]string{path})
	must(t, err)
	defer func() { must(t, r.Close()) }()
	for err == nil {
		_, err = r.Next()
	}
	if !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
	return *r.Info()
}

func TestAnOwnerFilterFindsARunningJobAmongManyQPs(t *testing.T) {
	const count = 20_000
	c, _ := newCrowdedHost(t, exchangesOf(lateQP, count, count), time.Millisecond)
	path := filepath.Join(t.TempDir(), "job.pcapng")
	capture := c.command("capture", "-i", "mlx5_0", "-c", "1000", "-w", path, fmt.Sprint("pid ", os.Getpid()))
	capture.AwaitStderr("capturing on")
	must(t, c.Release())
	capture.WantExit(0)

	psns, info := psnsTo(lateQP, framesOf(t, path)), infoOf(t, path)
	if len(psns) != 1000 || psns[999]-psns[0] > 500 {
		t.Fatalf("the file has the PSNs %v", psns)
	}
	t.Logf("the file starts at PSN %d, with the gaps %v", psns[0], info.Gaps)
	// The first frames were rejected, unless the answer came before they were judged, and none after that.
	const clockError = int64(100 * time.Millisecond)
	times, gaps := c.progress().Times, info.Gaps
	if psns[1] != 0 && (len(gaps) == 0 || !strings.Contains(gaps[0].Reason, "owner") || gaps[0].From > times[0]+clockError) ||
		len(gaps) > 0 && gaps[len(gaps)-1].From > times[2*psns[0]+2]+clockError {
		t.Errorf("the feed began at %d, and the gaps are %v", times[0], gaps)
	}
	for _, qpn := range []uint32{standin.FirstQPN, lateQP} {
		if !slices.ContainsFunc(info.QPs, func(q packet.QP) bool { return q.LQPN == qpn && q.PID == os.Getpid() }) {
			t.Errorf("the file lacks the owner of QP %#x", qpn)
		}
	}
}

// Without probes, listing again and again soon uses up the allowance, and the filter moves from the source to the sieve.
func TestAnOwnerFilterLosesNothingWhenTheListingSlowsDown(t *testing.T) {
	const count = 2500
	c := newConnectX(t, standin.Feed{Frames: exchangesOf(standin.FirstQPN, count, count), Interval: time.Millisecond, Hold: true, Lossless: true})
	_, err := c.LoadDriver(standin.Firmware{QPs: 3000})
	must(t, err)
	path := filepath.Join(t.TempDir(), "job.pcapng")
	capture := c.command("capture", "-i", "mlx5_0", "-c", fmt.Sprint(2*count), "-w", path, fmt.Sprint("pid ", os.Getpid()))
	capture.AwaitStderr("capturing on")
	must(t, c.Release())
	capture.WantExit(0)
	if psns, gaps := psnsTo(standin.FirstQPN, framesOf(t, path)), infoOf(t, path).Gaps; len(psns) != 2*count || len(gaps) > 0 {
		t.Errorf("the file has %d frames, and the gaps %v", len(psns), gaps)
	}
}

// A software device lists too fast to need it, so this asks the real kernel directly.
func testAskingByNumber(t *testing.T, fabric lab.Fabric) {
	job, err := fabric.Connect(t.Context(), lab.Workload{Verb: lab.Write, Name: "older"})
	must(t, err)
	c := job.Connections[0]
	qps := rdma.NewLister(lab.A.Device).Some([]uint32{0xabcdef, c.RequesterQPN})
	if len(qps) != 1 || qps[0].LQPN != c.RequesterQPN || qps[0].RQPN != c.ResponderQPN || qps[0].PID != job.PID ||
		qps[0].Command != "older" || qps[0].State != "RTS" || qps[0].Port != 1 {
		t.Errorf("the kernel answered %+v for %+v", qps, c)
	}
	must(t, job.Close())
}
