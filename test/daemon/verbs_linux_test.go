package daemon

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// These tests run on a made-up host. They show what the daemon does, and nothing of what a ConnectX does.

const fatalCounter = "hw_counters/req_transport_retries_exceeded"

type connectX struct {
	*standin.Machine
	t *testing.T
}

func newConnectX(t *testing.T, feed standin.Feed) connectX {
	t.Helper()
	testenv.Root(t)
	t.Parallel()
	device := standin.ConnectX5(0)
	device.Ports[0].Feed = feed
	device.Ports[0].Counters = map[string]uint64{fatalCounter: 5, "hw_counters/req_cqe_error": 0}
	return connectX{standin.ForTest(t, standin.Host{Devices: []standin.Device{device}}), t}
}

func (c connectX) daemon(policy string) *daemon {
	c.t.Helper()
	return newDaemon(c.t, c.Start, "policies:\n  - name: nic\n    device: mlx5_0\n    buffer: 8MiB"+policy).start()
}

func (c connectX) set(counter string, value uint64) {
	c.t.Helper()
	must(c.t, c.SetCounter("mlx5_0", 1, counter, value))
}

func (c connectX) progress() standin.Progress {
	c.t.Helper()
	progress, err := c.Progress("mlx5_0", 1)
	must(c.t, err)
	return progress
}

// endless is a feed of a thousand frames a second, for longer than a test lasts.
func endless() standin.Feed {
	return standin.Feed{Frames: exchanges(mainQP, 0, 30000, 0), Total: 300000, Interval: time.Millisecond, Lossless: true}
}

// somePolls is long enough for the daemon to look at its counters a few times.
const somePolls = 500 * time.Millisecond

func TestANICWithoutAClassOfCounters(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	device := standin.ConnectX5(0)
	device.Ports[0].Counters = map[string]uint64{"counters/port_rcv_data": 0}
	c := connectX{standin.ForTest(t, standin.Host{Devices: []standin.Device{device}}), t}
	d := c.daemon("\n    triggers: [{counter: qp-errors}, {event: stall}]").ready(1)
	if p := d.untilState("nic", "capturing"); p.Error != "" || strings.Count(d.Stderr(), "no counters of that class") != 1 {
		t.Errorf("the status is %+v", p)
	}
	d.stop()
	c.daemon("\n    triggers: [{counter: qp-errors}]").WantExit(2)
	c.daemon("\n    arm: on-trigger\n    triggers: [{counter: qp-errors}, {event: stall}]").WantExit(2)
}

func TestCounterTrigger(t *testing.T) {
	c := newConnectX(t, standin.Feed{Frames: exchanges(mainQP, 0, 50, 64), Lossless: true})
	d := c.daemon(`
    recorder: {memory: 4MiB, after: 10ms}
    triggers:
      - {counter: qp-errors}
      - {counter: packet_seq_*, increase: 100, within: 1m}`).ready(1)
	if p := d.untilMatched("nic", 100); p.Source != "verbs" {
		t.Errorf("the status is %+v", p)
	}
	c.set(fatalCounter, 2) // another tool has reset it
	c.set("hw_counters/out_of_buffer", 1000)
	c.set("hw_counters/req_cqe_error", 1000)
	c.set("hw_counters/packet_seq_err", 99)
	time.Sleep(2 * somePolls)
	if early := d.incidents("nic"); len(early) > 0 {
		t.Fatalf("harmless changes made %+v", early)
	}

	c.set(fatalCounter, 3)
	i := d.incident("nic", 1)
	if want := (firing{"counter", "req_transport_retries_exceeded", "", 2, 3}); i.Trigger != want {
		t.Errorf("the trigger is %+v, want %+v", i.Trigger, want)
	}
	if !slices.Contains(i.Counters, struct{ Name string }{i.Trigger.Name}) {
		t.Errorf("the counters are %+v", i.Counters)
	}
	wantPSNs(t, "the incident", psnsTo(mainQP, framesOf(t, i.capture)), series(0, 50))
	c.set("hw_counters/packet_seq_err", 100)
	d.incident("nic", 2).firedBy(t, "counter", "packet_seq_err")
	d.stop()
}

func TestTriggerThatCanNeverFire(t *testing.T) {
	c := newConnectX(t, standin.Feed{})
	d := c.daemon("\n    triggers: [{counter: retry_exceeded_err}]")
	d.WantExit(2)
	if said := d.Stderr(); !strings.Contains(said, "retry_exceeded_err") || !strings.Contains(said, "packet_seq_err") {
		t.Error("the error does not give both the name asked for and those that there are")
	}
	if flows := c.progress().Flows; flows != 0 {
		t.Errorf("it made %d flows first", flows)
	}
}

func TestArmOnTrigger(t *testing.T) {
	c := newConnectX(t, endless())
	d := c.daemon(`
    arm: on-trigger
    recorder: {memory: 4MiB, after: 2s}
    triggers: [{counter: qp-errors}]`)
	d.untilState("nic", "armed")
	time.Sleep(somePolls)
	if flows := c.progress().Flows; flows != 0 {
		t.Fatalf("%d flows were made before any trigger", flows)
	}
	c.set(fatalCounter, 6)
	i := d.incident("nic", 1)
	i.firedBy(t, "counter", "req_transport_retries_exceeded")
	if len(framesOf(t, i.capture)) == 0 {
		t.Error("the incident has no frame")
	}
	d.untilState("nic", "armed")
	c.wantNoFlow(1)
	d.stop()
}

// wantNoFlow checks that so many flows were made, and that the feed stands still.
func (c connectX) wantNoFlow(made int) {
	c.t.Helper()
	before := c.progress()
	time.Sleep(somePolls)
	if after := c.progress(); after.Flows != made || after.Delivered != before.Delivered {
		c.t.Errorf("%d flows were made, want %d; %d more frames came, want none", after.Flows, made, after.Delivered-before.Delivered)
	}
}

func TestMaxRate(t *testing.T) {
	c := newConnectX(t, endless())
	d := c.daemon(`
    max_rate: 1Gbit/s
    record: {rotate_size: 16MiB}`).ready(1)
	d.until("nic", "frames", func(p policyStatus) bool { return p.Written > 0 })

	calm, calmed := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(calmed)
		for words := uint64(0); ; words += 1 << 28 { // a gigabyte each time
			if err := c.SetCounter("mlx5_0", 1, "counters/port_rcv_data", words); err != nil {
				t.Error(err)
			}
			select {
			case <-calm:
				return
			case <-time.After(20 * time.Millisecond):
			}
		}
	}()
	paused := func() policyStatus {
		defer func() { close(calm); <-calmed }()
		d.untilState("nic", "paused")
		c.wantNoFlow(1)
		return d.untilState("nic", "paused")
	}()

	resumed := d.until("nic", "frames again", func(p policyStatus) bool { return p.State == "capturing" && p.Matched > paused.Matched })
	if resumed.Gaps == 0 || c.progress().Flows != 2 {
		t.Errorf("after %d flows the status is %+v", c.progress().Flows, resumed)
	}
	d.stop()
	wantGap(t, d.routine("nic")...)
}

func TestRetryExceededOnEachDriver(t *testing.T) {
	testenv.Root(t)
	for name, test := range map[string]struct {
		counters map[string]uint64
		raised   []string
		want     string
	}{
		"mlx5 in Linux 6.1": {standin.OldMLX5Counters(), []string{"req_cqe_error"}, "req_cqe_error_other"},
		"a later mlx5":      {standin.MLX5Counters(), []string{"req_transport_retries_exceeded", "req_cqe_error"}, "req_transport_retries_exceeded"},
		"mlx4":              {standin.MLX4Counters(), []string{"sq_num_tree"}, "sq_num_tree"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			device := standin.ConnectX5(0)
			device.Ports[0].Counters = test.counters
			c := connectX{standin.ForTest(t, standin.Host{Devices: []standin.Device{device}}), t}
			d := c.daemon("\n    recorder: {memory: 4MiB, after: 10ms}\n    triggers: [{counter: qp-errors}]").ready(1)
			for _, counter := range test.raised {
				c.set("hw_counters/"+counter, 1)
			}
			i := d.incident("nic", 1)
			i.firedBy(t, "counter", test.want)
			time.Sleep(somePolls)
			if p := d.untilState("nic", "capturing"); p.Incidents != 1 || len(i.Counters) != 1 {
				t.Errorf("one failure moved %v, and the status is %+v", i.Counters, p)
			}
			if said := string(d.ask("status")) + string(d.ask("status", "--json")); !strings.Contains(said, "can show: retry exceeded") ||
				!strings.Contains(said, `"retry-exceeded"`) {
				t.Error(said)
			}
			d.stop()
		})
	}
}
