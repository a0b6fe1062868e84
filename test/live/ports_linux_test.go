package live

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/roce"
)

// These tests run on a made-up host.

// mixedRails has two ports that carry five frames each, one that is down, one on InfiniBand and one of Intel's.
func mixedRails(t *testing.T) *standin.Machine {
	t.Helper()
	var devices []standin.Device
	for n := range uint8(5) {
		devices = append(devices, standin.ConnectX5(n))
	}
	for n := range 2 {
		devices[n].Ports[0].Feed = standin.Feed{Frames: numbered(5), Lossless: true}
	}
	devices[2].Ports[0].Down = true
	devices[3].Ports[0] = standin.Port{InfiniBand: true, LID: 1}
	devices[4].Name, devices[4].Driver = "irdma0", "ice"
	return standin.ForTest(t, standin.Host{Devices: devices})
}

func (p *process) says(parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if !strings.Contains(p.Stderr(), part) {
			p.t.Errorf("%q did not say %q", p.Cmd.Args[1:], part)
		}
	}
}

func TestAPatternTakesThePortsThatCanCapture(t *testing.T) {
	t.Parallel()
	m := mixedRails(t)
	capture := func(count string, devices ...string) *process {
		args := []string{"capture", "-B", "1MiB", "-c", count, "-w", captureFile, "--stats-json", statsFile}
		for _, list := range devices {
			args = append(args, "-d", list)
		}
		return run(t, m.Start, rocecap(t, args...))
	}
	all := capture("10", "all").exits(0)
	all.says("capturing on mlx5_0:1 (verbs), mlx5_1:1 (verbs), mlx5_2:1 (verbs), snap", "mlx5_2:1: the port is down",
		"left out: mlx5_3:1: mlx5 has no sniffer flows", "left out: irdma0:1: irdma has no sniffer flows")
	all.wantCounts(counts{10, 10, 10, 10, 0})
	for _, devices := range [][]string{{"mlx5_[0,1]"}, {"mlx5_0, mlx5_1:1"}, {"mlx5_0", "*_[01]:1"}} {
		capture("10", devices...).exits(0).says("capturing on mlx5_0:1 (verbs), mlx5_1:1 (verbs), snap")
	}

	for devices, said := range map[string][]string{
		"all,irdma0":   {"irdma0:1: irdma has no sniffer flows", "--mirror", "source: none"},
		"*_3,irdma*":   {"--source ibdump", "source: none", "nor can 1 other port capture"},
		"mlx5_0,bnxt*": {`no RDMA port matches "bnxt*"`, "this host has irdma0:1, mlx5_0:1"},
	} {
		refused := capture("1", devices).exits(1)
		refused.says(said...)
		if left, _ := os.ReadDir(refused.Cmd.Dir); len(left) > 0 || strings.Count(refused.Stderr(), "\n") != 1 {
			t.Errorf("-d %s left %v, and said %s", devices, left, refused.Stderr())
		}
	}
	for args, said := range map[string]string{
		"-d mlx5_[0": "not a sound glob", "-d ,": "names no device", "-d all --force": "never apply to all", "-d mlx5_0 --source none": "takes no frames",
	} {
		run(t, m.Start, rocecap(t, strings.Fields("capture "+args)...)).exits(2).says(said)
	}
	run(t, standin.ForTest(t, standin.Host{}).Start, rocecap(t, "capture", "-d", "all")).exits(1).says("no RDMA devices")

	for typed, want := range map[string]string{"capture -d a": "all", "top -d mlx5_0,ml": "mlx5_0,mlx5_1", "top --arm a": "always"} {
		if offered := run(t, m.Start, rocecap(t, strings.Fields("__complete "+typed)...)).exits(0).Stdout(); !slices.Contains(strings.Fields(offered), want) {
			t.Errorf("after %q the shell is offered %q", typed, offered)
		}
	}
}

func TestOnlyReceivedFramesOfASnifferAreCalledCorrupt(t *testing.T) {
	t.Parallel()
	received := func(b *roce.Builder) { b.SrcMAC, b.DstMAC, b.Src, b.Dst = b.DstMAC, b.SrcMAC, b.Dst, b.Src }
	for name, test := range map[string]struct {
		frames [][]byte
		icrc   string
	}{"sent": {numbered(3), "unchecked"}, "received": {numbered(3, received), "bad"}} {
		clear(test.frames[1][len(test.frames[1])-4:])
		device := standin.ConnectX5(0)
		device.Ports[0].Feed = standin.Feed{Frames: test.frames, Lossless: true}
		m := standin.ForTest(t, standin.Host{Devices: []standin.Device{device}})
		path := run(t, m.Start, rocecap(t, "capture", "-d", "mlx5_0", "-B", "1MiB", "-c", "3", "-w", captureFile)).exits(0).Path(captureFile)
		output := func(args ...string) string {
			p := run(t, proc.Here, rocecap(t, append(args, "--json")...))
			p.AwaitExit()
			return p.Stdout()
		}
		if lines := output("read", path); strings.Count(lines, `"icrc":"good"`) != 2 || !strings.Contains(lines, `"icrc":"`+test.icrc) {
			t.Errorf("%s: want one ICRC %s in\n%s", name, test.icrc, lines)
		}
		if report := output("analyze", path); !strings.Contains(report, "verdict") || strings.Contains(report, "bad-icrc") != (test.icrc == "bad") {
			t.Errorf("%s: %s", name, report)
		}
	}
}
