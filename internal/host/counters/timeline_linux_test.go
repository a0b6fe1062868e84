package counters

import (
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/host/netlab"
	"github.com/rocecap/rocecap/internal/testing/testenv"
	"github.com/rocecap/rocecap/rdma"
)

func TestTimelineKnowsWhatItDoesNotKnow(t *testing.T) {
	s, set := newPort(t)
	back, setBack := newPort(t)
	timeline, now := NewTimeline(), time.Now().Truncate(time.Second)
	record := func(after time.Duration, s *Sampler, up bool) {
		now = now.Add(after)
		timeline.Record(now, s, up)
	}
	for _, value := range []uint64{100, 103, 103, 1, 5} { // It is reset before the fourth.
		set("symbol_error", value)
		record(time.Second/2, s, true)
		record(time.Second/2, s, true)
	}
	wantEnd(t, timeline.Snapshot(), "symbol_error", "0 3 0 ? 4")
	record(3*time.Second, s, false) // The process was stopped.
	record(time.Second, nil, false)
	for _, value := range []uint64{900, 902} {
		setBack("symbol_error", value)
		record(time.Second, back, true)
	}
	wantEnd(t, timeline.Snapshot(), "symbol_error", "4 ? ? 0 ? ? 2")
	wantEnd(t, timeline.Snapshot(), "link_down", "0 0 ? ? 1 1 0 0")
}

func TestTimelineKeepsAQuarterOfAnHour(t *testing.T) {
	s, set := newPort(t)
	timeline, now := NewTimeline(), time.Now()
	var total uint64
	for second := range uint64(2500) {
		total += second
		set("symbol_error", total)
		now = now.Add(time.Second)
		timeline.Record(now, s, true)
	}
	got := timeline.Snapshot()
	if got.Seconds < 15*60 {
		t.Fatalf("it has %d seconds", got.Seconds)
	}
	for i := range got.Seconds {
		if rise := got.Series[0].At(i); !rise.Known || rise.N != uint64(2500-got.Seconds+i) {
			t.Fatalf("second %d has %v", i, rise)
		}
	}
	timeline.Record(now.Add(time.Hour), nil, false)
	if got := timeline.Snapshot(); len(got.Series) != 0 || got.LinkDown.At(0).Known {
		t.Errorf("an hour later it still has %+v", got)
	}
}

func TestEachDriversPausesHaveAPriority(t *testing.T) {
	for _, name := range []string{
		"rx_prio6_pause_duration", "tx_pause_prio_6", "rx_pause_duration_prio_6", "rx_pfc_ena_frames_pri6", "pfc_pri6_tx_duration_us",
		"rx_priority_6_xoff.nic", "port.tx_priority_6_xoff_tx",
	} {
		if priority := PriorityOf(name); !matchesAny(ethtoolClasses[0].globs, name) || priority == nil || *priority != 6 {
			t.Errorf("%s is no pause counter of priority 6", name)
		}
	}
}

func TestTrafficCountsTheNetdevOnce(t *testing.T) {
	testenv.Root(t)
	lab, err := netlab.New(netlab.Options{})
	must(t, err)
	defer lab.Close()
	sender, err := lab.Sender(netlab.Far)
	must(t, err)
	defer sender.Close()
	// The port receives 4,000 bytes in 10 frames, and its netdev 1,000 in one.
	for name, test := range map[string]struct {
		device        rdma.Device
		port          rdma.Port
		bytes, frames float64
	}{
		"RoCE in hardware":   {bytes: 5000, frames: 11},
		"RoCE in software":   {device: rdma.Device{Software: true}, bytes: 1000, frames: 1},
		"a switchdev uplink": {port: rdma.Port{Uplink: true}, bytes: 1000, frames: 1},
		"InfiniBand":         {port: rdma.Port{InfiniBand: true}, bytes: 4000, frames: 10},
	} {
		files, set := newPort(t)
		for _, counter := range []string{"port_rcv_data", "port_xmit_data", "port_rcv_packets", "port_xmit_packets"} {
			set(counter, 0)
		}
		test.port.Device, test.port.Number = "mlx5_0", 1
		s := NewSamplerIn(files.root, rdma.Target{Device: &test.device, Port: test.port, Netdev: netlab.Near})
		var before, after Traffic
		now := time.Now()
		must(t, lab.Do(func() error { before = s.Traffic(now); return sender.Send(make([]byte, 1000)) }))
		set("port_rcv_data", 1000)
		set("port_rcv_packets", 10)
		must(t, lab.Do(func() error { after = s.Traffic(now.Add(time.Second)); return nil }))
		if got, want := after.RateSince(before), (Rate{In: 8 * test.bytes, Frames: test.frames, Known: true}); got != want {
			t.Errorf("%s: %+v, want %+v", name, got, want)
		}
		s.Close()
	}
}
