package top

import (
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
)

func TestPortsByPatternAndList(t *testing.T) {
	t.Parallel()
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{standin.ConnectX5(0), standin.ConnectX5(1), standin.ConnectX3(0)}})
	for list, want := range map[string][]string{
		"all": {"mlx4_0:1", "mlx5_0:1", "mlx5_1:1"}, "mlx5_*": {"mlx5_0:1", "mlx5_1:1"}, "mlx5_1,mlx4*,mlx4_0": {"mlx5_1:1", "mlx4_0:1"},
	} {
		var got []string
		for _, p := range top(t, m.Start, "-d", list, "--source", "none", "--once", "--json", "--interval", "100ms").exits(0).onlySample().Ports {
			if got = append(got, p.Name); p.Capture != nil || p.NoCapture == "" {
				t.Errorf("source none gives %+v", p)
			}
		}
		if !slices.Equal(got, want) {
			t.Errorf("-d %s shows %v", list, got)
		}
	}
	wantMatch(t, top(t, m.Start, "-d", "bnxt*").exits(1).Stderr(), `no RDMA port matches "bnxt\*": this host has mlx4_0:1`)
	wantMatch(t, top(t, m.Start, "-d", "all", "--source", "xdp").exits(2).Stderr(), "never apply to all")
	wantMatch(t, top(t, m.Start, "--arm", "on-trigger").exits(2).Stderr(), "use auto or always")
}

func TestAPortInResetIsTriedAgain(t *testing.T) {
	t.Parallel()
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{sniffable(t)}, Failures: []standin.Failure{{Call: "ibv_alloc_pd", Errno: syscall.EIO, Nth: 1}}})
	r := top(t, m.Start, "--json", "--interval", "100ms")
	awaitMatch(t, r.Stdout, `"no_capture":"[^"]*being reset`, `"source":"verbs"`)
	r.interrupt()
}

func TestTheScreenComesBeforeTheSources(t *testing.T) {
	t.Parallel()
	device := standin.ConnectX5(0)
	device.Ports[0] = standin.Port{InfiniBand: true, LID: 1}
	// Looking at this ibdump takes until the test opens it too.
	slow := filepath.Join(t.TempDir(), "ibdump")
	must(t, syscall.Mkfifo(slow, 0o700))
	m := standin.ForTest(t, standin.Host{Devices: []standin.Device{device}})
	term := openUnder(t, m.Start, []string{"PATH=" + filepath.Dir(slow)}, "--source", "ibdump")
	term.shows(`^mlx5_0:1 +ACTIVE +- +- +- +- +- `, "Opening the sources")
	must(t, os.WriteFile(slow, nil, 0o700))
	term.shows(`^mlx5_0:1 +ACTIVE .* none `, "counters only")
	term.press("q").shows("restored, status 0")
}
