package deploy

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// runningPod is the daemon with the DaemonSet's arguments and the ConfigMap's policy, on a made-up host.
type runningPod struct {
	*proc.Process
	manifests
	t      *testing.T
	node   node
	socket string
}

// startPod runs it under a prefix. Only the paths and min_free, a share of a disk that may be full, are changed.
func startPod(t *testing.T, devices []standin.Device, prefix ...string) runningPod {
	t.Helper()
	m, home := readManifests(t), shortDir(t)
	n, socket := standin.ForTest(t, standin.Host{Devices: devices}), filepath.Join(home, "socket")
	must(t, n.Run(exec.Command(testenv.Program(t, "ip"), "link", "set", "lo", "up")))
	text := strings.NewReplacer(m.config.Directory, filepath.Join(home, "data"), m.config.Socket, socket).Replace(m.configText)
	text = regexp.MustCompile(`min_free: .*`).ReplaceAllString(text, "min_free: 1MiB")
	args := slices.Clone(m.Args)
	args[slices.Index(args, m.configPath)] = writeTemp(t, "config.yaml", text)
	return runningPod{start(t, n, slices.Concat(prefix, []string{testenv.Binary(t)}, args)...), m, t, n, socket}
}

func oneNIC() []standin.Device {
	device := standin.ConnectX5(0)
	device.Ports[0].Counters = map[string]uint64{"hw_counters/req_transport_retries_exceeded": 0}
	return []standin.Device{device}
}

// wantProbes checks that the pod is alive, and how its readiness probe is answered.
func (p runningPod) wantProbes(readiness int) {
	p.t.Helper()
	url := "http://127.0.0.1:" + p.port(p.Readiness.HTTP.Port) + p.Readiness.HTTP.Path
	p.Await(fmt.Sprint("status ", readiness, " from ", url), func() bool {
		status, _ := get(p.node, url)
		return status == readiness
	})
	rocecap(p.t, slices.Concat(p.Liveness.Exec.Command[1:], []string{"--socket", p.socket})...)
}

func TestAPodOnANodeWithoutRDMAIsReady(t *testing.T) {
	t.Parallel()
	startPod(t, nil).wantProbes(http.StatusOK)
}

func unprivilegedCapabilities(t *testing.T) []string {
	t.Helper()
	return readYAML[daemonSet](t, "deploy/kubernetes/unprivileged.yaml").Spec.Template.Spec.Containers[0].Security.Capabilities.Add
}

// confined gives a program those capabilities alone, and the memlock limit of many container runtimes.
func confined(t *testing.T, capabilities []string) []string {
	t.Helper()
	set := "-all,+" + strings.ToLower(strings.Join(capabilities, ",+"))
	return []string{testenv.Program(t, "prlimit"), "--memlock=65536", testenv.Program(t, "setpriv"), "--no-new-privs", "--bounding-set", set}
}

func TestUnprivilegedPodCaptures(t *testing.T) {
	t.Parallel()
	p := startPod(t, oneNIC(), confined(t, unprivilegedCapabilities(t))...)
	p.AwaitStderr("(verbs)")
	p.wantProbes(http.StatusOK)
	rocecap(t, "snapshot", "--socket", p.socket)
}

func TestPrivilegedPodKeepsTheSameCapabilities(t *testing.T) {
	t.Parallel()
	p := startPod(t, oneNIC())
	p.wantProbes(http.StatusOK)
	kept, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.PID()))
	must(t, err)
	prefix := confined(t, unprivilegedCapabilities(t))
	granted, err := exec.Command(prefix[0], append(prefix[1:], "cat", "/proc/self/status")...).Output()
	must(t, err)
	effective := regexp.MustCompile(`CapEff:\s+\w+`)
	if got, want := effective.FindString(string(kept)), effective.FindString(string(granted)); got != want || got == "" {
		t.Errorf("the daemon keeps %q, and unprivileged.yaml grants %q; they should agree from Linux 5.11 on", got, want)
	}
}
