package install

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/lab"
	"github.com/rocecap/rocecap/internal/testing/proc"
	"github.com/rocecap/rocecap/internal/testing/standin"
	"github.com/rocecap/rocecap/internal/testing/testenv"
)

// host is a container in the guest, with a throwaway copy of the files and a systemd of its own: see testdata/boot.sh.
type host struct {
	shell
	machine *standin.Machine
}

// boot shows the folder shared at /mnt, read-only.
func boot(t *testing.T, shared string, devices ...standin.Device) host {
	t.Helper()
	if !lab.InGuest() {
		t.Fatal("systemd runs as root and changes the kernel's state, so it is started only in a guest")
	}
	for _, program := range []string{"systemctl", "dpkg", "nsenter", "setpriv", "ip"} {
		testenv.Program(t, program)
	}
	machine := standin.ForTest(t, standin.Host{Devices: devices})
	first := exec.Command("sh", "testdata/boot.sh", t.TempDir(), shared, testenv.RepoDir(t))
	first.Env = []string{"PATH=" + rootPath, "ROCECAP_LAB_KERNEL=" + string(lab.GuestKernel())}
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Unshareflags: syscall.CLONE_NEWCGROUP, UseCgroupFD: true, CgroupFD: newCgroup(t),
		Setsid: true,
	}
	systemd := proc.Start(t, machine.Start, first)
	pid := strconv.Itoa(systemd.PID())
	// Until the script has become systemd, its mount namespace still shows the guest's own files.
	systemd.Await("systemd to start", func() bool {
		name, _ := os.ReadFile("/proc/" + pid + "/comm")
		return string(name) == "systemd\n"
	})
	h := host{machine: machine, shell: func(script string) *exec.Cmd {
		cmd := exec.Command("nsenter", "--target", pid, "--mount", "--pid", "--net", "--uts", "--ipc", "--cgroup",
			"bash", "-e", "-o", "pipefail", "-c", "cd /tmp; "+script)
		cmd.Env = []string{"PATH=" + rootPath, "HOME=/tmp", "LC_ALL=C.UTF-8"}
		return cmd
	}}
	h.eventually(t, "systemctl is-active idle.target")
	return h
}

// rootPath is what sudo gives.
const rootPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// newCgroup makes a cgroup for systemd to fill. It lasts as long as the guest.
func newCgroup(t *testing.T) (fd int) {
	t.Helper()
	path, err := os.MkdirTemp("/sys/fs/cgroup", "host") //nolint:usetesting // it is a cgroup
	must(t, err)
	dir, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, dir.Close()) })
	return int(dir.Fd())
}

func (h host) write(t *testing.T, path, text string) {
	t.Helper()
	h.run(t, "mkdir -p "+filepath.Dir(path)+"; cat >"+path+" <<'END'\n"+text+"\nEND")
}

// unitHas checks one of systemd's properties of the service.
func (h host) unitHas(t *testing.T, property, want string) {
	t.Helper()
	h.prints(t, "systemctl show rocecap --value --property "+property, want)
}

// useStandIn adds to the unit the stand-in libibverbs, and a log in place of the journal. It takes no restriction away.
func (h host) useStandIn(t *testing.T) {
	t.Helper()
	h.write(t, "/etc/systemd/system/rocecap.service.d/test.conf", `[Service]
Environment=LD_LIBRARY_PATH=/run/standin STANDIN_DIR=/run/standin
ReadWritePaths=/run/standin
StandardError=append:/run/log.txt`)
	h.run(t, "systemctl daemon-reload")
	t.Cleanup(func() {
		if t.Failed() {
			log, _ := h.try("systemctl status rocecap; true")
			said, _ := h.try("cat /run/log.txt")
			t.Logf("%s\n%s", log, said)
		}
	})
}

func (h host) runsDemo(t *testing.T) {
	t.Helper()
	h.mentions(t, "rocecap demo", "lost")
	h.mentions(t, "rocecap analyze --json rocecap-demo.pcapng", `"kind":"loss"`)
}
