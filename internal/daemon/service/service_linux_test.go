package service

import (
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocecap/rocecap/internal/testing/testenv"
)

const childVariable = "SERVICE_TEST_CHILD"

// As a child, the test binary drops its capabilities and shows its threads.
func TestMain(m *testing.M) {
	if os.Getenv(childVariable) == "" {
		os.Exit(m.Run())
	}
	fmt.Println("started")
	fmt.Println("error:", DropCapabilities(false), "marker:", os.Getenv(nameVariable), "args:", os.Args[1:])
	threads, _ := filepath.Glob("/proc/self/task/*/status")
	for _, path := range threads {
		status, _ := os.ReadFile(path)
		fmt.Printf("%s", status)
	}
}

func TestDropCapabilities(t *testing.T) {
	testenv.Root(t)
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(self, "a b")
	cmd.Env = append(os.Environ(), childVariable+"=1")
	cmd.SysProcAttr = &syscall.SysProcAttr{AmbientCaps: []uintptr{unix.CAP_CHOWN}}
	out, err := cmd.CombinedOutput()
	start := "started\nstarted\nerror: <nil> marker:  args: [a b]\n"
	if err != nil || !strings.HasPrefix(string(out), start) || !strings.Contains(string(out), fmt.Sprintf("Name:\t%.15s\n", filepath.Base(self))) ||
		!strings.Contains(string(out), fmt.Sprintf("\nTgid:\t%d\n", cmd.Process.Pid)) {
		t.Fatalf("%v\n%s", err, out)
	}
	sets := regexp.MustCompile(`Cap(\w+):\t(\w+)`).FindAllStringSubmatch(string(out), -1)
	if len(sets) < 10 {
		t.Fatalf("want the sets of several threads:\n%s", out)
	}
	for _, set := range sets {
		want := needed(kernelVersion())
		if set[1] == "Inh" || set[1] == "Amb" {
			want = 0
		}
		if set[2] != fmt.Sprintf("%016x", want) {
			t.Errorf("%s, want %x", set[0], want)
		}
	}

	for _, bounding := range []string{"-all,+net_raw", "-setpcap"} { // already narrow; may not
		cmd := exec.Command(testenv.Program(t, "setpriv"), "--inh-caps=-all", "--bounding-set="+bounding, self)
		cmd.Env = append(os.Environ(), childVariable+"=1")
		if out, err := cmd.CombinedOutput(); err != nil || !strings.HasPrefix(string(out), "started\nerror: <nil>") {
			t.Errorf("%s: %v\n%s", bounding, err, out)
		}
	}
}

func TestOnlyOldKernelsKeepMore(t *testing.T) {
	for version, want := range map[[2]int][2]bool{
		{4, 18}: {true, true}, {5, 7}: {true, true}, {5, 8}: {false, true}, {5, 10}: {false, true}, {5, 11}: {}, {6, 1}: {},
	} {
		keep := needed(version[0], version[1])
		if got := [2]bool{keep.has(unix.CAP_SYS_ADMIN), keep.has(unix.CAP_SYS_RESOURCE)}; got != want {
			t.Errorf("%v: SYS_ADMIN and SYS_RESOURCE are %v", version, got)
		}
	}
}

func TestNotifications(t *testing.T) {
	path := filepath.Join(t.TempDir(), "n")
	manager, err := net.ListenPacket("unixgram", path)
	if err != nil {
		t.Fatal(err)
	}
	defer manager.Close()
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_PID", "")
	t.Setenv("WATCHDOG_USEC", "")
	Watchdog(t.Context(), nil) // not asked for, so it returns

	Ready()
	Reloading()
	t.Setenv("WATCHDOG_USEC", "4000")
	ctx, cancel := context.WithCancel(t.Context())
	checks := 0
	Watchdog(ctx, func() bool {
		if checks++; checks == 6 {
			cancel()
		}
		return checks == 1 || checks == 4
	})
	Stopping()

	_ = manager.SetDeadline(time.Now().Add(time.Minute))
	for _, want := range []string{"READY=1", `RELOADING=1\nMONOTONIC_USEC=\d+\n?`, "WATCHDOG=1", "WATCHDOG=1", "STOPPING=1"} {
		message := make([]byte, 256)
		n, _, err := manager.ReadFrom(message)
		if err != nil || !regexp.MustCompile("^"+want+"$").Match(message[:n]) {
			t.Fatalf("got %q, %v; want %s", message[:n], err, want)
		}
	}
}
