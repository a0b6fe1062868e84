package daemon

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// These tests count the firmware commands that mlx5's source would send.

const firmwarePorts = 8

// loadedHost is eight idle ports with the shipped policy on them.
type loadedHost struct {
	*standin.Machine
	driver  *standin.Driver
	started time.Time
	daemon  *daemon
}

func newLoadedHost(t *testing.T, firmware standin.Firmware, counters func() map[string]uint64, settings string) loadedHost {
	t.Helper()
	testenv.Root(t)
	t.Parallel()
	var host standin.Host
	for rail := range uint8(firmwarePorts) {
		device := standin.ConnectX5(rail)
		device.Ports[0].Counters = counters()
		host.Devices = append(host.Devices, device)
	}
	m := standin.ForTest(t, host)
	driver, err := m.LoadDriver(firmware)
	must(t, err)
	_, policies, _ := strings.Cut(string(content(t, filepath.Join(testenv.RepoDir(t), "examples", "config.yaml"))), "\npolicies:")
	testenv.Binary(t) // Building it must not count as time that the daemon had.
	return loadedHost{m, driver, time.Now(), newDaemon(t, m.Start, settings+"policies:"+policies).start().ready(firmwarePorts)}
}

func (h loadedHost) commands() (all []standin.Commands) {
	for rail := range firmwarePorts {
		all = append(all, h.driver.Commands(fmt.Sprint("mlx5_", rail)))
	}
	return all
}

func TestIdlePortsSpareTheirFirmware(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		firmware standin.Firmware
		counters func() map[string]uint64
		settings string
	}{
		"as shipped":                   {standin.Firmware{PFC: []int{3}}, standin.MLX5Counters, ""},
		"old, and polled every 100 ms": {standin.Firmware{NoMonitorCounters: true}, standin.OldMLX5Counters, "poll_interval: 100ms\n"},
	} {
		t.Run(name, func(t *testing.T) {
			h := newLoadedHost(t, test.firmware, test.counters, test.settings)
			time.Sleep(12 * time.Second) // A port is idle after ten.
			start, before := time.Now(), h.commands()
			time.Sleep(20 * time.Second)
			for rail, after := range h.commands() {
				cost, seconds := after.Since(before[rail]), time.Since(start).Seconds()
				if rate := float64(cost.Total()-cost[standin.ForSlowRounds]) / seconds; rate > 40 || cost[standin.ForEthtool] == 0 || cost[standin.ForCounterSets] == 0 {
					t.Errorf("mlx5_%d took %.1f commands a second, want at most 40 with ethtool and a sniffer: %v in %.1f s", rail, rate, cost, seconds)
				} else if rail == 0 {
					t.Logf("%.1f commands a second: %v in %.1f s", rate, cost, seconds)
				}
			}
			// Linux 6.1 has no counter of its own for this failure.
			must(t, h.SetCounter("mlx5_5", 1, "hw_counters/req_cqe_error", 1))
			h.daemon.incident("default", 1).firedBy(t, "counter", "req_cqe_error_other")
			h.daemon.stop()
		})
	}
}

func TestListingQPsTakesATwentiethOfTheFirmware(t *testing.T) {
	const qps, slack = 100_000, 600 // The kernel queries 300 QPs for each reply.
	const allowance = time.Second
	h := newLoadedHost(t, standin.Firmware{QPs: qps}, standin.MLX5Counters, "")
	start := h.started
	for rail, cost := range h.commands() {
		if cost[standin.ForQPs] > qps/2 {
			t.Errorf("mlx5_%d had listed %d QPs before every port was captured", rail, cost[standin.ForQPs])
		}
	}
	time.Sleep(10 * time.Second)
	for rail, cost := range h.commands() {
		queries, allowed := cost[standin.ForQPs], int((allowance+time.Since(start)/20)/standin.CommandTime)+slack
		if t.Logf("mlx5_%d queried %d QPs in %v", rail, queries, time.Since(start)); queries == 0 || queries > allowed {
			t.Errorf("want some, and at most %d", allowed)
		}
	}
	h.daemon.stop()
}

func TestSwitchdevIsWatchedAtItsUplink(t *testing.T) {
	testenv.Root(t)
	t.Parallel()
	var host standin.Host
	host.AddSwitchdev(0)
	m := standin.ForTest(t, host)
	_, err := m.LoadDriver(standin.Firmware{})
	must(t, err)
	var said strings.Builder
	devices := exec.Command(lab.Binary(t), "devices")
	devices.Stdout = &said
	must(t, m.Run(devices))
	if listed := strings.Join(strings.Fields(said.String()), " "); !strings.Contains(listed, "netdev eth0v0, representor") || !strings.Contains(listed, "netdev eth0, uplink") {
		t.Error(listed)
	}

	const policy = "\n  - {name: %s, device: %s, source: none, recorder: {memory: 4MiB, after: 10ms}, triggers: [{counter: qp-errors}]}"
	d := newDaemon(t, m.Start, "policies:"+fmt.Sprintf(policy, "wire", "all")+fmt.Sprintf(policy, "guest", "'mlx5_0:1'")).start()
	d.untilState("guest", "watching")
	if p := d.untilState("wire", "watching"); len(p.Ports) != 1 || p.Ports[0].Port != "mlx5_0:2" || !strings.Contains(string(d.ask("status")), "switchdev") {
		t.Errorf("the status is %+v: %s", p, d.ask("status"))
	}
	must(t, m.SetCounter("mlx5_0", 0, "hw_counters/req_remote_access_errors", 1))
	must(t, m.SetCounter("mlx5_0", 1, "hw_counters/vport_req_transport_retries_exceeded", 1))
	d.incident("wire", 1).firedBy(t, "counter", "req_remote_access_errors")
	d.incident("guest", 1).firedBy(t, "counter", "vport_req_transport_retries_exceeded")
	d.stop()
}
