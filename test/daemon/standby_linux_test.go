package daemon

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/packet"
	"github.com/rocecap/rocecap/roce"
)

// The ports have the slowest PCIe link there is, so that little traffic is too much.
const (
	slowLinkBudget = 2.5e6 // bytes a second
	cutFrameCost   = 384 + 64 + 32
	busyRate       = 20000 // frames a second, which is nearly four times the budget
	calmRate       = 200
)

// busyHost has ports whose traffic goes by whether or not anything captures it.
type busyHost struct {
	connectX
	wires []*standin.Wire
}

// newBusyHost gives each port unreliable sends, which may repeat without being retries. Wire.Send adds a retry.
func newBusyHost(t *testing.T, ports int, failures ...standin.Failure) busyHost {
	t.Helper()
	testenv.Root(t)
	testenv.Binary(t) // The time that building takes must not count towards a budget.
	const ucSendOnly = 0x24
	var bulk [][]byte
	for psn := range 512 {
		b := roce.Builder{Src: requester, Dst: responder, PKey: 0xffff, Opcode: ucSendOnly, QPN: 0x77, PSN: uint32(psn), Payload: make([]byte, 4096)}
		bulk = append(bulk, b.Append(nil))
	}
	host := standin.Host{Files: map[string]string{}, Failures: failures}
	for rail := range ports {
		device := standin.ConnectX5(uint8(rail))
		device.Ports[0].Feed = standin.Feed{Frames: bulk, Paced: true, Occasional: [][]byte{request(railQP(rail), 20, 4096)}}
		device.Ports[0].Counters = standin.MLX5Counters()
		host.Devices = append(host.Devices, device)
		maps.Copy(host.Files, device.Link(2.5, 1))
	}
	h := busyHost{connectX: connectX{standin.ForTest(t, host), t}}
	for _, device := range host.Devices {
		wire, err := h.Wire(device.Name, 1)
		must(t, err)
		t.Cleanup(func() { must(t, wire.Close()) })
		h.wires = append(h.wires, wire)
	}
	return h
}

func (h busyHost) rail(n int) standin.Progress {
	h.t.Helper()
	progress, err := h.Progress(fmt.Sprint("mlx5_", n), 1)
	must(h.t, err)
	return progress
}

// timeOut has the first port count an ACK time-out at each interval, with its retry, until stop is called.
func (h busyHost) timeOut(interval time.Duration) (stop func()) {
	done := make(chan struct{})
	var retrying sync.WaitGroup
	retrying.Go(func() {
		for count, tick := uint64(1), time.Tick(interval); ; count++ {
			select {
			case <-done:
				return
			case <-tick:
			}
			if err := h.wires[0].Send(); err != nil {
				h.t.Error(err)
			}
			if err := h.SetCounter("mlx5_0", 1, "hw_counters/local_ack_timeout_err", count); err != nil {
				h.t.Error(err)
			}
		}
	})
	stop = sync.OnceFunc(func() { close(done); retrying.Wait() })
	h.t.Cleanup(stop)
	return stop
}

// wantWithinBudget allows for the surge, and for one queue of 2 MiB that fills before the reader sees it.
func (h busyHost) wantWithinBudget(rail int, since time.Time) {
	h.t.Helper()
	p, elapsed := h.rail(rail), time.Since(since).Seconds()
	h.t.Logf("mlx5_%d: %.0f%% of its budget in %.1f s, with %d flows", rail, 100*float64(p.Bytes)/slowLinkBudget/elapsed, elapsed, p.Flows)
	if float64(p.Bytes) > slowLinkBudget*(elapsed+0.25)+(2<<20)/448*cutFrameCost || float64(p.Flows) > 9+2*elapsed {
		h.t.Errorf("mlx5_%d is over its budget", rail)
	}
}

// pausesIn returns the gaps in which the sniffer stood by.
func pausesIn(t *testing.T, path string) (pauses []interval) {
	t.Helper()
	pattern := regexp.MustCompile(`gap rocecap=1 from=(\S+) to=(\S+) frames=unknown reason="` + packet.StandbyReason)
	for _, gap := range pattern.FindAllStringSubmatch(string(content(t, path)), -1) {
		from, err := time.Parse(time.RFC3339Nano, gap[1])
		must(t, err)
		to, err := time.Parse(time.RFC3339Nano, gap[2])
		must(t, err)
		pauses = append(pauses, interval{from.UnixNano(), to.UnixNano()})
	}
	return pauses
}

func TestAStallOnABusyPortStillHasItsRetries(t *testing.T) {
	const ports, ucxTimeout = 8, 4096 << 18
	h := newBusyHost(t, ports)
	busy := []string{"mlx5_0:1", "mlx5_1:1", "mlx5_2:1", "mlx5_3:1"}
	for rail, wire := range h.wires {
		if rail < len(busy) {
			must(t, wire.SetRate(busyRate))
		} else {
			must(t, wire.SetRate(calmRate))
		}
	}
	began := time.Now()
	d := newDaemon(t, h.Start, railPolicy("all", "    triggers: [{event: stall}]")).start().ready(ports)
	d.until("rails", "standby", func(p policyStatus) bool { return slices.Equal(portsIn(p, "standby"), busy) })

	stop := h.timeOut(ucxTimeout)
	i := d.incident("rails", 1)
	stop()
	i.firedBy(t, "event", "stall")
	// If a pause follows the last try too closely, the finding is a loss whose outcome is unknown.
	named := slices.ContainsFunc(i.Analysis.Findings, func(f finding) bool { return f.QPN == railQP(0) && strings.Contains(f.Summary, "PSN 20 sent") })
	if tries := psnsTo(railQP(0), framesOf(t, i.capture)); len(tries) < 3 || !named || len(pausesIn(t, i.capture)) == 0 {
		t.Errorf("the incident has %d tries and the pauses %v: %+v", len(tries), pausesIn(t, i.capture), i)
	}
	t.Logf("after %v: %s", time.Since(began), i.Verdict)

	must(t, h.wires[1].SetRate(calmRate))
	calm := time.Now()
	d.await("the flow of a port that is calm again", func() bool { return h.rail(1).Sniffing })
	t.Logf("the flow was back %v after the traffic fell", time.Since(calm))
	d.until("rails", "a port that captures again", func(p policyStatus) bool { return slices.Contains(portsIn(p, "capturing"), busy[1]) })
	for rail := range ports {
		if h.wantWithinBudget(rail, began); rail >= len(busy) && h.rail(rail).Flows != 1 {
			t.Errorf("the calm port mlx5_%d was interrupted", rail)
		}
	}
	if strings.Contains(d.Stderr(), "sees no RoCE") {
		t.Error("a pause was taken for a source that cannot see")
	}
	d.stop()
}

func TestConstantTroubleStaysWithinTheBudget(t *testing.T) {
	t.Parallel()
	h := newBusyHost(t, 1)
	must(t, h.wires[0].SetRate(5*busyRate))
	began := time.Now()
	d := newDaemon(t, h.Start, railPolicy("all", "")).start()
	d.untilState("rails", "standby")
	h.timeOut(20 * time.Millisecond)
	d.await("many bursts", func() bool { return h.rail(0).Flows > 8 })
	h.wantWithinBudget(0, began)
	d.stop()
}

func TestAPauseThatIsNotOverIsInTheIncidentAndATriggerBringsABurst(t *testing.T) {
	t.Parallel()
	h := newBusyHost(t, 1)
	must(t, h.wires[0].SetRate(5*busyRate))
	d := newDaemon(t, h.Start, railPolicy("all", "    triggers: [{counter: qp-errors}]")).start()
	d.untilState("rails", "standby")
	time.Sleep(somePolls)
	flows, fired := h.rail(0).Flows, time.Now()
	h.set(fatalCounter, 1)
	i := d.incident("rails", 1)
	// The incident goes on for 2 s, and a burst takes a fraction of that.
	pauses := pausesIn(t, i.capture)
	if h.rail(0).Flows == flows || !slices.ContainsFunc(pauses, func(p interval) bool { return p.to >= fired.Add(2*time.Second).UnixNano() }) {
		t.Errorf("%d flows were made since %d, and the pauses are %v", h.rail(0).Flows-flows, fired.UnixNano(), pauses)
	}
	d.stop()
}

func TestAFlowThatCannotBeTakenOrGivenBackGetsANewQueue(t *testing.T) {
	for call, nth := range map[string]int{"ibv_destroy_flow": 1, "ibv_create_flow": 2} {
		t.Run(call, func(t *testing.T) {
			t.Parallel()
			h := newBusyHost(t, 1, standin.Failure{Call: call, Errno: syscall.ENOMEM, Nth: nth})
			must(t, h.wires[0].SetRate(5*busyRate))
			d := newDaemon(t, h.Start, railPolicy("all", "")).start()
			d.untilState("rails", "standby")
			must(t, h.wires[0].SetRate(calmRate))
			d.await("a new queue", func() bool { return strings.Contains(d.Stderr(), "now with headers only") })
			before := d.untilState("rails", "capturing")
			d.until("rails", "frames", func(p policyStatus) bool { return p.Matched > before.Matched })
			d.stop()
		})
	}
}

func TestArmAlwaysNeverStandsBy(t *testing.T) {
	t.Parallel()
	h := newBusyHost(t, 1)
	must(t, h.wires[0].SetRate(busyRate))
	d := newDaemon(t, h.Start, railPolicy("all", "    arm: always")).start()
	p := d.until("rails", "two seconds of frames", func(p policyStatus) bool { return p.Matched > 2*busyRate })
	if p.State != "capturing" || h.rail(0).Flows != 1 {
		t.Errorf("after %d flows the status is %+v", h.rail(0).Flows, p)
	}
	d.stop()
}

func TestAReloadToWholeFramesCutsNone(t *testing.T) {
	t.Parallel()
	h := newBusyHost(t, 1)
	must(t, h.wires[0].SetRate(calmRate))
	headers := railPolicy("mlx5_0", "    arm: always\n")
	d := newDaemon(t, h.Start, headers).start()
	d.until("rails", "frames", func(p policyStatus) bool { return p.Matched > 0 })
	d.configure(headers + strings.Replace(strings.TrimPrefix(headers, "policies:\n"), "rails", "whole", 1) + "    snap: full")
	d.ask("reload")
	d.until("whole", "frames", func(p policyStatus) bool { return p.Matched > 20 })
	if frames := framesOf(t, d.snapshot("whole").capture); len(frames) < 20 || slices.ContainsFunc(frames, func(f []byte) bool { return len(f) < 4096 }) {
		t.Errorf("some of %d frames were cut", len(frames))
	}
	wantGap(t, d.snapshot("rails").capture)

	d.configure(headers)
	d.ask("reload")
	d.await("headers only again", func() bool { return strings.Contains(d.Stderr(), "now with headers only") })
	d.stop()
}

func TestAnOverflowAfterALongSleepIsPlacedInTime(t *testing.T) {
	t.Parallel()
	h := newBusyHost(t, 1)
	d := newDaemon(t, h.Start, railPolicy("all", "    arm: always")).start()
	d.untilState("rails", "capturing")
	time.Sleep(4 * time.Second) // The reader sleeps after 2 s.
	d.Signal(syscall.SIGSTOP)
	began := time.Now()
	must(t, h.wires[0].SetRate(busyRate))
	time.Sleep(somePolls)
	d.Signal(syscall.SIGCONT)
	d.until("rails", "a gap", func(p policyStatus) bool { return p.Gaps > 0 })
	gap := regexp.MustCompile(`gap rocecap=1 from=(\S+)`).FindSubmatch(content(t, d.snapshot("rails").capture))
	if gap == nil {
		t.Fatal("the capture has no gap")
	}
	if from, err := time.Parse(time.RFC3339Nano, string(gap[1])); err != nil || began.Sub(from) > 1500*time.Millisecond {
		t.Errorf("the traffic began at %v, and the gap at %s", began, gap[1])
	}
	d.stop()
}
