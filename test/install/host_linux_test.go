package install

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/standin"
	"github.com/rocecap/rocecap/internal/testenv"
)

// host is a throwaway copy of this machine under a systemd of its own: see testdata/boot.sh.
type host struct {
	shell
	machine *standin.Machine
}

// boot shows the folder shared at /mnt, read-only.
func boot(t *testing.T, shared string, devices ...standin.Device) host {
	t.Helper()
	for _, program := range []string{"systemctl", "dpkg", "nsenter", "setpriv", "ip"} {
		testenv.Program(t, program)
	}
	machine := standin.ForTest(t, standin.Host{Devices: devices})
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	must(t, err)
	defer log.Close()
	first := exec.Command("sh", "testdata/boot.sh", t.TempDir(), shared, testenv.RepoDir(t))
	first.Env, first.Stdout, first.Stderr = []string{"PATH=" + rootPath}, log, log
	first.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:   syscall.CLONE_NEWNS | syscall.CLONE_NEWPID | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
		Unshareflags: syscall.CLONE_NEWCGROUP, UseCgroupFD: true, CgroupFD: newCgroup(t),
		Setsid: true, Pdeathsig: syscall.SIGKILL,
	}
	must(t, machine.Start(first))
	t.Cleanup(func() {
		_ = first.Process.Kill()
		_ = first.Wait() // it was killed, and all its namespace with it
	})

	pid := strconv.Itoa(first.Process.Pid)
	// Until the script has become systemd, its mount namespace still shows the machine's own files.
	in("/").eventually(t, "grep -Eq '^Name:.systemd$|^State:.Z' /proc/"+pid+"/status")
	if in("/").run(t, "cat /proc/"+pid+"/comm") != "systemd" {
		t.Fatalf("systemd did not start:\n%s", in("/").run(t, "cat "+log.Name()))
	}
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

// newCgroup makes a cgroup under the test's own, for systemd to fill.
func newCgroup(t *testing.T) (fd int) {
	t.Helper()
	mount := regexp.MustCompile(`(?m)^\S+ (\S+) cgroup2 rw`).FindStringSubmatch(in("/").run(t, "cat /proc/mounts"))
	own := regexp.MustCompile(`(?m)^0::(.*)`).FindStringSubmatch(in("/").run(t, "cat /proc/self/cgroup"))
	if mount == nil || own == nil {
		testenv.Unavailable(t, "needs a writable cgroup2 file system, to run systemd")
	}
	path, err := os.MkdirTemp(filepath.Join(mount[1], own[1]), "rocecap-test") //nolint:usetesting // it is a cgroup
	must(t, err)
	dir, err := os.Open(path)
	must(t, err)
	t.Cleanup(func() {
		must(t, dir.Close())
		var groups []string
		must(t, filepath.WalkDir(path, func(group string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				groups = append(groups, group)
			}
			return err
		}))
		for _, group := range slices.Backward(groups) {
			must(t, os.Remove(group))
		}
	})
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
