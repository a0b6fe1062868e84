package daemon

import (
	"encoding/json"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
)

// timeline spells out the fields of an incident's timeline, so that renaming one fails here.
type timeline struct {
	Port     string
	Start    time.Time
	Seconds  int
	LinkDown perSecond `json:"link_down"`
	Series   []struct {
		Of, Name, Class string
		Priority        *int
		perSecond
	}
}

type perSecond struct {
	From   int
	Values []*int
}

func (p perSecond) total() (sum int) {
	for _, value := range p.Values {
		if value != nil {
			sum += *value
		}
	}
	return sum
}

func timelineOf(t *testing.T, i incident, port string) timeline {
	t.Helper()
	var document struct{ Timelines []timeline }
	must(t, json.Unmarshal(content(t, strings.TrimSuffix(i.capture, ".pcapng")+".json"), &document))
	at := slices.IndexFunc(document.Timelines, func(l timeline) bool { return l.Port == port })
	if at < 0 {
		t.Fatalf("the incident has the timelines %+v", document.Timelines)
	}
	return document.Timelines[at]
}

func TestAnIncidentHasTheTimeline(t *testing.T) {
	h := newLoadedHost(t, standin.Firmware{PFC: []int{3}}, standin.MLX5Counters, "")
	// Each ethtool reading is one second of the timeline.
	seconds := func(n int) {
		readings := func() int { return h.driver.Commands("mlx5_2")[standin.ForEthtool] / 39 }
		until := readings() + n
		h.daemon.await("more seconds", func() bool { return readings() >= until })
	}
	link := func(state string) { must(t, h.Run(exec.Command("ip", "link", "set", "eth2p", state))) }
	seconds(2)
	must(t, h.SetCounter("mlx5_2", 1, "counters/port_xmit_data", 1000))
	must(t, h.SetCounter("mlx5_2", 1, "hw_counters/np_cnp_sent", 5))
	must(t, h.SetCounter("mlx5_2", 1, "hw_counters/local_ack_timeout_err", 6))
	must(t, h.driver.SetEthtoolCounter("eth2", "rx_prio3_pause_duration", 990_000))
	must(t, h.driver.SetEthtoolCounter("eth2", "rx_prio0_discards", 7))
	seconds(2)
	link("down")
	i := h.daemon.incident("default", 1)
	link("up")
	h.daemon.stop()

	got := timelineOf(t, i, "mlx5_2:1")
	var moved []string
	for _, s := range got.Series {
		if s.Priority != nil {
			s.Class += fmt.Sprint(" of priority ", *s.Priority)
		}
		if s.total() > 0 && (s.Of != "eth2" || s.Class != "traffic") { // IPv6 makes a netdev talk.
			moved = append(moved, fmt.Sprint(s.Name, " +", s.total(), ", ", s.Class))
		}
	}
	slices.Sort(moved)
	if want := []string{
		"local_ack_timeout_err +6, loss", "np_cnp_sent +5, congestion", "port_xmit_data +4000, traffic",
		"rx_prio0_discards +7, discards of priority 0", "rx_prio3_pause_duration +990000, pause of priority 3",
	}; !slices.Equal(moved, want) {
		t.Errorf("what moved is %q, want %q", moved, want)
	}
	if got.LinkDown.total() == 0 || got.Seconds < 4 || time.Since(got.Start) < 4*time.Second {
		t.Errorf("in %d seconds from %v the link was down for %d", got.Seconds, got.Start, got.LinkDown.total())
	}

	// The capture stands alone, and so does a copy.
	copied := h.daemon.path("copy.pcapng")
	if out, err := exec.Command(lab.Binary(t), "read", i.capture, "-w", copied).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, path := range []string{i.capture, copied} {
		if file := string(content(t, path)); !strings.Contains(file, "timeline rocecap=1 port=mlx5_2:1 ") ||
			!strings.Contains(file, "name=rx_prio3_pause_duration of=eth2 class=pause priority=3 rises=") || !strings.Contains(file, " 990000 ") {
			t.Errorf("%s lacks the timeline", path)
		}
	}
	wantWiresharkOpens(t, []string{i.capture, copied}, 0)
}

// testTimelineOnSoftRoCE compares the timeline with the kernel's own counter.
func testTimelineOnSoftRoCE(t *testing.T) {
	d := newDaemon(t, proc.Here, "policies: [{name: past, device: rxe0, source: none, recorder: {memory: 4MiB, after: 10ms}}]").start()
	d.untilState("past", "watching")
	sent := func() int {
		n, err := strconv.Atoi(strings.TrimSpace(string(content(t, "/sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts"))))
		must(t, err)
		return n
	}
	var last timeline
	awaitSeconds := func(until time.Time) {
		d.await("the timeline to go on", func() bool {
			time.Sleep(time.Second)
			last = timelineOf(t, d.snapshot("past"), "rxe0:1")
			return last.Seconds > 0 && last.Start.Add(time.Duration(last.Seconds-1)*time.Second).After(until)
		})
	}
	awaitSeconds(time.Time{})
	before := sent()
	perftest(t, "ib_write_bw")
	want := sent() - before
	awaitSeconds(time.Now())
	totals := map[string]int{}
	for _, s := range last.Series {
		totals[s.Of+" "+s.Name] = s.total()
	}
	if _, has := totals["rxe0:1 retry_exceeded_err"]; !has || want == 0 || totals["rxe0:1 sent_pkts"] != want || totals["ra tx_bytes"] < 100*2000 {
		t.Errorf("the port sent %d frames, and the timeline has %v", want, totals)
	}
	d.stop()
}
