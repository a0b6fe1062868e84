package counters

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/capfile"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/rdma"
)

// card is a stand-in ConnectX with a timeline, and a clock that the test moves.
type card struct {
	*standin.Machine
	driver   *standin.Driver
	t        *testing.T
	sampler  *Sampler
	timeline *Timeline
	now      time.Time
}

func newCard(t *testing.T, host standin.Host, name string) *card {
	c := &card{Machine: standin.ForTest(t, host), t: t, timeline: NewTimeline(), now: time.Now().Truncate(time.Second)}
	var err error
	c.driver, err = c.LoadDriver(standin.Firmware{PFC: []int{3}})
	must(t, err)
	must(t, c.Do(func() error {
		target, err := rdma.Resolve(name)
		c.sampler = NewSampler(target)
		return err
	}))
	t.Cleanup(c.sampler.Close)
	return c
}

func newConnectX(t *testing.T) *card {
	device := standin.ConnectX5(0)
	device.Ports[0].Counters = standin.MLX5Counters()
	return newCard(t, standin.Host{Devices: []standin.Device{device}}, "mlx5_0")
}

func (c *card) do(f func()) {
	must(c.t, c.Do(func() error { f(); return nil }))
}

func (c *card) record(seconds int) {
	for range seconds {
		c.now = c.now.Add(time.Second)
		c.do(func() { c.timeline.Record(c.now, c.sampler, true) })
	}
}

// wantEnd checks the last seconds of a series.
func wantEnd(t *testing.T, timeline capfile.Timeline, name, want string) capfile.TimelineSeries {
	t.Helper()
	series := capfile.TimelineSeries{PerSecond: timeline.LinkDown}
	if name != "link_down" {
		i := slices.IndexFunc(timeline.Series, func(s capfile.TimelineSeries) bool { return s.Name == name })
		if i < 0 {
			t.Fatalf("the timeline lacks %s", name)
		}
		series = timeline.Series[i]
	}
	var got []string
	for second := timeline.Seconds - len(strings.Fields(want)); second < timeline.Seconds; second++ {
		got = append(got, strings.Replace(series.At(second).String(), "unknown", "?", 1))
	}
	if strings.Join(got, " ") != want {
		t.Errorf("%s ends with %v, want %s", name, got, want)
	}
	return series
}

func TestARoundOfCountersIsOneQuery(t *testing.T) {
	c := newConnectX(t)
	var files []Counter
	c.do(func() {
		files = slices.DeleteFunc(c.sampler.PortCounters(), func(k Counter) bool { return !Selects(Loss, k.Name) })
	})
	for range 2 {
		time.Sleep(15 * time.Millisecond) // for the kernel's cache to expire
		before := c.driver.Commands("mlx5_0")
		c.do(func() {
			for _, k := range files {
				_, _ = k.Read(time.Now()) // A failure would cost nothing.
			}
		})
		if cost := c.driver.Commands("mlx5_0").Since(before); len(files) != 8 || cost[standin.ForHWCounters] != 3 {
			t.Errorf("%d counters cost %v, want 8 for 3", len(files), cost)
		}
	}
}

func TestTimelineFollowsPausesAndTheirPriority(t *testing.T) {
	c := newConnectX(t)
	c.record(3)
	must(t, c.driver.SetEthtoolCounter("eth0", "rx_prio3_pause", 40))
	must(t, c.driver.SetEthtoolCounter("eth0", "rx_prio5_discards", 2))
	must(t, c.SetCounter("mlx5_0", 1, "counters/port_xmit_data", 250))
	c.record(2)
	c.driver.SetPFC(0, 3)
	c.record(2)
	must(t, c.driver.SetEthtoolCounter("eth0", "tx_prio0_pause_duration", 9))
	c.record(1)

	timeline := c.timeline.Snapshot()
	for name, want := range map[string][2]string{
		"rx_prio3_pause":          {"0 0 40 0 0 0 0", "eth0 pause 3"},
		"rx_prio5_discards":       {"0 0 2 0 0 0 0", "eth0 discards 5"},
		"tx_prio0_pause_duration": {"? ? ? ? ? ? 9", "eth0 pause 0"},
	} {
		if s := wantEnd(t, timeline, name, want[0]); fmt.Sprint(s.Of, " ", s.Class, " ", *s.Priority) != want[1] {
			t.Errorf("%s is %+v, want %s", name, s, want[1])
		}
	}
	wantEnd(t, timeline, "port_xmit_data", "0 0 1000 0 0 0 0")
	if end := timeline.Start.Add(time.Duration(timeline.Seconds) * time.Second); timeline.Port != "mlx5_0:1" || timeline.Seconds != 7 || !end.Equal(c.now) {
		t.Errorf("%d seconds of %s end at %v, want 7 until %v", timeline.Seconds, timeline.Port, end, c.now)
	}
	text, err := json.Marshal(timeline)
	must(t, err)
	var again capfile.Timeline
	if must(t, json.Unmarshal(text, &again)); !reflect.DeepEqual(again, timeline) {
		t.Errorf("JSON changed it: %s", text)
	}
}

func TestAnIdlePortIsReadSeldomUntilItMoves(t *testing.T) {
	c := newConnectX(t)
	if c.record(10); c.timeline.Idle() {
		t.Error("idle after nine seconds")
	}
	if c.record(1); !c.timeline.Idle() {
		t.Error("not idle after ten seconds")
	}
	before := c.driver.Commands("mlx5_0")
	c.record(20)
	if cost := c.driver.Commands("mlx5_0").Since(before); cost[standin.ForEthtool] != 2*39 || cost[standin.ForCounters] != 20*2+2*15 {
		t.Errorf("20 idle seconds cost %v", cost)
	}
	must(t, c.driver.SetEthtoolCounter("eth0", "rx_prio3_pause", 7))
	c.record(1)
	wantEnd(t, c.timeline.Snapshot(), "tx_prio3_pause", "0 0 0 ? ?")

	must(t, c.SetCounter("mlx5_0", 1, "counters/port_rcv_data", 1))
	if c.record(1); c.timeline.Idle() {
		t.Error("idle with traffic")
	}
	wantEnd(t, c.timeline.Snapshot(), "tx_prio3_pause", "0 0 0 0 0")
	wantEnd(t, c.timeline.Snapshot(), "rx_prio3_pause", "0 0 ? ? 7")
}

func TestATriggersEthtoolCounterWakesThePort(t *testing.T) {
	c := newConnectX(t)
	var all []Counter
	c.do(func() { all = c.sampler.EthtoolCounters(c.now) })
	watched := all[slices.IndexFunc(all, func(k Counter) bool { return k.Name == "rx_out_of_buffer" })]
	var idle []bool
	for second := range 25 {
		if second == 15 {
			must(t, c.driver.SetEthtoolCounter("eth0", watched.Name, 1))
		}
		c.record(1)
		c.do(func() { _, _ = watched.Read(c.now) }) // A failure would leave the port idle.
		idle = append(idle, c.timeline.Idle())
	}
	if !idle[14] || idle[24] {
		t.Errorf("second by second, the port was idle: %v", idle)
	}
}

func TestTopReadsAnIdlePortSeldom(t *testing.T) {
	c := newConnectX(t)
	rises := func(seconds int) (names []string) {
		for range seconds {
			c.now = c.now.Add(time.Second)
			c.do(func() {
				moves, _ := c.sampler.RisesOfTrouble(c.now)
				for _, m := range moves {
					names = append(names, m.Name)
				}
			})
		}
		return names
	}
	rises(11)
	before := c.driver.Commands("mlx5_0")
	must(t, c.SetCounter("mlx5_0", 1, "counters/symbol_error", 1))
	if names := rises(9); !slices.Equal(names, []string{"symbol_error"}) || c.driver.Commands("mlx5_0").Since(before)[standin.ForCounters] != 9*2+12 {
		t.Errorf("%v rose, at a cost of %v", names, c.driver.Commands("mlx5_0").Since(before))
	}
}

func TestSwitchdev(t *testing.T) {
	var host standin.Host
	host.AddSwitchdev(0)
	for name, want := range map[string]struct {
		port, netdev string
		countersOf   int
		timeOuts     string
	}{
		"mlx5_0":   {"mlx5_0:2", "eth0", 0, "local_ack_timeout_err"},
		"eth0":     {"mlx5_0:2", "eth0", 0, "local_ack_timeout_err"},
		"eth0v0":   {"mlx5_0:1", "eth0v0", 1, "vport_local_ack_timeout_err"},
		"mlx5_0:1": {"mlx5_0:1", "eth0v0", 1, "vport_local_ack_timeout_err"},
	} {
		c := newCard(t, host, name)
		c.record(1)
		c.do(func() {
			if coverage := c.sampler.Coverage(); c.sampler.TimedOut(c.now) || len(coverage.CanShow) == 0 || !strings.Contains(coverage.Hidden, "switchdev") {
				t.Errorf("%s has timed out already, or has the coverage %+v", name, coverage)
			}
		})
		must(t, c.SetCounter("mlx5_0", want.countersOf, "hw_counters/"+want.timeOuts, 1))
		c.record(1)
		c.do(func() {
			if target := c.sampler.target; target.Port.String() != want.port || target.Netdev != want.netdev || !c.sampler.TimedOut(c.now) {
				t.Errorf("%s is %s with %s, or shows no time-out", name, target.Port, target.Netdev)
			}
		})
		wantEnd(t, c.timeline.Snapshot(), want.timeOuts, "1")
	}
}
