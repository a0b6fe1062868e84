package proc

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

func TestOutputAndStatus(t *testing.T) {
	p := Run(t, Here, exec.Command("sh", "-c", "echo out; echo err >&2; exit 3"))
	if p.AwaitExit() != 3 || p.Stdout() != "out\n" || p.Stderr() != "err\n" {
		t.Errorf("%v, with output %q and %q", p.Cmd.ProcessState, p.Stdout(), p.Stderr())
	}
}

// startFamily returns the IDs of a child, and of a grandchild whose parent has exited. Both would outlast Timeout.
func startFamily(t *testing.T) []string {
	child := Start(t, Here, exec.Command("sleep", "600"))
	group := StartGroup(t, Here, exec.Command("sh", "-c", "sleep 600 & echo $!"))
	group.WantExit(0)
	pids := []string{fmt.Sprint(child.PID()), strings.TrimSpace(group.Stdout())}
	for _, pid := range pids {
		if !alive(pid) {
			t.Fatalf("process %s has ended before its test", pid)
		}
	}
	return pids
}

func alive(pid string) bool {
	stat, err := os.ReadFile("/proc/" + pid + "/stat")
	return err == nil && !strings.Contains(string(stat), ") Z ")
}

func wantEnded(t *testing.T, pids []string) {
	t.Helper()
	if len(pids) != 2 {
		t.Fatalf("want two process IDs, got %q", pids)
	}
	Eventually(t, "both processes to end", func() bool { return !alive(pids[0]) && !alive(pids[1]) })
}

func TestChildrenEndWithTheTest(t *testing.T) {
	var pids []string
	t.Run("parent", func(t *testing.T) { pids = startFamily(t) })
	wantEnded(t, pids)
}

func TestChildrenEndWithAKilledTestBinary(t *testing.T) {
	const variable = "PROC_TEST_PARENT"
	if os.Getenv(variable) != "" {
		fmt.Println(strings.Join(startFamily(t), " "))
		time.Sleep(Timeout)
		return
	}
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), variable+"=1", "TMPDIR="+t.TempDir())
	parent := Start(t, Here, cmd)
	parent.Await("the process IDs", func() bool { return strings.HasSuffix(parent.Stdout(), "\n") })
	parent.Kill()
	wantEnded(t, strings.Fields(parent.Stdout()))
}
