package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
)

func TestCheckSaysWhatTheRecorderHolds(t *testing.T) {
	down := standin.ConnectX5(1)
	down.Ports[0].Down, down.Ports[0].Netdev = true, ""
	h := boot(t, standin.Host{
		Devices: append(connectX5(func(d *standin.Device) { d.Ports[0].Netdev, d.Ports[0].MTU = "nic", 1500 }), down),
		Files:   map[string]string{"/sys/class/infiniband/mlx5_0/ports/1/rate": "400 Gb/sec (4X NDR)"},
	}, false)
	// The ring is about 9/16 of 64 MiB. A frame takes 16 bytes more there than is kept of its payload, and 82 more on the wire than its payload.
	for policy, wanted := range map[string][]string{
		"device: mlx5_0, snap: 128":                                    {"frames, which is 9.3 ms at the port's 400 Gb/s", "1024 bytes", "9.3 ms before at that speed", "1m fits only below 62.2 Mb/s"},
		"device: mlx5_0, snap: full":                                   {"0.8 ms at the port's 400 Gb/s"},
		"interface: nicp, snap: headers":                               {"2.1 s at the port's 10 Gb/s"},
		"device: mlx5_0, max_rate: 10Mbit/s":                           {"at the max_rate of 10 Mb/s", "incident: 1m before"},
		"device: mlx5_1, snap: 128":                                    {"0.1 s at 100 Gb/s (the port's speed is unknown here)", "4096 bytes"},
		"device: elsewhere, snap: 128":                                 {"0.1 s at 100 Gb/s (the port's speed is unknown here)"},
		"device: mlx5_0, arm: on-trigger, triggers: [{counter: loss}]": {"nothing before its trigger"},
	} {
		path := filepath.Join(t.TempDir(), "config.yaml")
		must(t, os.WriteFile(path, []byte("version: 1\npolicies: [{name: a, recorder: {memory: 64MiB, before: 1m}, "+policy+"}]"), 0o600))
		o := h.rocecap("check", "-c", path)
		for _, want := range wanted {
			if o.status != 0 || !strings.Contains(o.stdout, want) {
				t.Errorf("%s: no %q in:\n%s%s", policy, want, o.stdout, o.stderr)
			}
		}
	}
}
