package verbs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

func failing(call string, errno syscall.Errno, nth int) standin.Host {
	host := mlx5(standin.Feed{Frames: sends(5)})
	host.Failures = []standin.Failure{{Call: call, Errno: errno, Nth: nth}}
	return host
}

// The source is auto, so this also shows that it never settles for tc on a hardware device.
func TestEachCallFailingAtTheStart(t *testing.T) {
	for _, f := range []standin.Failure{
		{Call: "ibv_get_device_list"}, {Call: "ibv_open_device"}, {Call: "ibv_query_device"}, {Call: "ibv_query_port"},
		{Call: "ibv_create_comp_channel"}, {Call: "ibv_alloc_pd"}, {Call: "ibv_reg_mr"}, {Call: "ibv_create_cq"},
		{Call: "ibv_create_qp"}, {Call: "ibv_modify_qp", Nth: 1}, {Call: "ibv_modify_qp", Nth: 2},
		{Call: "ibv_post_recv", Nth: 1}, {Call: "ibv_post_recv", Nth: 3}, {Call: "ibv_create_flow"},
	} {
		t.Run(fmt.Sprint(f.Call, " ", f.Nth), func(t *testing.T) {
			host := failing(f.Call, syscall.EPROTO, f.Nth)
			if f.Call == "ibv_create_cq" {
				host.Devices[0].Clock = standin.Clock{}
			}
			capture(t, host, "-i", "eth0").refuses("mlx5_0", f.Call, syscall.EPROTO.Error())
		})
	}
}

func TestAClockThatFailsLeavesSoftwareTimes(t *testing.T) {
	for call, nth := range map[string]int{"ibv_query_device_ex": 0, "ibv_query_rt_values_ex": 0, "ibv_create_cq_ex": 0, "ibv_create_qp": 1} {
		t.Run(call, func(t *testing.T) {
			r := capture(t, failing(call, syscall.EOPNOTSUPP, nth), "-d", "mlx5_0").finish("mlx5_0")
			r.wantFrames(sends(5))
			if len(r.comments("software timestamps")) == 0 {
				t.Error("the file does not own up to software timestamps")
			}
		})
	}
}

func TestAutoRefusesAHardwareDeviceWithoutFlows(t *testing.T) {
	device := standin.ConnectX5(0)
	device.Name, device.Driver = "irdma0", "ice"
	capture(t, hostWith(device, standin.Feed{}), "-i", "eth0").refuses("irdma0", "sniffer")
}

func TestASecondDeviceThatFailsReleasesTheFirst(t *testing.T) {
	host := failing("ibv_create_flow", syscall.EOPNOTSUPP, 2)
	host.Devices = append(host.Devices, standin.ConnectX5(1))
	r := captureWith(t, host, []string{testenv.Binary(t)}, "--source", "verbs", "-d", "mlx5_0", "-d", "mlx5_1")
	r.refuses("mlx5_1")
	if r.progress("mlx5_0").Flows != 1 {
		t.Error("the first device was never opened")
	}
}

func TestWithoutLibibverbs(t *testing.T) {
	host := mlx5(standin.Feed{})
	host.NoLibrary = true
	capture(t, host, "-d", "mlx5_0").refuses("libibverbs", "install")
	// The veth's peer has no RDMA device, and needs no library.
	capture(t, host, "-i", "eth0p", "--duration", "50ms").exits(0)
}

func TestABuildWithoutVerbsSaysSo(t *testing.T) {
	testenv.Root(t)
	testenv.Program(t, "cc")
	for name, c := range map[string]struct{ cgo, hidden string }{
		"no cgo":    {"0", ""},
		"no header": {"1", "/usr/include/infiniband"},
	} {
		t.Run(name, func(t *testing.T) {
			binary := filepath.Join(t.TempDir(), "rocecap")
			// The build cache does not notice a header going, so the flag keeps this build's shim apart.
			build := exec.Command("sh", "-ec", `[ -z "$1" ] || mount -t tmpfs tmpfs "$1"
				go build -buildvcs=false -gcflags=./internal/source/verbs=-dwarf=false -o "$2" ./cmd/rocecap`, "sh", c.hidden, binary)
			build.Dir, build.Env = testenv.RepoDir(t), append(os.Environ(), "CGO_ENABLED="+c.cgo, "GOFLAGS="+withoutTags())
			build.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
			if out, err := build.CombinedOutput(); err != nil {
				t.Fatalf("%v\n%s", err, out)
			}
			captureWith(t, mlx5(standin.Feed{}), []string{binary}, "-d", "mlx5_0").refuses("lacks verbs", "make")
		})
	}
}

// withoutTags is GOFLAGS without the tag that insists on the header.
func withoutTags() string { return strings.ReplaceAll(os.Getenv("GOFLAGS"), "-tags=verbs_h", "") }
