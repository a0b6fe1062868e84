package testenv

import (
	"os"
	"os/exec"
	"syscall"
	"testing"

	"github.com/rocecap/rocecap/internal/testing/proc"
)

// SmallDisk runs the calling top-level test again, in a process with a private mount namespace. There it returns an
// empty file system of the given size, such as "8m". In the first process inside is false, and the test must return.
func SmallDisk(t *testing.T, size string) (dir string, inside bool) {
	t.Helper()
	Root(t)
	const variable = "ROCECAP_TEST_DISK"
	if dir = os.Getenv(variable); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size="+size); err != nil {
			t.Fatal(err)
		}
		return dir, true
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"="+t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: syscall.CLONE_NEWNS}
	if p := proc.Run(t, proc.Here, cmd); p.AwaitExit() != 0 {
		t.Fatalf("%v\n%s", cmd.ProcessState, p.Stdout())
	}
	return "", false
}
